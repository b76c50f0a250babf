"""Servers with no preset, from their one line to a score, or to an error and no score."""

import json
import shlex
import sys
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

import benchlib
from benchlib.commands.support.trying import try_server
from benchlib.servers.workspace import prepare
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError
from tests.support import plain_server
from tests.support.shop import FILES
from tests.support.studies import commit_all, prepared_run, run_in_process, write_files

pytestmark = pytest.mark.slow

QUESTION = {"id": "q", "text": "Decimal", "answer": ["shop/prices.py:5-7", "shop/basket.py:5"]}


def command(mode):
    return shlex.join([sys.executable, plain_server.__file__, mode])


def study(folder, **arms):
    arms = {
        name: arm | {"env": {"WRONG_TOOL": str(folder / "wrong")} | arm.get("env", {})}
        for name, arm in arms.items()
    }
    return {
        "arms": arms,
        "targets": {"shop": {"source": str(write_files(folder / "shop", FILES)), "questions": [QUESTION]}},
    }


def recalls(run):
    return dict(benchlib.load(run.folder).trials.select("arm", "recall").rows())


def test_five_layouts_and_structured_content_score_the_same(tmp_path):
    arms = {mode: {"server": command(mode)} for mode in (*plain_server.LAYOUTS, "structured")}
    run = run_in_process(study(tmp_path, **arms), tmp_path / "run")
    assert recalls(run) == dict.fromkeys(arms, 3 / 4)
    stored = Run.open(run.folder).manifest.presets["xml"]
    assert stored.query.model_dump() == {
        "tool": "search_code",
        "arguments": {"repo_path": "{tree}", "query": "{query}"},
    }
    assert {"definition", "source", "callers"} <= set(stored.probe)
    assert stored.serve.reuse_connection and not (tmp_path / "wrong").exists()


@pytest.mark.parametrize(
    ("mode", "message"),
    [
        ("unindexed", r"(?s)no source and no place.*has not been indexed yet.*not indexed; give .*--index"),
        ("no-search", r"(?s)no query tool.*tidy\(query\) \(may write, so not tried\)"),
        ("tenant", r'needs tenant, .* --query "search_code query={query} tenant=\.\.\."'),
        ("twins", r"(?s)cannot tell which tool.*search_code.*explore_code"),
        ("masked", "only its structuredContent"),
    ],
)
def test_a_server_that_cannot_answer_gets_an_error_and_no_score(tmp_path, mode, message):
    with pytest.raises(BenchlibError, match=message):
        run_in_process(study(tmp_path, a={"server": command(mode)}), tmp_path / "run")
    assert Run.open(tmp_path / "run").trial_ids() == [] and not (tmp_path / "wrong").exists()


def test_flags_supply_what_is_missing_and_the_run_resumes(tmp_path):
    given = study(
        tmp_path,
        indexed={"server": command("unindexed"), "index": "touch .plain-index"},
        tenant={"server": command("tenant"), "query": "search_code tenant=acme"},
        packed={"server": command("packed"), "index_calls": "pack"},
        stateful={"server": command("holds-back")},
    )
    run = run_in_process(given, tmp_path / "run")
    assert set(recalls(run).values()) == {3 / 4}
    assert not (tmp_path / "shop/.plain-index").exists()
    presets = run.manifest.presets
    assert presets["indexed"].index.files == [".plain-index"]
    assert presets["packed"].query.arguments["packId"] == "{packId}"
    assert not presets["stateful"].serve.reuse_connection

    resumed = prepared_run(given, tmp_path / "run").manifest.presets
    assert all((resumed[arm].query, resumed[arm].serve) == (p.query, p.serve) for arm, p in presets.items())
    given["arms"]["tenant"]["query"] = "search_code tenant=other"
    with pytest.raises(BenchlibError, match="cannot be resumed"):
        prepared_run(given, tmp_path / "run")


@pytest.mark.parametrize(("mode", "kinds"), [("places", ["definition"]), ("graph", ["definition", "source"])])
def test_kinds_that_the_query_tool_is_not_meant_for_are_not_offered(tmp_path, mode, kinds):
    run = prepared_run(study(tmp_path, a={"server": command(mode)}), tmp_path / "run")
    assert list(run.manifest.presets["a"].probe) == kinds


def test_a_url_is_a_server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), plain_server.OverHttp) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        given = study(tmp_path, a={"server": f"http://127.0.0.1:{http.server_port}/mcp"})
        try:
            assert recalls(run_in_process(given, tmp_path / "run")) == {"a": 3 / 4}
        finally:
            http.shutdown()


def test_a_broken_ref_of_a_command_is_scored_and_not_refused(tmp_path):
    script = Path(plain_server.__file__).read_text()
    checkout = write_files(tmp_path / "checkout", {"serve.py": script})
    commit_all(checkout)
    write_files(checkout, {"serve.py": script.replace('rglob("*.py")', 'rglob("*.none")')})
    build = {"server": f"{sys.executable} serve.py fenced", "checkout": str(checkout)}
    run = run_in_process(study(tmp_path, baseline=build | {"ref": "main"}, new=build), tmp_path / "run")
    assert recalls(run) == {"baseline": 3 / 4, "new": 0}


def test_the_draft_preset_scores_as_the_command_does(tmp_path, capsys):
    source, draft = write_files(tmp_path / "shop", FILES), tmp_path / "plain.toml"
    try_server(str(source), {"server": command("packed"), "index_calls": "pack"}, "Decimal", None, draft)
    shown = capsys.readouterr().out
    assert "search_and_replace(query)  [may write]" in shown and "source shop/prices.py:1-11" in shown
    assert recalls(run_in_process(study(tmp_path, a={"server": str(draft)}), tmp_path / "run")) == {
        "a": 3 / 4
    }
    with pytest.raises(BenchlibError, match="exists"):
        try_server(str(source), {"server": str(draft)}, None, None, draft)


def test_a_secret_is_not_stored_once_the_server_escapes_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIN_KEY", 'invented"sec\\ret/é-tail-4711')
    arm = {"command": command("secret"), "env": {"KEY": "${PLAIN_KEY}"}}
    given = study(tmp_path, a=arm)
    calls = [{"tool": "search_code", "arguments": {"query": "x"}}]
    given["targets"]["shop"]["questions"] = [QUESTION | {"calls": calls}]
    run = run_in_process(given, tmp_path / "run")
    (call,) = benchlib.load(run.folder).timeline("shop/q/a/1.1").calls
    assert set(json.loads(call.result)["key"]) == {"*"}
    assert not [path for path in run.folder.rglob("*") if path.is_file() and b"4711" in path.read_bytes()]


def test_a_server_that_indexes_in_the_background_is_waited_for_in_every_process(tmp_path):
    run = run_in_process(study(tmp_path, a={"server": command("busy")}), tmp_path / "run")
    assert recalls(run) == {"a": 3 / 4}
    with prepare(run, "shop", "a").server.connect() as as_for_an_agent:
        assert "def " in as_for_an_agent.call("search_code", {"query": "Decimal"}).text
