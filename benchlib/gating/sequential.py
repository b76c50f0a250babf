"""When a run that looks at its results may stop. `Evidence.alpha` allows for these looks, in reports too."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

import polars as pl

from benchlib.frames.metrics import Metric, quality_of
from benchlib.gating.estimator import Change, estimate
from benchlib.gating.evidence import Evidence
from benchlib.gating.pairs import complete, pairs_of
from benchlib.gating.rules import Ruling
from benchlib.gating.statistics import FIRST_LOOK, PAIRS_PER_LOOK, size_to_resolve
from benchlib.gating.verdict import BarResult, gate

if TYPE_CHECKING:
    from benchlib.frames.results import Results

Standing = Literal["better", "worse", "alike", "open"]

COST, TIME = "cost_usd", "duration_s"
# Arms are alike within 10 points of quality, and within 20% of cost or time.
QUALITY_MARGIN, RATIO_MARGIN = 0.1, 0.2
PAIRS_TO_DIFFER = FIRST_LOOK * PAIRS_PER_LOOK
# Agents tie on most tasks. Fewer pairs would often miss a gain that comes on one task in ten.
PAIRS_TO_BE_ALIKE = 32
_MOST_PAIRS = 100_000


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


@dataclass(frozen=True)
class Look:
    """What the pairs so far say of one metric and arm."""

    metric: Metric
    change: Change
    pairs: int
    alpha: float

    @classmethod
    def at(cls, pairs: pl.DataFrame, metric: Metric, alpha: float) -> Self:
        """`pairs` must all be complete."""
        change, sizes = estimate(pairs), pl.min_horizontal(pl.col("baseline_values", "values").list.len())
        count = pairs.height if change.method == "sampled questions" else pairs.select(sizes.sum()).item()
        return cls(metric, change, count, alpha)

    @property
    def is_of_tasks(self) -> bool:
        """Drawn tasks are the sample, so that only more of them narrow the interval, and repeats do not."""
        return self.change.method == "sampled questions"

    @property
    def margin(self) -> float:
        """In the change's own terms."""
        if self.metric.scale == "difference":
            return QUALITY_MARGIN
        return (
            math.log(1 + RATIO_MARGIN) if self.change.scale == "ratio" else RATIO_MARGIN * self.change.start
        )

    @property
    def standing(self) -> Standing:
        noise, mean = self.change.estimate, self.change.mean
        if noise is None:
            return "open"
        if noise.p < self.alpha:
            return "worse" if (mean > 0) == (self.metric.worse == "higher") else "better"
        is_within = abs(mean) + noise.half_width(self.alpha) <= self.margin
        return "alike" if is_within and self.pairs >= PAIRS_TO_BE_ALIKE else "open"

    def pairs_to(self, goal: Literal["differ", "be alike"]) -> float:
        """How many pairs in all would likely do, if the change is as large as it seems."""
        noise, size = self.change.estimate, abs(self.change.mean)
        if self.standing in (("better", "worse") if goal == "differ" else ("alike",)):
            return self.pairs
        if noise is None:
            return max(PAIRS_TO_BE_ALIKE, self.pairs + PAIRS_PER_LOOK)
        distance, least = (
            (size, PAIRS_TO_DIFFER) if goal == "differ" else (self.margin - size, PAIRS_TO_BE_ALIKE)
        )
        return max(least, size_to_resolve(noise, distance, self.pairs, _MOST_PAIRS, self.alpha) or math.inf)


def looks(evidence: Evidence, arm: str) -> dict[str, Look]:
    """By metric: at quality, cost and time, where they were measured. A free model has no cost."""
    alpha, found = evidence.alpha / len(evidence.compared_arms), {}
    for name in filter(None, (quality_of(evidence.trials), COST, TIME)):
        metric = evidence.metric(name)
        pairs = complete(pairs_of(evidence, metric, arm))
        if pairs.height and (name != COST or pairs["baseline_value"].sum()):
            found[name] = Look.at(pairs, metric, alpha)
    return found


def is_decided(seen: dict[str, Look]) -> bool:
    """Whether quality differs, or else quality is alike and the cost either differs or is alike."""
    quality, expense = _quality_and_expense(seen)
    standing = quality.standing if quality else "alike"
    return standing in ("better", "worse") or (
        standing == "alike" and expense is not None and expense.standing != "open"
    )


def more_pairs(seen: dict[str, Look]) -> float:
    """About how many more pairs would decide: 0 if it is decided, and infinite if no number is likely to."""
    quality, expense = _quality_and_expense(seen)
    if is_decided(seen):
        return 0
    if expense is None:
        return PAIRS_TO_DIFFER
    for_expense = min(expense.pairs_to("differ"), expense.pairs_to("be alike")) - expense.pairs
    if quality is None:
        return for_expense
    to_differ, to_be_alike = (quality.pairs_to(goal) - quality.pairs for goal in ("differ", "be alike"))
    return min(to_differ, max(to_be_alike, for_expense))


def reason_to_stop(results: "Results") -> str | None:
    """Why a study with `until_decided` needs no more pairs. Any bars that it has must be decided too."""
    evidence = Evidence(results)
    study, played, compared = evidence.study, evidence.pairs_reached, evidence.compared_arms
    if study is None or not compared or played < PAIRS_TO_DIFFER:
        return None
    if not all(seen := [looks(evidence, arm) for arm in compared]):
        return f"None of {played} pairs gave a result for both arms"
    served = [arm for arm in compared if study.arms[arm].has_server]
    trials = evidence.trials.filter(pl.col("arm").is_in(served))
    if served == compared and not trials["server_calls"].sum():
        return f"The server was never called in {played} pairs, so more of them would not test it"
    bars = gate(results).all if study.bars else []
    is_open = any(bar.noisy for bar in bars) or not all(map(is_decided, seen))
    if any(bar.verdict == "fail" for bar in bars):
        return f"The gate fails after {played} pairs"
    return None if is_open else f"Decided after {played} pairs"


def _quality_and_expense(seen: dict[str, Look]) -> tuple[Look | None, Look | None]:
    quality = next((look for name, look in seen.items() if name not in (COST, TIME)), None)
    return quality, seen.get(COST) or seen.get(TIME)
