"""The one estimator of a change: from `pairs` to both arms' averages, the change and its interval."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import polars as pl

from benchlib.frames.metrics import Metric, Scale, metric_named
from benchlib.frames.numbers import plural
from benchlib.gating.pairs import complete, flat
from benchlib.gating.statistics import (
    ALPHA,
    FIRST_LOOK,
    Comparison,
    Estimate,
    YesNoEstimate,
    are_whole,
    clustered_change,
    comparison_of,
    flipped_signs_p,
    logs,
    mean,
    repeated_change,
    sampled_change,
    shuffled_runs_p,
    size_to_resolve,
)

Method = Literal["exact", "repeats", "paired tasks", "paired repositories", "sampled questions"]

# With fewer clusters than this, their spread is too uncertain to build an interval on.
MIN_CLUSTERS = 10
MAX_ROUNDS = 1000
MAX_QUESTIONS = 100_000
FIGURES = {
    **dict.fromkeys(("scale", "method"), pl.String),
    **dict.fromkeys(("baseline_average", "average", "change", "low", "high", "p"), pl.Float64),
}


class Shortfall(NamedTuple):
    # Such as "4 more rounds".
    step: str
    runs_per_arm: int


@dataclass(frozen=True)
class Change:
    """From the baseline to the arm. `start`, `mean` and `estimate` are in logs for a ratio."""

    scale: Scale
    method: Method
    # The baseline's average, with the weights that `mean` has. The arm's average is `start + mean`.
    start: float
    mean: float
    # None if the runs are too few for an interval.
    estimate: Estimate | None
    tasks: int
    rounds: int
    # The values are shares, so a change cannot pass 100 points.
    is_bounded: bool

    @property
    def averages(self) -> tuple[float, float]:
        """The baseline's and the arm's: the only levels to show beside the change. Geometric for a ratio."""
        before, after = self.start, self.start + self.mean
        if self.scale == "ratio":
            return math.exp(before), math.exp(after)
        return round(before, 12), round(after, 12)

    @property
    def p(self) -> float | None:
        return self.estimate.p if self.estimate else None

    def comparison(self, alpha: float = ALPHA) -> Comparison:
        found = comparison_of(self.mean, self.estimate, self.scale, alpha)
        if self.is_bounded and found.low is not None and found.high is not None:
            return found._replace(low=max(found.low, -1), high=min(found.high, 1))
        return found

    def figures(self, alpha: float = ALPHA) -> dict[str, Any]:
        """The columns in `FIGURES`."""
        before, after = self.averages
        levels = {"method": self.method, "baseline_average": before, "average": after}
        return levels | self.comparison(alpha)._asdict()

    def shortfall(self, distance: float, alpha: float) -> Shortfall | None:
        """The extra runs that would narrow the interval to `distance` on each side; None if far too many.

        With no interval yet, they are the runs that would give one.
        """
        is_mined = self.method == "sampled questions"
        size, limit = (self.tasks, MAX_QUESTIONS) if is_mined else (self.rounds, MAX_ROUNDS)
        if self.estimate is None:
            enough: int | None = max(FIRST_LOOK, size + 1)
        else:
            enough = size_to_resolve(self.estimate, distance, size, limit, alpha)
        if enough is None:
            return None
        more = enough - size
        if is_mined:
            return Shortfall(plural(more, "more mined question"), more * self.rounds)
        return Shortfall(plural(more, "more round"), more * self.tasks)


def estimates(pairs: pl.DataFrame, *by: str) -> pl.DataFrame:
    """For each metric, arm and group of `pairs`: both averages, and the change with its 95% interval.

    `change`, `low` and `high` are ratios or differences, as `scale` says. `p` is not corrected.
    """
    keys = list(dict.fromkeys(("metric", "arm", "baseline", *by)))
    rows = [
        dict(zip(keys, key, strict=True)) | {"tasks": group.height} | estimate(group).figures()
        for key, group in complete(pairs).group_by(keys, maintain_order=True)
    ]
    return pl.DataFrame(rows, schema={**pairs.select(keys).schema, "tasks": pl.Int64, **FIGURES})


def estimate(pairs: pl.DataFrame, scale: Scale | None = None) -> Change:
    """The mean of the tasks' changes, for one metric and arm. At least one pair must be complete."""
    metric, exact, scale = _metric(pairs), is_exact(pairs), scale or scale_of(pairs)
    pairs = complete(pairs)
    cells, values = pairs[["baseline_values", "values"]].rows(), flat(pairs, "baseline_values", "values")
    is_drawn = pairs["mined"].any()
    # However often agents have tied, one of them may wholly fail the next task.
    may_swing = is_drawn and metric.kind == "share" and not pairs["replayed"].all()
    unit = 1 if metric.scale == "difference" and (are_whole(values) or may_swing) else 0
    if scale == "ratio":
        cells = [(logs(baseline), logs(new)) for baseline, new in cells]
    starts = [mean(baseline) for baseline, _ in cells]
    changes = [mean(new) - mean(baseline) for baseline, new in cells]
    repeated = [sum(len(cell[side]) > 1 for cell in cells) for side in (0, 1)]
    has_repeats = sum(repeated) >= len(cells)

    method: Method
    if is_drawn:
        method, noise = "sampled questions", _over_questions(pairs, changes, unit, exact)
    elif exact:
        method, noise = "exact", Estimate(mean(changes))
    elif has_repeats and all(repeated):
        method, noise = "repeats", repeated_change(cells, unit)
    elif pairs["repository"].n_unique() == 1:
        method, noise = "paired tasks", sampled_change([changes], unit)
    else:
        tasks = pairs.select("repository", start=pl.Series(starts), change=pl.Series(changes))
        repositories = tasks.group_by("repository", maintain_order=True).mean()
        starts, changes = repositories["start"].to_list(), repositories["change"].to_list()
        method, noise = "paired repositories", sampled_change([changes], unit)
    if noise and pairs["yes_no"].all() and method != "exact":
        p = shuffled_runs_p(cells) if method == "repeats" else flipped_signs_p(changes)
        noise = YesNoEstimate(**vars(noise), exact_p=p)
    rounds, is_bounded = max(len(new) for _, new in cells), metric.kind == "share" and max(values) <= 1
    return Change(scale, method, mean(starts), mean(changes), noise, len(cells), rounds, is_bounded)


def scale_of(pairs: pl.DataFrame) -> Scale:
    """Zero has no log, so a ratio's metric with a zero in it is compared as a difference."""
    # Sizes add up in a bill. On logs, one empty response that is now answered would outweigh many others.
    if are_replayed_questions(pairs) or min(flat(complete(pairs), "baseline_values", "values")) <= 0:
        return "difference"
    return _metric(pairs).scale


def is_exact(pairs: pl.DataFrame) -> bool:
    """Whether running it again would give the same values, as far as its repeats show."""
    repeats = (values for side in ("baseline_values", "values") for values in pairs[side].to_list())
    return _is_free_of_noise(pairs) and all(len(set(values)) < 2 for values in repeats)


def are_replayed_questions(pairs: pl.DataFrame) -> bool:
    """Whether the questions were drawn at random, and each one's result is free of noise."""
    return _is_free_of_noise(pairs) and complete(pairs)["mined"].any()


def clusters_of(pairs: pl.DataFrame) -> list[str] | None:
    """Each pair's repository if there are enough of them, or else its file. None if too few of both."""
    if pairs["file"].has_nulls():
        return None
    choices = pairs.select("repository", file=pl.format("{}/{}", "target", "file"))
    return next((names.to_list() for names in choices if names.n_unique() >= MIN_CLUSTERS), None)


def _metric(pairs: pl.DataFrame) -> Metric:
    return metric_named(pairs["metric"][0], yes_no=pairs["yes_no"][0])


def _is_free_of_noise(pairs: pl.DataFrame) -> bool:
    return pairs["replayed"].all() and _metric(pairs).kind != "time"


def _over_questions(pairs: pl.DataFrame, changes: list[float], unit: float, exact: bool) -> Estimate | None:
    """Stratified by target, or clustered if that gives the wider interval."""
    tasks = pairs.select("target", is_drawn=pl.col("mined") | (not exact), change=pl.Series(changes))
    strata = tasks.filter("is_drawn").group_by("target", maintain_order=True).agg("change")
    fixed = tasks.filter(is_drawn=False)["change"].to_list()
    independent = sampled_change(strata["change"].to_list(), unit, fixed)
    if independent is None and not exact:
        # No target has two tasks.
        independent = sampled_change([changes], unit)
    clusters = clusters_of(pairs)
    clustered = clustered_change(changes, clusters) if clusters else None
    if independent and clustered and clustered.half_width() > independent.half_width():
        return clustered
    return independent
