"""A person's grades as CSV, out to a spreadsheet and back."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchlib.analysis.results import csv_text
from benchlib.grading.person import person_grade, review_table
from benchlib.grading.submissions import submissions
from benchlib.parsers.tables import column_name, csv_rows, is_summary
from benchlib.study.errors import BenchlibError
from benchlib.study.files import read_text, write_atomically
from benchlib.study.grades import DIMENSIONS, GradeRecord
from benchlib.study.run import Run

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
