"""Grades and the judge's verdicts, as a run stores them."""

from collections.abc import Iterable
from statistics import fmean
from typing import Annotated, Literal

from pydantic import Field

from benchlib.study.questions import Place
from benchlib.study.records import Record

Grader = Literal["source", "judge", "person"]
Grade = Literal["PASS", "PARTIAL", "FAIL"]
Mark = Annotated[float, Field(ge=0, le=1)]

DIMENSIONS = ("correctness", "completeness", "specificity")
POINTS: dict[Grade, float] = {"PASS": 1.0, "PARTIAL": 0.5, "FAIL": 0.0}
PASS_MEAN, PARTIAL_MEAN = 0.8, 0.4


def grade_of(marks: Iterable[float | None]) -> Grade | None:
    """The grade that the mean of the given marks earns; None if none is given."""
    given = [mark for mark in marks if mark is not None]
    if not given:
        return None
    # Unrounded, the mean of 0.7, 0.8 and 0.9 falls just short of 0.8.
    mean = round(fmean(given), 9)
    return "PASS" if mean >= PASS_MEAN else "PARTIAL" if mean >= PARTIAL_MEAN else "FAIL"


class GradeRecord(Record):
    """One grader's grade of one answer. With an `error`, the grader failed and the answer is ungraded."""

    folder = "grades"
    trial: str
    question: str
    grader: Grader
    correctness: Mark | None = None
    completeness: Mark | None = None
    specificity: Mark | None = None
    grade: Grade | None = None
    reason: str = ""
    # Whether the question makes sense for this repository; None if the grader has no view.
    applies: bool | None = None
    # What the judge says that the answer should have found, as far as the source bears it out.
    missed: list[Place] = Field(default_factory=list)
    error: str | None = None

    def key(self) -> tuple[str, ...]:
        return (self.grader, self.trial, self.question)


class VerdictRecord(Record):
    """A well-formed reply of the judge, kept so that the same request is never paid for twice."""

    folder = "verdicts"
    digest: str
    model: str
    text: str
    cost_usd: float | None = None

    def key(self) -> tuple[str, ...]:
        return (self.digest,)
