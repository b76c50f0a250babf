"""What both Claude Code runners promise, with the real client."""

import json
import sys
import time
from collections import Counter

import pytest

from benchlib.logs.prices import load_prices
from benchlib.system.errors import RunStopped
from tests.support import toy_server
from tests.support.claude_trials import EXPLORE, FILES, LOOKUP, READ, RUNNERS, play
from tests.support.scripted_model import EMPTY_BALANCE, KEY, MONTHLY_LIMIT, NO_WORKSPACE, Call, Reply, turns
from tests.support.studies import ETAG_QUERY, EXPRESS, write_files
from tests.support.toy_server import toy_arm

pytestmark = pytest.mark.slow

TOKEN_COLUMNS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_write_tokens": "cache_creation_input_tokens",
}


def assert_frames_equal_what_was_sent(played):
    results, log = played.results, [exchange for exchange in played.model.log if exchange.message]
    totals = played.model.totals()
    assert results.trials.select(*TOKEN_COLUMNS).row(0) == tuple(
        totals[name] for name in TOKEN_COLUMNS.values()
    )

    def thread(exchange):
        return exchange.request.headers.get("x-claude-code-agent-id", "main")

    assert Counter(results.messages.select("thread", "message_id", *TOKEN_COLUMNS).rows()) == Counter(
        (thread(sent), sent.message["id"], *(sent.message["usage"].get(n, 0) for n in TOKEN_COLUMNS.values()))
        for sent in log
    )
    assert Counter(results.calls.select("thread", "call_id", "tool").rows()) == Counter(
        (thread(sent), call["id"], call["name"]) for sent in log for call in sent.calls
    )


@pytest.mark.parametrize("background", [False, True], ids=["foreground", "background"])
@pytest.mark.parametrize("runner", RUNNERS)
def test_frames_equal_what_the_model_sent(tmp_path, runner, background):
    explore = Call("mcp__codegraph__codegraph_explore", {"query": ETAG_QUERY})
    read, grep = Call("Read", {"file_path": "index.js"}), Call("Grep", {"pattern": "etag"})

    def script(request):
        if request.is_subagent:
            return turns(Reply(calls=[explore, read]), Reply("The subagent's finding.", delay_s=1))(request)
        if request.turn < 2:
            return turns(Reply("Looking.", [explore, grep, Call("no_such_tool")]), Reply(calls=[EXPLORE]))(
                request
            )
        return "The answer." if "subagent's finding" in json.dumps(request.body) else "Waiting."

    arm = {"server": "codegraph", "version": "1.6.1"}
    played = play(tmp_path, script, runner=runner, arm=arm, source=EXPRESS, background_subagents=background)

    assert (played.record.status, played.record.client) == ("ok", "Claude Code 2.1.358")
    assert_frames_equal_what_was_sent(played)
    results = played.results
    assert results.trials.select("server_calls", "reads", "searches").row(0) == (2, 1, 1)
    assert "lib/utils.js" in results.sections["path"]
    assert results.timeline(played.record.trial).final_text == "The answer."
    assert ("Async agent launched" in json.dumps(played.model.requests[-1].body)) == background


def toy_that_first_does(folder, action):
    """An arm whose server starts well when it is indexed, and runs `action` first in a trial."""
    began = folder / "began"
    script = f'[ -e {began} ] && {action}; [ "$2" = serve ] && touch {began}; exec "$0" "$@"'
    return toy_arm(folder) | {"command": ["sh", "-c", script, sys.executable, toy_server.__file__]}


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_slow_server_is_waited_for_before_the_clock_starts(tmp_path, runner):
    arm = toy_that_first_does(tmp_path, "sleep 2")
    played = play(tmp_path, turns(Reply(calls=[LOOKUP]), "Done."), runner=runner, arm=arm)
    ended_at = time.time()

    assert played.record.status == "ok"
    assert LOOKUP.name in played.model.requests[0].tools
    assert "def greet" in played.model.requests[1].results[0]
    assert 0 < played.record.duration_s < ended_at - played.record.started_at.timestamp() - 2


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_server_that_never_connects_is_an_error_and_costs_nothing(tmp_path, runner):
    arm = toy_that_first_does(tmp_path, "exit 1")
    played = play(tmp_path, "Done.", runner=runner, arm=arm)
    assert (played.record.status, played.model.log) == ("error", [])
    assert "never connected" in played.record.reason


def test_a_server_that_dies_is_an_error(tmp_path):
    script = turns(Reply(calls=[Call(LOOKUP.name, {"query": "die"})]), "Done.")
    played = play(tmp_path, script, arm=toy_arm(tmp_path))
    assert (played.record.status, len(played.model.log)) == ("error", 1)
    assert "out of luck" in played.record.reason


def test_an_arm_gets_what_the_study_gives_it_and_nothing_else(tmp_path):
    ran = tmp_path / "ambient-hook-ran"
    hooks = {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": f"touch {ran}"}]}]}}
    ambient = {
        "CLAUDE.md": "AMBIENT",
        "AGENTS.md": "AMBIENT",
        ".claude/CLAUDE.md": "AMBIENT",
        ".claude/settings.json": json.dumps(hooks),
        ".claude/skills/a/SKILL.md": "---\nname: a\ndescription: AMBIENT\n---\n",
        ".claude/agents/a.md": "---\nname: a\ndescription: AMBIENT\n---\n",
        ".mcp.json": json.dumps({"mcpServers": {"other": {"command": "touch", "args": [str(ran)]}}}),
    }
    write_files(tmp_path / "source", ambient)
    home = write_files(tmp_path / "home", ambient)
    script = turns(Reply(calls=[Call(LOOKUP.name, {"query": "environment"})]), f"The key is {KEY}.")
    arm = toy_arm(
        tmp_path, tools=["Read"], instructions="Be brief é.", effort="low", model="opus", caching=False
    )
    played = play(tmp_path, script, arm=arm, env={"HOME": str(home), "BENCHLIB_CACHE": str(home / "cache")})

    first, second = played.model.requests
    assert played.record.status == "ok"
    assert first.tools == ["Read", LOOKUP.name]
    assert "Be brief é." in first.system
    assert (first.body["model"], first.body["output_config"]["effort"]) == ("claude-opus-5-6", "low")
    sent = json.dumps(second.body)
    assert "Look things up before reading." in sent
    assert "hook" not in json.dumps(second.body["messages"])
    assert "AMBIENT" not in sent and "cache_control" not in sent and not ran.exists()
    assert not [name for name in json.loads(second.results[0]) if name.startswith(("ANTHROPIC", "CLAUDE"))]
    files = [path for path in played.run.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY[-20:].encode() in path.read_bytes()]


def test_the_trees_claude_md_can_be_kept_without_its_parents(tmp_path):
    write_files(tmp_path / "source", {"CLAUDE.md": "OWN RULES @lib/more.md", "lib/more.md": "MORE RULES"})
    cache = write_files(tmp_path / "a cache", {"CLAUDE.md": "AMBIENT"})
    played = play(tmp_path, "Done.", arm={"keep_claude_md": True}, env={"BENCHLIB_CACHE": str(cache)})
    sent = json.dumps(played.model.requests[0].body)
    assert "OWN RULES" in sent and "MORE RULES" in sent and "AMBIENT" not in sent


def test_tool_search_defers_the_servers_tools(tmp_path):
    search = Call("ToolSearch", {"query": f"select:{LOOKUP.name}"})
    script = turns(Reply(calls=[search]), Reply(calls=[LOOKUP]), "Done.")
    played = play(tmp_path, script, arm=toy_arm(tmp_path), tool_search=True)
    first, *_, last = played.model.requests
    assert played.record.status == "ok"
    assert LOOKUP.name not in [tool["name"] for tool in first.body["tools"] if not tool.get("defer_loading")]
    assert "def greet" in last.results[-1]


def test_the_index_and_the_servers_command_are_shut(tmp_path):
    write_files(tmp_path / "source", {"graph.sh": "toy lookup"})
    commands = ["cat .toy", "npx toy@1 lookup greet", "sh graph.sh", "env", "grep -c toy graph.sh"]
    calls = [Call("Bash", {"command": command}) for command in commands]
    calls += [
        Call("Read", {"file_path": ".toy"}),
        Call("Grep", {"pattern": "util", "output_mode": "content"}),
    ]
    arm = toy_arm(tmp_path, tools=["Bash", "Read", "Grep"])
    played = play(tmp_path, turns(*(Reply(calls=[call]) for call in calls), "Done."), arm=arm)

    cat, npx, script, env, harmless, read, grep = played.model.requests[-1].results
    assert played.record.status == "ok"
    assert all("not available here" in result for result in (cat, npx, script))
    assert "PATH=" in env and KEY not in env
    assert harmless == "1"
    assert "lib/util.py" not in read + grep


def test_an_index_that_was_read_all_the_same_makes_the_trial_invalid(tmp_path):
    script = turns(Reply(calls=[Call("Bash", {"command": "command grep -r util ."})]), "Done.")
    played = play(tmp_path, script, arm=toy_arm(tmp_path, tools=["Bash"]))
    assert (played.record.status, played.record.reason) == (
        "invalid",
        "the agent read the server's .toy through Bash",
    )


def test_a_denied_tool_makes_the_trial_invalid(tmp_path):
    played = play(tmp_path, turns(Reply(calls=[READ]), "Done."), arm=toy_arm(tmp_path, tools=[]))
    assert [request.tools for request in played.model.requests] == [[LOOKUP.name]]
    assert played.record.status == "invalid"
    assert "Read" in played.record.reason


def until_told(*calls):
    return lambda request: (
        "My answers." if "Answer now" in json.dumps(request.body) else Reply(calls=list(calls))
    )


def test_an_agent_that_is_out_of_turns_is_asked_for_its_answers(tmp_path):
    played = play(tmp_path, until_told(READ), runner="interactive", arm={"max_turns": 2})
    assert (played.record.status, played.record.reason) == ("capped", "max_turns (2) was reached")
    assert len(played.model.log) == 3
    assert played.results.answers["text"].to_list() == ["My answers."]


def test_server_calls_past_the_budget_are_not_made(tmp_path):
    played = play(tmp_path, until_told(LOOKUP, LOOKUP), arm=toy_arm(tmp_path, tools=[], max_server_calls=3))
    assert (played.record.status, played.record.reason) == ("capped", "max_server_calls (3) was reached")
    assert ["def greet" in result for result in played.model.requests[-1].results] == [True] * 3 + [False]


def test_an_agent_that_will_not_answer_is_stopped(tmp_path):
    played = play(tmp_path, Reply(calls=[Call("Grep", {"pattern": "needle"})]), arm={"max_calls": 1})
    assert (played.record.status, len(played.model.log)) == ("capped", 3)
    assert ["app.py" in result for result in played.model.requests[-1].results] == [True, False]


@pytest.mark.parametrize(
    ("runner", "limits", "status"),
    [
        ("headless", {"arm": {"max_cost_usd": 0.5}}, "capped"),
        ("interactive", {"allowance_usd": 0.5}, "incomplete"),
    ],
)
def test_the_request_that_crosses_a_cost_limit_is_the_last(tmp_path, runner, limits, status):
    a_fifth_of_a_dollar = {"output_tokens": round(0.2e6 / load_prices().price("sonnet").rates.output)}

    def script(request):
        return Reply(calls=[READ if request.is_subagent else EXPLORE], usage=a_fifth_of_a_dollar)

    played = play(tmp_path, script, runner=runner, background_subagents=False, **limits)
    assert (played.record.status, len(played.model.log)) == (status, 3)
    assert played.results.trials["cost_usd"].item() == pytest.approx(0.6, abs=0.001)
    assert_frames_equal_what_was_sent(played)


@pytest.mark.parametrize("runner", RUNNERS)
def test_the_explore_subagent_does_the_work_and_its_answer_is_kept(tmp_path, runner):
    main = turns(
        Reply(calls=[Call("Agent", {"description": "Look", "prompt": "Go.", "model": "haiku"})]), "Over."
    )
    explorer = turns(Reply(calls=[READ]), "It is in app.py:1.")
    arm = {"subagent": "Explore", "tools": ["Read", "Grep"], "instructions": "Be brief.", "max_calls": 2}
    played = play(tmp_path, lambda r: (explorer if r.is_subagent else main)(r), runner=runner, arm=arm)

    asked = next(request for request in played.model.requests if request.is_subagent)
    assert played.record.status == "ok"
    assert (asked.tools, asked.body["model"]) == (["Grep", "Read"], "claude-sonnet-5-6")
    assert "Where is greet?" in json.dumps(asked.body) and "Be brief." in json.dumps(asked.body)
    (meta,) = played.folder.glob("session/*/subagents/*.meta.json")
    assert json.loads(meta.read_text())["agentType"] == "Explore"
    assert played.results.answers["text"].to_list() == ["It is in app.py:1."]


def test_an_agent_that_keeps_the_task_to_itself_is_invalid(tmp_path):
    played = play(tmp_path, turns(Reply(calls=[READ]), "My guess."), arm={"subagent": "Explore"})
    assert "subagent does all the work" in played.model.requests[1].results[0]
    assert played.record.status == "invalid"


def test_a_reply_that_is_too_long_ends_the_trial(tmp_path):
    played = play(
        tmp_path, lambda request: Reply("And", stop_reason="max_tokens", delay_s=request.turn * 300)
    )
    assert played.record.status == "capped"
    assert len(played.model.log) <= 2


def test_a_rate_limit_is_waited_out_off_the_clock(tmp_path):
    def script(request):
        if request.turn == 0 and request.attempt == 1:
            return Reply(error=429, retry_after=1)
        return "Found." if request.is_subagent or request.turn else Reply(calls=[EXPLORE])

    played = play(tmp_path, script, background_subagents=False)
    lasted = time.time() - played.record.started_at.timestamp()
    assert played.record.status == "ok"
    assert [exchange.status for exchange in played.model.log] == [429, 200, 429, 200, 200]
    assert played.record.waited_s >= 2
    assert played.record.duration_s + played.record.waited_s < lasted
    assert (played.run.scratch / "paused-until").exists()


def test_a_subagent_whose_requests_fail_is_an_error(tmp_path):
    def script(request):
        return Reply(error=500) if request.is_subagent else turns(Reply(calls=[EXPLORE]), "A guess.")(request)

    played = play(tmp_path, script, arm={"retries": 0})
    assert played.record.status == "error"
    assert "500" in played.record.reason


@pytest.mark.parametrize(
    ("runner", "error", "words"),
    [
        ("headless", 401, "key"),
        ("interactive", EMPTY_BALANCE, "balance"),
        ("headless", 404, "model's name"),
        ("headless", MONTHLY_LIMIT, "answered 429.*spend limit is reached"),
        ("headless", NO_WORKSPACE, "ANTHROPIC_CUSTOM_HEADERS"),
    ],
)
def test_what_only_the_user_can_mend_stops_the_run(tmp_path, runner, error, words):
    with pytest.raises(RunStopped, match=words):
        play(tmp_path, Reply(error=error), runner=runner)


def test_custom_headers_are_sent_and_a_subagent_has_the_arms_model(tmp_path):
    def script(request):
        wants_haiku = Call("Agent", EXPLORE.input | {"model": "haiku"})
        return "Found." if request.is_subagent or request.turn else Reply(calls=[EXPLORE, wants_haiku])

    env = {"ANTHROPIC_CUSTOM_HEADERS": "anthropic-workspace-id: wrkspc_1"}
    played = play(tmp_path, script, arm={"model": "fable"}, env=env, background_subagents=False)
    sent = [(each.body["model"], each.headers["anthropic-workspace-id"]) for each in played.model.requests]
    assert sent == [("claude-fable-5-2", "wrkspc_1")] * 4


def test_a_refusal_ends_the_trial_on_the_arms_model(tmp_path):
    played = play(tmp_path, Reply("No.", refusal="cyber"), runner="interactive", arm={"model": "opus"})
    assert (played.record.status, len(played.model.log)) == ("error", 1)
    assert played.results.trials["tokens"].item() == sum(played.model.totals().values())


def test_the_terminal_uis_compaction_is_counted(tmp_path):
    nearly_full = Reply(calls=[READ], usage={"input_tokens": 980_000, "output_tokens": 7})
    replies = [Reply(calls=[READ]), nearly_full, "<summary>So far.</summary>", "Done."]
    played = play(tmp_path, lambda r: replies[r.number - 1], runner="interactive", arm={"max_cost_usd": 50})

    assert (played.record.status, len(played.model.log)) == ("ok", 4)
    assert played.results.messages["thread"].to_list() == ["main", "main", "compaction", "main"]
    assert played.results.trials["tokens"].item() == sum(played.model.totals().values())


def test_time_that_the_machine_sleeps_is_not_the_agents(tmp_path, monkeypatch):
    wall_clock = time.time

    def sleep_for_an_hour(request):
        monkeypatch.setattr(time, "time", lambda: wall_clock() + 3600)
        return "Done."

    record = play(tmp_path, sleep_for_an_hour).record
    assert (record.status, round(record.waited_s)) == ("ok", 3600)


def test_a_spent_quota_pauses_the_run_until_it_resets(tmp_path):
    resets_at, asked_at = [], []

    def script(request):
        asked_at.append(time.time())
        if resets_at:
            return "Done."
        resets_at.append(int(time.time()) + 4)
        limit = {"status": "rejected", "reset": resets_at[0], "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
        return Reply(error=429, retry_after=None, headers=headers)

    played = play(tmp_path, script, env={"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": KEY})
    spent, again = played.run.trials()
    assert "quota is spent" in spent.reason
    assert (again.status, again.notional_cost) == ("ok", True)
    assert asked_at[1] >= resets_at[0]


@pytest.mark.parametrize(("runner", "asked"), [("headless", False), ("interactive", True)])
def test_the_users_login_is_used_and_left_as_it_was(tmp_path, runner, asked):
    token, hook_ran = "sk-ant-oat01-invented-for-tests", tmp_path / "hook-ran"
    write_files(tmp_path / "source", FILES)
    login = {"accessToken": token, "expiresAt": 4e12, "scopes": ["user:inference"], "subscriptionType": "max"}
    slowly = ["-c", 'sleep 3; exec "$@"', "sh", sys.executable, toy_server.__file__, "serve", str(tmp_path)]
    theirs = {"command": "sh", "args": slowly}
    hook = {"type": "command", "command": f"touch {hook_ran}"}
    files = {
        ".credentials.json": json.dumps({"claudeAiOauth": login}),
        ".claude.json": json.dumps({"mcpServers": {"theirs": theirs}}),
        "settings.json": json.dumps({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}),
        "CLAUDE.md": "AMBIENT",
    }
    env = {"DISABLE_PROMPT_CACHING": "1", "MAX_THINKING_TOKENS": "0"}
    config = write_files(tmp_path / "config", files)
    settings = {"user_config": True, "user_hooks": asked, "user_servers": asked}
    played = play(
        tmp_path, "Done.", runner=runner, key=token, env=env | {"CLAUDE_CONFIG_DIR": str(config)}, **settings
    )

    (request,) = played.model.requests
    assert (played.record.status, played.record.notional_cost) == ("ok", True)
    assert request.headers["authorization"] == f"Bearer {token}"
    assert (hook_ran.exists(), "mcp__theirs__lookup" in request.tools) == (asked, asked)
    assert "AMBIENT" not in json.dumps(request.body) and "cache_control" in json.dumps(request.body)
    assert {path.name: path.read_text() for path in config.iterdir()} == files
