"""One metric of one arm and its baseline, task by task, and the estimate of the change between them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from benchlib.analysis.metrics import YES_NO, Metric, Scale
from benchlib.analysis.statistics import (
    ALPHA,
    Comparison,
    Estimate,
    are_whole,
    clustered_change,
    comparison_of,
    logs,
    mean,
    repeated_change,
    sampled_change,
)
from benchlib.analysis.yes_no import YesNoEstimate, flipped_signs_p, shuffled_runs_p

Method = Literal["exact", "repeats", "paired tasks", "paired repositories", "sampled questions"]
# The lines that the arm delivered for a question, compared with the baseline's. "fewer" adds no new line.
LinesSent = Literal["same", "fewer", "other"]

# With fewer clusters than this, their spread is too uncertain to build an interval on.
MIN_CLUSTERS = 10


class Measured(NamedTuple):
    trial: str
    value: float
    capped: bool = False


@dataclass(frozen=True)
class TaskRuns:
    """The counted values of one task."""

    target: str
    task: str
    baseline: Sequence[Measured]
    new: Sequence[Measured]
    # Targets that are parts of one repository are one cluster.
    repository: str | None = None
    # Its question was drawn at random, and stands for the others that could have been.
    mined: bool = False
    # For a question from history, the file that it changed. Questions about one file tend to move together.
    cluster: str | None = None
    lines_sent: LinesSent | None = None
    # Set where the values are those of one answer file, and not of the whole task.
    answer_file: str | None = None

    @property
    def label(self) -> str:
        return "/".join(filter(None, (self.target, self.task)))


@dataclass(frozen=True)
class Change:
    """From the baseline to the arm. `mean`, `estimate` and `start` are in logs for a ratio."""

    scale: Scale
    mean: float
    estimate: Estimate | None
    method: Method
    # The baseline's average, with the weights that `mean` has. The arm's average is `start + mean`.
    start: float = 0

    def comparison(self, alpha: float = ALPHA) -> Comparison:
        return comparison_of(self.mean, self.estimate, self.scale, alpha)


@dataclass(frozen=True)
class Sample:
    metric: Metric
    baseline: str
    arm: str
    tasks: Sequence[TaskRuns]
    # No model took part.
    replayed: bool = False
    # Planned trials with no counted value, each with the reason.
    missing: dict[str, str] = field(default_factory=dict)
    # Targets to which the metric does not apply.
    skipped: Sequence[str] = ()
    # The arm's replayed trials in which every call was answered with an error.
    refused: Sequence[str] = ()

    @cached_property
    def is_exact(self) -> bool:
        """Whether running it again would give the same values, as far as its repeats show."""
        repeats = (runs for task in self.tasks for runs in (task.baseline, task.new))
        return self.replayed and self.metric.kind != "time" and all(len({*values(r)}) < 2 for r in repeats)

    @property
    def is_replayed_sample(self) -> bool:
        """Whether the questions were drawn at random, and each one's result is free of noise."""
        return self.replayed and self.metric.kind != "time" and any(task.mined for task in self.pairs)

    @cached_property
    def pairs(self) -> list[TaskRuns]:
        """The tasks that both arms have a value for."""
        return [task for task in self.tasks if task.baseline and task.new]

    @cached_property
    def scale(self) -> Scale:
        """Zero has no log, so a ratio's metric with a zero in it is compared as a difference."""
        positive = all(run.value > 0 for task in self.pairs for run in (*task.baseline, *task.new))
        return self.metric.scale if positive else "difference"

    def by_target(self) -> dict[str, "Sample"]:
        tasks: dict[str, list[TaskRuns]] = defaultdict(list)
        for task in self.pairs:
            tasks[task.target].append(task)
        return {target: replace(self, tasks=its_tasks) for target, its_tasks in tasks.items()}

    def change(self, scale: Scale | None = None) -> Change:
        """The mean of the tasks' changes. Needs at least one pair."""
        scale = scale or self.scale
        cells = [(values(task.baseline), values(task.new)) for task in self.pairs]
        is_count = self.metric.scale == "difference" and all(are_whole([*a, *b]) for a, b in cells)
        unit = 1 if is_count else 0
        if scale == "ratio":
            cells = [(logs(baseline), logs(new)) for baseline, new in cells]
        changes = [mean(new) - mean(baseline) for baseline, new in cells]
        has_repeats = sum((len(baseline) > 1) + (len(new) > 1) for baseline, new in cells) >= len(cells)

        starts = [mean(baseline) for baseline, _ in cells]

        method: Method
        if any(task.mined for task in self.pairs) and (self.replayed or has_repeats):
            method, estimate = "sampled questions", self._over_questions(changes, unit)
        elif self.is_exact:
            method, estimate = "exact", Estimate(mean(changes))
        elif has_repeats and all(any(len(cell[side]) > 1 for cell in cells) for side in (0, 1)):
            method, estimate = "repeats", repeated_change(cells, unit)
        elif len({task.repository or task.target for task in self.pairs}) == 1:
            method, estimate = "paired tasks", sampled_change([changes], unit)
        else:
            changes, starts = self._repository_means(changes), self._repository_means(starts)
            method, estimate = "paired repositories", sampled_change([changes], unit)
        if estimate and self.metric.unit is YES_NO and method != "exact":
            p = shuffled_runs_p(cells) if method == "repeats" else flipped_signs_p(changes)
            estimate = YesNoEstimate(**vars(estimate), exact_p=p)
        return Change(scale, mean(changes), estimate, method, mean(starts))

    def _repository_means(self, of_each_pair: list[float]) -> list[float]:
        clusters: dict[str, list[float]] = defaultdict(list)
        for task, value in zip(self.pairs, of_each_pair, strict=True):
            clusters[task.repository or task.target].append(value)
        return [mean(cluster) for cluster in clusters.values()]

    def _over_questions(self, changes: list[float], unit: float) -> Estimate | None:
        strata: dict[str, list[float]] = defaultdict(list)
        exact = []
        for task, change in zip(self.pairs, changes, strict=True):
            if self.is_exact and not task.mined:
                exact.append(change)
            else:
                strata[task.target].append(change)
        independent = sampled_change(list(strata.values()), unit, exact)
        clustered = clustered_change(changes, self.clusters) if self.clusters else None
        if independent and clustered and clustered.half_width() > independent.half_width():
            return clustered
        return independent

    @cached_property
    def clusters(self) -> list[str] | None:
        """Each pair's repository if there are enough of them, or else its file. None if too few of both."""
        if not all(task.cluster for task in self.pairs):
            return None
        repositories = [task.repository or task.target for task in self.pairs]
        files = [f"{task.target}/{task.cluster}" for task in self.pairs]
        enough = (names for names in (repositories, files) if len(set(names)) >= MIN_CLUSTERS)
        return next(enough, None)


def values(runs: Sequence[Measured]) -> list[float]:
    return [run.value for run in runs]
