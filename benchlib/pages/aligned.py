"""Rows of text as aligned, indented lines."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table

# Wide enough that no cell wraps.
_WIDTH = 10_000


def aligned(rows: Iterable[Sequence[str]], texts: int | None = 1) -> list[str]:
    """The first `texts` columns (all, if None) are aligned left, and the rest, which hold figures, right."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(" ".join(cell.split()) for cell in row))
    for column in table.columns[texts:] if texts else ():
        column.justify = "right"
    console = Console(width=_WIDTH, markup=False, emoji=False, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(table)
    return [f"  {line}".rstrip() for line in captured.get().splitlines()]
