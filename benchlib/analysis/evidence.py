"""Turns `trials` and the run's plan into the samples that comparisons and bars judge."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from benchlib.analysis.metrics import YES_NO, Metric
from benchlib.analysis.samples import Measured, Sample, TaskRuns
from benchlib.analysis.slots import SLOT, with_retries
from benchlib.analysis.statistics import ALPHA, sequential_alpha
from benchlib.study.answers import HISTORY, split_answer
from benchlib.study.errors import BenchlibError, suggest
from benchlib.study.probing import NOT_OFFERED
from benchlib.study.questions import Task
from benchlib.study.schema import Study

if TYPE_CHECKING:
    from benchlib.analysis.results import Results

TaskKey = tuple[str, str]


class _Attempt(NamedTuple):
    trial: str
    repeat: int
    counted: bool
    status: str | None
    reason: str | None
    value: float | None


class Evidence:
    """The trials of a run or a table, under the names of a study, which may be other than the run's own."""

    def __init__(self, results: "Results", study: Study | None = None) -> None:
        self.results, self.run, self.percentages = results, results.run, results.percentages
        self._costs = results.trials.select("counted", "cost_usd").drop_nulls()
        self.study = study or results.study
        names = (
            _spelled_as("arm", self.study.arms if self.study else ()),
            _spelled_as("target", self.study.targets if self.study else ()),
            pl.col("task").fill_null(""),
        )
        self.trials = with_retries(results.trials).with_columns(names)
        self._filtered_out: dict[tuple[str, ...], set[int]] = defaultdict(set)
        for *key, repeat in results.filtered_out.with_columns(names).select(SLOT).iter_rows():
            self._filtered_out[tuple(key)].add(repeat)
        sequential = [each for each in (results.study, study) if each and each.repeats == "auto"]
        self.alpha = sequential_alpha(sequential[0].max_repeats) if sequential else ALPHA

    @cached_property
    def arms(self) -> list[str]:
        """The study's arms, and then any others that the trials have."""
        seen = self.trials["arm"].unique(maintain_order=True)
        return list(dict.fromkeys([*(self.study.arms if self.study else ()), *filter(None, seen)]))

    @cached_property
    def baseline(self) -> str:
        if self.study:
            return self.study.baseline_arm
        return next((arm for arm in self.arms if arm.lower() == "baseline"), next(iter(self.arms), ""))

    def baseline_of(self, arm: str) -> str:
        """The arm that `arm` is compared with: in a study that mixes agents, its own agent's baseline."""
        return self.study.baseline_of(arm) if self.study else self.baseline

    @cached_property
    def compared_arms(self) -> list[str]:
        """The arms that are no baseline."""
        return [arm for arm in self.arms if self.baseline_of(arm) != arm]

    @cached_property
    def replayed(self) -> bool:
        return self.trials["runner"].unique().to_list() == ["replay"]

    @cached_property
    def plan(self) -> dict[TaskKey, int]:
        """How many counted trials each arm should have of each task.

        A table has no plan, so each arm is expected to have as many as the arm with the most.
        """
        found = self.trials.group_by("target", "task", "arm", maintain_order=True).agg(
            pl.max_horizontal(pl.col("repeat").n_unique(), pl.col("counted").sum())
        )
        rounds = 1
        if self.run:
            rounds = 1 if self.run.manifest.imported else self.run.manifest.rounds
        elif self.study and "repeats" in self.study.model_fields_set and self.study.repeats != "auto":
            rounds = 1 if self.replayed else self.study.repeats
        plan = dict.fromkeys(self.tasks, rounds)
        for target, task, _, repeats in found.iter_rows():
            plan[target, task] = max(plan.get((target, task), rounds), repeats)
        # A target that could not be fetched, or that the table leaves out, has no tasks but is planned.
        planned = {target for target, _ in plan}
        listed = list(self.study.targets) if self.study else []
        plan |= {(target, ""): rounds for target in listed if target not in planned}
        order = {target: place for place, target in enumerate(listed)}
        return dict(sorted(plan.items(), key=lambda item: order.get(item[0][0], len(order))))

    def metrics(self) -> list[str]:
        return metric_columns(self.trials.schema)

    def sample(
        self, metric: Metric, arm: str, targets: Collection[str] | None = None, compared: bool = True
    ) -> Sample:
        """Unless `compared`, the baseline's missing trials do not matter."""
        against = self.baseline_of(arm)
        if self.trials.schema.get(metric.name) == pl.Boolean:
            metric = replace(metric, unit=YES_NO)
        attempts = self._attempts(metric.name, (against, arm))
        is_measured = any(map(_measured, attempts.values()))
        tasks, skipped = [], []
        missing: dict[str, str] = {}
        for key, planned in self.plan.items():
            if targets is not None and key[0] not in targets:
                continue
            baseline, new = (_measured(attempts[*key, name]) for name in (against, arm))
            applies = bool(baseline or new) or self._must_have(metric, key, is_measured)
            if compared and any(each.reason == NOT_OFFERED for each in attempts[*key, against]):
                applies = False
            for name in dict.fromkeys((against, arm) if compared else (arm,)):
                slot = "/".join(filter(None, (*key, name)))
                missing |= _gaps(slot, attempts[*key, name], planned, applies, self._filtered_out[*key, name])
            if applies:
                drawn = (self.is_mined(key), self._changed_file(key))
                tasks.append(TaskRuns(*key, baseline, new, self._repository(key[0]), *drawn))
            elif any(each.counted for each in attempts[*key, arm]):
                skipped.append(key[0])
        judged = {task.target for task in tasks}
        skipped = [target for target in dict.fromkeys(skipped) if target not in judged]
        refused = [run.trial for task in tasks for run in task.new if run.trial in self.refused]
        return Sample(metric, against, arm, tasks, self.replayed, missing, skipped, refused)

    @cached_property
    def refused(self) -> dict[str, str]:
        """The replayed trials in which every call failed, each with its arm.

        Mined questions are left out, because some servers use an error to say that they found nothing.
        """
        if not self.replayed:
            return {}
        erring = self.results.calls.filter(pl.col("is_error").fill_null(False).all().over("trial"))
        trials = self.trials.filter("counted").join(erring, on="trial", how="semi", maintain_order="left")
        rows = trials.select("trial", "arm", "target", "task").iter_rows()
        return {trial: arm for trial, arm, target, task in rows if not self.is_mined((target, task))}

    @cached_property
    def trial_cost(self) -> float | None:
        """What a counted trial has cost on average, failed attempts included."""
        if self.replayed:
            return 0
        runs = self._costs["counted"].sum()
        return float(self._costs["cost_usd"].sum()) / float(runs) if runs else None

    @cached_property
    def tasks(self) -> dict[TaskKey, Task]:
        if self.run is None:
            return {}
        names = {name.lower(): name for name in (self.study.targets if self.study else ())}
        return {
            (names.get(target.lower(), target), task.id): task
            for target in self.run.study.targets
            for task in self.run.tasks(target)
        }

    def _attempts(self, metric: str, arms: Collection[str]) -> dict[tuple[str, str, str], list[_Attempt]]:
        if metric not in self.metrics():
            raise BenchlibError(
                f'"{metric}" is not a metric of the trials; {suggest(metric, self.metrics())}'
            )
        value = pl.col(metric).cast(pl.Float64)
        rows = self.trials.filter(pl.col("arm").is_in(list(arms))).select(
            "target", "task", "arm", "trial", "repeat", "counted", "status", "reason",
            pl.when(value.is_finite()).then(value).alias("value"),
        )  # fmt: skip
        attempts: dict[tuple[str, str, str], list[_Attempt]] = defaultdict(list)
        for row in rows.iter_rows():
            attempts[row[:3]].append(_Attempt(*row[3:]))
        return attempts

    def _must_have(self, metric: Metric, key: TaskKey, is_measured: bool) -> bool:
        """For a task where neither arm has a value: true if that is a gap, false if none was expected."""
        if self.is_mined(key) or (metric.name == "score" and key in self._not_applicable):
            return False
        if metric.name == "answer_share":
            # Where the study names answer files, no share means that nothing was delivered.
            return key in self.tasks and bool(self.tasks[key].answer)
        return is_measured and metric.on_every_task

    @cached_property
    def _not_applicable(self) -> set[TaskKey]:
        """The tasks whose questions a grader left out of the score."""
        graded = self.results.grades.select("trial", "applies").join(self.trials, on="trial")
        left_out = graded.filter(~pl.col("applies").any().over("target", "task"))
        return set(left_out.select("target", "task").iter_rows())

    def _repository(self, target: str) -> str | None:
        """A study that only brings other bars to a run need not name the sources again."""
        studies = filter(None, (self.study, self.run.study if self.run else None))
        sources = (study.targets[target].source for study in studies if target in study.targets)
        return next(filter(None, sources), None)

    def is_mined(self, key: TaskKey) -> bool:
        """Whether the task is one question that was drawn from the source or from its history."""
        questions = self.tasks[key].questions if key in self.tasks else ()
        return len(questions) == 1 and (bool(questions[0].expected) or questions[0].kind == HISTORY)

    def _changed_file(self, key: TaskKey) -> str | None:
        """For a question from history, the first file of its answer."""
        if not (self.is_mined(key) and self.tasks[key].answer):
            return None
        return split_answer(self.tasks[key].answer[0])[0]


def metric_columns(dtypes: "dict[str, pl.DataType] | pl.Schema") -> list[str]:
    """The columns that can be compared: numbers and flags, except those that only identify a trial."""
    placing = ("repeat", "attempt", "retry_of", "counted")
    return [
        name
        for name, dtype in dtypes.items()
        if (dtype.is_numeric() or dtype == pl.Boolean) and name not in placing
    ]


def _spelled_as(column: str, names: Iterable[str]) -> pl.Expr:
    spellings = {name.lower(): name for name in names}
    written = pl.col(column).fill_null("")
    return written.str.to_lowercase().replace_strict(spellings, default=written, return_dtype=pl.String)


def _measured(attempts: list[_Attempt]) -> list[Measured]:
    return [
        Measured(attempt.trial, attempt.value, attempt.status == "capped")
        for attempt in attempts
        if attempt.counted and attempt.value is not None
    ]


def _gaps(
    slot: str, attempts: list[_Attempt], planned: int, applies: bool, filtered_out: set[int]
) -> dict[str, str]:
    """The planned trials of one arm and task that have no counted value, and why."""
    counted = [attempt for attempt in attempts if attempt.counted]
    gaps = {attempt.trial: "no value" for attempt in counted if applies and attempt.value is None}
    done = {attempt.repeat for attempt in counted}
    failed = {attempt.repeat: attempt for attempt in attempts if attempt.repeat not in done}
    gaps |= {attempt.trial: attempt.status or "not counted" for attempt in failed.values()}
    excused = filtered_out - done - failed.keys()
    absent = [repeat for repeat in range(1, planned + 1) if repeat not in {*done, *failed, *excused}]
    lacking = max(0, planned - len(counted) - len(failed) - len(excused))
    return gaps | {f"{slot}/{repeat}": "not run" for repeat in absent[:lacking]}
