"""A person's grades. They override the others, and no regrading touches them."""

from collections.abc import Mapping
from contextlib import suppress

import polars as pl

from benchlib.analysis.grades import ANSWER, grades_frame, points
from benchlib.grading.submissions import submissions
from benchlib.parsers.table_numbers import NotANumber, read_number
from benchlib.study.errors import BenchlibError
from benchlib.study.grades import DIMENSIONS, GradeRecord, grade_of
from benchlib.study.run import Run

NOT_APPLICABLE = "N/A"
_GRADE_WORDS = {
    **dict.fromkeys(("PASS", "P"), "PASS"),
    **dict.fromkeys(("PARTIAL", "/"), "PARTIAL"),
    **dict.fromkeys(("FAIL", "F"), "FAIL"),
    **dict.fromkeys(("N/A", "NA", "N.A.", "NOT APPLICABLE", "DOES NOT APPLY"), NOT_APPLICABLE),
}


def person_grade(trial: str, question: str, typed: Mapping[str, str]) -> GradeRecord | None:
    """From a `grade`, the three marks or both, and a `reason`, as typed. None if it has neither."""
    word = " ".join(typed.get("grade", "").upper().split())
    if word and word not in _GRADE_WORDS:
        raise BenchlibError(f'grade "{typed["grade"][:40]}" is not PASS, PARTIAL, FAIL or {NOT_APPLICABLE}')
    marks = {name: _mark(name, typed.get(name, "").strip()) for name in DIMENSIONS}
    given, earned = _GRADE_WORDS.get(word), grade_of(marks.values())
    if earned and None in marks.values():
        raise BenchlibError(f"give all of {', '.join(DIMENSIONS)}, or none")
    if given not in (None, NOT_APPLICABLE) and earned not in (None, given):
        raise BenchlibError(f"the marks make {earned}, not {given}; change one, or clear it")
    if not (given or earned):
        return None
    applies = given != NOT_APPLICABLE
    return GradeRecord.model_validate(
        {
            "trial": trial,
            "question": question,
            "grader": "person",
            **marks,
            "grade": (given or earned) if applies else None,
            "applies": applies,
            "reason": typed.get("reason", "").strip(),
        }
    )


def withdraw(run: Run, trial: str, question: str) -> None:
    run.forget(GradeRecord(grader="person", trial=trial, question=question))


def review_table(run: Run) -> pl.DataFrame:
    """A row for each answer, with the other graders' grades and then the person's own.

    `disagreement` is the distance between the source check's and the judge's grade: 0, 0.5 or 1.
    """
    answers = pl.DataFrame(
        [
            (each.trial, each.question.id, each.target, each.question.text, each.text)
            for each in submissions(run)
        ],
        schema=dict.fromkeys((*ANSWER, "target", "asked", "answer"), pl.String),
        orient="row",
    )
    grades = grades_frame(run.all(GradeRecord))
    for grader in ("source", "judge"):
        its_grades = grades.filter(grader=grader).select(
            *ANSWER,
            pl.col("grade", "reason").name.prefix(f"{grader}_"),
            points.alias(f"{grader}_points"),
        )
        answers = answers.join(its_grades, on=ANSWER, how="left", maintain_order="left")
    # A person's grade is null only where they said that the question does not apply.
    own = grades.filter(grader="person").select(
        *ANSWER, pl.col("grade").fill_null(NOT_APPLICABLE), *DIMENSIONS, "reason"
    )
    return (
        answers.with_columns(disagreement=(pl.col("source_points") - pl.col("judge_points")).abs())
        .drop("source_points", "judge_points")
        .join(own, on=ANSWER, how="left", maintain_order="left")
    )


def _mark(name: str, typed: str) -> float | None:
    if not typed:
        return None
    with suppress(NotANumber):
        # No mark has thousands, so a comma is a decimal one.
        value = read_number(typed, "," if "," in typed else ".")
        if 0 <= value <= 1:
            return value
    raise BenchlibError(f'{name} "{typed[:40]}" is not a number from 0 to 1')
