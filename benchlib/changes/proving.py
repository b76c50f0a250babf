"""Keeping the candidates whose tests fail without the real change and pass with it, twice each."""

import re
import sys
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from benchlib.changes.candidates import Dropped
from benchlib.changes.dependencies import Dependencies, tree_at
from benchlib.changes.fairness import MAX_NAMES, InstalledCode, unknown_names
from benchlib.changes.suite_runs import SuiteRun, judge_patch, run_suite, time_limit
from benchlib.study.diffs import added_lines, by_file
from benchlib.study.questions import Change, Question
from benchlib.system import cache
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import last_lines
from benchlib.system.files import write_atomically

MAX_SECONDS = 600
# After so many candidates in a row whose real change fails, the history is too old for the dependencies.
MAX_BROKEN = 10
_BROKEN = "its tests do not pass with the real change"


class Proof(BaseModel):
    """The change with what its tests showed, or else why it is no task."""

    change: Change | None = None
    reason: str = ""
    # For the error, should no candidate be a task.
    evidence: str = ""


def prove_all(
    candidates: Iterable[Question | Dropped], dependencies: Dependencies
) -> tuple[list[Question], dict[str, str]]:
    """The tasks, and why each other candidate was dropped."""
    target, installed = dependencies.target, InstalledCode(dependencies.folders)
    tasks: list[Question] = []
    dropped: dict[str, Proof] = {}
    refuted: dict[Path, Proof] = {}
    broken = 0
    for candidate in candidates:
        if isinstance(candidate, Dropped):
            dropped[candidate.id] = Proof(reason=candidate.reason)
            continue
        assert candidate.change and candidate.commit
        if any(_is_twin(candidate, task) for task in tasks):
            dropped[candidate.id] = Proof(reason="it repeats another task")
            continue
        tree = tree_at(target, candidate.commit)
        names = unknown_names(candidate.change, candidate.text, tree)
        if unfit := _unfit(candidate.change, names, installed, tree, target.test or ""):
            dropped[candidate.id] = unfit
            continue
        settings = target.model_dump(include={"source", "subfolder", "test", "setup", "sandbox"})
        key = cache.fingerprint(version("benchlib"), settings, candidate.commit, candidate.change)
        kept = cache.cache_root() / "sources" / f"proof-{key}.json"
        # What is installed may have changed since, so the first kept proof is tried once more.
        proof = _recalled(kept, dependencies, candidate.commit, check=not tasks)
        if proof is None:
            print(f"Testing {candidate.id}; tasks so far: {len(tasks)}", file=sys.stderr)
            proof = prove(dependencies, candidate.commit, candidate.change)
        if proof.change:
            write_atomically(kept, proof.model_dump_json())
            text = _with_names(candidate.text, names)
            tasks.append(candidate.model_copy(update={"change": proof.change, "text": text}))
        else:
            dropped[candidate.id] = refuted[kept] = proof
        broken = broken + 1 if proof.reason == _BROKEN else 0
        is_listed = target.mining.commits or target.mining.file
        if len(tasks) == target.mining.count or (broken == MAX_BROKEN and not (is_listed and tasks)):
            break
    if not tasks:
        raise BenchlibError(_why_none(list(dropped.values()), target.test or ""))
    # Only now, so that a wrong command or a missing program is not remembered.
    for kept, proof in refuted.items():
        write_atomically(kept, proof.model_dump_json())
    return tasks, {name: proof.reason for name, proof in dropped.items()}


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
        proven = change.model_copy(update={"seconds": max(each.seconds for each in withs)})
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


def _recalled(kept: Path, dependencies: Dependencies, commit: str, check: bool) -> Proof | None:
    if not kept.is_file():
        return None
    proof = Proof.model_validate_json(kept.read_bytes())
    if (
        check
        and proof.change
        and not judge_patch(dependencies, commit, proof.change, proof.change.patch).resolved
    ):
        return None
    return proof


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
