"""From stored grades and failures to their frames, each trial's score, and how far graders agree."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import combinations
from typing import Any

import polars as pl

from benchlib.frames import frame_schema
from benchlib.study.grade_records import POINTS, UNDETERMINED, FailureRecord, GradeRecord
from benchlib.study.run_folder import Run

ANSWER = ["trial", "question"]
_GRADER_NAMES = {"source": "the source check", "judge": "the judge", "person": "a person"}

points = pl.col("grade").replace_strict(POINTS, default=None, return_dtype=pl.Float64).alias("points")
# The rows of `grades` that make up scores.
scored = pl.col("final") & pl.col("applies") & pl.col("grade").is_not_null()


def add_grades(run: Run, trials: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The `grades` frame of these trials, and the trials with their `score`."""
    grades = grades_frame(run.all(GradeRecord)).join(trials, on="trial", how="semi", maintain_order="left")
    if grades.is_empty():
        return grades, trials
    asked = pl.DataFrame(
        [
            (target, task.id, question.id)
            for target in run.study.targets
            for task in run.tasks(target)
            for question in task.questions
        ],
        schema=dict.fromkeys(("target", "task", "question"), pl.String),
        orient="row",
    )
    expected = trials.select("trial", "target", "task").join(asked, on=["target", "task"])
    with_scores = trials.drop("score", strict=False).join(
        scores(grades, expected), on="trial", how="left", maintain_order="left"
    )
    return grades, frame_schema.conform("trials", with_scores)


def grades_frame(records: Iterable[GradeRecord]) -> pl.DataFrame:
    """A person's grade is final; else the judge's, once the run has any; else the source check's.

    The source check never fills in for the judge: one mean of both would measure nothing.
    """
    rows = [vars(r) | {"reason": r.error or r.reason, "final": r.error is None} for r in records]
    by_person, says_applies = pl.col("grader") == "person", pl.col("applies")
    machine = pl.when((pl.col("grader") == "judge").any()).then(pl.lit("judge")).otherwise(pl.lit("source"))
    decides = pl.when(by_person.any().over(ANSWER)).then(by_person).otherwise(pl.col("grader") == machine)
    # A question does not apply if one person says so or, where none has a view, most of the judge's verdicts.
    applies = pl.coalesce(says_applies.filter(by_person).min(), says_applies.mean() >= 0.5, True)
    # A trial's id begins with its target.
    target = pl.col("trial").str.extract("^([^/]*)")
    return (
        frame_schema.frame("grades", rows)
        .with_columns(final=pl.col("final") & decides, applies=applies.over(target, "question"))
        .sort(*ANSWER, "grader")
    )


def scores(grades: pl.DataFrame, expected: pl.DataFrame) -> pl.DataFrame:
    """`trial` and `score`. `expected` has a row for each `trial`, `target` and `question` that was asked.

    A score is null while one of its answers is ungraded, since the rest may be the easy ones.
    """
    left_out = grades.filter(~pl.col("applies")).join(expected, on=ANSWER).select("target", "question")
    return (
        expected.join(left_out, on=["target", "question"], how="anti")
        .join(grades.filter("final"), on=ANSWER, how="left")
        .group_by("trial")
        .agg(score=pl.when(pl.col("final").is_not_null().all()).then(points.mean()))
    )


def score_basis(grades: pl.DataFrame) -> str:
    """What a report should say about where its scores come from."""
    counts = Counter(grades.filter(scored)["grader"])
    if not counts:
        return "The answers are not graded."
    parts = [f"{counts[grader]:,} by {name}" for grader, name in _GRADER_NAMES.items() if counts[grader]]
    sentences = [f"Answers graded: {', '.join(parts)}."]
    by_source = grades.filter(scored, grader="source")
    if unknown := by_source["completeness"].null_count():
        sentences.append(
            "The source check measures whether citations are true, not whether an answer is complete."
        )
    if known := by_source.height - unknown:
        sentences.append(f"Marked against a known answer as well: {known:,}.")
    if unchecked := grades.filter("final", "applies", pl.col("grade").is_null()).height:
        sentences.append(
            f"Left out of the scores, since none of their citations could be checked: {unchecked:,}."
        )
    applicable = grades.filter("applies").group_by(ANSWER).agg(pl.col("final").any())
    if ungraded := applicable.filter(~pl.col("final")).height:
        sentences.append(f"Answers with no grade: {ungraded:,}.")
    return " ".join(sentences)


def agreement(grades: pl.DataFrame) -> pl.DataFrame:
    """For each pair of graders: the `answers` that both graded, the share with the `same` grade, and `kappa`.

    Cohen's kappa is 1 for full agreement and 0 for what chance gives; null if both gave only one grade.
    """
    given = grades.filter(pl.col("applies") & pl.col("grade").is_not_null()).select(
        *ANSWER, "grader", "grade"
    )
    rows = []
    for first, second in combinations(_GRADER_NAMES, 2):
        both = given.filter(grader=first).join(given.filter(grader=second), on=ANSWER)
        if both.is_empty():
            continue
        same = both.filter(pl.col("grade") == pl.col("grade_right")).height / both.height
        ours, theirs = Counter(both["grade"]), Counter(both["grade_right"])
        chance = sum(ours[grade] * theirs[grade] for grade in POINTS) / both.height**2
        rows.append(
            (first, second, both.height, same, (same - chance) / (1 - chance) if chance < 1 else None)
        )
    columns = {"grader": str, "other": str, "answers": int, "same": float, "kappa": float}
    return pl.DataFrame(rows, schema=columns, orient="row")


def confidence_against_grade(answers: pl.DataFrame, grades: pl.DataFrame) -> pl.DataFrame:
    """For each `confidence`: its graded `answers`, how many got each grade, and their mean `score`."""
    return (
        answers.drop_nulls("confidence")
        .join(grades.filter(scored), on=ANSWER)
        .group_by("confidence")
        .agg(
            pl.len().alias("answers"),
            *((pl.col("grade") == grade).sum().alias(grade) for grade in POINTS),
            points.mean().alias("score"),
        )
        .sort(pl.col("confidence").replace_strict({"HIGH": 0, "MEDIUM": 1}, default=2))
    )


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
    return frame_schema.frame(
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
