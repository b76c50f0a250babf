"""The language benchmark from end to end: real trees, the real codegraph, and a scripted model."""

import json
import re
import sqlite3
import tomllib
from collections import Counter
from contextlib import closing

import pytest
import tomli_w

import benchlib
from benchlib.frames.scorecards import parse_scorecard
from benchlib.pages.cells import include
from benchlib.pages.languages_pages import files
from benchlib.running.plan import make_plan
from benchlib.running.start import carry_out
from benchlib.servers.workspace import prepare, release
from benchlib.system.resources import SHIPPED
from benchlib.trees.pinned import pinned_tree
from tests.support.claude_code import claude_program
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.studies import EXPRESS, write_files

pytestmark = pytest.mark.slow

EXPLORE = Call("mcp__codegraph__codegraph_explore", {"query": "main"})
SEARCHES = [Call("Grep", {"pattern": "import"}), Call("Glob", {"pattern": "**/*"})]
START, END = "<!-- BENCH_START -->", "<!-- BENCH_END -->"


def answers(high):
    labels = ["HIGH"] * high + ["LOW"] * (12 - high)
    blocks = [f"## Q{n}. x\nAnswer: number {n}\nConfidence: {label}\n" for n, label in enumerate(labels, 1)]
    # The summary miscounts, as a model's may.
    return "\n".join(blocks) + f"{END}\n## Summary Scorecard\n**Total tool calls**: 99"


def who(request):
    """The language and the arm that a request is for."""
    sent = json.dumps(request.body["messages"][0])
    return re.search(r"its (\w+) code", sent)[1].lower(), "mcp" if "MCP server" in sent else "explorer"


def script(request):
    """JavaScript's MCP arm recovers on its retry, Python's spends its budget, and TypeScript's calls Grep.

    Python's Explorer is weak twice. Each request is 100 tokens longer than the last, and each reply is 10.
    """
    language, arm = who(request)
    is_retry = "Second attempt" in json.dumps(request.body["messages"][0])
    usage = {"input_tokens": 100 * request.turn, "cache_read_input_tokens": 5000, "output_tokens": 10}
    if "Agent" in request.tools:
        handing_over = [Call("Agent", {"description": "Look", "prompt": "Go.", "subagent_type": "Explore"})]
        return Reply("Done.", [] if request.turn else handing_over, usage=usage)
    if request.turn == 0:
        calls = SEARCHES if arm == "explorer" else SEARCHES[:1] if language == "typescript" else [EXPLORE]
        return Reply(START, calls, usage=usage)
    if (language, arm) == ("python", "mcp") and len(request.results) < 6:
        return Reply(calls=[EXPLORE], usage=usage)
    is_weak = (language, arm) == ("python", "explorer") or (language, arm, is_retry) == (
        "javascript",
        "mcp",
        False,
    )
    return Reply(answers(3 if is_weak else 9), usage=usage)


@pytest.fixture(scope="module", params=["api", "headless"])
def played(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    # codegraph finds nothing in an INI file, which this copy of its preset takes for a failure.
    preset = tomllib.loads((SHIPPED / "data/servers/codegraph.toml").read_text())
    preset["index"]["failed"] = r'"nodeCount":\s*0\b'
    write_files(folder, {"codegraph.toml": tomli_w.dumps(preset), "settings/a.ini": "[a]\nb = 1\n"})
    study = tomllib.loads((SHIPPED / "data/studies/languages.toml").read_text())
    study |= {
        "runner": request.param,
        "workers": 1,
        "languages": ["ini", "javascript", "python", "typescript"],
    }
    study["arms"]["mcp"]["server"] = str(folder / "codegraph.toml")
    study["targets"] = {
        "ini": {"source": str(folder / "settings")},
        "javascript": {"source": EXPRESS},
        "python": {"source": "pypi:httpie==3.2.4", "subfolder": "httpie/cli"},
        "typescript": {"source": "npm:@trpc/server@11.4.3", "subfolder": "src/observable"},
    }
    if request.param == "headless":
        study["claude"] = {"program": str(claude_program()), "background_subagents": False}
    with ScriptedModel(script) as model, pytest.MonkeyPatch.context() as patch:
        for name, value in model.environment.items():
            patch.setenv(name, value)
        run, _ = carry_out(make_plan(study), folder / "run", max_cost=100, report=False, quiet=True)
    return run, model, include("language_scores", results=benchlib.load(run.folder))


def row_of(tables, target):
    return tables.languages.filter(target=target).row(0, named=True)


def test_each_trial_ends_as_its_script_says(played):
    _, _, tables = played
    assert tables.results.trials.select("target", "arm", "retry_of", "status", "counted").rows() == [
        ("javascript", "mcp", None, "ok", False),
        ("javascript", "mcp", 1, "ok", True),
        ("javascript", "explorer", None, "ok", True),
        ("python", "mcp", None, "capped", True),
        ("python", "explorer", None, "ok", False),
        ("python", "explorer", 1, "ok", True),
        ("typescript", "mcp", None, "invalid", False),
        ("typescript", "explorer", None, "ok", True),
    ]
    assert tables.languages.select("target", "left_out", "mcp_systemic_gap", "exp_systemic_gap").rows() == [
        ("ini", "its index failed", False, False),
        ("javascript", None, False, False),
        ("python", None, False, True),
        ("typescript", "the MCP arm's trial was invalid", False, False),
    ]


def test_tokens_are_what_the_model_billed_for_both_attempts(played):
    _, model, tables = played
    billed = Counter()
    for exchange in model.log:
        billed[who(exchange.request)] += sum(exchange.message["usage"].values())
    assert billed["javascript", "mcp"] == 2 * (5010 + 5110)
    for language in ("javascript", "python"):
        row = row_of(tables, language)
        assert (row["mcp_tokens"], row["exp_tokens"]) == (
            billed[language, "mcp"],
            billed[language, "explorer"],
        )
    assert row_of(tables, "typescript")["mcp_tokens"] is None
    assert not any(language == "ini" for language, _ in billed)


def test_the_window_the_calls_and_the_confidence(played):
    _, _, tables = played
    javascript, python = row_of(tables, "javascript"), row_of(tables, "python")
    assert (javascript["mcp_window_tokens"], javascript["exp_window_tokens"]) == (2 * (10 + 110), 10 + 110)
    assert (python["mcp_window_tokens"], python["mcp_calls"]) == (7 * 10 + 100 * (1 + 2 + 3 + 4 + 5 + 6), 6)
    assert javascript["mcp_confidence_score"] == pytest.approx((9 + 0.3) / 12)
    assert javascript["mcp_first_confidence_score"] == pytest.approx((3 + 0.9) / 12)
    assert python["mcp_confidence_score"] == pytest.approx((9 + 0.3) / 12), "it answers with its budget spent"


def test_the_scorecards_count_from_the_transcript(played):
    run, _, _ = played
    written = files(run, public=False)
    assert sorted(name for name in written if name.endswith(".md")) == [
        f"v1.6.1/{name}.md"
        for name in (
            "javascript-explorer",
            "javascript-mcp",
            "python-explorer",
            "python-mcp",
            "typescript-explorer",
        )
    ]
    assert "**Total tool calls**: 2 (Grep: 1, Glob: 1, Read: 0)" in written["v1.6.1/python-explorer.md"]
    card = parse_scorecard(written["v1.6.1/javascript-mcp.md"])
    assert (card.tally.high, card.tally.low, card.answers[11].text, card.problems) == (9, 3, "number 12", [])


def test_the_index_files_agree_with_the_tree_and_the_servers_database(played):
    run, _, _ = played
    written = {name.removeprefix("v1.6.1/"): text for name, text in files(run, public=False).items()}
    source = list(pinned_tree(run, "python").rglob("*.py"))
    assert int(written["python/file-count.txt"]) == len(source) > 10
    assert int(written["python/loc.txt"]) == sum(len(file.read_bytes().splitlines()) for file in source)
    assert sum(name.startswith("python/") for name in written) == 7
    assert json.loads(written["ini/00-index.json"])["status"] == "failed"
    assert "ini/nodes.txt" not in written
    if run.study.runner == "api":
        with closing(
            sqlite3.connect(prepare(run, "python", "mcp").tree / ".codegraph/codegraph.db")
        ) as index:
            for table in ("nodes", "edges"):
                assert (int(written[f"python/{table}.txt"]),) == index.execute(
                    f"select count(*) from {table}"
                ).fetchone()
        release(run, "python")
