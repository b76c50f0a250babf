"""One notebook as a part of another."""

import ast
import sys
from pathlib import Path
from typing import Any

import nbformat
from IPython.core.formatters import DisplayFormatter
from IPython.display import display
from IPython.utils.capture import capture_output
from nbformat.v4 import new_output

from benchlib.reporting.cells import FOLDER, remark_on_copy, shown_cells
from benchlib.study import resources
from benchlib.study.files import read_text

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
