"""Tables that read the same in JupyterLab, in HTML and on GitHub."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

import polars as pl

from benchlib.reporting.numbers import MISSING, format_of, is_missing, plural
from benchlib.reporting.text import Rich, join, note, plain, stack

_NUMERIC = re.compile(r"[<>≥≤]? ?[-+−]?\$?[\d∞]")


def table(
    rows: pl.DataFrame | Iterable[Mapping[str, Any]],
    formats: Mapping[str, Callable[[Any], object]] | None = None,
    headers: Mapping[str, str] | None = None,
    limit: int | None = 500,
) -> Rich:
    """A frame, or dicts, as a table; no rows show nothing.

    A cell is text unless it is `Rich`. A number is formatted by its column's name (`numbers.format_of`),
    or by its function in `formats`, which never sees a missing value. Rows past `limit` are counted below.
    """
    if isinstance(rows, pl.DataFrame):
        total, shown = rows.height, list[Mapping[str, Any]](rows[:limit].to_dicts())
    else:
        everything = list(rows)
        total, shown = len(everything), everything[:limit]
    if not shown:
        return stack()
    columns = list(dict.fromkeys(column for row in shown for column in row))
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
    # Inline, because JupyterLab has none of the report's style sheet.
    sides = [' class="number"' if right else ' style="text-align:left"' for right in numeric]

    def line(tag: str, row: list[Rich]) -> str:
        return "".join(f"<{tag}{side}>{cell.html}</{tag}>" for side, cell in zip(sides, row, strict=True))

    body = "\n".join(f"<tr>{line('td', row)}</tr>" for row in cells)
    head = f"<thead><tr>{line('th', titles)}</tr></thead>"
    return f'<div class="table"><table>{head}<tbody>\n{body}\n</tbody></table></div>'
