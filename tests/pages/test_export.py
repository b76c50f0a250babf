"""Whole reports, from a run with a real MCP server and a scripted model whose text is hostile."""

import base64
import re

import nbformat
import pytest

import benchlib
from benchlib.commands.support.importing import import_transcripts
from benchlib.pages import trial_pages
from benchlib.pages.export import write_reports
from benchlib.pages.text import trial_link
from benchlib.running.replaying import store_replays
from benchlib.study.grade_records import GradeRecord
from benchlib.system.resources import SHIPPED
from tests.support.browser import chromium_page
from tests.support.scripted_model import Call, Reply, ScriptedModel, turns
from tests.support.studies import benchlib_command, run_in_process, write_files
from tests.support.toy_server import toy_arm

pytestmark = pytest.mark.slow

HOSTILE = (
    "</pre></details><script>window.ran = 1</script>"
    '<img src="http://127.0.0.1:9/x.png" onerror="window.ran = 1"> ![x](http://127.0.0.1:9/y.png) | a'
)
SECRETS = ("SOURCE_SECRET", "ANSWER_SECRET", "QUERY_SECRET")


def toy_study(folder, **settings):
    files = {"a.py": "def pay():\n    return 'SOURCE_SECRET'\n", "b.py": "from a import pay\n"}
    tree = write_files(folder / "client project", files)
    question = {"id": "pay", "text": f"Who pays? {HOSTILE}", "answer": ["a.py", "b.py"], "queries": ["pay"]}
    return {
        "description": HOSTILE,
        "arms": {"baseline": toy_arm(folder), "new": toy_arm(folder, env={"TOY_MAX_FILES": "1"})},
        "targets": {"shop": {"source": str(tree), "questions": [question]}},
        "bars": [{"name": HOSTILE, "metric": "answers_missed", "rule": "every", "at_most": 0}],
        **settings,
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    script = turns(
        Reply(HOSTILE, [Call("mcp__toy__lookup", {"query": f"pay QUERY_SECRET {HOSTILE}"})]),
        Reply(calls=[Call("Read", {"file_path": "b.py"})]),
        f"ANSWER_SECRET is in a.py. {HOSTILE}",
    )
    with ScriptedModel(script) as model, pytest.MonkeyPatch.context() as patch:
        for name, value in model.environment.items():
            patch.setenv(name, value)
        run = run_in_process(toy_study(folder, runner="api", repeats=2), folder / "run", allowance_usd=100)
    store_replays(run, "shop")
    for trial in run.trials():
        grade = "PASS" if trial.arm == "baseline" else "FAIL"
        run.save(GradeRecord(trial=trial.trial, question="pay", grader="judge", grade=grade))
    return run


@pytest.fixture(scope="module")
def report(run):
    return write_reports(run.folder)


def all_text(folder):
    """Every file under `folder`, and the pictures inside them."""
    text = "".join(path.read_text() for path in folder.rglob("*") if path.is_file())
    return text + "".join(base64.b64decode(data).decode() for data in re.findall('base64,([^"]+)', text))


def test_in_chromium_nothing_runs_nothing_is_fetched_and_a_run_opens_its_timeline(report):
    with chromium_page() as (page, _):
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        answer = page.locator(".timeline").last.locator("pre").last
        assert not answer.is_visible()
        page.locator("a:visible", has_text="shop/pay/new/2.1").first.click()
        answer.wait_for()
        assert answer.inner_text() == f"ANSWER_SECRET is in a.py. {HOSTILE}"

        assert page.evaluate("window.ran") is None
        assert page.locator("script, [onerror], img:not([src^='data:'])").count() == 0
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 300)")
        assert page.locator("figure").first.bounding_box()["y"] < 700
        # The policy would stop a script that an edited notebook let through.
        page.evaluate(
            "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))"
        )
        assert page.evaluate("window.ran") is None


def test_the_markdown_has_the_verdict_the_figures_and_its_charts(report):
    markdown = report.with_suffix(".md").read_text()
    assert "> **new should not replace baseline (both use toy 1).** The gate fails on" in markdown
    assert "new drops `b.py`" in markdown
    assert "your copy" not in markdown
    assert "| baseline | 2 | 0 | 0 | 1.00 |\n| new | 0 | 0 | 2 | 0.00 |" in markdown
    assert not re.search(r"(?<!\\)<(script|img)", re.sub("`.*?`", "", markdown))
    charts = re.findall(r"^!\[.*\]\((.*)\)$", markdown, flags=re.MULTILINE)
    assert charts
    assert all((report.parent / chart).read_text().startswith("<svg") for chart in charts)


def test_a_public_report_leaks_nothing(run, report, tmp_path):
    private = report.read_text()
    assert all(secret in private for secret in (*SECRETS, "client project"))
    done = benchlib_command("report", run.folder, "--public", "--out", tmp_path)
    assert done.stdout.strip() == str(tmp_path / "report.html"), done.stderr
    public = all_text(tmp_path)
    assert "The gate fails" in public
    for secret in (*SECRETS, "client project", run.folder.parent.name, "Timelines", 'href="#trial-'):
        assert secret not in public


def test_a_large_run_keeps_every_timeline_on_linked_pages(run, tmp_path, monkeypatch):
    monkeypatch.setattr(trial_pages, "MAX_TRIALS", 3)
    results = benchlib.load(run.folder)
    links = "".join(trial_link(trial).html for trial in results.trials["trial"])
    body = trial_pages.with_timelines(links, results, results.trials, tmp_path / "report")
    assert "ANSWER_SECRET" not in body
    addresses = re.findall(r'href="([^"#]+)#([^"]+)"', body)
    assert len(addresses) == 4
    assert len({page for page, _ in addresses}) == 2
    assert all(f'id="{anchor}"' in (tmp_path / page).read_text() for page, anchor in addresses)


def test_a_replay_is_reported_file_by_file_from_the_users_edited_notebook(tmp_path, monkeypatch):
    run = run_in_process(toy_study(tmp_path), tmp_path / "run")
    notebook = nbformat.read(SHIPPED / "notebooks/report_ab.ipynb", 4)
    own_chart = (
        "import altair as alt\nalt.Chart(counted.select('arm')).mark_bar().encode(y='arm', x='count()')"
    )
    notebook.cells += map(nbformat.v4.new_code_cell, ["print('<mine>', counted.height)", own_chart])
    write_files(tmp_path, {"notebooks/report_ab.ipynb": nbformat.writes(notebook)})
    monkeypatch.chdir(tmp_path)

    page = write_reports(run.folder)
    markdown = page.with_suffix(".md").read_text()
    chars = dict(benchlib.load(run.folder).sections.select("path", "chars").rows())
    assert re.search(
        rf"\| `b.py` \(answer\) \| {chars['b.py']} \([\d.]+%\) whole \| \*\*dropped\*\* \|", markdown
    )
    assert "&lt;mine&gt; 2" in page.read_text()
    assert f"Made with your copy of a notebook, not the shipped one: `{tmp_path}/notebooks" in markdown
    assert markdown.partition("## Does it help an agent?")[0].rstrip().endswith(".svg)")
    assert "<script" not in page.read_text()


def test_a_table_with_a_study_calls_a_noisy_speed_up_undecided(shared, tmp_path):
    case = shared / "data/cases/allocation-ab"
    table = tmp_path / "table.csv"
    table.write_text(case.with_suffix(".csv").read_text().replace("server_calls", "first_token_ms"))
    page = write_reports(table, study=case.with_suffix(".toml"), out=tmp_path)
    markdown = page.with_suffix(".md").read_text()
    assert "| first_token_ms |" in markdown
    assert 'The gate fails on the hard bar "No fallback reads"' in markdown
    assert re.search(r"\| excalidraw \|.*0\.74× \| 0\.51× to 1\.07× \| 0\.082.*undecided", markdown)
    assert "24 s<br><sub>18 s / 52 s / 24 s</sub>" in markdown


def test_five_imported_arms_show_paired_figures_and_capped_runs(shared, tmp_path):
    source = shared / "data/public/sense/five-arms"
    run = import_transcripts(source, "{arm}/{target}/transcript.json", tmp_path / "run", "baseline")
    markdown = write_reports(run.folder).with_suffix(".md").read_text()
    assert re.search(r"\| Cost \| sense .*−25% \| −43% to −1\.4% \| 0\.043 \| 0\.17 \| undecided", markdown)
    assert "lower bounds: 2 of 6 in baseline, 1 of 6 in probe, 2 of 6 in serena" in markdown


def test_logs_get_the_sessions_report_which_in_public_names_no_folder(run, tmp_path, monkeypatch):
    logs = tmp_path / "logs"
    logs.mkdir()
    for number, transcript in enumerate(run.folder.glob("trials/**/transcript.jsonl")):
        text = re.sub('"cwd": ?"[^"]*"', '"cwd": "/home/me/acme-merger"', transcript.read_text())
        (logs / f"{number}.jsonl").write_text(text)
    monkeypatch.chdir(tmp_path)
    page = write_reports(logs, public=True)
    assert page == tmp_path / "benchlib-reports/logs/public/report.html"
    public = all_text(page.parent)
    assert "toy was called in 4 sessions." in public
    assert benchlib.load(logs).trials["target"][0] == "acme-merger"
    assert not any(secret in public for secret in (*SECRETS, "acme-merger"))


def test_what_cannot_be_reported_is_one_clear_message(tmp_path):
    done = benchlib_command("report", tmp_path / "nothing")
    assert (done.returncode, done.stderr) == (2, f"benchlib: {tmp_path}/nothing: no such file or folder\n")
