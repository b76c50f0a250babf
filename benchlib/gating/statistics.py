"""Intervals, tests and bounds, as pure functions of numbers."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from scipy.special import betaincinv, ndtri, stdtr, stdtrit

from benchlib.frames.metrics import Scale
from benchlib.frames.numbers import number
from benchlib.system.errors import BenchlibError

Values = Sequence[float]

ALPHA = 0.05
POWER = 0.8
FIRST_LOOK = 3
# A run that stops once it is decided looks after this many pairs, from the `FIRST_LOOK`th time on.
PAIRS_PER_LOOK = 4
# Below this, a gap between two figures is floating-point residue.
TOLERANCE = 1e-9


@dataclass(frozen=True)
class Estimate:
    """A mean change and what is known of its noise. With neither `se` nor `ties`, it is exact."""

    mean: float
    se: float = 0
    df: float = math.inf
    # When observations show no spread: how many there are, and how far an unseen one could move the mean.
    ties: float = 0
    reach: float = 0

    def half_width(self, alpha: float = ALPHA) -> float:
        """Of the two-sided interval at level `alpha`."""
        if self.ties:
            return self.reach * upper_bound(0, self.ties, alpha)
        return self.se * float(stdtrit(self.df, 1 - alpha / 2)) if self.se else 0

    @property
    def p(self) -> float:
        """Two-sided, against no change: the level at which the interval reaches zero."""
        if abs(self.mean) < TOLERANCE:
            return 1
        if self.ties:
            return min(1, 2 * math.pow(1 - abs(self.mean) / self.reach, self.ties))
        return 2 * float(stdtr(self.df, -abs(self.mean) / self.se)) if self.se else 0

    def resolution(self, alpha: float = ALPHA) -> float:
        """The least change that, four times in five, the interval would tell from none."""
        return self.half_width(alpha) + self.se * float(stdtrit(self.df, POWER))

    def grown(self, factor: float) -> "Estimate":
        """What `factor` times as many observations would give, if the change and the spread held."""
        return replace(self, se=self.se / math.sqrt(factor), df=self.df * factor, ties=self.ties * factor)


class Comparison(NamedTuple):
    """`change`, `low` and `high` are ratios (new / baseline) or differences, as `scale` says."""

    scale: Scale
    change: float
    low: float | None
    high: float | None
    p: float | None

    @property
    def ratio(self) -> float | None:
        return self.change if self.scale == "ratio" else None

    def _repr_html_(self) -> str:
        headings = "".join(f"<th>{name}</th>" for name in (self.scale, "low", "high", "p"))
        cells = "".join(f"<td>{number(value)}</td>" for value in (self.change, self.low, self.high))
        p = number(None) if self.p is None else f"{self.p:.2g}"
        return f"<table><tr>{headings}</tr><tr>{cells}<td>{p}</td></tr></table>"


def compare(
    baseline: Iterable[float | None],
    new: Iterable[float | None],
    paired: bool = False,
    scale: Scale = "ratio",
) -> Comparison:
    """The change from `baseline` to `new`, with its 95% interval and two-sided p.

    Welch's t, or the paired t, on logs for a ratio. Zero has no log, so with a value of zero or less the
    result is a difference and `.ratio` is None. Missing values are left out, with their partners if
    `paired`. With too few values for an interval, `.low`, `.high` and `.p` are None.
    """
    before, after = _known_values(list(baseline), list(new), paired)
    if scale == "ratio" and min(*before, *after) > 0:
        before, after = logs(before), logs(after)
    else:
        scale = "difference"
    unit = 1 if scale == "difference" and are_whole([*before, *after]) else 0
    if paired:
        estimate = sampled_change([[b - a for a, b in zip(before, after, strict=True)]], unit)
    else:
        estimate = repeated_change([(before, after)], unit) if min(len(before), len(after)) > 1 else None
    return comparison_of(mean(after) - mean(before), estimate, scale)


def comparison_of(change: float, estimate: Estimate | None, scale: Scale, alpha: float = ALPHA) -> Comparison:
    """A change, in logs for a ratio, as people read it."""
    readable = _exp if scale == "ratio" else float
    if estimate is None:
        return Comparison(scale, readable(change), None, None, None)
    half = estimate.half_width(alpha)
    return Comparison(scale, readable(change), readable(change - half), readable(change + half), estimate.p)


def repeated_change(tasks: Sequence[tuple[Values, Values]], unit: float = 0) -> Estimate | None:
    """The mean of the tasks' changes, from each task's (baseline, new) repeats. For one task, Welch's t.

    An arm with one run of a task borrows the others' variance. `unit` is the least step between two
    values: 1 for counts, and 0 for measurements, which tie only when they are deterministic.
    """
    groups = [values for task in tasks for values in task]
    changes = [mean(new) - mean(baseline) for baseline, new in tasks]
    estimate = _weighted_means(mean(changes), [(1 / len(tasks), values) for values in groups])
    if estimate is None or estimate.se:
        return estimate
    runs = 2 * sum(min(len(baseline), len(new)) for baseline, new in tasks)
    return replace(estimate, ties=runs, reach=2 * max(unit, *map(abs, changes)))


def sampled_change(strata: Sequence[Values], unit: float = 0, exact: Values = ()) -> Estimate | None:
    """The mean of paired changes that were drawn at random within strata. For one stratum, the paired t.

    `exact` changes count in the mean, and add no noise.
    """
    sampled = [change for changes in strata for change in changes]
    total = len(sampled) + len(exact)
    groups = [(len(changes) / total, changes) for changes in strata]
    estimate = _weighted_means(mean([*sampled, *exact]), groups)
    if estimate is None or estimate.se:
        return estimate
    reach = max(unit, 2 * max(map(abs, [*sampled, *exact])))
    return replace(estimate, ties=len(sampled), reach=reach)


def clustered_change(changes: Values, clusters: Sequence[str]) -> Estimate:
    """The mean of paired changes, with the cluster-robust standard error. Needs two clusters or more."""
    centre, residuals = mean(changes), dict.fromkeys(clusters, 0.0)
    for cluster, change in zip(clusters, changes, strict=True):
        residuals[cluster] += change - centre
    count = len(residuals)
    variance = math.fsum(total**2 for total in residuals.values()) * count / (count - 1)
    return Estimate(centre, math.sqrt(variance) / len(changes), count - 1)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Each p, corrected for how many there are. None stays None and is not counted."""
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, index) in enumerate(ranked):
        highest = max(highest, min(1, p * (len(ranked) - rank)))
        corrected[index] = highest
    return corrected


def upper_bound(events: int, runs: float, alpha: float = ALPHA) -> float:
    """How often something seen `events` times in `runs` may happen: the top of Clopper-Pearson's interval."""
    return 1 if events >= runs else float(betaincinv(events + 1, runs - events, 1 - alpha / 2))


def sequential_alpha(max_rounds: float) -> float:
    """The level at which to look after every round from the third, so that all looks together keep `ALPHA`.

    A constant (Pocock) boundary, whose error grows with the log of last look over first: 0.012 for ten.
    """
    span = math.log(max_rounds / FIRST_LOOK)
    return ALPHA / (1 + 2.5 * span + 0.12 * span**2)


def until_decided_alpha(most_pairs: int) -> float:
    """The level for each of better, cheaper and faster, so that all three at all looks keep `ALPHA`."""
    return sequential_alpha(max(FIRST_LOOK, most_pairs / PAIRS_PER_LOOK)) / 3


def size_to_resolve(
    estimate: Estimate, distance: float, size: int, limit: int, alpha: float = ALPHA
) -> int | None:
    """The size at which, four times in five, the interval would reach less than `distance` from the mean.

    `size` is the present one, in rounds or in questions. None if `limit` would not do.
    """
    if distance < TOLERANCE:
        return None

    def is_enough(total: int) -> bool:
        return estimate.grown(total / size).resolution(alpha) <= distance

    totals = range(size + 1, limit + 1)
    place = bisect_left(totals, True, key=is_enough)
    return totals[place] if place < len(totals) else None


def mean(values: Values) -> float:
    return math.fsum(values) / len(values)


def logs(values: Values) -> list[float]:
    return [math.log(value) for value in values]


def are_whole(values: Iterable[float]) -> bool:
    return all(value % 1 == 0 for value in values)


def _weighted_means(change: float, groups: Sequence[tuple[float, Values]]) -> Estimate | None:
    """The noise of a weighted sum of groups' means, with Satterthwaite's degrees of freedom."""
    repeated = [(weight, values) for weight, values in groups if len(values) > 1]
    if not repeated:
        return None
    pooled_df = sum(len(values) - 1 for _, values in repeated)
    borrowed = sum(weight**2 for weight, values in groups if len(values) == 1)
    variance = df_divisor = 0.0
    for weight, values in repeated:
        df, centre = len(values) - 1, mean(values)
        spread = math.fsum((value - centre) ** 2 for value in values) / df
        part = spread * (weight**2 / len(values) + borrowed * df / pooled_df)
        variance += part
        df_divisor += part**2 / df
    if math.sqrt(variance) < TOLERANCE:
        return Estimate(change)
    return Estimate(change, math.sqrt(variance), variance**2 / df_divisor)


def _exp(value: float) -> float:
    # Two wild runs at a strict level can give an end beyond the largest float.
    return math.exp(value) if value < 700 else math.inf


def _known_values(
    baseline: list[float | None], new: list[float | None], paired: bool
) -> tuple[list[float], list[float]]:
    def known(value: float | None) -> bool:
        try:
            return value is not None and math.isfinite(value)
        except TypeError:
            # pandas writes a missing value so.
            if repr(value) == "<NA>":
                return False
            raise BenchlibError(f"only numbers can be compared, not {value!r:.60}") from None

    if paired:
        if len(baseline) != len(new):
            raise BenchlibError(f"paired values must be equally many, not {len(baseline)} and {len(new)}")
        pairs = [pair for pair in zip(baseline, new, strict=True) if all(map(known, pair))]
        baseline, new = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    before = [float(value) for value in baseline if value is not None and known(value)]
    after = [float(value) for value in new if value is not None and known(value)]
    if not before or not after:
        raise BenchlibError("there is nothing to compare: the baseline and the new arm each need a value")
    return before, after


# Changes are counted in steps of 1/120, so that their sums can be compared exactly.
_STEPS = 120


@dataclass(frozen=True)
class YesNoEstimate(Estimate):
    """Its p is an exact test's, and its interval leaves out "no change" just when that test does."""

    exact_p: float = 1

    @property
    def p(self) -> float:
        return self.exact_p

    def half_width(self, alpha: float = ALPHA) -> float:
        usual, strength = super().half_width(alpha), float(ndtri(max(self.p, 1e-300) / 2) / ndtri(alpha / 2))
        if strength > 1:
            return min(usual, abs(self.mean) / strength)
        return max(usual, abs(self.mean) + usual * (1 - strength))

    def grown(self, factor: float) -> Estimate:
        return Estimate(self.mean, self.se, self.df, self.ties, self.reach).grown(factor)


def flipped_signs_p(changes: Values) -> float:
    """The sign test of paired changes, each of which might as well have gone the other way."""
    return _two_sided_p(changes, ([(change, 0.5), (-change, 0.5)] for change in changes))


def shuffled_runs_p(tasks: Sequence[tuple[Values, Values]]) -> float:
    """Fisher's test, stratified: within a task's (baseline, new) repeats, any run might be either arm's."""
    chances = []
    for baseline, new in tasks:
        runs, yeses = len(baseline) + len(new), round(sum(baseline) + sum(new))
        ways = {k: math.comb(yeses, k) * math.comb(runs - yeses, len(new) - k) for k in range(len(new) + 1)}
        total = sum(ways.values())
        chances.append(
            [(k / len(new) - (yeses - k) / len(baseline), n / total) for k, n in ways.items() if n]
        )
    return _two_sided_p([mean(new) - mean(baseline) for baseline, new in tasks], chances)


def _two_sided_p(seen: Values, chances: Iterable[list[tuple[float, float]]]) -> float:
    """For each change that was `seen`, `chances` lists the changes that luck could give, and how often."""
    sums = {0: 1.0}
    for outcomes in chances:
        before, sums = sums, defaultdict(float)
        for change, chance in outcomes:
            for total, so_far in before.items():
                sums[total + round(change * _STEPS)] += so_far * chance
    observed = sum(round(change * _STEPS) for change in seen)
    above = sum(chance for total, chance in sums.items() if total >= observed)
    below = sum(chance for total, chance in sums.items() if total <= observed)
    return min(1, 2 * min(above, below))
