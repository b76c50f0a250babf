"""A person's grades, typed in a notebook or a spreadsheet. They override the others, and are never redone."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import polars as pl

from benchlib.frames.grades import ANSWER, grades_frame, points
from benchlib.frames.results import csv_text
from benchlib.frames.spreadsheets import NotANumber, column_name, csv_rows, is_summary, read_number
from benchlib.grading.submissions import submissions
from benchlib.study.grade_records import DIMENSIONS, GradeRecord, grade_of
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError
from benchlib.system.files import read_text, write_atomically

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


# A spreadsheet's cell holds 32,767 characters.
MAX_CELL_CHARS = 30_000
_READ = ("trial", "question", "grade", *DIMENSIONS, "reason")


def write_sheet(run: Run, path: Path) -> int:
    """A row for each answer, disagreements first. Returns how many."""
    if path.exists():
        raise BenchlibError(f"{path} exists, and may hold grades; name another file, or delete it")
    table = review_table(run).sort(
        pl.col("disagreement").fill_null(0.25), descending=True, maintain_order=True
    )
    cut = table.drop("target").with_columns(pl.col(pl.String).str.head(MAX_CELL_CHARS))
    # Without the mark, Excel takes UTF-8 for the local code page.
    write_atomically(path, "\ufeff" + csv_text(cut))
    return table.height


def read_sheet(run: Run, path: Path) -> int:
    """Stores the rows that have a grade or marks, and returns how many. One bad row stores none."""
    answers = [(each.trial, each.question.id) for each in submissions(run)]
    known = {(trial.lower(), question.lower()): (trial, question) for trial, question in answers}
    records: dict[tuple[str, ...], GradeRecord] = {}
    for line, row in _rows(read_text(path), path):
        typed = row["trial"].strip(), row["question"].strip()
        answer = known.get((typed[0].lower(), typed[1].lower()))
        if not typed[1] and is_summary(typed[0]):
            continue
        trial, question = answer or typed
        try:
            record = person_grade(trial, question, row)
            if record is None:
                continue
            if answer is None:
                raise BenchlibError(
                    f'the run has no answer to question "{question[:80]}" in trial "{trial[:200]}"'
                )
            if records.setdefault(record.key(), record) != record:
                raise BenchlibError(f"an earlier row grades {question} of {trial} differently")
        except BenchlibError as error:
            raise BenchlibError(f"{path}:{line}: {error}; no grade was stored") from None
    run.save_changed(records.values())
    return len(records)


def _rows(text: str, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row under the headings, with the line on which it begins."""
    delimiter, rows = csv_rows(text, str(path), "trial") or (",", iter([(1, [""])]))
    line, headings = next(rows)
    names = [column_name(heading) for heading in headings]
    if "question" not in names or not {"grade", *DIMENSIONS} & set(names):
        raise BenchlibError(
            f"{path}: found no header with the columns trial, question and grade; is it saved as CSV?"
        )
    if twice := [name for name in _READ if names.count(name) > 1]:
        raise BenchlibError(f"{path}:{line}: two columns are named {twice[0]}")
    for line, cells in rows:
        if any(cells[len(names) :]):
            raise BenchlibError(
                f"{path}:{line}: the row has more cells than the header; "
                f"put text with {delimiter!r} in quotes"
            )
        if [column_name(cell) for cell in cells] != names:
            yield line, dict.fromkeys(names, "") | dict(zip(names, map(_as_typed, cells), strict=False))


def _as_typed(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula. A dash is no value."""
    text = re.sub(r"^'(?=\s*[=+\-@])", "", cell)
    return text if text.strip(" -–—") else ""
