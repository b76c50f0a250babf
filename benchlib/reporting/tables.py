"""Tables that read the same in JupyterLab, in HTML and on GitHub."""

import html
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

import polars as pl

from benchlib.reporting.numbers import MISSING, format_of, is_missing, plural
from benchlib.reporting.text import Rich, join, note, plain, stack

_NUMERIC = re.compile(r"[<>≥≤]? ?[-+−]?\$?[\d∞]")
# A table is classed by the first of these widths that it fits in. The style sheet has a rule for each.
TABLE_WIDTHS = (280, 350, 480, 600, 720, 830, 930, 2000)
_CHAR_PIXELS, _PADDING_PIXELS = 7.5, 20
# A cell of `envelopes.file_table`, with a size, a share and a bar.
_BAR_CELL_PIXELS = 290
# A longer cell may wrap anywhere, and takes a whole line of a card.
_LONG_CHARS = 20


def table(
    rows: pl.DataFrame | Iterable[Mapping[str, Any]],
    formats: Mapping[str, Callable[[Any], object]] | None = None,
    headers: Mapping[str, str] | None = None,
    limit: int | None = 500,
    hide_empty: bool = False,
) -> Rich:
    """A frame, or dicts, as a table; no rows show nothing.

    A cell is text unless it is `Rich`. A number is formatted by its column's name (`numbers.format_of`),
    or by its function in `formats`, which never sees a missing value. Rows past `limit` are counted below.
    `hide_empty` leaves out the columns that have no value in any row.
    """
    if isinstance(rows, pl.DataFrame):
        total, shown = rows.height, list[Mapping[str, Any]](rows[:limit].to_dicts())
    else:
        everything = list(rows)
        total, shown = len(everything), everything[:limit]
    if not shown:
        return stack()
    columns = list(dict.fromkeys(column for row in shown for column in row))
    if hide_empty:
        columns = [name for name in columns if not all(is_missing(row.get(name)) for row in shown)]
    titles = [plain((headers or {}).get(column, column)) for column in columns]
    cells = [[_cell(row.get(name), name, (formats or {}).get(name)) for name in columns] for row in shown]
    numeric = [_is_numeric(column) for column in zip(*cells, strict=True)]
    whole = Rich(_markdown(titles, cells, numeric), _html(titles, cells, numeric))
    if total == len(shown):
        return whole
    return stack(whole, note("{rest} not shown.", rest=plural(total - len(shown), "more row")))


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


def _markdown(titles: list[Rich], cells: list[list[Rich]], numeric: list[bool]) -> str:
    def line(row: list[Rich]) -> str:
        # A bar ends a cell even inside a code span.
        return "| " + " | ".join(re.sub(r"(?<!\\)\|", r"\\|", cell.markdown) for cell in row) + " |"

    rule = "|" + "|".join("--:" if right else ":--" for right in numeric) + "|"
    return "\n".join([line(titles), rule, *map(line, cells)])


def _html(titles: list[Rich], cells: list[list[Rich]], numeric: list[bool]) -> str:
    """Where the table is wider than the page, the style sheet shows each row as a card of labelled values."""
    head, rows, needed = "", [""] * len(cells), 0.0
    for title, column, is_numeric in zip(titles, zip(*cells, strict=True), numeric, strict=True):
        # Inline, because JupyterLab has none of the report's style sheet.
        side = ' class="number"' if is_numeric else ' style="text-align:left"'
        head += f"<th{side}>{title.html}</th>"
        name = _text(title.html)
        texts = [_text(cell.html) for cell in column]
        for place, (cell, text) in enumerate(zip(column, texts, strict=True)):
            long = " data-long" if max(len(text.partition("\n")[0]), len(text) / 3) > _LONG_CHARS else ""
            rows[place] += f'<td{side} data-label="{html.escape(name)}"{long}>{cell.html}</td>'
        has_bars = any('class="sent"' in cell.html for cell in column)
        needed += _BAR_CELL_PIXELS if has_bars else _least_width(name, texts, is_numeric)
    width = next((width for width in TABLE_WIDTHS if needed <= width), TABLE_WIDTHS[-1])
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>"
    return f'<div class="table needs-{width}">{table}</div>'


def _text(markup: str) -> str:
    return html.unescape(re.sub("<[^>]*>", "", markup.replace("<br>", "\n")))


def _least_width(title: str, texts: list[str], is_numeric: bool) -> float:
    """In pixels, roughly. A number stays on one line; other text wraps between words, or within long ones."""
    pieces = title.split()
    for text in texts:
        first_line = text.partition("\n")[0]
        pieces += text.split()
        pieces += [first_line] if is_numeric or len(first_line) > _LONG_CHARS else []
    return min(max(map(len, pieces), default=0), _LONG_CHARS) * _CHAR_PIXELS + _PADDING_PIXELS
