"""Presets against their real servers, and codebase-memory-mcp's against recordings."""

import json
import re
import sys
from pathlib import Path

import pytest

import benchlib
from benchlib.matching.envelope import read_sections
from benchlib.matching.line_index import index_of
from benchlib.servers.indexing import index_warnings
from benchlib.servers.tool_safety import only_looks_up
from benchlib.servers.workspace import prepare
from benchlib.structure.probing import ask
from benchlib.study.loading import read_preset
from benchlib.study.questions import Place
from benchlib.study.records import IndexRecord
from benchlib.system import resources
from benchlib.system.errors import BenchlibError
from tests.support.real import require
from tests.support.shop import FILES, QUESTIONS, shop_study
from tests.support.studies import ETAG_QUERY, EXPRESS, prepared_run, run_in_process, write_files


@pytest.mark.parametrize(
    ("server", "not_offered", "has_edges"),
    [
        ("codegraph", "imports", True),
        ("code-review-graph", "source", True),
        ("code-index-mcp", None, False),
        ("tree-sitter-analyzer", "imports", True),
    ],
)
@pytest.mark.slow
def test_it_indexes_and_answers_for_real(tmp_path, server, not_offered, has_edges):
    require("npm" if server == "codegraph" else "rg")
    # Asked twice on one connection, which shows that the first round leaves nothing behind.
    again = [question | {"id": f"{question['id']}-again"} for question in QUESTIONS]
    questions = [*QUESTIONS, *again, {"id": "query", "text": "round_price"}]
    arm = {"server": server, "unlisted_tools": server == "codegraph"}
    run = run_in_process(shop_study(tmp_path, {"a": arm}, questions), tmp_path / "run")
    results = benchlib.load(run.folder)
    index = results.indexes.row(0, named=True)
    assert index["nodes"] >= 4 and index["index_ms"] > 0 and bool(index["edges"]) == has_edges
    marks = {task: tuple(rest) for task, *rest in results.trials.select("task", "recall", "precision").rows()}
    for kind in (question["kind"] for question in QUESTIONS):
        assert marks[kind][0] == (None if kind == not_offered else 1), kind
        assert marks[f"{kind}-again"] == marks[kind]
    assert "prices.py" in results.timeline("shop/query/a/1.1").calls[0].result
    delivered = set(results.sections.filter(trial="shop/source/a/1.1").select("path", "lines").rows())
    assert delivered == (set() if not_offered == "source" else {("shop/prices.py", 3)})


@pytest.mark.slow
def test_codegraph_is_asked_only_through_the_tool_that_agents_are_offered(tmp_path):
    require("npm")
    run = run_in_process(
        shop_study(tmp_path, {"a": {"server": "codegraph"}}, QUESTIONS[:4]), tmp_path / "run"
    )
    results = benchlib.load(run.folder)
    assert set(results.calls["tool"]) == {"mcp__codegraph__codegraph_explore"}
    # It sends the source of only one of the two callers.
    assert results.trials["recall"].to_list() == [1, 1, 0.5, 1]
    assert results.problems.is_empty()


@pytest.mark.slow
def test_serena_answers_for_real_and_its_lines_count_from_zero(tmp_path):
    require("node")
    run = run_in_process(shop_study(tmp_path, {"a": {"server": "serena"}}, QUESTIONS[:3]), tmp_path / "run")
    trials = benchlib.load(run.folder).trials
    assert dict(trials.select("task", "recall").rows()) == {"definition": 1, "source": 1, "callers": 1}
    assert all(map(only_looks_up, run.find(IndexRecord, "shop", "a").tools))


def test_every_preset_reads_and_no_lock_names_a_host():
    for name in resources.available("servers"):
        install = read_preset(name).install
        for version, lock in install.locks.items() if install else ():
            assert any(line.endswith(f"=={version}") for line in lock), name
            assert all(re.match(r"[\w.-]+==[\w.]+( ;|$)", line) for line in lock), name


def test_an_empty_index_and_an_untested_version_get_warnings():
    preset, empty = read_preset("codegraph"), IndexRecord(target="t", arm="a", nodes=0, server_version="2.0")
    assert [warning.split(",")[0] for warning in index_warnings(preset, None, empty)] == [
        "arm a's index of t is empty: codegraph reports 0 nodes",
        "arm a has codegraph 2.0",
    ]
    assert not list(index_warnings(preset, "1.6.1", empty.model_copy(update={"nodes": 4})))


@pytest.mark.slow
def test_warming_codegraph_changes_no_response(tmp_path, shared):
    require("npm")
    target = {"source": EXPRESS, "questions": [{"id": "q", "text": ETAG_QUERY}]}
    arm = {"server": "codegraph", "version": "1.6.1", "env": {"CODEGRAPH_EXPLORE_DEDUP": "1"}}
    run = run_in_process({"arms": {"a": arm}, "targets": {"express": target}}, tmp_path / "run")
    (call,) = benchlib.load(run.folder).timeline("express/q/a/1.1").calls
    cold = (shared / "data/responses/codegraph-1.6.1/express-q1.md").read_text()
    assert read_sections(call.result) == read_sections(cold)
    assert "allowance" in (run.trial_folder("express/q/a/1.1") / "diagnostic.jsonl").read_text()


@pytest.fixture
def recorded_arm(shared):
    stand_in = Path(__file__).parent.parent / "support/recorded_server.py"
    command = [sys.executable, str(stand_in), str(shared / "data/responses/codebase-memory-mcp")]
    return {"server": "codebase-memory-mcp", "command": command}


def test_codebase_memory_against_its_recordings(tmp_path, recorded_arm):
    run = prepared_run(shop_study(tmp_path, {"a": recorded_arm}), tmp_path / "run")
    index, server = run.find(IndexRecord, "shop", "a"), prepare(run, "shop", "a").server
    assert (index.nodes, index.edges, len(index.tools)) == (1393, 2509, 11)
    damaged = set(re.findall(server.preset.index.parse_errors, index.output))
    assert damaged == {f"examples/ejs/views/{name}.html" for name in ("footer", "header", "users")}
    with server.connect() as connection:
        query = server.preset.query
        assert not connection.call(query.tool, server.fill(query, query="ServeHTTP")).is_error

        def send(call, values):
            return connection.call(call.tool, server.fill(call, **values)).text

        subject, tree = Place(path="", symbol="FindRoute"), str(server.tree)
        hits = {kind: ask(server.preset, kind, subject, send, tree) for kind in server.preset.probe}
    assert [(hit.path, hit.line, hit.end_line) for hit in hits["definition"][:3]] == [
        ("mux_test.go", 1810, 1858),
        ("tree_test.go", 487, 510),
        ("chain.go", 6, 8),
    ]
    assert [(Path(hit.path).name, hit.code_lines) for hit in hits["source"]] == [("tree.go", range(360, 384))]
    assert [hit.symbol for hit in hits["callers"]] == ["Match", "routeHTTP"]
    assert [hit.symbol for hit in hits["callees"]] == ["findRoute"]


def test_codebase_memory_is_read_in_its_later_layouts(tmp_path):
    """Invented responses, in the layouts that published examples of 0.11 and 0.12 show."""
    source = "".join(f"  {line}\n" for line in FILES["shop/prices.py"].splitlines()[4:7])
    refs = "callers_refs: 1  (cols: id prefix)\n  0 shop.shop.\ncallers_ref_rule: @N+suffix=prefix+suffix\n"
    responses = {
        "search_graph": '{"cols":["qn","label","file","lines"],"rows":[["p.round_price","Function","shop/prices.py","5-7"]]}',  # noqa: E501
        "get_code_snippet": f"file_path: shop/prices.py\nstart_line: 5\nsource: |\n{source}",
        "trace_path": f"{refs}callers: 2  (cols: qn hop)\n  @0+prices.add_tax 1\n  @0+gross_total 1\n",
    }
    preset, index = read_preset("codebase-memory-mcp"), index_of(write_files(tmp_path, FILES))

    def hits(kind):
        subject = Place(path="shop/prices.py", symbol="round_price")
        return ask(preset, kind, subject, lambda call, _: responses[call.tool], str(tmp_path), index)

    assert [(hit.path, hit.line, hit.end_line) for hit in hits("definition")] == [("shop/prices.py", 5, 7)]
    assert [(hit.path, hit.line) for hit in hits("source")] == [
        ("shop/prices.py", line) for line in (5, 6, 7)
    ]
    assert [hit.symbol for hit in hits("callers")] == ["prices.add_tax", "gross_total"]


def test_codebase_memory_is_told_which_of_several_symbols_is_meant(shared):
    folder = shared / "data/responses/codebase-memory-mcp/mcp/chi"
    asked = []

    def send(call, values):
        asked.append(values["symbol"])
        name = "get_code_snippet" if "." in values["symbol"] else "get_code_snippet_short_name"
        return json.loads((folder / f"{name}.json").read_text())["result"]["content"][0]["text"]

    subject = Place(path="tree.go", symbol="FindRoute")
    (hit,) = ask(read_preset("codebase-memory-mcp"), "source", subject, send, "/tree")
    assert asked == ["FindRoute", "home-dev-bench-repos-chi.FindRoute"] and hit.code_lines == range(360, 384)


def test_codebase_memory_failing_to_index_is_a_failure(tmp_path, recorded_arm):
    arm = recorded_arm | {"env": {"RECORDING": "index_missing"}}
    with pytest.raises(BenchlibError, match="Pipeline failed"):
        prepared_run(shop_study(tmp_path, {"a": arm}), tmp_path / "run")
