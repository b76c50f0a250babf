"""The results of a metrics table: its rows as trials."""

from pathlib import Path
from typing import get_args

import polars as pl

from benchlib.frames import frame_schema
from benchlib.frames.history_scores import is_stored_scores
from benchlib.frames.results import Results
from benchlib.frames.slots import SLOT
from benchlib.frames.spreadsheets import MAX_BYTES, NoTable, Table, read_table
from benchlib.study.records import COUNTED_STATUSES, Status
from benchlib.system.errors import BenchlibError

SUFFIXES = (".csv", ".tsv", ".tab", ".parquet", ".xlsx", ".xls", ".ods")
ONE_TARGET = "all"


def table_results(path: Path) -> Results | None:
    """None for a file that is no table and is not named like one."""
    if is_stored_scores(path):
        return Results(path)
    is_named_so = path.suffix.lower() in SUFFIXES
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        if is_named_so and path.is_file():
            raise BenchlibError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB for a table")
        return None
    data = path.read_bytes()
    if not is_named_so and data.lstrip().startswith((b"{", b"[")):
        return None
    try:
        table = read_table(data, str(path))
    except NoTable:
        if is_named_so:
            raise
        return None
    trials = _trials(table)
    problems = [{"file": str(path), "line": line, "message": message} for line, message in table.problems]
    return Results(
        path, trials=trials, problems=frame_schema.frame("problems", problems), percentages=table.percentages
    )


def _trials(table: Table) -> pl.DataFrame:
    given = table.frame.columns
    trials = frame_schema.conform("trials", table.frame)
    for column in ("arm", "target", "task", "repeat"):
        if column in given and (column in ("arm", "target") or trials[column].count()):
            _refuse(table, trials[column].is_null(), f"the row has no {column}; fill it in on every row")
    trials = trials.with_columns(
        *map(_one_spelling, ("arm", "target", "task")),
        pl.col("runner").str.to_lowercase(),
        pl.col("status").str.to_lowercase().fill_null("ok"),
        pl.col("attempt").fill_null(1),
    ).with_columns(pl.col("target").fill_null(ONE_TARGET))
    place = pl.int_range(1, pl.len() + 1).over("target", "task", "arm", "attempt")
    trials = trials.with_columns(pl.col("repeat").fill_null(place))

    unknown = ~trials["status"].is_in(get_args(Status))
    if unknown.any():
        status = trials["status"].filter(unknown)[0]
        # No nearest match: "crashed" is spelled like "capped", which counts.
        choices = "ok, capped (it ran out, and counts), error (it crashed), invalid or incomplete"
        _refuse(table, unknown, f'"{status}" is not a status; write {choices}')
    repeated = ~trials.select(pl.struct(*SLOT, "attempt").is_first_distinct()).to_series()
    _refuse(table, repeated, "an earlier row has the same target, task, arm and repeat; tell them apart")

    stands = pl.col("status").is_in(COUNTED_STATUSES) & pl.col("counted").fill_null(True)
    last = pl.col("attempt").filter(stands).max().over(SLOT)
    attempt = pl.when(pl.col("attempt") > 1).then(pl.format(".{}", "attempt")).otherwise(pl.lit(""))
    has_ids = trials["trial"].drop_nulls().n_unique() == trials.height
    return trials.with_columns(
        counted=stands & pl.col("attempt").eq_missing(last),
        trial=pl.col("trial") if has_ids else pl.concat_str(SLOT, separator="/", ignore_nulls=True) + attempt,
    )


def _one_spelling(column: str) -> pl.Expr:
    """`New`, `new` and `new.` are one arm, spelled as it first is."""
    name = pl.col(column).str.normalize("NFKC").str.strip_chars_end(".")
    return name.first().over(name.str.to_lowercase())


def _refuse(table: Table, rows: pl.Series, message: str) -> None:
    if rows.any():
        raise BenchlibError(f"{table.name}:{table.lines[rows.arg_true()[0]]}: {message}")
