"""Which cells of an executed notebook a report shows, and one notebook as a part of another."""

import ast
import re
import sys
from pathlib import Path
from typing import Any

import nbformat
from IPython.core.formatters import DisplayFormatter
from IPython.display import display
from IPython.utils.capture import capture_output
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_output

from benchlib.pages.text import Rich, code, note
from benchlib.system import resources
from benchlib.system.files import read_text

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
    return cells_showing(remark)


def cells_showing(text: Rich) -> list[NotebookNode]:
    return [new_code_cell(outputs=[new_output("display_data", text._repr_mimebundle_())])] if text else []


# The tag of a cell that loads what an including notebook passes in.
STANDALONE = "standalone"


class Included:
    """An executed notebook. Its variables are attributes, and it displays as its text and outputs."""

    def __init__(self, variables: dict[str, Any], outputs: list[dict[str, Any]]) -> None:
        vars(self).update(variables)
        self._outputs = outputs

    def _ipython_display_(self) -> None:
        for output in self._outputs:
            display(output, raw=True)


def include(name: str, /, **given: Any) -> Included:
    """Runs the shipped notebook `name`, or your copy of it, with these variables and parameters.

    Its cells tagged `standalone` are skipped. With `public=True`, those tagged `private` are not shown.
    """
    path = _find(name, given.get("results"))
    for remark in remark_on_copy(path):
        display(remark.outputs[0].data, raw=True)
    cells, variables = nbformat.reads(read_text(path), as_version=4).cells, dict(given)
    for number, cell in enumerate(cells, 1):
        tags = cell.metadata.get("tags", [])
        if cell.cell_type == "code":
            shown = [] if STANDALONE in tags else _run(cell.source, f"{path.name}, cell {number}", variables)
            cell.outputs = [new_output("display_data", data) for data in shown]
        if "parameters" in tags:
            variables |= given
    outputs = []
    for cell in shown_cells(cells, given.get("public", False)):
        outputs += [{"text/markdown": cell.source}] if cell.cell_type == "markdown" else []
        outputs += [output.data for output in cell.get("outputs", [])]
    return Included(variables, outputs)


def _find(name: str, results: Any) -> Path:
    """A copy beside the including notebook comes first. In JupyterLab that is in the current folder."""
    beside = Path(vars(sys.modules["__main__"]).get(FOLDER, "."), f"{name}.ipynb").resolve()
    if beside.is_file():
        resources.refuse_old_copy(beside, name)
        return beside
    near = results.run.manifest.study_folder if results and results.run else None
    return resources.notebook(name, Path(near) if near else None)


def _run(source: str, place: str, variables: dict[str, Any]) -> list[dict[str, Any]]:
    """What a cell displays, and then the value of its last expression."""
    cell = ast.parse(source, place)
    last: ast.expr = ast.Constant(None, lineno=1, col_offset=0)
    if cell.body and isinstance(final := cell.body[-1], ast.Expr):
        cell.body, last = cell.body[:-1], final.value
    with capture_output(stdout=False, stderr=False) as captured:
        exec(compile(cell, place, "exec"), variables)
        value = eval(compile(ast.Expression(last), place, "eval"), variables)
    formatted = [] if value is None else [DisplayFormatter().format(value)[0]]
    return [*(output.data for output in captured.outputs), *filter(None, formatted)]
