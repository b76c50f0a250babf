"""The gate's built-in checks, which hold whatever a study's bars are.

A fault of the judged build fails the gate. A gap in the measurement (`gaps`, `isolation`) makes it
inconclusive. A check gives None where it does not apply.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from benchlib.gating.checks import (
    build,
    calls,
    conduct,
    gaps,
    isolation,
    lookups,
    result_order,
    stubs,
    tool_list,
)
from benchlib.gating.checks.arms import Acceptance, ArmPair
from benchlib.gating.evidence import Evidence
from benchlib.gating.rules import Ruling

# By the name that `--accept` takes. Causes come before their symptoms, because reports lead with the first
# check that does not pass.
_OF_EACH_ARM: dict[str, tuple[str, Callable[[ArmPair], Ruling | None]]] = {
    "isolation": ("Each arm runs its own code and index", isolation.arms_are_apart),
    "start": ("The build starts", build.build_starts),
    "empty-index": ("The index is not empty", build.index_is_filled),
    "tools": ("The query tools are still offered", tool_list.tools_are_offered),
    "source": ("The source is real", calls.source_is_real),
    "errors": ("No more calls fail", calls.no_more_fail),
    "empty": ("No more responses are empty", calls.no_more_are_empty),
    "partial": ("No more responses lack source or paths", calls.no_more_are_partial),
    "stubs": ("Answer files do not shrink to stubs", stubs.answers_are_no_stubs),
    "index": ("The index holds as much", build.index_holds_as_much),
    "answers": ("Every tool answers as well", lookups.tools_answer_as_well),
    "probes": ("Known answers are still found", lookups.probes_hold),
    "order": ("The best result does not come last", result_order.best_comes_first),
    "stale": ("The index follows edits", conduct.index_follows_edits),
    "stdout": ("Only MCP messages go to stdout", conduct.stdout_is_clean),
    "speed": ("Nothing is much slower", conduct.is_not_much_slower),
    "nothing-found": ("There is something to compare", gaps.something_was_found),
}
_OF_THE_RUN: dict[str, tuple[str, Callable[[Evidence], Ruling | None]]] = {
    "missing-answers": ("Every answer is in the tree", gaps.answers_exist),
    "unfinished": ("The whole study was run", gaps.whole_study_was_run),
    "old-builds": ("The measured builds are current", gaps.builds_are_current),
}


def run_checks(
    evidence: Evidence, arms: Sequence[str], acceptance: Acceptance
) -> Iterator[tuple[str, str, Ruling]]:
    """Each check's title, the arm that it judged (empty for the whole run) and its ruling."""
    if evidence.run is None:
        return
    for arm in arms:
        pair = ArmPair(evidence, evidence.run, arm, evidence.baseline_of(arm), acceptance)
        for name, (title, check) in _OF_EACH_ARM.items() if pair.preset(arm) else ():
            if ruling := check(pair):
                shown = f"{title} ({arm})" if len(arms) > 1 else title
                yield shown, arm, _unless_accepted(ruling, acceptance, name, title, shown)
    for name, (title, run_check) in _OF_THE_RUN.items():
        if ruling := run_check(evidence):
            yield title, "", _unless_accepted(ruling, acceptance, name, title)


def _unless_accepted(ruling: Ruling, acceptance: Acceptance, name: str, *titles: str) -> Ruling:
    if ruling.verdict not in ("fail", "inconclusive"):
        return ruling
    if acceptance.covers(name, *titles):
        return Ruling("pass", ruling.reason, caveat=f"Accepted as intended ({name}): {ruling.reason}")
    # Whether a gap may be accepted is for its reader to think of.
    offers_itself = not ruling.accept and (
        name == "isolation" or (ruling.verdict == "fail" and name != "start")
    )
    return replace(ruling, accept=[name]) if offers_itself else ruling
