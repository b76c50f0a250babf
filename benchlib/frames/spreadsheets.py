"""Metrics tables, one trial to a row, and their numbers, as people and spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

import polars as pl

from benchlib.frames import frame_schema
from benchlib.frames.metrics import METRICS
from benchlib.system.errors import BenchlibError
from benchlib.system.files import decode

Mark = Literal[".", ","]

_EMPTY = {"", "-", "--", "–", "—", "?", "na", "n/a", "n.a.", "nan", "none", "null", "#n/a", "\\n"}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?P<before>\$?)(?P<digits>[\d.,]*\d[.,]?)(?P<power>e[-+]?\d+)?(?P<after>\D*)"
)
# Could be thousands or a fraction.
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}(_\d{2,3})*_\d{3}|[1-9]\d{0,2}")
_FLAGS = {"true": 1, "yes": 1, "false": 0, "no": 0}


class NotANumber(ValueError):
    """A cell that is not a valid number. The message continues a sentence that begins with the cell."""


def is_empty(cell: str) -> bool:
    return cell.lower() in _EMPTY or bool(_SPREADSHEET_ERROR.fullmatch(cell))


def decimal_mark(cells: Iterable[str]) -> Mark | None:
    """The decimal mark, if the unambiguous cells agree on one."""
    marks: set[Mark] = set()
    for found in filter(None, map(_NUMBER.fullmatch, map(_squeezed, cells))):
        if mark := _own_mark(found["digits"], bool(found["power"])):
            marks.add(mark)
    return marks.pop() if len(marks) == 1 else None


def read_number(cell: str, mark: Mark | None, units: Iterable[str] = ()) -> float:
    """`mark` settles whether 1,234 is about one or about a thousand. A percentage becomes a fraction."""
    text = _squeezed(cell)
    if text in _FLAGS:
        return _FLAGS[text]
    found = _NUMBER.fullmatch(text)
    if found is None or {found["before"], found["after"]} - {"", "%", *units}:
        raise NotANumber("is not a number")
    digits = found["digits"]
    mark = _own_mark(digits, bool(found["power"])) or mark
    if mark is None and _EITHER.fullmatch(digits):
        raise NotANumber(
            "could have a decimal mark or a thousands separator; leave out thousands separators, "
            "or give it a fourth decimal"
        )
    whole, _, fraction = digits.partition(mark or ".")
    whole = re.sub("[.,]", "_", whole)
    if ("_" in whole and not _GROUPED.fullmatch(whole)) or not (fraction or "0").isdecimal():
        raise NotANumber("is not a number")
    # Shifting the exponent, unlike dividing, gives 78.1% the very float that 0.781 has.
    power = int((found["power"] or "e0")[1:8]) - (2 if found["after"] == "%" else 0)
    value = float(f"{found['sign']}{whole or 0}.{fraction or 0}e{power}")
    if not math.isfinite(value):
        raise NotANumber("is too large")
    return value


def _squeezed(cell: str) -> str:
    """Spaces and apostrophes group thousands; `'12` and `="12"` are how spreadsheets keep text."""
    text = unicodedata.normalize("NFKC", cell).lower().replace("−", "-").replace("–", "-")
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}(?!\d))", "", text)
    return re.sub(r"""^'|^="|"$|(?<!\d)\s+|\s+(?!\d)""", "", text)


def _own_mark(digits: str, has_power: bool) -> Mark | None:
    marks = re.findall("[.,]", digits)
    if not marks or (_EITHER.fullmatch(digits) and not has_power):
        return None
    last: Mark = "." if marks[-1] == "." else ","
    other: Mark = "," if last == "." else "."
    # A mark that comes twice groups thousands.
    return other if marks.count(last) > 1 else last


MAX_BYTES = 64 * 2**20
MAX_COLUMNS = 1000
MAX_TITLE_LINES = 100

_KNOWN = frame_schema.dtypes("trials")
_DELIMITERS = ",;\t|"
# Zero-width marks, the padding and end mark of old programs, and a terminal's colours.
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\x00\x1a]|\x1b\\[[0-9;]*m")
_UNITS = {"s": ("s", "sec", "seconds"), "ms": ("ms",), "usd": ("$", "usd")}
_SUMMARIES = {"total", "totals", "grand_total", "subtotal", "sum", "mean", "average", "median"}


class NoTable(BenchlibError):
    """The file has no heading row."""


@dataclass
class Table:
    """`frame` has the known columns that the file has, in their types, and then its own numeric ones."""

    name: str
    frame: pl.DataFrame = field(default_factory=pl.DataFrame)
    # Each row's line in the file.
    lines: list[int] = field(default_factory=list)
    problems: list[tuple[int | None, str]] = field(default_factory=list)
    percentages: list[str] = field(default_factory=list)


def read_table(data: bytes, name: str) -> Table:
    """CSV, TSV or parquet with a column `arm`. `name` is the file's, for messages."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise NoTable(f"{name}: this is a workbook or an archive; save the sheet as CSV")
    is_parquet = data.startswith(b"PAR1")
    text = _parquet_as_text(data, name) if is_parquet else _INVISIBLE.sub("", decode(data))
    table = Table(name)
    if (found := csv_rows(text, name, "arm")) is None:
        raise NoTable(
            f'{name}: found no row of headings with "arm" among them; a metrics table has one trial '
            "to a row, under headings such as target,arm,repeat,duration_s"
        )
    delimiter, rows = found
    line, headings = next(rows)
    names = _column_names(headings, f"{name}:{line}")
    cells = _data_rows(table, rows, names)

    columns = {column: [row[place] for row in cells] for place, column in enumerate(names) if column}
    numeric = [column for column in columns if column not in _KNOWN or _KNOWN[column].is_numeric()]
    # Programs write decimal points; only a spreadsheet's other delimiters hint at a decimal comma.
    mark = decimal_mark(cell for column in numeric for cell in columns[column])
    series = []
    for column, heading in zip(names, headings, strict=True):
        if column:
            own_mark = decimal_mark(columns[column]) or mark
            if own_mark is None and delimiter != ";" and not any("," in cell for cell in columns[column]):
                own_mark = "."
            series.append(_column(table, column, columns[column], own_mark, "%" in heading))
    table.frame = pl.DataFrame([each for each in series if each is not None])
    return table


def column_name(heading: str) -> str:
    """`Duration (s)` is `duration_s`."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", heading).lower()))


def _parquet_as_text(data: bytes, name: str) -> str:
    """As text, a parquet file gets the same checks, and may hold its numbers as strings too."""
    try:
        frame = pl.read_parquet(io.BytesIO(data))
        flat = [
            column for column, dtype in frame.schema.items() if not dtype.is_nested() and dtype != pl.Binary
        ]
        return frame.select(flat).write_csv()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise BenchlibError(f"{name}: not a readable parquet file: {str(error)[:200]}") from error


def csv_rows(text: str, name: str, heading: str) -> tuple[str, Iterator[tuple[int, list[str]]]] | None:
    """The delimiter, and each row with its line, from the row of headings that has `heading` among them."""
    lines = text.split("\n")
    for start, line in enumerate(lines[:MAX_TITLE_LINES]):
        if line.startswith("#") and not line.startswith(tuple(f"#{mark}" for mark in _DELIMITERS)):
            continue
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            headings = [column_name(cell) for cell in line.split(delimiter, MAX_COLUMNS)]
            if heading in headings and len(list(filter(None, headings))) > 1:
                return delimiter, _split(lines, start, delimiter, name)
    return None


def _split(lines: list[str], start: int, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    # Strict, so that a quote left open cannot swallow the rows below it.
    tidy = (re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', line) + "\n" for line in lines[start:])
    reader = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in reader:
            yield line, [unicodedata.normalize("NFC", cell).strip() for cell in row]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise BenchlibError(f"{name}:{line}: not valid CSV: {error}; check this row's quotes") from error


def _column_names(headings: list[str], place: str) -> list[str]:
    if len(headings) > MAX_COLUMNS:
        raise BenchlibError(f"{place}: more than the limit of {MAX_COLUMNS} columns")
    names = [_known_name(heading) for heading in headings]
    if "arm" not in names:
        raise BenchlibError(f'{place}: no column is headed "arm"; check this row\'s quotes')
    for name in filter(None, names):
        if names.count(name) > 1:
            raise BenchlibError(f'{place}: two columns are headed "{name}"; rename or remove one')
    return names


def _known_name(heading: str) -> str:
    name = column_name(heading)
    return next((each for each in _KNOWN if each.replace("_", "") == name.replace("_", "")), name)


def _data_rows(table: Table, rows: Iterator[tuple[int, list[str]]], names: list[str]) -> list[list[str]]:
    kept, arm = [], names.index("arm")
    all_rows = list(rows)
    first_cells = {row[0].lower() for _, row in all_rows if row}
    for line, row in all_rows:
        filled = [cell for cell in row if cell.strip("-:= ")]
        if not filled:
            continue
        is_comment = _is_comment(row, arm, first_cells)
        if any(row[len(names) :]) and not is_comment:
            raise BenchlibError(
                f"{table.name}:{line}: {len(row)} cells under {len(names)} headings; "
                "put quotes round a cell that holds the delimiter, such as a decimal comma"
            )
        row = (row + [""] * len(names))[: len(names)]
        if column_name(row[arm]) == "arm":
            if [_known_name(heading) for heading in row] != names:
                raise BenchlibError(f"{table.name}:{line}: a second table begins; keep one to a file")
        elif (
            is_comment
            or is_summary(filled[0])
            or is_summary(row[arm])
            or (not row[arm] and (len(filled) == 1 or _are_units(row, names)))
        ):
            table.problems.append((line, f"skipped a row that is no trial: {filled[0][:60]}"))
        else:
            kept.append(row)
            table.lines.append(line)
    if not kept:
        raise BenchlibError(f"{table.name}: there are no rows under the headings")
    return kept


def _is_comment(row: list[str], arm: int, first_cells: set[str]) -> bool:
    """A `#` begins a remark or a row that was commented out, but also names such as `#412` and `#login`."""
    if not row[0].startswith("#") or is_empty(row[0]):
        return False
    has_arm = 0 < arm < len(row) and bool(row[arm])
    if not (has_arm and any(re.match(r"\W?\d", cell) for cell in row[1:])):
        return True
    name = row[0].lstrip("#").lower()
    return not re.match(r" ?\d", name) and (name[:1] in ("", " ") or name in first_cells)


def is_summary(cell: str) -> bool:
    """Whether it labels a row that a spreadsheet computed from the others."""
    return column_name(cell) in _SUMMARIES


def _are_units(row: list[str], names: list[str]) -> bool:
    """Whether the row only repeats the units that the headings imply, and so can be skipped."""
    return all(is_empty(cell) or cell.lower() in _units(name) for cell, name in zip(row, names, strict=True))


def _units(name: str) -> tuple[str, ...]:
    return _UNITS.get(name.rpartition("_")[2], ())


def _column(
    table: Table, name: str, cells: list[str], mark: Mark | None, in_percent: bool
) -> pl.Series | None:
    """One column's values; None for an unknown column that does not hold numbers."""
    dtype = _KNOWN.get(name)
    if dtype == pl.String:
        return pl.Series(name, [cell or None for cell in cells], pl.String)
    if dtype == pl.Datetime:
        return pl.Series(name, [_time(cell) for cell in cells], dtype)
    values: list[Any] = []
    mistakes = []
    for line, cell in zip(table.lines, cells, strict=True):
        try:
            text = f"{cell}%" if in_percent and "%" not in cell else cell
            values.append(None if is_empty(cell) else _value(text, name, mark))
        except NotANumber as error:
            mistakes.append(f'{table.name}:{line}: {name} "{cell[:60]}" {error}')
    mostly_text = len(mistakes) > sum(value is not None for value in values)
    if dtype is None and mostly_text and mistakes[0].endswith("is not a number"):
        advice = "if it says what was asked, head it target or task, or its rows are taken for repeats"
        table.problems.append((None, f"left out the column {name}, which does not hold numbers; {advice}"))
        return None
    if mistakes:
        raise BenchlibError(mistakes[0])
    has_signs = any("%" in cell for cell in cells)
    if in_percent and not has_signs and 0 < max(map(abs, filter(None, values)), default=0) <= 0.01:
        raise BenchlibError(
            f"{table.name}:{table.lines[0]}: no {name} is above 1, so they may be fractions or, as the "
            "heading says, percentages; take % out of the heading, or put it in the cells"
        )
    if dtype is None and (in_percent or has_signs):
        table.percentages.append(name)
        table.problems.append((None, f"read the percentages in {name} as fractions; in a bar, 5% is 0.05"))
    return pl.Series(name, values, pl.Float64).cast(dtype or pl.Float64)


def _value(cell: str, name: str, mark: Mark | None) -> float:
    dtype, units = _KNOWN.get(name), _units(name)
    if dtype is None:
        return read_number(cell, mark, units)
    if dtype == pl.Int64 and re.fullmatch(r"[1-9]\d{0,2}[.,](?!000)\d{3}", cell):
        # A count has no fraction.
        mark = "," if "." in cell else "."
    elif dtype == pl.Int64 and "," in cell:
        mark = mark or "."
    value, is_fraction = read_number(cell, mark, units), name in METRICS and METRICS[name].is_fraction
    if value < 0:
        raise NotANumber("is below zero; leave a cell empty where the value is unknown")
    if (is_fraction or dtype == pl.Boolean) and value > 1:
        raise NotANumber("is more than 1; write a fraction, or put % in the cell or in the heading")
    if "%" in cell and not is_fraction:
        raise NotANumber("is a percentage, and this column is no share")
    if dtype != pl.Float64 and (value % 1 or value >= 2**53):
        raise NotANumber("is not a count; a row is one trial, not an average")
    return value


def _time(cell: str) -> datetime | None:
    """No figure rests on when a trial began, so a date in a local format is left unknown, not guessed."""
    try:
        time = datetime.fromisoformat(cell)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
