"""A small repository whose history has code changes with tests, and commits that only look like them."""

import difflib
import shlex
import sys

from benchlib.changes.change_kind import KIND
from benchlib.study.schema import Target
from benchlib.trees.pinned import fetch_tree
from tests.support.history import commit
from tests.support.studies import git

# Far quicker to start than pytest. Like pytest, it counts the tests that pass and can write JUnit.
RUNNER = """\
import runpy, sys
junit, *files = sys.argv[1:]
cases = {}
for file in files:
    for name, test in runpy.run_path(file).items():
        if name.startswith("test_"):
            try:
                cases[name] = test() or ""
            except NotImplementedError:
                cases[name] = "<skipped/>"
            except Exception:
                cases[name] = "<failure/>"
body = "".join(f'<testcase name="{name}">{inner}</testcase>' for name, inner in cases.items())
open(junit, "w").write(f"<testsuite>{body}</testsuite>")
print(list(cases.values()).count(""), "passed")
sys.exit("<failure/>" in cases.values())
"""
PYTHON = shlex.quote(sys.executable)
WITH_JUNIT = f"{PYTHON} -S check.py {{junit}} {{tests}}"
BY_EXIT_CODE = f"{PYTHON} -S check.py /dev/null {{tests}}"

BROKEN = "def add(a, b):\n    return a + b\n\n\ndef mean(values):\n    return sum(values) // len(values)\n"
MENDED = BROKEN.replace("sum(values) // len(values)", "sum(values) / len(values)")
TEST_ADD = "import calc\n\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n"
TEST_MEAN = TEST_ADD + "\n\ndef test_mean():\n    assert calc.mean([1, 2]) == 1.5\n"
MESSAGE = "Keep the fraction of a mean"


def calculator(folder, prefix=""):
    """Returns the ids of the first commit and of the one that mends `mean`."""
    folder.mkdir(exist_ok=True)
    git(folder, "init", "--quiet")
    first = {f"{prefix}calc.py": BROKEN, "tests/test_calc.py": TEST_ADD, "check.py": RUNNER}
    second = {f"{prefix}calc.py": MENDED, "tests/test_calc.py": TEST_MEAN}
    return commit(folder, "Start", first), commit(folder, MESSAGE, second)


def drawn(folder, test=WITH_JUNIT, **settings):
    """The target, and what was drawn from it."""
    target = Target(source=str(folder), questions="changes", test=test, **settings)
    return target, KIND.draw(target, 0, None, lambda ref: fetch_tree(target.model_copy(update={"ref": ref})))


def diff(path, old, new):
    lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), f"a/{path}", f"b/{path}")
    return f"diff --git a/{path} b/{path}\n{''.join(lines)}"
