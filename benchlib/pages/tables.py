"""Tables that read the same in JupyterLab, in HTML and on GitHub."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

import polars as pl

from benchlib.frames.metrics import format_of
from benchlib.frames.numbers import MISSING, is_missing, plural
from benchlib.pages.text import Rich, details, join, note, plain, stack

_NUMERIC = re.compile(r"[<>≥≤]? ?[-+−]?\$?[\d∞]")
# A page with more rows than this is slow to open.
MAX_FOLDED_ROWS = 2000


def table(
    rows: pl.DataFrame | Iterable[Mapping[str, Any]],
    formats: Mapping[str, Callable[[Any], object]] | None = None,
    headers: Mapping[str, str] | None = None,
    limit: int | None = 500,
    hide_empty: bool = False,
) -> Rich:
    """A frame, or dicts, as a table; no rows show nothing.

    A cell is text unless it is `Rich`. A number is formatted by its column's name (`numbers.format_of`),
    or by its function in `formats`, which never sees a missing value. Rows past `limit` are folded away.
    `hide_empty` leaves out the columns that have no value in any row.
    """
    most = None if limit is None else limit + MAX_FOLDED_ROWS
    everything = rows if isinstance(rows, pl.DataFrame) else list(rows)
    kept = everything[:most]
    shown = list[Mapping[str, Any]](kept.to_dicts() if isinstance(kept, pl.DataFrame) else kept)
    if not shown:
        return stack()
    columns = list(dict.fromkeys(column for row in shown for column in row))
    if hide_empty:
        columns = [name for name in columns if not all(is_missing(row.get(name)) for row in shown)]
    titles = [plain((headers or {}).get(column, column)) for column in columns]
    cells = [[_cell(row.get(name), name, (formats or {}).get(name)) for name in columns] for row in shown]
    numeric = [_is_numeric(column) for column in zip(*cells, strict=True)]
    folded, beyond = [] if limit is None else cells[limit:], len(everything) - len(shown)
    return stack(
        _markdown(titles, cells[:limit], numeric),
        details(plural(len(folded), "more row"), _markdown(titles, folded, numeric)) if folded else None,
        note("{rest} would not fit: see `benchlib lab`.", rest=plural(beyond, "more row"))
        if beyond
        else None,
    )


def _cell(value: Any, column: str, shown_as: Callable[[Any], object] | None) -> Rich:
    if is_missing(value):
        return plain(None)
    if shown_as:
        return plain(shown_as(value))
    if isinstance(value, bool):
        return plain("yes" if value else "no")
    if isinstance(value, int | float):
        return plain(format_of(column)(value))
    if isinstance(value, datetime):
        return plain(f"{value:%Y-%m-%d %H:%M}")
    if isinstance(value, list | tuple):
        return join(_cell(item, column, None) for item in value)
    return plain(value)


def _is_numeric(cells: Iterable[Rich]) -> bool:
    texts = [
        cell.markdown.lstrip("*").replace("\\", "") for cell in cells if cell.markdown not in (MISSING, "")
    ]
    return sum(bool(_NUMERIC.match(text)) for text in texts) * 2 >= len(texts)


def _markdown(titles: list[Rich], cells: list[list[Rich]], numeric: list[bool]) -> Rich:
    def line(row: list[Rich]) -> str:
        # A bar ends a cell even inside a code span.
        return "| " + " | ".join(cell.source.replace("|", r"\|") for cell in row) + " |"

    rule = "|" + "|".join("--:" if right else ":--" for right in numeric) + "|"
    return Rich("\n".join([line(titles), rule, *map(line, cells)]))
