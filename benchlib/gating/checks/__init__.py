"""The gate's built-in checks, which hold whatever a study's bars are.

A fault of the judged build fails the gate (`build`, `calls`, `stubs`). A gap in the measurement makes
it inconclusive (`gaps`, `isolation`). A check gives None where it does not apply.
"""

from collections.abc import Callable, Iterator, Sequence

from benchlib.gating.checks import build, calls, gaps, isolation, stubs
from benchlib.gating.checks.arms import ArmPair
from benchlib.gating.evidence import Evidence
from benchlib.gating.rules import Ruling

# Causes come before their symptoms, because reports lead with the first check that does not pass.
_OF_EACH_ARM: dict[str, Callable[[ArmPair], Ruling | None]] = {
    "Each arm runs its own code and index": isolation.arms_are_apart,
    "The index is not empty": build.index_is_filled,
    "The query tools are still offered": build.tools_are_offered,
    "The source is real": calls.source_is_real,
    "No more calls fail": calls.no_more_fail,
    "No more responses are empty": calls.no_more_are_empty,
    "No more responses lack source or paths": calls.no_more_are_partial,
    "Answer files do not shrink to stubs": stubs.answers_are_no_stubs,
    "There is something to compare": gaps.something_was_found,
}
_OF_THE_RUN: dict[str, Callable[[Evidence], Ruling | None]] = {
    "Every answer is in the tree": gaps.answers_exist,
    "The whole study was run": gaps.whole_study_was_run,
    "The measured builds are current": gaps.builds_are_current,
}


def run_checks(evidence: Evidence, arms: Sequence[str]) -> Iterator[tuple[str, str, Ruling]]:
    """Each check's name, the arm that it judged (empty for the whole run) and its ruling."""
    if evidence.run is None:
        return
    for arm in arms:
        pair = ArmPair(evidence, evidence.run, arm, evidence.baseline_of(arm))
        for name, check in _OF_EACH_ARM.items() if pair.preset(arm) else ():
            if ruling := check(pair):
                yield (f"{name} ({arm})" if len(arms) > 1 else name), arm, ruling
    for name, run_check in _OF_THE_RUN.items():
        if ruling := run_check(evidence):
            yield name, "", ruling
