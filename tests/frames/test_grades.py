from itertools import chain

import polars as pl
import pytest

from benchlib.frames import frame_schema
from benchlib.frames.grades import agreement, confidence_against_grade, grades_frame, score_basis, scores
from benchlib.study.grade_records import GradeRecord, grade_of

EXPECTED = pl.DataFrame(
    [{"trial": f"go/{arm}", "target": "go", "question": name} for arm in "ab" for name in ("Q1", "Q2")]
)


def graded(grader, grades, **fields):
    """`grades` is like "a.Q1=PASS b.Q2=FAIL"."""
    parts = (word.replace("=", ".").split(".") for word in grades.split())
    return [
        GradeRecord(trial=f"go/{arm}", question=question, grader=grader, grade=grade or None, **fields)
        for arm, question, grade in parts
    ]


def scores_of(*groups):
    found = dict(scores(grades_frame(chain(*groups)), EXPECTED).rows())
    return found.get("go/a"), found.get("go/b")


SOURCE = graded("source", "a.Q1=PASS a.Q2=PASS b.Q1=PASS b.Q2=FAIL")
JUDGE = graded("judge", "a.Q1=PASS a.Q2=PARTIAL b.Q1=FAIL b.Q2=FAIL", applies=True)


@pytest.mark.parametrize(
    ("marks", "grade"),
    [
        ((0.7, 0.8, 0.9), "PASS"),
        ((0.8, 0.8, 0.79), "PARTIAL"),
        ((0.1, 0.4, 0.7), "PARTIAL"),
        ((0.4, 0.4, 0.39), "FAIL"),
        ((0.8, None, None), "PASS"),
        ((None, None, None), None),
    ],
)
def test_the_mean_decides_the_grade(marks, grade):
    assert grade_of(marks) == grade


def test_a_person_overrides_the_judge_who_overrides_the_source_check():
    assert scores_of(SOURCE) == (1, 0.5)
    assert scores_of(SOURCE, JUDGE) == (0.75, 0)
    assert scores_of(SOURCE, JUDGE, graded("person", "b.Q1=PARTIAL")) == (0.75, 0.25)


def test_the_source_check_never_fills_in_for_the_judge():
    failed = graded("judge", "b.Q2=", error="Malformed.")
    assert scores_of(SOURCE, JUDGE[:3]) == scores_of(SOURCE, JUDGE[:3], failed) == (0.75, None)
    assert scores_of(SOURCE, JUDGE[:3], failed, graded("person", "b.Q2=PASS")) == (0.75, 0.5)
    assert "no grade: 1" in score_basis(grades_frame(SOURCE + JUDGE[:3] + failed))


def test_an_answer_that_the_source_check_cannot_decide_leaves_its_mean():
    assert scores_of(SOURCE[:3], graded("source", "b.Q2=")) == (1, 1)


def test_a_question_that_does_not_apply_leaves_every_arms_mean():
    first = [record for record in JUDGE if record.question == "Q1"]
    denied = graded("judge", "a.Q2=PARTIAL b.Q2=FAIL", applies=False)
    assert scores_of(first, denied) == (1, 0)
    assert scores_of(first, denied[:1], JUDGE[3:]) == (0.75, 0)
    assert scores_of(JUDGE, graded("person", "b.Q2=", applies=False)) == (1, 0)
    assert scores_of(first, denied, graded("person", "b.Q2=PASS", applies=True)) == (0.75, 0.5)


def test_reports_are_told_what_the_source_check_measures():
    assert "not whether an answer is complete" in score_basis(grades_frame(SOURCE))
    assert score_basis(grades_frame(SOURCE + JUDGE)) == "Answers graded: 4 by the judge."
    assert score_basis(grades_frame([])) == "The answers are not graded."


def test_agreement():
    rows = agreement(grades_frame(SOURCE + JUDGE + graded("person", "a.Q1=PASS"))).rows()
    # By chance the first two agree on (3 × 1 + 1 × 2) / 16 of the answers.
    assert rows == [
        ("source", "judge", 4, 0.5, pytest.approx(3 / 11)),
        ("source", "person", 1, 1, None),
        ("judge", "person", 1, 1, None),
    ]


def test_confidence_against_grade():
    answers = EXPECTED.with_columns(confidence=pl.Series(["HIGH", "LOW", "HIGH", None]))
    found = confidence_against_grade(frame_schema.conform("answers", answers), grades_frame(SOURCE + JUDGE))
    assert found.rows() == [("HIGH", 2, 1, 0, 1, 0.5), ("LOW", 1, 0, 1, 0, 0.5)]
