"""Places in rows whose file and line are separate columns: CSV, TSV, markdown tables and JSON arrays."""

import csv
import re

from benchlib.matching.claims import END_KEY, LINE_KEY, PATH_KEY, RANGE, line_range, whole_path
from benchlib.matching.line_index import LineIndex
from benchlib.matching.readings import NamedPlace

_MAX_ROW_CHARS = 5000
_DELIMITERS = ",\t|;"
_NAMES = re.compile(rf"(?<![\w ])[\w ]++(?:[{_DELIMITERS}][\w ]++)+")
# Compact layouts write a path, or its start, once: `@1=src/flask/`, and then `@1app.py`.
_ALIAS = re.compile(r"([@$#&]\d{1,4})\+?")
_LEGEND = re.compile(rf"\s*{_ALIAS.pattern} ?[=:] ?(\S.*?)\s*")
_LINES = re.compile(RANGE)


class Columns:
    """Reads one response's rows, in order, and remembers the headers and aliases above them."""

    def __init__(self, index: LineIndex, root: str | None) -> None:
        self._index, self._root = index, root
        # The latest header that has its path in each column.
        self._headers: dict[int, list[str]] = {}
        self._aliases: dict[str, str] = {}

    def read_line(self, line: str, arrival: int) -> NamedPlace | None:
        line = line[:_MAX_ROW_CHARS].replace("\r", "")
        if legend := _LEGEND.fullmatch(line[:500]):
            self._aliases[legend[1]] = legend[2]
            return None
        for delimiter in filter(line.__contains__, _DELIMITERS):
            cells = next(csv.reader([line.strip(" |")], delimiter=delimiter, skipinitialspace=True))
            if place := self.read_cells([cell.strip(" `*") for cell in cells], arrival):
                return place
        # A header may lie inside other text, as in `results[3]{name,file,line}:`.
        for names in _NAMES.findall(line):
            self._note_header([name.strip() for name in re.split(f"[{_DELIMITERS}]", names)])
        return None

    def read_cells(self, cells: list[str], arrival: int) -> NamedPlace | None:
        if not any(map(_LINES.fullmatch, cells)):
            self._note_header(cells)
            return None
        for at, cell in enumerate(cells):
            if path := self._path_in(cell):
                named = self._by_name(cells, at)
                line, end_line = _lines_under(LINE_KEY, named)
                end_line = _lines_under(END_KEY, named)[0] or end_line
                if line is not None:
                    return NamedPlace(path, line, end_line, arrival)
        return None

    def _note_header(self, cells: list[str]) -> None:
        for at, name in enumerate(cells if len(cells) > 1 else ()):
            if PATH_KEY.fullmatch(name.replace(" ", "_")):
                self._headers[at] = [name.replace(" ", "_") for name in cells]

    def _path_in(self, cell: str) -> str | None:
        """A cell that gives its own lines, as `a.py:12` does, is no column of paths."""
        if (alias := _ALIAS.match(cell)) and alias[1] in self._aliases:
            cell = self._aliases[alias[1]] + cell[alias.end() :]
        return None if re.search(r"[:#]L?\d", cell) else whole_path(cell, self._index, self._root)

    def _by_name(self, cells: list[str], path_at: int) -> dict[str, str]:
        """A row may begin with a tag that its header lacks. With no header, the line follows the path."""
        for tags in (0, 1):
            if header := self._headers.get(path_at - tags):
                return dict(zip(header, cells[tags:], strict=False))
        return dict(zip(["line"], cells[path_at + 1 :], strict=False))


def _lines_under(key: re.Pattern[str], row: dict[str, str]) -> tuple[int | None, int | None]:
    cell = next((cell for name, cell in row.items() if key.fullmatch(name)), "")
    return line_range(_LINES.fullmatch(cell))
