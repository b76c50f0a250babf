"""Every shipped notebook runs by itself, from the plain papermill command, on a stored run."""

import ast
import shutil
import subprocess
import sys

import nbformat
import pytest

from benchlib.system.resources import SHIPPED
from tests.support.studies import prepared_run, toy_study
from tests.test_format_1 import RUNS

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted(path.stem for path in (SHIPPED / "notebooks").glob("*.ipynb"))
# The run that each is given, and something that it must show of it.
SHOWS = {
    "explore": ("ab", "Nothing is missed"),
    "report_ab": ("ab", "new does not send it"),
    "report_fallbacks": ("ab", "new does not send it"),
    "report_server_use": ("ab", "Tool definitions"),
    "report_sessions": ("ab", "toy was called in 2 of 2 sessions"),
    "set_up": ("ab", "told to use the server"),
    "run_arm": ("ab", "greet.py"),
    "report_structure": ("probe", "grep-and-read"),
    "recall_scores": ("probe", "supported"),
    "report_ranking": ("probe", "No question was answered"),
    "report_searches": ("probe", "No question was answered"),
    "report_server": ("probe", "answered no question"),
    "miss_causes": ("probe", "no question from history"),
    "language_scores": ("languages", "Python"),
    "report_languages": ("languages", "Python"),
    "report_language": ("languages", "EXTRACTION_GAP"),
    "report_improvements": ("languages", "fetch_prices"),
    "review": ("languages", "3 by the judge"),
    "run_language": (None, "nodes"),
}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_it_has_no_outputs_and_explains_its_parameters(name):
    cells = nbformat.read(SHIPPED / f"notebooks/{name}.ipynb", 4).cells
    (parameters,) = (cell.source for cell in cells if "parameters" in cell.metadata.get("tags", []))
    for setting in ast.parse(parameters).body:
        ast.literal_eval(setting.value)
        assert f"`{setting.targets[0].id}`" in cells[0].source
    assert not any(cell.get("outputs") for cell in cells)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_papermill_runs_it(name, tmp_path):
    stored, shown = SHOWS[name]
    if stored:
        shutil.copytree(RUNS / stored, tmp_path / "run")
    else:
        prepared_run(toy_study(tmp_path, kind="languages", runner="api"), tmp_path / "run")
    command = [sys.executable, "-m", "papermill", SHIPPED / f"notebooks/{name}.ipynb", "out.ipynb"]
    subprocess.run([*command, "-p", "run", "run", "--no-progress-bar"], cwd=tmp_path, check=True)
    assert shown in str([cell.get("outputs") for cell in nbformat.read(tmp_path / "out.ipynb", 4).cells])
