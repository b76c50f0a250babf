"""The real Codex and OpenCode, with real servers. Only the model is scripted."""

import sys

import pytest

from benchlib.system.errors import RunStopped
from tests.support import toy_server
from tests.support.agent_trials import CODE_MODE, FILES, PLAIN, calling, play
from tests.support.scripted_model import Call, Reply, turns
from tests.support.scripted_openai import KEY
from tests.support.toy_server import toy_arm

pytestmark = pytest.mark.slow

EXPLORE = "mcp__codegraph__codegraph_explore"
SCRIPTED_EXPLORE = f'await tools.{EXPLORE}({{query: "greet"}})'
LOOKUP = calling("mcp__toy.lookup", query="greet")
CAT = calling("exec_command", cmd="cat app.py")
AMBIENT = {
    "AGENTS.md": "AMBIENT",
    "CLAUDE.md": "AMBIENT",
    "lib/AGENTS.md": 'AMBIENT "notes"\n',
    ".agents/skills/one/SKILL.md": "---\nname: one\ndescription: AMBIENT\n---\n",
    ".codex/config.toml": 'developer_instructions = "AMBIENT"',
    "opencode.json": '{"instructions": ["AGENTS.md"]}',
}


def wait_for_subagent(request):
    agent = request.results[-1].split('"')[3]
    return calling("multi_agent_v1.wait_agent", targets=[agent], timeout_ms=60000)


# For each way of calling: the server's tool, a read, a search, and the calls that run a subagent.
WAYS = {
    ("codex", CODE_MODE): [
        calling("exec", f"text({SCRIPTED_EXPLORE})"),
        calling("exec", 'text(await tools.exec_command({cmd: "sed -n 1,9p lib/util.py"}))'),
        calling("exec", 'text((await tools.exec_command({cmd: "rg -n needle ."})).output)'),
        calling("collaboration.spawn_agent", task_name="look", message="SUBTASK: look again"),
        calling("collaboration.wait_agent", timeout_ms=60000),
    ],
    ("codex", PLAIN): [
        calling("mcp__codegraph.codegraph_explore", query="greet"),
        calling("exec_command", cmd="cat lib/util.py"),
        calling("exec_command", cmd="grep -rn needle ."),
        calling("multi_agent_v1.spawn_agent", message="SUBTASK: look again"),
        wait_for_subagent,
    ],
    ("opencode", "local/model:7b"): [
        calling("codegraph_codegraph_explore", query="greet"),
        calling("read", filePath="lib/util.py"),
        # It would also match in the server's index folder, if that were searched.
        calling("grep", pattern="needle|\\*", include="*"),
        calling("task", description="look", prompt="SUBTASK: look again", subagent_type="general"),
    ],
}


@pytest.mark.parametrize(("runner", "model"), WAYS)
def test_tokens_and_calls_equal_what_the_model_sent(tmp_path, runner, model):
    steps = WAYS[runner, model]

    def script(request):
        reply = (
            turns(steps[0], "Found.")(request)
            if request.is_subagent
            else turns(*steps, "In app.py:1.")(request)
        )
        return reply(request) if callable(reply) else reply

    settings = {"server": "codegraph", "instructions": "Be brief, please.", "effort": "high"}
    played = play(tmp_path, runner, script, files=FILES | AMBIENT, model=model, **settings)

    results, sent = played.results, played.model
    trial = results.trials.row(0, named=True)
    assert (trial["status"], trial["reason"], trial["runner"], trial["model"]) == ("ok", None, runner, model)
    assert {name: trial[name] for name in sent.totals()} == sent.totals()
    assert (trial["turns"], trial["calls"]) == (len(sent.requests), len(sent.calls))
    assert [trial[name] for name in ("server_calls", "subagent_calls", "reads", "searches")] == [2, 1, 1, 1]
    assert (trial["first_tool"], trial["answers_missed"], trial["wrong_lines"]) == (EXPLORE, 0, 0)
    assert trial["delivered_lines"] >= 2
    assert (trial["cost_usd"] is None) == (model != CODE_MODE)
    timeline = results.timeline(trial["trial"])
    assert timeline.final_text == "In app.py:1."
    assert [call.subagent for call in timeline.calls if call.kind == "subagent"] == timeline.threads[1:]
    assert [path for call in timeline.calls for path in timeline.files_read(call)] == ["lib/util.py"]

    assert "Be brief, please." in sent.requests[0].text and '"high"' in sent.requests[0].text
    assert not any("AMBIENT" in request.text for request in sent.requests)
    stored = b"".join(path.read_bytes() for path in played.run.folder.rglob("*") if path.is_file())
    assert KEY.encode() not in stored and b"AMBIENT" not in stored


def test_what_the_server_sent_is_kept_apart_from_what_the_model_saw(tmp_path):
    lookup = 'await tools.mcp__toy__lookup({query: "%s"})'
    together = [lookup % "greet", 'await tools.exec_command({cmd: "cat app.py"})']
    script = turns(
        calling("exec", f"text(({lookup % 'greet'}).content[0].text.slice(0, 55))"),
        calling("exec", f"text(({lookup % 'padding'}).content[0].text)"),
        calling("exec", "text(await tools.list_mcp_resources({}))"),
        Reply(calls=[Call("exec", f"text({code})") for code in together]),
        "Done.",
    )
    files = FILES | {"big.py": "".join(f"line_{number} = 'padding'\n" for number in range(5000))}
    results = play(tmp_path, "codex", script, files=files, model=CODE_MODE, **toy_arm(tmp_path)).results
    sliced, cut, listing, *last = results.calls.iter_rows(named=True)
    read, whole = sorted(last, key=lambda call: call["kind"])
    assert (sliced["result_chars"], sliced["sent_chars"]) == (55, whole["sent_chars"])
    assert (
        whole["result_chars"] == whole["sent_chars"] and whole["delivered_lines"] > sliced["delivered_lines"]
    )
    assert (
        cut["sent_chars"] == len(toy_server.section(tmp_path / "source", "big.py")) > 2 * cut["result_chars"]
    )
    assert 0 < cut["delivered_lines"] < 2500
    assert (listing["kind"], read["kind"], read["result_chars"]) == ("other", "read", len(FILES["app.py"]))
    assert results.trials.select("server_calls", "cut_results", "wrong_lines").row(0) == (3, 1, 0)


def slow_arm(folder, start_timeout_s):
    arm = toy_arm(folder)
    slow = f"[serve]\nstart_timeout_s = {start_timeout_s}\n"
    (folder / "toy.toml").write_text(toy_server.PRESET.replace("[serve]\n", slow))
    # It starts at once when the run is set up, and slowly for a trial.
    delay = f'[ "$1" = serve ] && [ -d {folder}/run/trials ] && sleep 6'
    (folder / "slow.sh").write_text(f'{delay}\nexec {sys.executable} {toy_server.__file__} "$@"\n')
    return arm | {"command": ["sh", str(folder / "slow.sh")]}


def test_a_slow_server_is_waited_for(tmp_path):
    played = play(tmp_path, "codex", turns(LOOKUP, "Done."), **slow_arm(tmp_path, 60))
    assert played.record.status == "ok" and "lookup" in played.model.requests[0].tools


@pytest.mark.parametrize("runner", ["codex", "opencode"])
def test_a_server_that_is_too_slow_is_an_error(tmp_path, runner):
    played = play(tmp_path, runner, turns("Done."), **slow_arm(tmp_path, 4))
    assert (played.record.status, played.model.requests) == ("error", [])


@pytest.mark.parametrize(
    ("runner", "before", "reason"),
    [
        (
            "codex",
            "sed -i.old /approval_mode/d $CODEX_HOME/config.toml",
            "did not let mcp__toy__lookup reach",
        ),
        (
            "opencode",
            """OPENCODE_CONFIG_CONTENT=$(echo "$OPENCODE_CONFIG_CONTENT" | sed 's/"oauth"/"enabled"/')""",
            "without the server's tools",
        ),
    ],
)
def test_an_agent_that_refuses_or_lacks_the_server_is_an_error(tmp_path, runner, before, reason):
    played = play(tmp_path, runner, turns(LOOKUP, "Done."), before=before, **toy_arm(tmp_path))
    assert played.record.status == "error" and reason in played.record.reason


def test_codex_cannot_reach_the_index_the_run_or_the_key(tmp_path):
    commands = ["cat .toy", f"cat {tmp_path}/run/run.json", "toy", "env", "touch made"]
    script = turns(*(calling("exec_command", cmd=command) for command in commands), "Done.")
    played = play(tmp_path, "codex", script, **toy_arm(tmp_path))
    index, run, program, variables, written = played.model.requests[-1].results
    assert "app.py" not in index and "format" not in run and "not available" in program
    assert "CODEX_HOME" in variables and KEY not in variables and "code 1" in written
    assert (played.record.status, played.record.reason) == ("ok", None)


def test_an_arm_gets_only_its_tools_and_a_breach_is_found_in_the_log(tmp_path):
    (bare := tmp_path / "bare").mkdir()
    offered = play(bare, "codex", turns("Done."), tools=[], **toy_arm(bare)).model.requests[0].tools
    assert "lookup" in offered and not {"exec_command", "spawn_agent"} & set(offered)
    record = play(tmp_path, "codex", turns(CAT, "Done."), tools=["Grep"]).record
    assert record.status == "invalid" and "read" in record.reason


@pytest.mark.parametrize(
    ("limit", "status", "reason", "requests"),
    [
        ({"max_turns": 2}, "capped", "max_turns (2) was reached, and the agent would not answer", 4),
        ({"max_calls": 1}, "capped", "max_calls (1) was reached, and the agent would not answer", 3),
        # The first two requests cost $0.0133 and $0.0152.
        ({"max_cost_usd": 0.02}, "capped", "max_cost_usd (0.02) was reached", 2),
        ({"allowance_usd": 0.01}, "incomplete", "--max-cost was reached", 1),
    ],
)
def test_limits_hold(tmp_path, limit, status, reason, requests):
    played = play(tmp_path, "codex", turns(calling("exec", "text(1)")), model=CODE_MODE, **limit)
    assert (played.record.status, played.record.reason, len(played.model.requests)) == (
        status,
        reason,
        requests,
    )
    assert played.results.trials["output_tokens"][0] == played.model.totals()["output_tokens"]


def test_an_agent_is_told_to_answer_once_its_server_calls_are_spent(tmp_path):
    def script(request):
        return "Done." if request.body["tool_choice"] == "none" else LOOKUP

    played = play(tmp_path, "codex", script, tools=[], max_server_calls=2, **toy_arm(tmp_path))
    assert (played.record.status, played.record.reason) == ("capped", "max_server_calls (2) was reached")
    assert played.results.timeline(played.record.trial).final_text == "Done."


def test_a_trial_that_runs_out_of_time_is_capped(tmp_path):
    record = play(tmp_path, "codex", turns(Reply("Late.", delay_s=30)), max_seconds=1).record
    assert (record.status, record.reason) == ("capped", "max_seconds (1) was reached")


def test_opencode_stopped_in_a_subagent_has_logged_all_that_was_paid_for(tmp_path):
    task = calling("task", description="look", prompt="SUBTASK", subagent_type="explore")
    script = lambda request: calling("glob", pattern="*") if request.is_subagent else task  # noqa: E731
    played = play(tmp_path, "opencode", script, model=CODE_MODE, max_cost_usd=0.02, tools=["Glob", "Agent"])
    assert (played.record.status, len(played.model.requests)) == ("capped", 2)
    assert [request.tools for request in played.model.requests] == [["glob", "task"], ["glob"]]
    assert played.results.trials["cost_usd"][0] == pytest.approx(0.01331 + 0.01522)


def test_a_rate_limit_and_a_cut_stream_are_retried_and_the_wait_is_not_work(tmp_path):
    replies = [Reply(error=429, retry_after=1), Reply("Half", cut=True), "Whole."]
    played = play(tmp_path, "codex", lambda request: replies[request.number - 1])
    assert played.record.status == "ok" and played.record.waited_s >= 2
    assert played.results.timeline(played.record.trial).final_text == "Whole."


def test_a_refused_key_stops_the_run(tmp_path):
    with pytest.raises(RunStopped, match=r"answered 401.*check OPENAI_API_KEY"):
        play(tmp_path, "codex", turns("Done."), key="sk-another-invented-key")
