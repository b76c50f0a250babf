"""A user's own notebooks: edited copies of report_ab, and reports that they write themselves."""

import re
import shutil

import nbformat
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import benchlib
from benchlib.pages.export import write_reports
from benchlib.study.loading import load_study
from benchlib.system import resources
from benchlib.system.resources import SHIPPED
from tests.support.studies import benchlib_command, run_in_process, toy_study, write_study
from tests.test_format_1 import RUNS

pytestmark = pytest.mark.slow

REPORT_AB = SHIPPED / "notebooks/report_ab.ipynb"
BAR = {"name": "Sends enough", "metric": "main_share", "rule": "median", "worse": "lower"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The new build loses main.py on the target `app`, and nothing on `other`."""
    folder = tmp_path_factory.mktemp("own")
    study = toy_study(folder, ["greet"])
    study["targets"]["other"] = toy_study(folder, ["main"])["targets"]["app"]
    return run_in_process(study, folder / "run")


def edited_report_ab(path, *replacements):
    text = nbformat.read(REPORT_AB, 4)
    for old, new in replacements:
        (cell,) = (cell for cell in text.cells if old in cell.source)
        cell.source = cell.source.replace(old, new)
    nbformat.write(text, path)
    return path


def notebook(path, *cells, parameters='run = ""'):
    first = nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]})
    nbformat.write(nbformat.v4.new_notebook(cells=[first, *map(nbformat.v4.new_code_cell, cells)]), path)
    return path


def parts_of(page):
    """What the headline, the table of changes, the chart and the bar say of `main_share`."""
    markdown = page.with_suffix(".md").read_text()
    chart = re.search(r"!\[main_share[^]]*\]\((.*)\)", markdown)[1]
    return {
        "headline": "\n".join(re.findall(r"(?m)^>.*", markdown)),
        "table": re.search(r"(?m)^\| main_share \|.*", markdown)[0],
        "chart": re.findall(r">([^<>]+)</text>", (page.parent / chart).read_text()),
        "bar": re.search(r"(?m)^> - .*: Sends enough.*", markdown)[0],
    }


def test_one_added_line_is_a_metric_everywhere_and_one_filter_changes_it_everywhere(run, tmp_path):
    study = write_study(tmp_path, {"arms": {"baseline": {}, "new": {}}, "bars": [BAR]})
    line = ("    envelope_chars=", '    main_share=share(pl.col("path") == "main.py"),\n    envelope_chars=')
    mine = edited_report_ab(tmp_path / "mine.ipynb", line)
    done = benchlib_command("report", run.folder, "--notebook", mine, "--study", study, "--out", tmp_path)
    assert done.stdout.strip() == str(tmp_path / "mine.html"), done.stderr
    added = parts_of(tmp_path / "mine.html")
    assert "should not replace" in added["headline"]
    assert "main_share" in added["headline"]
    assert re.search(r"\| 7\d\.\d% \| 50\.0% \|.*worse", added["table"])
    assert "app" in added["chart"]
    assert added["bar"].startswith("> - **FAIL**")

    only_other = ("# For example:", 'trials = trials.filter(target="other")')
    filtered = parts_of(
        write_reports(run.folder, False, tmp_path, study, edited_report_ab(mine, line, only_other))
    )
    assert "may replace" in filtered["headline"]
    assert "This notebook leaves out 2 of the 4 trials." in filtered["headline"]
    assert re.search(r"\| 100% \| 100% \|.*same", filtered["table"])
    assert "app" not in filtered["chart"]
    assert "other" in filtered["chart"]
    assert filtered["bar"].startswith("> - PASS")
    page = (tmp_path / "mine.html").read_text()
    assert page.count('class="timeline"') == 2
    # Both targets' source is the folder `app`, so the one that is kept names it once.
    assert re.findall(r"/?\bapp\b", re.sub(r'base64,[^"]+', "", page)) == ["/app"]


@pytest.mark.parametrize("stored", ["ab", "languages", "probe"])
def test_the_notebooks_arithmetic_agrees_with_what_the_gate_command_judges(stored):
    names = {}
    for cell in nbformat.read(REPORT_AB, 4).cells:
        exec(cell.source if cell.cell_type == "code" else "", names)
        names["run"] = RUNS / stored
        if cell.id == "trials":
            break
    assert names["shares"].height or names["scores"].height or stored == "probe"
    assert_frame_equal(names["trials"], benchlib.load(RUNS / stored).trials)


def test_another_study_moves_the_baseline_everywhere(run, tmp_path):
    study = write_study(tmp_path, {"arms": {"baseline": {}, "new": {}}, "baseline": "new"})
    markdown = write_reports(run.folder, False, tmp_path, study).with_suffix(".md").read_text()
    assert "| new<br><sub>the baseline</sub> |" in markdown
    assert "| baseline<br><sub>the baseline" not in markdown
    assert re.search(r"baseline is better than new .* on .*answer files missed", markdown)


def test_a_studys_own_reports_run_as_in_jupyterlab_and_a_failed_one_replaces_nothing(run, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    cells = [
        "assert not {'altair', 'benchlib', 'functools', 'pl', 'results'} & set(globals())",
        "import altair as alt, benchlib\nassert benchlib.load(run) is not benchlib.load(run)",
        "from benchlib.notebook import load\ncalls = load(run).trials['arm', 'calls']",
        "alt.Chart(calls).mark_bar().encode(y='arm', x='sum(calls)')",
    ]
    mine = notebook(tmp_path / "calls.ipynb", *cells, parameters='run = ""\nstudy = ""')
    study = write_study(tmp_path, {"arms": {"baseline": {}, "new": {}}, "reports": ["calls.ipynb"]})
    assert write_reports(folder, study=study) == folder / "reports/report.html"
    written = {file: file.read_bytes() for file in (folder / "reports").rglob("*") if file.is_file()}
    assert folder / "reports/calls_files/chart-1.svg" in written
    assert b"Timelines" not in written[folder / "reports/calls.html"]

    with pytest.raises(benchlib.BenchlibError, match=r"calls\.ipynb, cell 3: ZeroDivisionError"):
        write_reports(folder, notebook=notebook(mine, "1 / 0"))
    assert {file: file.read_bytes() for file in (folder / "reports").rglob("*") if file.is_file()} == written

    with pytest.raises(benchlib.BenchlibError, match="cannot be given the study"):
        write_reports(folder, study=study, notebook=mine)
    mine.unlink()
    with pytest.raises(benchlib.BenchlibError, match=r":\d+: .*calls\.ipynb: no such"):
        load_study(study)


def test_a_copy_from_another_release_fails_with_its_upgrade_step(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    resources.copy_shipped(tmp_path, ["report_ab"])
    (copy,) = (tmp_path / "notebooks").iterdir()
    assert resources.notebook("report_ab") == copy
    with pytest.raises(benchlib.BenchlibError, match='did you mean "report_ab"'):
        resources.copy_shipped(tmp_path, ["report-ab"])

    notebook(copy, "from benchlib.notebook import envelopes")
    with pytest.raises(benchlib.BenchlibError, match="init DIR --notebook report_ab"):
        write_reports(run.folder, out=tmp_path)
    with pytest.raises(benchlib.BenchlibError, match=r"envelopes.*\n.*another release"):
        write_reports(run.folder, out=tmp_path, notebook=copy)
    assert not list(tmp_path.glob("*.html"))


def test_two_tables_of_one_name_keep_their_own_reports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine, pages = notebook(tmp_path / "where.ipynb", "print(run)"), []
    for project in ("shop", "blog", "shop"):
        (tmp_path / project).mkdir(exist_ok=True)
        pl.DataFrame({"arm": ["a"], "reads": [1]}).write_csv(tmp_path / project / "runs.csv")
        pages.append(write_reports(f"{project}/runs.csv", notebook=mine))
    assert pages[0] == pages[2] == tmp_path / "benchlib-reports/runs/where.html"
    assert "shop/runs.csv" in pages[0].read_text()
    assert "blog/runs.csv" in pages[1].read_text()
