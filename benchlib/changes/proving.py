"""Keeping the candidates whose tests fail without the real change and pass with it, twice each."""

import re
import sys
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from benchlib.changes.candidates import Dropped
from benchlib.changes.fairness import MAX_NAMES, InstalledCode, unknown_names
from benchlib.changes.set_up import Dependencies, install, is_manifest, requirements_at, tree_at
from benchlib.changes.suite_runs import SuiteRun, judge_patch, run_suite, time_limit
from benchlib.study.diffs import added_lines, by_file
from benchlib.study.questions import Change, Question
from benchlib.study.schema import Target
from benchlib.system import cache
from benchlib.system.errors import BenchlibError, RunStopped
from benchlib.system.execute import last_lines
from benchlib.system.files import write_atomically
from benchlib.tasks.commit_mining import is_code

MAX_SECONDS = 600
# Once so many real changes have failed since the last task, the history is too old for the test command.
MAX_BROKEN = 10
_BROKEN = "its tests do not pass with the real change"
# Rust's unit tests and examples, and Python's doctests. A whole suite would require them of any patch.
_TEST_IN_SOURCE = re.compile(r"\s*(#\[(\w+::)?test\b|//[/!] ```|>>> )")


class Proof(BaseModel):
    """The change with what its tests showed, or else why it is no task."""

    change: Change | None = None
    reason: str = ""
    # For the error, should no candidate be a task.
    evidence: str = ""


class Prover:
    """Tries candidates from the newest back, with one set-up for as long as their tests work with it."""

    def __init__(self, target: Target, commit: str) -> None:
        self.target = target
        self.tasks: list[Question] = []
        self._use(commit)
        # A wrong command must not have the set-up run again for every candidate.
        self._has_worked = bool(target.mining.file)
        self._unsaved: dict[Path, Proof] = {}

    def prove_all(self, candidates: Iterable[Question | Dropped]) -> dict[str, str]:
        """Fills `tasks`, and returns why each other candidate was dropped."""
        mining, broken = self.target.mining, 0
        dropped: dict[str, Proof] = {}
        for candidate in candidates:
            proof = Proof(reason=candidate.reason) if isinstance(candidate, Dropped) else self._try(candidate)
            if proof.change:
                broken = 0
            else:
                dropped[candidate.id] = proof
                broken += proof.reason == _BROKEN
            # Only once there is a task, so that a wrong command or a missing program is not remembered.
            while self.tasks and self._unsaved:
                kept, proof = self._unsaved.popitem()
                write_atomically(kept, proof.model_dump_json())
            is_hopeless = broken == MAX_BROKEN and not (self.tasks and (mining.commits or mining.file))
            if is_hopeless or len(self.tasks) == mining.count:
                break
        if not self.tasks:
            raise BenchlibError(_why_none(list(dropped.values()), self.target.test or ""))
        return {name: proof.reason for name, proof in dropped.items()}

    def _use(self, commit: str) -> None:
        self._dependencies = install(self.target, commit)
        self._installed = InstalledCode(self._dependencies.folders)

    def _try(self, candidate: Question) -> Proof:
        change, commit = candidate.change, candidate.commit
        assert change and commit
        if any(_is_twin(candidate, task) for task in self.tasks):
            return Proof(reason="it repeats another task")
        tree = tree_at(self.target, commit)
        names = unknown_names(change, candidate.text, tree)
        if unfit := _unfit(change, names, self._installed, tree, self.target.test or ""):
            return unfit
        settings = self.target.model_dump(include={"source", "subfolder", "test", "setup", "sandbox"})
        key = cache.fingerprint(version("benchlib"), settings, commit, change)
        kept = cache.cache_root() / "sources" / f"proof-{key}.json"
        proof = self._recalled(kept, commit)
        if proof is None:
            print(f"Testing {candidate.id}; tasks so far: {len(self.tasks)}", file=sys.stderr)
            proof = self._with_fitting_dependencies(commit, change)
            # With no set-up, the packages are the user's, who may yet install the one that is missing.
            if self.target.setup or proof.reason != _BROKEN:
                self._unsaved[kept] = proof
        self._has_worked |= proof.reason != _BROKEN
        if proof.change is None:
            return proof
        if proof.change.setup_commit != self._dependencies.commit:
            self._use(proof.change.setup_commit)
        text = _with_names(candidate.text, names)
        self.tasks.append(candidate.model_copy(update={"change": proof.change, "text": text}))
        return proof

    def _recalled(self, kept: Path, commit: str) -> Proof | None:
        """What is installed may have changed since, so the first task's real change is tested once more."""
        proof = Proof.model_validate_json(kept.read_bytes()) if kept.is_file() else None
        if proof and (change := proof.change) and not self.tasks:
            dependencies = install(self.target, change.setup_commit)
            return proof if judge_patch(dependencies, commit, change, change.patch).resolved else None
        return proof

    def _with_fitting_dependencies(self, commit: str, change: Change) -> Proof:
        target, current = self.target, self._dependencies
        proof = prove(current, commit, change)
        # The tests of such a commit's parent may fail only for want of a package that the commit removed.
        is_doubtful = (
            proof.change
            and not proof.change.pass_to_pass
            and any(map(is_manifest, by_file(change.test_patch)))
        )
        if not (target.setup and (is_doubtful or (proof.reason == _BROKEN and self._has_worked))):
            return proof
        if requirements_at(target, commit) == requirements_at(target, current.commit):
            return proof
        try:
            own = install(target, commit)
        except RunStopped:
            raise
        except BenchlibError as error:
            return Proof(reason=_BROKEN, evidence=str(error))
        again = prove(own, commit, change)
        if again.reason != _BROKEN:
            self._use(commit)
        return again


def prove(dependencies: Dependencies, commit: str, change: Change) -> Proof:
    """A test that gives two results for the same code is left out of the task."""
    has_junit = "{junit}" in (dependencies.target.test or "")
    withs: list[SuiteRun] = []
    withouts: list[SuiteRun] = []
    for _ in range(2):
        run = run_suite(dependencies, commit, change, change.patch, MAX_SECONDS)
        if run is None:
            return Proof(reason="its patch does not apply")
        if run.code is None or not (run.passed if has_junit else run.code == 0):
            return Proof(reason=_BROKEN, evidence=_account(run, has_junit))
        withs.append(run)
        proven = change.model_copy(
            update={"setup_commit": dependencies.commit, "seconds": max(each.seconds for each in withs)}
        )
        withouts += filter(None, [run_suite(dependencies, commit, change, "", time_limit(proven))])
        if has_junit:
            passing = set.intersection(*(each.passed for each in withs))
            mended = passing.difference(*(each.passed for each in withouts))
            proven.fail_to_pass = sorted(_among(mended, change.fail_to_pass))
            proven.pass_to_pass = sorted(passing.intersection(*(each.passed for each in withouts)))
        else:
            proven.fail_to_pass, proven.passes = [], min(each.passes for each in withs)
        if not (proven.fail_to_pass if has_junit else all(each.code != 0 for each in withouts)):
            if len(withs) == 2:
                return Proof(reason="its tests are flaky")
            reason = _BROKEN if run.code else "its tests pass without the change"
            return Proof(reason=reason, evidence=_account(run, has_junit))
    return Proof(change=proven)


def _is_twin(one: Question, other: Question) -> bool:
    """As a fix and its copy on a release branch are."""
    assert one.change and other.change
    tests = [list(map(added_lines, by_file(each.test_patch).values())) for each in (one.change, other.change)]
    return tests[0] == tests[1] and one.text.partition("\n")[0] == other.text.partition("\n")[0]


def _among(tests: set[str], listed: list[str]) -> set[str]:
    """Those that a file of tasks lists, if it names them as the JUnit file does."""
    names = {name.rpartition("::")[2] for name in listed}
    return {test for test in tests if test.rpartition("::")[2] in names} or tests


def _unfit(
    change: Change, names: list[str], installed: InstalledCode, tree: Path, command: str
) -> Proof | None:
    if "{tests}" in command and not change.tests:
        return Proof(reason="it changes no test file that can be run")
    added = (
        line for path, part in by_file(change.patch).items() if is_code(path) for line in added_lines(part)
    )
    if "{tests}" not in command and any(map(_TEST_IN_SOURCE.match, added)):
        return Proof(reason="it adds tests inside its source, which another patch would lack")
    if len(names) > MAX_NAMES:
        return Proof(reason=f"its tests need over {MAX_NAMES} names that the message does not give")
    if any(re.fullmatch(r"_\w*[^\W_]", name) for name in names):
        return Proof(reason="its tests use a private name that the change brings in")
    if copy := installed.copy_of(change, tree):
        advice = "Install the project as editable, and build it in the test command, not in the set-up."
        return Proof(
            reason="an agent could read the change among the dependencies",
            evidence=f"It is in {copy}. {advice}",
        )
    return None


def _with_names(text: str, names: list[str]) -> str:
    listed = "".join(f"\n- `{name}`" for name in names)
    return f"{text}\n\nThe tests expect these new names and texts:{listed}" if names else text


def _account(run: SuiteRun, has_junit: bool) -> str:
    ending = f"did not end in {MAX_SECONDS} s" if run.code is None else f"exited with {run.code}"
    no_file = ", and wrote no tests to {junit}" if has_junit and not run.results else ""
    return f"With the real change, the command {ending}{no_file}:{last_lines(run.output)}"


def _why_none(dropped: list[Proof], command: str) -> str:
    if not dropped:
        return "no commit changes both source and tests, so there are no tasks; a shallow clone has too few"
    counts = Counter(proof.reason for proof in dropped).most_common()
    evidence = [proof.evidence for reason, _ in counts for proof in dropped if proof.reason == reason]
    return "\n".join(
        [
            f"the test command `{command}` proves no task. Of the candidates:",
            *(f"  {count} dropped because {reason}" for reason, count in counts),
            *list(filter(None, evidence))[:1],
            "Tests get no network and no home folder; `setup` (--setup) installs what they need.",
        ]
    )
