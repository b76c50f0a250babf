"""Which cells of an executed notebook a report shows."""

import re
from pathlib import Path

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_output

from benchlib.reporting.text import code, note
from benchlib.study import resources

PRIVATE, NOTEBOOK_ONLY = "private", "notebook-only"
# The parameter by which a user's exported notebook knows its own folder.
FOLDER = "_notebook_folder"
_HEADING = re.compile(r"(#{1,6}) ")


def shown_cells(cells: list[NotebookNode], public: bool) -> list[NotebookNode]:
    """Leaves out cells by their tags, and sections whose code had nothing to show."""
    hidden_tags = {NOTEBOOK_ONLY, PRIVATE} if public else {NOTEBOOK_ONLY}
    hidden: set[int] = set()
    for index, cell in enumerate(cells):
        if hidden_tags & set(cell.metadata.get("tags", [])):
            hidden.update(_section(cells, index) if _level(cell) > 1 else [index])
        if cell.cell_type == "code":
            cell.outputs = list(filter(_has_content, cell.outputs))
    for index, cell in enumerate(cells):
        if _level(cell) > 1:
            section = _section(cells, index)
            computed = [place for place in section if cells[place].cell_type == "code"]
            if computed and not any(cells[place].outputs for place in computed if place not in hidden):
                hidden.update(section)
    return [cell for index, cell in enumerate(cells) if index not in hidden]


def _level(cell: NotebookNode) -> int:
    """The level of the heading that opens a markdown cell, or 0."""
    heading = _HEADING.match(cell.source) if cell.cell_type == "markdown" else None
    return len(heading[1]) if heading else 0


def _section(cells: list[NotebookNode], start: int) -> range:
    later = range(start + 1, len(cells))
    end = next((index for index in later if 0 < _level(cells[index]) <= _level(cells[start])), len(cells))
    return range(start, end)


def _has_content(output: NotebookNode) -> bool:
    if output.output_type == "stream":
        # Warnings are for whoever edits the notebook, and name local files.
        return bool(output.name == "stdout")
    return "data" in output and output.data.get("text/markdown") != ""


def remark_on_copy(path: Path) -> list[NotebookNode]:
    """A cell that says so, if `path` is a user's copy that stands in for a shipped notebook."""
    if path.parent == resources.SHIPPED / "notebooks":
        return []
    remark = note("Made with your copy of a notebook, not the shipped one: {path}", path=code(path))
    return [new_code_cell(outputs=[new_output("display_data", remark._repr_mimebundle_())])]
