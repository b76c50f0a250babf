"""Running a task's tests on a patch, in a clean copy, and saying whether the patch resolves the task."""

import os
import re
import shlex
import threading
import time
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from benchlib.changes.patches import apply_patch
from benchlib.changes.set_up import Dependencies, tree_at
from benchlib.study.diffs import by_file
from benchlib.study.judgement import Judgement
from benchlib.study.questions import Change
from benchlib.system import cache
from benchlib.tasks.commit_mining import is_test
from benchlib.trees.pinned import copy_tree

# A patch's tests get this many times the real change's seconds, and at least a minute.
TIME_FACTOR, MIN_SECONDS = 10, 60
_KEPT_OUTPUT_CHARS = 4000
_CONFIGURATION = re.compile(
    r"(^|/)(\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg|pyproject\.toml|noxfile\.py|(site|user)customize\.py"
    r"|package\.json|\.npmrc|\.mocharc\.\w+|(jest|vitest|vite|ava|babel|karma)\.(conf|config|setup)\.\w+|\.babelrc"
    r"|go\.(mod|work)|Cargo\.toml|pom\.xml|build\.gradle(\.kts)?|\.rspec|phpunit\.xml(\.dist)?"
    r"|(GNUm|M|m)akefile|Rakefile|[Jj]ustfile)$|\.(dist|egg)-info/"
)
# How pytest, Mocha, Jest, Vitest, Cargo, Go and TAP say that tests have passed, and how unittest counts.
_PASSES = re.compile(
    r"\b(\d+) pass(?:ed|ing)\b|^\s*--- PASS|^\s*ok \d+\b(?!.*# SKIP)|^Ran (\d+) tests? ", re.MULTILINE
)
_UNITTEST_SKIPS = re.compile(r"^OK \(.*?skipped=(\d+)", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class SuiteRun(NamedTuple):
    # None if the time ran out.
    code: int | None
    output: str
    seconds: float
    # Whether each test in the JUnit file passed. Empty if the command wrote none.
    results: dict[str, bool]

    @property
    def passed(self) -> set[str]:
        return {name for name, has_passed in self.results.items() if has_passed}

    @property
    def passes(self) -> int:
        """How many tests the output says have passed; 0 for a runner whose words are unknown."""
        counted = sum(int(stated or ran or 1) for stated, ran in _PASSES.findall(self.output))
        return counted - sum(map(int, _UNITTEST_SKIPS.findall(self.output)))


def judges(path: str, command: str) -> bool:
    """Whether the file is a test, configures the tests, or is named by their command."""
    is_named = re.search(rf"""(^|[\s='"])(\./)?{re.escape(path)}($|[\s;&|'"])""", command)
    return is_test(path) or bool(_CONFIGURATION.search(path) or is_named)


def time_limit(change: Change) -> float:
    return max(MIN_SECONDS, TIME_FACTOR * change.seconds)


def run_suite(
    dependencies: Dependencies, commit: str, change: Change, patch: str, limit_s: float
) -> SuiteRun | None:
    """The commit's tree, with the patch and the task's own tests. None if a patch does not apply."""
    command = dependencies.target.test or ""
    real = by_file(change.patch)
    hidden = by_file(change.test_patch)
    kept = "".join(
        part
        for path, part in by_file(patch).items()
        if path not in hidden and (path in real or not judges(path, command))
    )
    with cache.staging("tests", os.getpid(), threading.get_ident()) as folder:
        tree, junit = folder / "tree", folder / "scratch" / "junit.xml"
        copy_tree(tree_at(dependencies.target, commit), tree, "a copy for the tests")
        # Before the patch, whose links could lead these writes out of the tree.
        sandbox = dependencies.lend(tree, junit.parent)
        if not (apply_patch(change.test_patch, tree) and apply_patch(kept, tree)):
            return None
        line = command.replace("{tests}", shlex.join(_arguments(change.tests)))
        line = line.replace("{junit}", shlex.quote(str(junit)))
        started = time.monotonic()
        # Go names the tests that pass only when asked to.
        code, output = sandbox.run(f"export GOFLAGS=-v; {line}", limit_s)
        seconds = time.monotonic() - started
        output = _COLOUR.sub("", output).replace(f"{tree}/", "")
        return SuiteRun(code, output, seconds, _read_junit(junit, folder))


def judge_patch(dependencies: Dependencies, commit: str, change: Change, patch: str) -> Judgement:
    run = run_suite(dependencies, commit, change, patch, time_limit(change))
    if run is None:
        return Judgement(resolved=False, reason="the patch does not apply beside the task's tests")
    failing = sorted({*change.fail_to_pass, *change.pass_to_pass} - run.passed)
    reason = None
    if run.code is None:
        reason = f"the tests did not end in {time_limit(change):.0f} s"
    elif failing and not run.results:
        reason = f"the test command exited with {run.code} and reported no tests"
    elif failing:
        reason = f"{len(failing)} of {len(change.fail_to_pass) + len(change.pass_to_pass)} tests did not pass"
    elif not change.fail_to_pass and run.code:
        reason = f"the test command exited with {run.code}"
    elif not change.fail_to_pass and run.passes < change.passes:
        reason = f"the test command exited with 0, but only {run.passes} of {change.passes} tests passed"
    output = run.output[-_KEPT_OUTPUT_CHARS:] if reason else ""
    return Judgement(resolved=not reason, reason=reason, failing=failing, output=output)


def _arguments(tests: list[str]) -> list[str]:
    """Go compiles a test with its package, so it is given the folder."""
    words = []
    for path in tests:
        word = str(PurePosixPath(path).parent) if path.endswith(".go") else path
        words.append(f"./{word}" if path.endswith(".go") or path.startswith("-") else word)
    return list(dict.fromkeys(words))


def _read_junit(path: Path, folder: Path) -> dict[str, bool]:
    """A skipped test has not passed, and of tests that share a name all must pass."""
    if path.is_symlink() or not path.is_file():
        return {}
    try:
        cases = ElementTree.parse(path).iter("testcase")
    except (ElementTree.ParseError, LookupError, OSError, ValueError):
        return {}
    results: dict[str, bool] = {}
    for case in cases:
        name = "::".join(filter(None, (case.get("classname"), case.get("name")))).replace(str(folder), "")
        has_passed = not any(child.tag in ("failure", "error", "skipped") for child in case)
        results[name] = results.get(name, True) and has_passed
    return results
