"""The frame `pairs`: each task's values from an arm beside those from its baseline.

Bars, checks, changes and rankings are all computed from it. Its columns:

    metric, arm, baseline, target, task
    baseline_values, values    One for each counted trial. `baseline_trials` and `trials` name those trials.
    baseline_value, value      Their means; null where there is none.
    repository, file           The task's clusters. `file` is the one that a question from history changed.
    mined                      The question was drawn at random, and stands for others that could have been.
    replayed, yes_no           No model took part; the values are 0 or 1.

Pairs of a run's or a table's trials also say what is absent or doubtful:

    missing    Each planned `trial` that has no counted value, and `why`.
    applies    Whether the task should have a value. Where it need not and the arm ran it, it is `skipped`.
    capped     The trials whose time and cost are lower bounds.
    refused    The arm's replayed trials in which every call was answered with an error.
"""

from typing import TYPE_CHECKING, Any

import polars as pl

from benchlib.frames.metrics import YES_NO, Metric, metric_named
from benchlib.gating.evidence import Evidence
from benchlib.study.probe_rules import NOT_OFFERED

if TYPE_CHECKING:
    from benchlib.frames.results import Results

TASK = ["target", "task"]
GAIN = pl.col("value") - pl.col("baseline_value")
# `target/task`, or whichever of the two there is.
LABEL = pl.concat_str(pl.col(TASK).replace("", None), separator="/", ignore_nulls=True)
MEANS = [
    pl.col("baseline_values").list.mean().alias("baseline_value"),
    pl.col("values").list.mean().alias("value"),
]
_UNLESS_GIVEN = {
    "repository": pl.col("target"),
    "file": pl.lit(None, pl.String),
    "mined": pl.lit(False),
    "replayed": pl.lit(False),
}


def pairs(results: "Results", *metrics: str) -> pl.DataFrame:
    """A row for each metric, compared arm, target and task of the plan."""
    evidence = Evidence(results)
    found = [
        pairs_of(evidence, evidence.metric(name), arm) for name in metrics for arm in evidence.compared_arms
    ]
    return pl.concat(found or [pairs_of(evidence, metric_named("duration_s"), evidence.baseline).clear()])


def pairs_of(evidence: Evidence, metric: Metric, arm: str, compared: bool = True) -> pl.DataFrame:
    """The pairs of one metric and arm. Unless `compared`, the baseline's missing trials do not matter."""
    baseline, value = evidence.baseline_of(arm), pl.col(metric.name).cast(pl.Float64)
    attempts = evidence.trials.filter(pl.col("arm").is_in([baseline, arm])).select(
        *TASK, "arm", "trial", "counted", "status", "reason", value=pl.when(value.is_finite()).then(value)
    )
    counted = attempts.filter("counted")

    has_value = _among(counted.drop_nulls("value"))
    applies = has_value | _must_have(metric, is_measured=counted["value"].count() > 0)
    if compared:
        applies &= ~_among(attempts.filter(arm=baseline, reason=NOT_OFFERED))
    tasks = evidence.planned_tasks.with_columns(
        applies=applies, skipped=~applies & _among(counted.filter(arm=arm))
    )
    expected = counted.join(tasks.filter("applies"), on=TASK, how="semi", maintain_order="left")

    is_measured, is_own = pl.col("value").is_not_null(), pl.col("arm") == arm
    rows = pl.concat(
        [expected.with_columns(why=pl.when(~is_measured).then(pl.lit("no value"))), evidence.gaps],
        how="diagonal",
    )
    matters = pl.col("arm").is_in([baseline, arm]) if compared else is_own
    doubts = (
        rows.sort(is_own, maintain_order=True)
        .group_by(TASK)
        .agg(
            missing=pl.struct("trial", "why").filter(matters, pl.col("why").is_not_null()),
            capped=pl.col("trial").filter(is_measured, status="capped"),
            refused=pl.col("trial").filter(
                is_measured, is_own, pl.col("trial").is_in(list(evidence.refused))
            ),
        )
    )
    about = tasks.drop("repeats", "has_answer", "unscored").with_columns(replayed=evidence.replayed)
    return pair_up(expected.filter(is_measured), metric, baseline, arm, _with_lists(about, doubts))


def pair_up(
    measured: pl.DataFrame, metric: Metric, baseline: str, arm: str, tasks: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Pairs from any rows of `target`, `task`, `arm`, `trial` and `value`.

    `tasks` has a row for each task, with whatever is known of it. By default they are those measured.
    """
    tasks = measured.select(TASK).unique(maintain_order=True) if tasks is None else tasks
    sides = measured.group_by(TASK).agg(
        column.filter(pl.col("arm") == name).alias(prefix + heading)
        for heading, column in (("values", pl.col("value").cast(pl.Float64)), ("trials", pl.col("trial")))
        for prefix, name in (("baseline_", baseline), ("", arm))
    )
    named = {"metric": pl.lit(metric.name), "arm": pl.lit(arm), "baseline": pl.lit(baseline)}
    unknown = {name: usual for name, usual in _UNLESS_GIVEN.items() if name not in tasks.columns}
    return (
        _with_lists(tasks, sides)
        .with_columns(MEANS, **named, **unknown, yes_no=metric.unit is YES_NO)
        .select(*named, pl.exclude(*named))
    )


def complete(pairs: pl.DataFrame) -> pl.DataFrame:
    """The tasks that both arms have a value for."""
    return pairs.drop_nulls(["baseline_value", "value"])


def flat(pairs: pl.DataFrame, *columns: str) -> list[Any]:
    """Everything in the lists of these columns, task by task."""
    return [item for row in pairs[list(columns)].iter_rows() for items in row for item in items]


def _must_have(metric: Metric, is_measured: bool) -> pl.Expr:
    """For a task where neither arm has a value: true if that is a gap, false if none was expected."""
    expected = pl.lit(is_measured and metric.on_every_task)
    if metric.name == "answer_share":
        # Where the study names answer files, no share means that nothing was delivered.
        expected = pl.col("has_answer")
    elif metric.name == "score":
        expected &= ~pl.col("unscored")
    return expected & ~pl.col("mined")


def _among(rows: pl.DataFrame) -> pl.Expr:
    """Whether a task has any of these rows."""
    return pl.struct(TASK).is_in(rows.select(TASK).to_struct().implode())


def _with_lists(tasks: pl.DataFrame, lists: pl.DataFrame) -> pl.DataFrame:
    """A task with no row in `lists` gets empty ones."""
    joined = tasks.join(lists, on=TASK, how="left", maintain_order="left")
    return joined.with_columns(pl.col(lists.columns[len(TASK) :]).fill_null([]))
