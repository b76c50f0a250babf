"""The `failures` frame: each failed answer of an arm with a server, and its cause."""

from collections.abc import Collection
from typing import Any

import polars as pl

from benchlib.analysis import schema
from benchlib.analysis.grades import scored
from benchlib.study.failures import UNDETERMINED, FailureRecord
from benchlib.study.run import Run

NOT_ANALYSED = "Not analysed yet: `benchlib grade` does that."
# The grades whose causes are looked for. The frame `results.failures` has only the first.
ANALYSED_GRADES = ("FAIL", "PARTIAL")


def failures_frame(
    run: Run, trials: pl.DataFrame, grades: pl.DataFrame, among: Collection[str] = ("FAIL",)
) -> pl.DataFrame:
    """The answers whose grade is `among` these. A person's later grade adds or removes a row at once."""
    arms = [name for name, arm in run.study.arms.items() if arm.has_server]
    counted = trials.filter("counted", pl.col("arm").is_in(arms)).select("trial", "target", "arm")
    questions = grades.filter(scored, pl.col("grade").is_in(among)).select("trial", "question", "grade")
    failed = counted.join(
        questions.sort(pl.col("question").str.zfill(20)), on="trial", maintain_order="left_right"
    )
    return schema.frame(
        "failures",
        (row | _columns(run.find(FailureRecord, row["trial"], row["question"])) for row in failed.to_dicts()),
    )


def _columns(record: FailureRecord | None) -> dict[str, Any]:
    if record is None:
        return {"cause": UNDETERMINED, "assessment": NOT_ANALYSED}
    columns: dict[str, Any] = {}
    if record.leading:
        sample = record.leading.sample
        columns |= vars(sample.place) | {"construct": sample.construct_kind, "code": sample.code}
    if record.opinion:
        columns |= vars(record.opinion) | {"opinion": record.opinion.assessment}
    return columns | {
        "cause": record.cause or UNDETERMINED,
        "basis": record.basis,
        "assessment": record.assessment,
    }
