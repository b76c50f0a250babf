"""When `repeats = "auto"` stops. The gate of such a run judges at the level that allows for these looks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from benchlib.gating.rules import Ruling
from benchlib.gating.statistics import FIRST_LOOK
from benchlib.gating.verdict import BarResult, gate

if TYPE_CHECKING:
    from benchlib.frames.results import Results


def needs_another_round(results: "Results") -> bool:
    """Whether to add a round. Call it once every target has had all the rounds so far."""
    if results.run is None or results.run.study.repeats != "auto":
        return False
    return goes_on(gate(results).all, results.run.manifest.rounds, results.run.study.max_repeats)


def goes_on(bars: Sequence[BarResult | Ruling], rounds: int, max_rounds: int) -> bool:
    """Another round helps only while no bar has failed and noise keeps one undecided."""
    if rounds < FIRST_LOOK:
        return True
    if rounds >= max_rounds or any(bar.verdict == "fail" for bar in bars):
        return False
    return any(bar.noisy for bar in bars)
