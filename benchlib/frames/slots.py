"""The trials as statistics see them: one row for each planned trial, with a retry's figures added up."""

from typing import TYPE_CHECKING

import polars as pl

from benchlib.frames import frame_schema
from benchlib.frames.metrics import METRICS

if TYPE_CHECKING:
    from benchlib.frames.results import Results

SLOT = ["target", "task", "arm", "repeat"]
_ADDED = [name for name, metric in METRICS.items() if metric.adds_on_retry]
_SCORES = [name for name, metric in METRICS.items() if metric.kind == "score"]


def with_retries(trials: pl.DataFrame) -> pl.DataFrame:
    """The same rows, but a retry after weak answers has both attempts' tokens, time, cost and calls.

    It adds `first_score` and `first_confidence_score`, which are null where there was no retry.
    Sum spending over `trials`, never over this.
    """
    first = trials.select(
        *SLOT,
        pl.col("attempt").alias("retry_of"),
        pl.col(_SCORES).name.prefix("first_"),
        pl.col(_ADDED).name.suffix(" before the retry"),
    )
    joined = trials.join(
        first.drop_nulls("retry_of"),
        on=[*SLOT, "retry_of"],
        how="left",
        maintain_order="left",
        nulls_equal=True,
    )
    is_retry = pl.col("retry_of").is_not_null()
    return joined.with_columns(
        pl.when(is_retry).then(pl.col(name) + pl.col(f"{name} before the retry")).otherwise(name).alias(name)
        for name in _ADDED
    ).drop(f"{name} before the retry" for name in _ADDED)


def slots(results: "Results") -> pl.DataFrame:
    """`with_retries`, with one row for each target, task, arm and repeat of the plan.

    Where no attempt counts, `counted` is false and every figure is null; `trial`, `status` and `reason` are
    the last attempt's, or null if there was none. With no plan, as for logs, each trial has a row.
    """
    trials = with_retries(results.trials)
    chosen = trials.filter("counted")
    failed = trials.filter(~pl.col("counted")).select("trial", *SLOT, "attempt", "status", "reason")
    if results.run is not None:
        failed = failed.join(chosen, on=SLOT, how="anti").sort("attempt").unique(SLOT, keep="last")
    rows = pl.concat([chosen, failed], how="diagonal")
    # A run that stops once it is decided never meant to play every task.
    if results.run is not None and not results.run.study.until_decided:
        dtypes = {name: frame_schema.dtypes("trials")[name] for name in SLOT}
        plan = pl.DataFrame(results.run.planned(), schema=dtypes, orient="row")
        plan = plan.join(results.filtered_out, on=SLOT, how="anti", maintain_order="left")
        rows = plan.join(rows, on=SLOT, how="full", coalesce=True, maintain_order="left_right")
    return rows.with_columns(pl.col("counted").fill_null(False)).select(trials.columns)
