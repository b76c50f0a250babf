"""A small language benchmark, with a trial for each question, from its run to its pages."""

import re
import shutil
from contextlib import chdir
from dataclasses import replace

import nbformat
import polars as pl
import pytest

import benchlib
from benchlib.frames.grades import score_basis
from benchlib.logs.answers import answers_in, self_contained
from benchlib.pages.cells import include
from benchlib.pages.export import write_reports
from benchlib.pages.languages_pages import version
from benchlib.running.language_block import retries_due
from benchlib.running.plan import make_plan
from benchlib.running.start import carry_out
from benchlib.study.grade_records import GradeRecord
from benchlib.study.records import IndexRecord
from benchlib.study.run_folder import Run
from benchlib.system.resources import SHIPPED
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.studies import write_files
from tests.support.toy_server import toy_arm

pytestmark = pytest.mark.slow

QUESTIONS = [{"id": f"Q{n}", "text": "Where?", "tag": "a | b", "kind": f"kind {n % 2}"} for n in (1, 2, 3)]
# By language and arm, a letter for each question; N does not apply.
GRADES = {
    ("go", "mcp"): "PPF", ("go", "explorer"): "PPP",
    ("ruby", "mcp"): "P/N", ("ruby", "explorer"): "/FN",
    ("magma", "mcp"): "FFF", ("magma", "explorer"): "FFF",
}  # fmt: skip
TRIALS = "trials = results.trials"


def script(request):
    """A trial costs the MCP arm 200 tokens, and the Explorer 2,000. Ruby's MCP arm needs its retry."""
    is_mcp = "Grep" not in request.tools
    usage = {"input_tokens": 90 if is_mcp else 990, "output_tokens": 10}
    if request.turn == 0:
        call = Call("mcp__toy__lookup", {"query": "main"}) if is_mcp else Call("Grep", {"pattern": "main"})
        return Reply(calls=[call], usage=usage)
    is_empty = is_mcp and "Ruby" in request.prompt and "Second attempt" not in request.prompt
    text = f"secret_name <script>x</script>\nConfidence: HIGH\nZero results: {'yes' if is_empty else 'no'}"
    return Reply(text, usage=usage)


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    write_files(folder, {"one/main.go": "func main() {}\n", "two/main.rb": "def main\nend\n"})
    sources = {"go": str(folder / "one"), "ruby": str(folder / "two"), "magma": str(folder / "one")}
    study = {
        "name": "small", "kind": "languages", "runner": "api", "repeats": 1, "workers": 1, "label": "9",
        "ask": "separately", "languages": list(sources),
        "arms": {"mcp": toy_arm(folder, tools=[]), "explorer": {}},
        "targets": {name: {"source": tree, "questions": QUESTIONS} for name, tree in sources.items()},
    }  # fmt: skip
    with ScriptedModel(script) as model, pytest.MonkeyPatch.context() as patch:
        for name, value in model.environment.items():
            patch.setenv(name, value)
        run, report = carry_out(make_plan(study), folder / "run", max_cost=100, quiet=True)
    ungraded = report.page.with_suffix(".md").read_text()
    for record in run.trials():
        is_replaced = (record.target, record.arm, record.attempt) == ("ruby", "mcp", 1)
        letter = GRADES[record.target, record.arm][int(record.task[1]) - 1]
        grade = "FAIL" if is_replaced else {"P": "PASS", "/": "PARTIAL"}.get(letter, "FAIL")
        answer = {"trial": record.trial, "question": record.task}
        run.save(GradeRecord(**answer, grader="judge", grade=grade, applies=letter != "N"))
    run.save(
        GradeRecord(trial="go/Q3/mcp/1.1", question="Q3", grader="person", grade="FAIL", reason="A secret.")
    )
    write_reports(run.folder)
    return run, report.page.parent, ungraded


def test_until_it_is_graded_a_run_has_no_scores_and_no_tiers(reported):
    _, folder, ungraded = reported
    assert folder.name == "v9"
    assert "| Score | not graded |" in ungraded
    assert re.search(
        r"\| \[Go\]\(go.md\) \| B \| one \|.*\| not graded \| not graded \| not graded \|", ungraded
    )
    assert "| A — Excellent | 0.67 | not graded |" in ungraded


def test_the_summary_has_the_figures_worked_out_by_hand(reported):
    summary = (reported[1] / "SUMMARY.md").read_text()
    for expected in [
        "3 languages | 2 repositories",
        "compared in 2 of 3 languages, with 2 graded",
        "| Score | +0.08 | −1.00 to +1.00 | undecided |",
        "| Score | 0.71 | 0.62 | 2 |",  # (2/3 + 3/4) / 2 and (1 + 1/4) / 2
        "| Tokens | 900 | 6,000 | 2 |",
        "| Tokens | 7.07× |",  # The root of 10 × 5.
        "| 0.67 | 1.00 | A |",
        "| 0.75 | 0.25 | A | 0.00 |",
        "| 0.00 | 0.00 | not tiered |",
        "| [Ruby](ruby.md) | 1,200 | 6,000 | 80.0% | 6 | 3 |",
        "| B: Systems | 1 | 0.67 | 1.00 | 90.0% |",
        "| kind 1 | Q1/Q3 | 3 | 0.67 | 0.83 |",
        "| A — Excellent | 0.67 | 2 | Go, Ruby |",
        "its repository has no Magma files",
        "| Explorer | benchlib's own agent loop |",
        "| Grep, Glob, Read |",
    ]:
        assert expected in summary
    assert summary.count("![") == 3


def test_a_languages_page_has_what_was_measured_for_each_question(reported):
    folder = reported[1]
    page = (folder / "ruby.md").read_text()
    assert "The MCP arm was retried" in page
    assert r"| Q2 | a \| b | / | **F** | 2 | 1 | 400 | 2,000 |" in page
    assert r"| Q3 | a \| b | n/a | n/a |" in page
    assert "| Tokens | 1,200 | 6,000 | 5.00× |" in page
    assert "**Tool calls used**: 1" in (folder / "ruby-explorer.md").read_text()
    assert "<script>x" not in (folder / "ruby.html").read_text()
    assert 'href="ruby.html"' in (folder / "SUMMARY.html").read_text()


def test_a_languages_page_leads_with_its_result_and_links_to_pages_that_exist(reported):
    folder = reported[1]
    page, html = (folder / "go.md").read_text(), (folder / "go.html").read_text()
    assert "scored 0.67 out of 1 (tier A) and the Explorer 1.00.** The Explorer used 10×" in page
    linked = set(re.findall(r'href="([\w-]+\.html)"', html))
    assert linked == {"SUMMARY.html", "IMPROVEMENTS.html", "go-mcp.html", "go-explorer.html"}
    assert all('href="go.html"' in (folder / name).read_text() for name in linked)
    assert not any("<script>" in (folder / name).read_text() for name in linked)
    assert "| **F ✎** | P |" in page and "| **FAIL** | A secret. |" in page
    assert 'class="badge bad"><strong>F ✎<' in html
    assert "| Reason |" not in page, "no trial has one"
    assert "### Q2 PARTIAL — " in (folder / "ruby.md").read_text()
    assert "Magma is not compared: its repository has no Magma files." in (folder / "magma.md").read_text()


def edited_summary(run, folder, old, new):
    """The shipped summary, made in a folder whose copy of the scores' notebook has one edit."""
    notebook = nbformat.read(SHIPPED / "notebooks/language_scores.ipynb", 4)
    (cell,) = (cell for cell in notebook.cells if cell.cell_type == "code" and old in cell.source)
    cell.source = cell.source.replace(old, new)
    write_files(folder, {"notebooks/language_scores.ipynb": nbformat.writes(notebook)})
    with chdir(folder):
        page = write_reports(run.folder, out=folder, notebook=SHIPPED / "notebooks/report_languages.ipynb")
    return page.with_suffix(".md").read_text()


def test_changing_a_tiers_threshold_in_a_copy_changes_the_report(reported, tmp_path):
    summary = edited_summary(reported[0], tmp_path, '"Excellent", 0.67', '"Excellent", 0.7')
    assert "| 0.67 | 1.00 | B |" in summary and "| 0.75 | 0.25 | A |" in summary
    assert "| A — Excellent | 0.70 | 1 | Ruby |" in summary and "| B — Good | 0.50 | 1 | Go |" in summary
    assert "language_scores" in summary, "the page says that a copy was used"


def test_half_and_twice_the_tokens_average_to_no_change(reported, tmp_path):
    run = Run.open(shutil.copytree(reported[0].folder, tmp_path / "run"))
    manifest = run.folder / "run.json"
    manifest.write_text(re.sub(r'"group": "."', '"group": "B"', manifest.read_text()))
    # The Explorer has 2,000 a question, and Ruby's MCP arm makes two attempts.
    tokens = 'pl.when(arm="explorer").then("tokens").when(target="go").then(1000).otherwise(2000)'
    summary = edited_summary(run, tmp_path, TRIALS, f"{TRIALS}.with_columns(tokens={tokens})")
    assert "| 3,000 | 6,000 | 50.0% |" in summary and "| 12,000 | 6,000 | −100.0% |" in summary
    assert "| B: Systems | 2 | 0.71 | 0.62 | 0% |" in summary
    assert "used 1.00× as many tokens" in summary


def test_a_filter_and_a_new_column_reach_the_headline_and_the_tables(reported, tmp_path):
    line = TRIALS + '.filter(target="go").with_columns(double_tokens=pl.col("tokens") * 2)'
    summary = edited_summary(reported[0], tmp_path, TRIALS, line)
    assert "used 10× as many tokens" in summary and "compared in 1 of 1 language," in summary
    assert "| double_tokens | 10× |" in summary
    assert "| double_tokens | 1,200 | 12,000 |" in summary
    charts = "".join(chart.read_text() for chart in tmp_path.glob("report_languages_files/*.svg"))
    assert ">Go<" in charts and "Ruby" not in summary + charts


def test_a_public_report_has_no_answers_and_no_paths(reported):
    run = reported[0]
    written = [file for file in write_reports(run.folder, public=True).parent.rglob("*") if file.is_file()]
    assert {"SUMMARY.md", "go.html", "loc.txt"} <= {file.name for file in written}
    for file in written:
        assert not re.search(f"secret|{re.escape(str(run.folder.parent))}", file.read_text()), file


def test_a_retry_is_due_once_and_again_only_if_it_gave_no_result(reported):
    run = reported[0]
    assert retries_due(run, "ruby", "mcp", 1) == retries_due(run, "go", "mcp", 1) == []
    retry = run.trial("ruby/Q2/mcp/1.2")
    run.finish_trial(retry.model_copy(update={"status": "error"}))
    try:
        (due,) = retries_due(run, "ruby", "mcp", 1)
    finally:
        run.finish_trial(retry)
    assert (due.task.id, due.retry_of, due.weak.zero_results) == ("Q2", 1, 3)


def scored(results, target):
    return include("language_scores", results=results).languages.filter(target=target).row(0, named=True)


def test_a_language_with_an_ungraded_answer_has_no_score(reported):
    results = benchlib.load(reported[0].folder)
    go = scored(replace(results, grades=results.grades.remove(trial="go/Q3/mcp/1.1")), "go")
    assert (go["mcp_score"], go["tier"], go["exp_score"]) == (None, None, 1)


def test_an_answer_that_the_source_check_cannot_decide_is_left_out_of_the_score(reported):
    results = benchlib.load(reported[0].folder)
    grades = results.grades.with_columns(pl.when(pl.col("trial") != "go/Q3/mcp/1.1").then("grade"))
    go = scored(replace(results, grades=grades), "go")
    assert (go["mcp_score"], go["tier"]) == (1, "A")
    assert "none of their citations could be checked: 1." in score_basis(grades)


def test_a_retry_with_no_result_is_not_said_to_supply_the_score(reported, tmp_path):
    run = Run.open(shutil.copytree(reported[0].folder, tmp_path / "run"))
    for record in run.trials("ruby", "mcp"):
        if record.retry_of:
            run.finish_trial(record.model_copy(update={"status": "invalid"}))
    ruby = scored(benchlib.load(run.folder), "ruby")
    assert (ruby["mcp_retried"], ruby["mcp_tokens"], ruby["mcp_score"]) == (False, 600, 0)
    assert ruby["mcp_retry_lost"] and not ruby["exp_retry_lost"]


def test_a_program_with_no_label_is_known_by_the_version_that_it_reports(reported, tmp_path):
    run = Run.open(shutil.copytree(reported[0].folder, tmp_path / "run"))
    run.study.label = None
    run.save(run.find(IndexRecord, "go", "mcp").model_copy(update={"server_version": "0.10.8"}))
    assert version(run, "mcp") == "v0.10.8"


def test_tiers_go_by_the_score_to_two_places(reported):
    tier_of = include("language_scores", results=benchlib.load(reported[0].folder)).tier_of
    scores = pl.DataFrame({"halves": [16, 15, 12, 11, 10, 9, 0]})
    assert scores.select(tier_of(pl.col("halves") / 24)).to_series().to_list() == list("ABBCCDD")


def test_an_answer_in_a_scorecard_cannot_swallow_the_next_or_carry_html():
    text = self_contained("Vec<T>, `a<b>` and <img src=x>\n```html\n<p>")
    assert text == "Vec\\<T>, `a<b>` and \\<img src=x>\n```html\n<p>\n```"
    assert len(answers_in(f"### Q1\n{text}\n### Q2\n```\nx\n```", ["Q1", "Q2"]).answers) == 2
