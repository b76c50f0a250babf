"""The baselines, the follow-up read and the study `retrieval`, on a small repository and for real."""

import re
import sys
from pathlib import Path

import polars as pl
import pytest

import benchlib
from benchlib.baselines import rankings
from benchlib.baselines.__main__ import MAX_RESPONSE_CHARS, response
from benchlib.commands.support.responses import stored_responses
from benchlib.frames.history_scores import history_scores
from benchlib.gating.recall import clustered_mean, paired_leads
from benchlib.matching.readings import Delivery, NamedPlace, Reading, Span
from benchlib.pages.cells import include
from benchlib.pages.export import write_reports
from benchlib.runners.prompts import build_prompt
from benchlib.running.plan import make_plan
from benchlib.running.preview import preview
from benchlib.system.resources import SHIPPED
from benchlib.tasks.follow_up import follow_up_reads
from tests.support import toy_server
from tests.support.browser import chromium_page, unreadable_parts
from tests.support.history import shop_history
from tests.support.links import linked_pages
from tests.support.studies import benchlib_command, prepared_run, write_files, write_study

PUBLISHED = "data/retrieval.parquet"


def places_server(folder):
    """The toy server, changed to name a function in each file that it would send, except refunds."""
    code = Path(toy_server.__file__).read_text()
    code = code.replace("section(tree, name) for", "f'{name}:4-7\\n' * ('refund' not in name) for")
    program = f'program = ["{{python}}", "{folder}/places.py"]\n'
    write_files(folder, {"places.py": code, "places.toml": program + toy_server.PRESET})
    return str(folder / "places.toml")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retrieval")
    shop_history(folder / "shop")
    broken = 'program = "false"\nquery = { tool = "x" }\nindex.commands = ["{program} {tree}"]\n'
    write_files(folder, {"broken.toml": broken})
    study = {
        "kind": "retrieval",
        "arms": {
            "bm25": {"server": "bm25"},
            "places": {"server": places_server(folder)},
            "broken": {"server": "broken.toml"},
        },
        "targets": {
            "python": {"source": f"file://{folder}/shop", "questions": "history", "extensions": [".py"]},
            "gone": {"source": f"file://{folder}/gone", "questions": "history"},
        },
    }
    done = benchlib_command("run", write_study(folder, study), "--out", "run", cwd=folder)
    assert "no trial of arm broken gave a result" in done.stderr
    return folder


@pytest.mark.slow
def test_scores_have_every_language_and_arm_and_failures_are_not_zeros(finished):
    scores = pl.read_csv(finished / "run/reports/scores.csv")
    rows = {(row["language"], row["arm"]): row for row in scores.to_dicts()}
    assert len(rows) == 6
    assert [rows["python", arm]["recall"] for arm in ("bm25", "places", "broken")] == [1, 0.75, None]
    assert [rows["python", arm]["questions"] for arm in ("bm25", "places", "broken")] == [4, 4, 0]
    assert "exited with 1" in rows["python", "broken"]["error"]
    assert rows["gone", "bm25"]["recall"] is None and "target gone" in rows["gone", "bm25"]["error"]


@pytest.mark.slow
def test_a_place_is_read_and_charged_to_the_budget(finished):
    results = benchlib.load(finished / "run")
    scores = history_scores(results).filter(arm="places", target="python")
    found, missed = (
        scores.filter(file=f"shop/{name}.py").row(0, named=True) for name in ("coupon", "refund")
    )
    query, read = results.timeline(found["trial"]).calls
    assert read.input == {"file_path": "shop/coupon.py", "offset": 4, "limit": 4}
    arrived = results.expected.filter(trial=found["trial"])["arrived_chars"].item()
    assert arrived == len(query.result) + read.result.index("rate = 1") + len("rate = 1")
    assert missed["missed"] == ["shop/refund.py:5"]
    assert "MISSED  shop/refund.py:5" in stored_responses(results.run, missed["trial"])


@pytest.mark.slow
def test_public_pages_name_misses_and_hold_no_message_source_or_path(finished):
    page = write_reports(finished / "run", public=True)
    texts = {file.relative_to(page.parent).as_posix(): file.read_text() for file in page.parent.rglob("*.md")}
    assert re.search(r"places\*\*: recall 75% .* −25 pts against bm25 .*cannot decide", texts["report.md"])
    first = texts["report.md"].partition("\n## ")[0]
    assert "**broken failed** in 1 of 2" in first and "**The source was missing** in 1 of 2" in first
    assert re.search(
        r"(?s)shop/refund.py:5<.*benchlib replay RUN python/\w+/places", texts["servers/places.md"]
    )
    for name in ("report.md", "servers/places.md"):
        assert "**file never in any response**: 1 line, worth at most 25 pts" in texts[name]
    private = (finished / "run/reports/servers/places.md").read_text()
    assert "Double the refund rate" in private and "shop/refund.py:5      refund_rate = 1" in private
    assert linked_pages(page) == {"report", "servers/places", "servers/broken"}
    tables = str(pl.read_parquet(page.parent / "questions.parquet").rows())
    everything = " ".join([*texts.values(), tables, (page.parent / "scores.csv").read_text()])
    assert not [secret for secret in ("Double the", "amount *", str(finished)) if secret in everything]
    with chromium_page() as (browser, _):
        for name in ("report", "servers/places"):
            assert unreadable_parts(browser, page.parent / f"{name}.html", 390) == []


@pytest.mark.slow
def test_one_server_stands_beside_published_figures_without_running_them(finished):
    (finished / "data").mkdir()
    (finished / PUBLISHED).write_bytes((finished / "run/reports/questions.parquet").read_bytes())
    command = f"{sys.executable} -P -m benchlib.baselines ranked-grep ."
    options = ("--server", command, "--only", "python", "--out", "mine")
    done = benchlib_command("run", "study.toml", *options, cwd=finished)
    assert done.returncode == 0, done.stderr
    (mine,) = set(benchlib.load(finished / "mine").trials["arm"])
    recalls = dict(pl.read_csv(finished / "mine/reports/scores.csv").select("arm", "recall").rows())
    assert recalls == {mine: 1, "bm25": 1, "places": 0.75, "broken": None}


@pytest.mark.slow
def test_the_stored_figures_alone_give_the_same_ranking(finished, tmp_path):
    reports = finished / "run/reports"
    page = write_reports(reports / "questions.parquet", public=True, out=tmp_path)
    assert (tmp_path / "scores.csv").read_text() == (reports / "scores.csv").read_text()
    standings = [re.findall(r"(?m)^> - .*", (each / "report.md").read_text()) for each in (tmp_path, reports)]
    assert standings[0] == standings[1] != []
    assert linked_pages(page) == {"report", "servers/places", "servers/broken"}


@pytest.mark.slow
def test_a_language_with_a_recall_under_one_percent_is_not_supported():
    published = include("recall_scores", results=benchlib.load(SHIPPED / PUBLISHED))
    matlab = published.scores.filter(target="matlab", arm="code-review-graph")
    assert matlab["in_language"].mean() > 0.5 and 0 < matlab["recall"].mean() < 0.01
    supporting = published.by_target.filter("supported", target="matlab")["arm"]
    assert "code-review-graph" not in supporting and "codegraph-1.6.1" in supporting


def test_the_shipped_table_is_of_the_stored_figures_and_its_links_lead_there_and_back():
    shipped = SHIPPED / "reports/retrieval"
    assert len(linked_pages(shipped / "report.html")) == 5
    assert "without its optional embeddings" in (shipped / "report.html").read_text()
    stored, published = (benchlib.load(file) for file in (shipped / "questions.parquet", SHIPPED / PUBLISHED))
    assert history_scores(stored).equals(history_scores(published))


def test_rankings(tmp_path):
    filler = {f"other{number}.txt": "common words\n" * 100 for number in range(30)}
    tree = write_files(tmp_path / "tree", {"a.py": "x = 1\n" * 40 + "def parseHeaders(): common\n", **filler})
    (tree / "image.bin").write_bytes(b"\0parse headers")
    rankings.write_bm25_index(tree, tmp_path)
    bm25, grep, blind = rankings.bm25(tmp_path), rankings.ranked_grep(tree), rankings.query_blind(tree)
    assert [window[:2] for window in bm25("parsing a header")] == [("a.py", 41)]
    assert grep("common header")[0][:2] == ("a.py", 41)
    assert response(bm25("zebra")) == response(bm25("")) == response(grep("zebra")) == "No matches found"
    assert blind("header") == rankings.query_blind(tree)("zebra")
    assert MAX_RESPONSE_CHARS - 1000 < len(response(blind(""))) <= MAX_RESPONSE_CHARS


def test_follow_up_reads_are_capped_and_only_follow_places():
    places = [NamedPlace("a", 10, 500, 0), NamedPlace("a", 20, 25, 0), NamedPlace("b", None, None, 0)]
    reads = [tuple(call.arguments.values()) for call in follow_up_reads(Reading(1000, places=places))]
    assert reads == [("a", 10, 40), ("b", 1, 40)]
    with_source = Reading(1000, places=places, sections=[Delivery("a", 600, 500, 10, None)])
    assert not list(follow_up_reads(with_source))
    wordy = Reading(1000, places=places, spans=[Span("a", 10, 25, [0] * 16)])
    assert not list(follow_up_reads(wordy))


def test_questions_that_move_together_widen_the_interval():
    def scores(repositories):
        rows = [
            (arm, "t", f"r{number % repositories}", f"f{number}", str(number), recall)
            for number in range(200)
            for arm, recall in (("a", float(number % 10 < 6)), ("b", float(number % 10 > 5)))
        ]
        return pl.DataFrame(rows, ["arm", "target", "repository", "file", "question", "recall"], orient="row")

    # Six repositories of ten favour a: the t interval of ten values, and not that of 200.
    assert clustered_mean(scores(10), "recall", "arm").row(0)[2:5] == pytest.approx(
        (0.6, 0.2306, 0.9694), abs=1e-4
    )
    assert paired_leads(scores(1))["decided"].all() and not paired_leads(scores(10))["decided"].any()
    assert dict(paired_leads(scores(1)).select("arm", "lead").rows()) == pytest.approx({"a": 0.2, "b": -0.2})


def test_an_agent_is_asked_to_find_the_commits_code(tmp_path):
    shop_history(tmp_path / "shop")
    target = {"source": str(tmp_path / "shop"), "questions": "history"}
    run = prepared_run({"runner": "api", "arms": {"a": {}}, "targets": {"shop": target}}, tmp_path / "run")
    task = run.tasks("shop")[0]
    prompt = build_prompt(run, "shop", "a", task)
    assert "would have to change" in prompt and task.questions[0].text in prompt and "shop/" not in prompt


def test_the_shipped_study_fixes_every_language():
    targets = make_plan("retrieval").study.targets.values()
    assert len(targets) == 66 and all(len(each.pin) == len(each.ref) == 40 for each in targets)


def test_the_paid_study_warns_of_scarce_languages_unless_they_are_replaced():
    study = {
        "name": "paid",
        "kind": "languages",
        "runner": "api",
        "languages": ["go", "vue"],
        "arms": {"a": {}},
    }
    assert "little or none of them: Vue (no files)." in preview(make_plan(study))
    replaced = make_plan(study | {"replace_scarce": True})
    assert "Warning" not in preview(replaced)
    assert (
        "koel" in replaced.study.targets["vue"].source and len(replaced.study.targets["vue"].questions) == 12
    )
