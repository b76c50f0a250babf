import json
import socket
import sys
import threading

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer

import benchlib
from benchlib.servers.workspace import prepare
from benchlib.study.records import IndexRecord
from benchlib.system.errors import BenchlibError
from tests.support.processes import descendants, is_alive, wait_for
from tests.support.scripted_model import KEY
from tests.support.studies import prepared_run, run_in_process, toy_study
from tests.support.toy_server import PRESET, toy_arm

TOKEN = "invented-token-1234567890"


def all_text(folder):
    return "".join(path.read_text() for path in folder.rglob("*") if path.is_file())


def test_each_arm_has_its_own_tree_and_a_cold_index(tmp_path):
    study = toy_study(tmp_path)
    (tmp_path / "app" / ".toy").write_text("an old index")
    study["arms"]["explorer"] = {}
    run = prepared_run(study, tmp_path / "run", runner="api")
    trees = [prepare(run, "app", arm).tree for arm in study["arms"]]
    assert len(set(trees)) == 3
    assert [(tree / ".toy").exists() for tree in trees] == [True, True, False]
    index = run.find(IndexRecord, "app", "new")
    assert (index.nodes, index.edges, index.tools[0]["name"]) == (2, None, "lookup")
    assert index.index_ms > 0
    assert (tmp_path / "app" / ".toy").read_text() == "an old index"


def test_keys_reach_no_server_and_secrets_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    study = toy_study(tmp_path, queries=["environment"])
    study["arms"] = {"only": toy_arm(tmp_path, env={"TOY_TOKEN": "${MY_TOKEN}"})}
    results = benchlib.load(run_in_process(study, tmp_path / "run").folder)
    seen = json.loads(results.timeline(results.trials["trial"][0]).calls[0].result)
    assert seen["TOY_TOKEN"] == "*" * len(TOKEN)
    assert not {"ANTHROPIC_API_KEY", "MY_TOKEN"} & seen.keys()
    assert TOKEN not in all_text(tmp_path / "run")

    study["arms"]["only"]["env"] = {"TOY_TOKEN": "${ANTHROPIC_API_KEY}"}
    with pytest.raises(BenchlibError, match="which no server is given"):
        run_in_process(study, tmp_path / "other")


@pytest.mark.slow
def test_a_server_that_dies_or_hangs_costs_one_trial_and_leaves_no_process(tmp_path):
    study = toy_study(tmp_path, queries=["die", "hang", "greet"])
    del study["arms"]["baseline"]
    (tmp_path / "toy.toml").write_text(PRESET + "call_timeout_s = 3\n")
    before = set(descendants(None))
    died, hung, answered = run_in_process(study, tmp_path / "run").trials()
    assert (died.status, hung.status, answered.status) == ("error", "error", "ok")
    assert "toy died" in died.reason
    assert "| toy: out of luck" in died.reason
    assert "did not answer lookup in 3 s" in hung.reason
    assert not any(map(is_alive, set(descendants(None)) - before))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("sys.exit('no grammar')", r"(?s)indexing app for arm new failed.*\| no grammar"),
        ("sys.exit('no port' if 'serve' in sys.argv else 0)", r"(?s)toy never connected.*\| no port"),
    ],
)
def test_a_failed_index_or_start_gives_its_cause(tmp_path, script, message):
    study = toy_study(tmp_path)
    study["arms"]["new"]["command"] = [sys.executable, "-c", f"import sys; {script}"]
    with pytest.raises(BenchlibError, match=message):
        prepared_run(study, tmp_path / "run")


def test_a_misspelt_warming_call_is_named(tmp_path):
    study = toy_study(tmp_path)
    (tmp_path / "toy.toml").write_text(PRESET + 'warm = [{ tool = "look_up" }]\n')
    with pytest.raises(BenchlibError, match=r'warms with look_up.*did you mean "lookup"'):
        prepared_run(study, tmp_path / "run")


def test_an_unknown_version_is_named(tmp_path):
    study = toy_study(tmp_path) | {"arms": {"new": {"server": "codegraph", "version": "1.99.0"}}}
    with pytest.raises(BenchlibError, match=r"(?s)installing codegraph 1\.99\.0 failed.*No matching version"):
        prepared_run(study, tmp_path / "run")


@pytest.fixture
def remote_url():
    server = MCPServer("remote")

    @server.tool()
    def find(words: str, limit: int) -> str:
        names = ["greet", "main"][:limit]
        return "".join(f"**`{name}.py`**\n\n```python\n1\tdef {name}():\n```\n\n" for name in names)

    inner = server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "http" and (b"authorization", f"Bearer {TOKEN}".encode()) not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401, "headers": []})
            await send({"type": "http.response.body", "body": b""})
        else:
            await inner(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(guarded, log_level="critical"))
        thread = threading.Thread(target=web.run, args=([listener],))
        thread.start()
        wait_for(lambda: web.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        web.should_exit = True
        thread.join()


def test_remote_servers_are_compared_with_a_token_and_a_wrong_one_is_named(tmp_path, remote_url, monkeypatch):
    study = toy_study(tmp_path, queries=["greet"])
    for arm, limit in (("baseline", 2), ("new", 1)):
        (tmp_path / f"{arm}.toml").write_text(
            f'query = {{ tool = "find", arguments = {{ words = "{{query}}", limit = {limit} }} }}\n'
            f'[serve]\nurl = "{remote_url}"\nheaders = {{ Authorization = "Bearer ${{REMOTE_TOKEN}}" }}\n'
        )
        study["arms"][arm] = {"server": str(tmp_path / f"{arm}.toml")}
    with pytest.raises(BenchlibError, match=r"REMOTE_TOKEN.* is not set"):
        run_in_process(study, tmp_path / "run")
    monkeypatch.setenv("REMOTE_TOKEN", "some-other-token")
    with pytest.raises(BenchlibError, match=r"HTTP 401 Unauthorized .* check the token"):
        run_in_process(study, tmp_path / "run")
    monkeypatch.setenv("REMOTE_TOKEN", TOKEN)
    trials = benchlib.load(run_in_process(study, tmp_path / "run").folder).trials
    assert dict(trials.select("arm", "answers_missed").rows()) == {"baseline": 0, "new": 1}
    assert TOKEN not in all_text(tmp_path / "run")
