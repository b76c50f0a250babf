from unittest.mock import Mock

import pytest

from benchlib.changes import proving
from benchlib.changes.change_kind import KIND
from benchlib.changes.fairness import unknown_names
from benchlib.changes.set_up import tree_at
from benchlib.study.questions import Change
from benchlib.system.errors import BenchlibError
from benchlib.trees.pinned import copy_tree
from tests.support.calculator import MENDED, MESSAGE, TEST_MEAN, WITH_JUNIT, calculator, diff, drawn
from tests.support.history import commit
from tests.support.studies import write_files

slow = pytest.mark.slow


@slow
def test_only_a_commit_whose_tests_fail_first_is_a_task_and_its_proof_is_kept(tmp_path, monkeypatch):
    first, mends = calculator(tmp_path)
    files = {"calc.py": MENDED + "ZERO = 0\n", "tests/test_calc.py": TEST_MEAN + "ONE = 1\n"}
    idle = commit(tmp_path, "Name the neutral element", files)
    files = {"calc.py": MENDED, "tests/test_wrong.py": "def test_wrong():\n    assert False\n"}
    wrong = commit(tmp_path, "Forget the neutral element", files)

    _, found = drawn(tmp_path)
    (task,) = found.questions
    assert (task.id, task.commit, task.text) == (mends[:12], first, MESSAGE)
    assert (task.change.fail_to_pass, task.change.pass_to_pass) == (["test_mean"], ["test_add"])
    assert found.dropped == {
        wrong[:12]: "its tests do not pass with the real change",
        idle[:12]: "its tests pass without the change",
    }
    monkeypatch.setattr(proving, "prove", prove := Mock(wraps=proving.prove))
    assert drawn(tmp_path)[1] == found
    # Only the commit that may have failed for want of a package is tested again.
    assert [call.args[1] for call in prove.call_args_list] == [idle]


@slow
def test_a_terse_message_gets_its_changelog_entry_and_a_private_name_is_unfair(tmp_path):
    calculator(tmp_path)
    source, tests = MENDED + "_cache = {}\n", TEST_MEAN + "assert not calc._cache\n"
    private = commit(tmp_path, "Remember each mean", {"calc.py": source, "tests/test_calc.py": tests})
    files = {
        "calc.py": source + "\n\ndef median(values):\n    return sorted(values)[1]\n",
        "tests/test_calc.py": tests + "def test_middle():\n    assert calc.median([3, 1, 2]) == 2\n",
        "CHANGES.rst": "-   Three values have a middle one. :issue:`12`\n",
    }
    newest = commit(tmp_path, "Another kind of average", files)

    _, found = drawn(tmp_path, mining={"commits": [private[:8], newest]})
    assert [task.text for task in found.questions] == [
        "Another kind of average\n\nFor the changelog: - Three values have a middle one.\n\n"
        "The tests expect these new names and texts:\n- `median`"
    ]
    assert found.dropped == {private[:12]: "its tests use a private name that the change brings in"}


@slow
def test_a_whole_suite_cannot_require_tests_that_only_the_real_patch_has(tmp_path):
    _, mends = calculator(tmp_path)
    source = MENDED + 'def double(a):\n    """\n    >>> double(2)\n    4\n    """\n    return 2 * a\n'
    tests = TEST_MEAN + "def test_double():\n    assert calc.double(1) == 2\n"
    doubles = commit(
        tmp_path, "Offer the double of a number", {"calc.py": source, "tests/test_calc.py": tests}
    )

    _, found = drawn(tmp_path, WITH_JUNIT.replace("{tests}", "tests/*.py"))
    assert [task.id for task in found.questions] == [mends[:12]]
    assert "tests inside its source" in found.dropped[doubles[:12]]


@slow
@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"test": "pytset {tests}"}, r"(?s)proves no task.*exited with 127.*pytset.*not found"),
        ({"test": "true {junit}"}, "wrote no tests to {junit}"),
        ({"test": "true"}, "1 dropped because its tests pass without the change"),
        ({"setup": ["echo no such package >&2; false"]}, r"(?s)the set-up failed.*\| no such package"),
        ({"setup": ["mkdir build && cp calc.py build"]}, r"(?s)could read the change.*build/calc\.py"),
    ],
)
def test_a_wrong_command_is_explained(tmp_path, settings, said):
    calculator(tmp_path)
    with pytest.raises(BenchlibError, match=said):
        drawn(tmp_path, **settings)


@slow
def test_an_editable_install_runs_once_and_imports_each_tree_s_own_code(tmp_path):
    calculator(tmp_path / "repository", prefix="src/")
    editable = 'echo "$PWD/src" > "$(echo "$VIRTUAL_ENV"/lib/python*/site-packages)/calc.pth"'
    setup = [f": as pip would; {editable}", f"echo ran >> {tmp_path}/log"]
    target, found = drawn(tmp_path / "repository", "python check.py {junit} {tests}", setup=setup)

    (task,) = found.questions
    copy_tree(tree_at(target, task.commit), tmp_path / "tree", "a test")
    sandbox = KIND.furnish(target, task, tmp_path / "tree", tmp_path / "scratch")
    assert sandbox.run("python -c 'import calc; print(calc.mean([1, 2]))'", 60) == (0, "1\n")
    assert not [path for folder in sandbox.readable for path in folder.rglob("*calc.py")]
    assert (tmp_path / "log").read_text() == "ran\n"


def test_the_agent_is_told_the_new_names_and_texts_that_only_the_tests_have(tmp_path):
    source = """\
# Uses the midpoint.
def median(values, strict_order):
    helper_value = mean(values)
    raise ValueError(f"no middle among {values}")
"""
    tests = """\
def test_midpoint(midpoint):
    with raises(ValueError, match="no middle"):
        calc.median(mean([]), strict_order=True)
"""
    write_files(tmp_path, {"calc.py": MENDED + "ValueError\n"})
    change = Change(
        patch=diff("calc.py", "", source),
        test_patch=diff("test_calc.py", "", tests),
        tests=[],
        setup_commit="",
    )
    assert unknown_names(change, "Add the median", tmp_path) == ["no middle", "strict_order"]


@slow
def test_the_set_up_runs_again_only_for_a_commit_that_needs_older_dependencies(tmp_path):
    folder = tmp_path / "repository"
    calculator(folder)
    source, tests = MENDED, TEST_MEAN
    for version, name in enumerate(["one", "two", "three"], 1):
        needs = f"assert open('installed').read() == '{version // 3}'\n"
        files = {"package.json": str(version // 3), "calc.py": needs + source, "next": name}
        commit(folder, "Prepare", files)
        source, tests = f"{source}{name} = 1\n", f"{tests}def test_{name}():\n    calc.{name}\n"
        commit(folder, f"Export constant {name}", {"calc.py": needs + source, "tests/test_calc.py": tests})

    setup = [f"cp package.json installed; cat installed >> {tmp_path}/log"]
    _, found = drawn(folder, setup=setup, mining={"count": 3})
    three, two, one = (task.change.setup_commit for task in found.questions)
    assert three == found.tree.commit
    assert one == two == found.questions[1].commit
    assert (tmp_path / "log").read_text() == "10"
