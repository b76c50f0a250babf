"""A server with fixed responses, so that the cause of each missed line is known."""

import json
import sys
from itertools import count
from pathlib import Path

import polars as pl
import pytest

import benchlib
from benchlib.commands.support.responses import stored_responses
from benchlib.frames.history_scores import history_scores
from benchlib.gating.blind_spots import blind_spots, left_out
from benchlib.pages.cells import include
from benchlib.pages.export import write_reports
from benchlib.pages.findings import terminal_summary
from benchlib.pages.gate_files import junit_xml, markdown_summary
from benchlib.pages.run_tables import problems_tables
from benchlib.pages.text import commit_link
from benchlib.running.journal import Journal
from benchlib.running.progress import Progress
from benchlib.study.questions import holds_back
from tests.support import toy_server
from tests.support.studies import run_in_process, write_files

FILES = {
    name: "".join(f"{Path(name).stem}_{line} = '{'x' * 80}'\n" for line in range(1, 301))
    for name in ("app.py", "db.py", "lost.py", "tests/test_app.py", "README.md")
}
TESTS = "".join(f"tests/test_app.py:{line}\n" for line in range(1, 200, 40))
# A query's answer, its response (None is an error), and why the answer's lines are missed.
CASES = {
    "found": ("app.py:1-2", "app.py:1-2", []),
    "half": ("app.py:2-3", "app.py:1-2\nREADME.md:1-2", ["File named, other lines sent"]),
    "deep": ("app.py:90", "app.py:1-100", ["File named, other lines sent"]),
    "never": ("lost.py:1", "app.py:1-2", ["File never in any response"]),
    "unnamed": ("app.py:1", "db.py:1-2", ["File not named for this query"]),
    "late": ("tests/test_app.py:160", TESTS, ["Came after the budget"]),
    "unread": ("db.py:5", TESTS + "db.py:5-6", ["Came after the budget"]),
    "failed": ("app.py:1", None, ["The call failed"]),
}


def commits(held_back):
    return (commit for commit in (f"c{number}" for number in count()) if holds_back(commit) == held_back)


def fixed_arm(folder, name, responses):
    code = Path(toy_server.__file__).read_text()
    code = code.replace(
        "def words(", f"def lookup(tree, query):\n    return {responses!r}[query]\n\n\ndef words("
    )
    code = code.replace(
        '== "lookup":', f'== "lookup" and {responses!r}[request["params"]["arguments"]["query"]]:'
    )
    preset = toy_server.PRESET + "reuse_connection = true\n"
    write_files(folder, {f"{name}/server.py": code, "toy.toml": preset})
    return {"server": str(folder / "toy.toml"), "command": [sys.executable, str(folder / name / "server.py")]}


def replayed(folder, questions, **arms):
    """`questions` gives each commit's query and answer, and `arms` each arm's responses by query."""
    asked = [
        {"id": commit, "kind": "history", "text": query, "answer": [answer]}
        for commit, (query, answer) in questions.items()
    ]
    study = {
        "arms": {name: fixed_arm(folder, name, responses) for name, responses in arms.items()},
        "targets": {"app": {"source": str(write_files(folder / "app", FILES)), "questions": asked}},
        "bars": [{"name": "Recall holds", "metric": "recall", "margin": 0.05}],
    }
    return benchlib.load(run_in_process(study, folder / "run").folder)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    questions = {
        commit: (query, CASES[query][0]) for commit, query in zip(commits(False), CASES, strict=False)
    }
    questions[next(commits(True))] = ("Zebracorp", "db.py:77")
    responses = {query: response for query, (_, response, _) in CASES.items()} | {
        "Zebracorp": "app.py:200-201"
    }
    perfect = dict(questions.values())
    return replayed(tmp_path_factory.mktemp("causes"), questions, baseline=perfect, new=responses)


@pytest.mark.slow
def test_each_missed_line_has_its_one_cause_and_the_characters_add_up(results):
    scores = history_scores(results)
    why = include("miss_causes", results=results, scores=scores, baseline="baseline", limit=0)
    missed = why.missed.join(results.questions, on=["target", "question"])
    assert {query: missed.filter(text=query)["cause"].to_list() for query in CASES} == {
        query: causes for query, (*_, causes) in CASES.items()
    }
    own = why.causes.filter(arm="new")
    assert own["lines"].sum() == results.expected.filter(~pl.col("found")).height == 8
    assert own["gain"].sum() == pytest.approx(1 - scores.filter(arm="new")["recall"].mean())
    assert why.moved["regained"].sum() == pytest.approx(-own["gain"].sum())
    assert why.ours.rows() == [("new", why.DEEP, pytest.approx(1 / 9))]

    assert why.used["chars"].sum() == results.calls["budget_chars"].sum()
    uses = why.uses.filter(arm="new")
    assert uses["share"].min() > 0
    assert dict(uses.filter(pl.col("gain") > 0)["use", "gain"].rows()) == {"Tests": pytest.approx(1 / 9)}


@pytest.mark.slow
def test_a_held_back_question_counts_and_is_shown_nowhere(results):
    judged, hidden = benchlib.gate(results), next(commits(True))
    page = write_reports(results)
    texts = [file.read_text() for file in page.parent.rglob("*.*") if file.suffix != ".parquet"]
    texts += [terminal_summary(results, judged), markdown_summary(judged, "", results), junit_xml(judged, "")]
    secrets = ("Zebracorp", "db.py:77", "app_200", f"app/{hidden}/")
    assert not [word for word in secrets for text in texts if word in text]
    report = page.with_suffix(".md").read_text()
    assert "1 of the 9 questions are held back" in report and "Which cause moved" in report
    assert "app.py:90  app_90 = " in report and "Sent instead: `app.py:1-40`" in report
    with pytest.raises(benchlib.BenchlibError, match="held back"):
        stored_responses(results.run, f"app/{hidden}/new/1.1")


@pytest.mark.slow
def test_a_fault_on_a_held_back_question_fails_the_gate_and_does_not_name_it(tmp_path, capsys):
    shown, hidden = next(commits(False)), next(commits(True))
    questions = {shown: ("q", "app.py:1"), hidden: ("Zebracorp", "app.py:1")}
    # The new build has no response for it, and dies with the query in its last words.
    results = replayed(tmp_path, questions, baseline=dict(questions.values()), new={"q": "app.py:1"})
    judged = benchlib.gate(results)
    said = terminal_summary(results, judged) + junit_xml(judged, "") + problems_tables(results).html
    assert judged.verdict == "fail" and "app/held-back/new" in said
    progress = Progress(results.run)
    Journal(results.run).add(f"app/{hidden}/new/1.1")
    progress.update()
    said += (shown_meanwhile := capsys.readouterr().err)
    assert "app/held-back/new" in shown_meanwhile
    assert f"/{hidden}/" not in said and "Zebracorp" not in said


@pytest.mark.slow
def test_the_ranking_speaks_of_no_budget_where_final_answers_were_marked(tmp_path, results):
    unbudgeted = pl.when(False).then(pl.col("curve", "uncut_recall")).name.keep()
    history_scores(results).with_columns(unbudgeted).write_parquet(tmp_path / "questions.parquet")
    folder = write_reports(tmp_path / "questions.parquet", out=tmp_path / "out").parent
    ranking, server = ((folder / name).read_text() for name in ("report.md", "servers/new.md"))
    assert "final answer names" in ranking and "an agent with it names" in server
    assert "within 16,000" not in ranking.partition("## Method")[0] + server


@pytest.mark.slow
@pytest.mark.parametrize("generalises", [True, False])
def test_a_build_is_better_only_if_its_gain_is_not_confined_to_shown_questions(tmp_path, generalises):
    ids = [
        commit
        for held_back in (False, True)
        for commit, _ in zip(commits(held_back), range(10), strict=False)
    ]
    questions = {commit: (commit, f"app.py:{10 * at + 1}-{10 * at + 2}") for at, commit in enumerate(ids)}
    old = {commit: f"app.py:{10 * at + 2}-{10 * at + 3}" for at, commit in enumerate(ids)}
    new = old | {
        commit: answer for commit, answer in questions.values() if generalises or not holds_back(commit)
    }
    results = replayed(tmp_path, questions, baseline=old, new=new)
    summary = terminal_summary(results, benchlib.gate(results))
    assert "may replace" in summary and ("better on recall" in summary) == generalises
    assert ("only on the questions that were shown" in summary) != generalises
    assert ("show no clear gain" in benchlib.gate(results).bars[0].reason) != generalises
    assert ("holds on questions that were never shown" in summary) == generalises


@pytest.mark.slow
def test_it_says_when_it_cannot_read_the_responses(tmp_path, results):
    arms = {"lineless": {"q": "app.py from the 90th"}, "unread": {"q": "module app, from the 90th"}}
    unread = replayed(tmp_path, {"c": ("q", "app.py:90")}, **arms)
    no_lines, no_files = blind_spots(unread)
    assert "no line number for 1 of the 1 places that lineless named" in no_lines
    assert "no file of the tree in 1 of unread's 1 response" in no_files
    assert no_lines in benchlib.gate(unread).notes and not blind_spots(results)


CAP = "File cap reached: 6880 files discovered, 2000 indexed"


@pytest.mark.parametrize(
    ("output", "said"),
    [
        (json.dumps({"files": ["src/errors.py"], "skipped_files": 0, "warnings": [CAP]}), [CAP]),
        (json.dumps({"files_indexed": 70, "files_skipped": 35}, indent=2), ["files_skipped=35"]),
        ("Indexed 81 files\n[warn] Skipped 3 large files", ["[warn] Skipped 3 large files"]),
        ("Error parsing src/a.py: too deep", ["Error parsing src/a.py: too deep"]),
        ("Parsed src/errors.py\nIndexed 81 files, 0 skipped, errors: 0", []),
        ("Indexed 81 files with no errors", []),
    ],
)
def test_what_an_indexer_says_it_left_out(output, said):
    assert left_out(output) == said


def test_a_commit_is_linked_only_on_the_web():
    assert (
        'href="https://example.invalid/a/commit/abc"'
        in commit_link("https://example.invalid/a.git", "abc").html
    )
    assert "href" not in commit_link("a", "abc").html
