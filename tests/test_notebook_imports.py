"""Shipped notebooks use benchlib through one module, so that what they pin in a user's copy stays small."""

import ast
import re
import subprocess
import sys
from operator import attrgetter

import nbformat
import pytest

import benchlib.notebook
from benchlib.system.resources import SHIPPED


@pytest.mark.parametrize("path", sorted((SHIPPED / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_imports_benchlib_only_from_the_notebook_module(path):
    code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    modules, names = set(), set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module)
            names.update(alias.name for alias in node.names if node.module == "benchlib.notebook")
    assert {module for module in modules if module.partition(".")[0] == "benchlib"} == {"benchlib.notebook"}
    names.update(re.findall(r"\bnb\.(\w+)", code))
    assert names <= set(benchlib.notebook.__all__)
    # Also in cells that no test's run reaches.
    for dotted in set(re.findall(r"\bnb\.(\w+\.\w+)", code)):
        attrgetter(dotted)(benchlib.notebook)


@pytest.mark.slow
def test_playing_trials_does_not_wait_for_the_charting_libraries():
    code = "import sys; from benchlib.notebook import Bench, Run, find_run, load_run; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"altair", "vl_convert", "ipywidgets"} & set(loaded.split())
