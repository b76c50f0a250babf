"""Exact tests for yes/no metrics. A t test can call 5 of 6 stronger evidence than 6 of 6; these cannot."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scipy.special import ndtri

from benchlib.analysis.statistics import ALPHA, Estimate, Values, mean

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
