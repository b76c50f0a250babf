"""The trials beside the plan: which arms are compared, on which tasks, and which trials are absent."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from benchlib.frames.metrics import Metric, Worse, metric_columns, metric_named
from benchlib.frames.slots import SLOT, with_retries
from benchlib.gating.statistics import ALPHA, sequential_alpha, until_decided_alpha
from benchlib.study.answer_keys import split_answer
from benchlib.study.questions import Task
from benchlib.study.schema import Study
from benchlib.system.errors import BenchlibError, suggest
from benchlib.tasks.task_kind import kind_of

if TYPE_CHECKING:
    from benchlib.frames.results import Results

TaskKey = tuple[str, str]
_PLANNED_TASKS = {
    **dict.fromkeys(("target", "task", "repository", "file"), pl.String),
    **dict.fromkeys(("mined", "has_answer", "unscored"), pl.Boolean),
    "repeats": pl.Int64,
}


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
        self._filtered_out = results.filtered_out.with_columns(names)
        sequential = [each for each in (results.study, study) if each and each.repeats == "auto"]
        self.alpha = sequential_alpha(sequential[0].max_repeats) if sequential else ALPHA
        # The run stopped at a decision or at its budget, so the pairs that it reached are its whole plan.
        self._is_open_ended = bool(self.run and self.run.study.until_decided and not self.replayed)
        if self._is_open_ended:
            self.trials = self.trials.filter(self._is_reached)
            self.alpha = min(self.alpha, until_decided_alpha(self.most_pairs))

    @property
    def _is_reached(self) -> pl.Expr:
        """Whether every arm has played a row's task to an end, in that round."""
        played = pl.col("arm").filter(pl.col("status") != "incomplete").n_unique()
        return played.over("target", "task", "repeat") >= len(self.run.study.arms if self.run else self.arms)

    @property
    def pairs_reached(self) -> int:
        return self.trials.filter(self._is_reached).n_unique(["target", "task", "repeat"])

    @property
    def most_pairs(self) -> int:
        """If the run played every task in every round."""
        return len(self.tasks) * self.run.manifest.rounds if self.run else 0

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
        if self._is_open_ended:
            reached = found.group_by("target", "task", maintain_order=True).agg(pl.max("repeat"))
            return {(target, task): repeats for target, task, repeats in reached.iter_rows()}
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

    def metric(self, name: str, worse: Worse | None = None) -> Metric:
        if name not in self.metrics():
            raise BenchlibError(f'"{name}" is not a metric of the trials; {suggest(name, self.metrics())}')
        return metric_named(name, worse, yes_no=self.trials.schema[name] == pl.Boolean)

    @cached_property
    def planned_tasks(self) -> pl.DataFrame:
        """A row for each task of the plan. A grader left the questions of an `unscored` one out."""
        graded = self.results.grades.select("trial", "applies").join(self.trials, on="trial")
        unscored = graded.filter(~pl.col("applies").any().over("target", "task")).select("target", "task")
        left_out = set(unscored.iter_rows())
        rows = [
            {"target": key[0], "task": key[1], "repeats": repeats, "unscored": key in left_out}
            | {"repository": self._repository(key[0]), "file": self._changed_file(key)}
            | {"mined": self.is_mined(key), "has_answer": key in self.tasks and bool(self.tasks[key].answer)}
            for key, repeats in self.plan.items()
        ]
        return pl.DataFrame(rows, schema=_PLANNED_TASKS)

    @cached_property
    def gaps(self) -> pl.DataFrame:
        """Each planned `trial` that has no counted attempt, and `why`. Those filtered out are excused."""
        cell, counted = SLOT[:3], pl.col("counted").fill_null(False)
        failed = (
            self.trials.filter(~counted.any().over(SLOT))
            .group_by(SLOT, maintain_order=True)
            .agg(pl.last("trial"), why=pl.last("status").fill_null("not counted"))
        )
        filled = pl.concat(
            [frame.select(SLOT) for frame in (self.trials.filter(counted), failed)]
            + [self._filtered_out.select(SLOT).unique().join(self.trials, SLOT, "anti", nulls_equal=True)]
        )
        absent = pl.int_ranges(1, pl.col("repeats") + 1).list.set_difference("repeat").list.sort()
        lacking = (pl.col("repeats") - pl.col("repeat").list.len()).clip(0)
        name = pl.concat_str(pl.col(cell).replace("", None), "repeat", separator="/", ignore_nulls=True)
        not_run = (
            self.planned_tasks.join(pl.DataFrame({"arm": self.arms}, {"arm": pl.String}), how="cross")
            .join(filled.group_by(cell).agg("repeat"), on=cell, how="left")
            .with_columns(pl.col("repeat").fill_null([]))
            .filter(lacking > 0)
            .with_columns(repeat=absent.list.head(lacking))
            .explode("repeat")
            .select(*cell, trial=name, why=pl.lit("not run"))
        )
        return pl.concat([failed.drop("repeat"), not_run])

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

    def _repository(self, target: str) -> str:
        """Targets that are parts of one repository are one cluster."""
        # A study that only brings other bars to a run need not name the sources again.
        studies = filter(None, (self.study, self.run.study if self.run else None))
        sources = (study.targets[target].source for study in studies if target in study.targets)
        return next(filter(None, sources), target)

    def is_mined(self, key: TaskKey) -> bool:
        """Whether the task is one question that was drawn from the source or from its history."""
        questions = self.tasks[key].questions if key in self.tasks else ()
        return len(questions) == 1 and kind_of(questions[0]).is_sample

    def _changed_file(self, key: TaskKey) -> str | None:
        """For a question from history, the first file of its answer."""
        if not (self.is_mined(key) and self.tasks[key].answer):
            return None
        return split_answer(self.tasks[key].answer[0])[0]


def _spelled_as(column: str, names: Iterable[str]) -> pl.Expr:
    spellings = {name.lower(): name for name in names}
    written = pl.col(column).fill_null("")
    return written.str.to_lowercase().replace_strict(spellings, default=written, return_dtype=pl.String)
