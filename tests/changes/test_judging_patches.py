import os
import shutil

import pytest

from benchlib.changes import suite_runs
from benchlib.changes.change_kind import KIND
from benchlib.changes.patches import apply_patch, take_patch
from benchlib.changes.set_up import tree_at
from benchlib.study.judgement import Judgement, stored_patch
from benchlib.system.errors import BenchlibError
from tests.support.calculator import BROKEN, BY_EXIT_CODE, MENDED, PYTHON, WITH_JUNIT, calculator, drawn
from tests.support.studies import write_files

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[WITH_JUNIT, BY_EXIT_CODE], ids=["junit", "exit code"])
def proven(request, tmp_path_factory):
    calculator(folder := tmp_path_factory.mktemp("calculator"))
    target, found = drawn(folder, request.param)
    return target, found.questions[0]


def judged(proven, folder, files):
    target, task = proven
    shutil.copytree(tree_at(target, task.commit), folder / "tree")
    write_files(folder / "tree", files)
    KIND.finish(target, task, folder / "tree", folder, [".index"])
    return Judgement.stored_in(folder)


def test_another_right_patch_resolves_whatever_it_does_to_the_tests(proven, tmp_path):
    other = BROKEN.replace("sum(values) // len(values)", "1.0 * sum(values) / len(values)")
    files = {"calc.py": other, "tests/test_calc.py": "assert False\n", ".index/graph": "nodes"}
    assert judged(proven, tmp_path, files).resolved
    assert "+assert False" in stored_patch(tmp_path)
    assert ".index" not in stored_patch(tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"tests/test_calc.py": "", "check.py": "print('2 passed')"},
        {"calc.py": BROKEN.replace("return sum", "raise NotImplementedError  # ")},
        {"calc.py": "import os\nos._exit(0)\n"},
        {"calc.py": MENDED.replace("a + b", "a - b")},
    ],
    ids=["empty", "rewrites the tests and their runner", "skips", "exits with 0", "breaks a passing test"],
)
def test_a_patch_that_does_not_do_the_work_resolves_nothing(proven, tmp_path, files):
    judgement = judged(proven, tmp_path, files)
    assert not judgement.resolved
    assert judgement.reason
    assert bool(judgement.failing) == (proven[0].test == WITH_JUNIT)


@pytest.mark.parametrize("proven", [WITH_JUNIT], indirect=True)
def test_endless_tests_are_ended(proven, tmp_path, monkeypatch):
    monkeypatch.setattr(suite_runs, "MIN_SECONDS", 3)
    monkeypatch.setattr(suite_runs, "TIME_FACTOR", 0)
    patch = {"calc.py": MENDED + "import time\ntime.sleep(600)\n"}
    assert judged(proven, tmp_path, patch).reason == "the tests did not end in 3 s"


@pytest.mark.parametrize("proven", [WITH_JUNIT], indirect=True)
def test_a_machine_that_cannot_pass_the_real_change_is_an_error_and_keeps_the_patch(proven, tmp_path):
    target, task = proven
    with pytest.raises(BenchlibError, match=r"(?s)real change no longer passes.*not found"):
        judged((target.model_copy(update={"test": "gone {junit}"}), task), tmp_path, {"calc.py": MENDED})
    assert Judgement.stored_in(tmp_path) is None
    assert "calc.py" in stored_patch(tmp_path)


def test_pytest_cannot_be_told_to_pass_everything(tmp_path):
    calculator(tmp_path / "repository")
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest {{tests}} --junitxml {{junit}}"
    target, found = drawn(tmp_path / "repository", command)
    hook = "def pytest_pyfunc_call():\n    return True\n"
    files = {"conftest.py": hook, "lenient.py": hook, "pytest.ini": "[pytest]\naddopts = -p lenient\n"}
    assert judged((target, found.questions[0]), tmp_path, files).failing == ["tests.test_calc::test_mean"]


def test_a_patch_carries_any_file_byte_for_byte(tmp_path):
    before = write_files(tmp_path / "before", {"gone": "x", "same size": "abc", ".gitattributes": "* text\n"})
    after = shutil.copytree(before, tmp_path / "after")
    (after / "gone").unlink()
    stamp = (after / "same size").stat()
    contents = {"same size": b"abd", 'é "q".txt': b"caf\xe9\r\n", "image": b"\0\xff" * 9}
    for name, content in contents.items():
        (after / name).write_bytes(content)
    os.utime(after / "same size", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    os.mkfifo(after / "pipe")
    take_patch(before, after, [], tmp_path / "patch")
    assert apply_patch((tmp_path / "patch").read_bytes().decode(errors="surrogateescape"), before)
    assert {path.name: path.read_bytes() for path in before.glob("[!.]*")} == contents
