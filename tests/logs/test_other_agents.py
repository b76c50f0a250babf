"""Codex's rollouts and OpenCode's database, as anyone's logs."""

import gzip
import json
import lzma
import sqlite3
import sys
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import given

import benchlib
from benchlib.commands.support import breakdown
from benchlib.commands.support.importing import import_transcripts
from benchlib.frames.rows import Rows
from benchlib.logs.finding import parse
from benchlib.logs.prices import Prices
from benchlib.logs.timeline import Timeline
from benchlib.system.errors import BenchlibError
from tests.support.damage import with_odd_values

zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")

TOKENS = ("input_tokens", "cache_read_tokens", "output_tokens")


def row(second, kind, **payload):
    return {
        "timestamp": f"2026-02-01T10:{second // 60:02}:{second % 60:02}Z",
        "type": kind,
        "payload": payload,
    }


def count(second, total, last):
    """In units of 100 tokens of input, 40 of them cached, and 10 of output."""
    total, last = (
        {"input_tokens": 100 * n, "cached_input_tokens": 40 * n, "output_tokens": 10 * n}
        for n in (total, last)
    )
    return row(
        second, "event_msg", type="token_count", info={"total_token_usage": total, "last_token_usage": last}
    )


def history(second):
    """Two requests, in the format of early 2026: each count is logged twice."""
    arguments = json.dumps({"command": ["bash", "-lc", "cat a.py"]})
    return [
        row(second, "turn_context", model="gpt-5.3-codex"),
        row(second, "event_msg", type="user_message", message="Where?"),
        row(second, "response_item", type="function_call", name="shell", arguments=arguments, call_id="c1"),
        count(second, 1, 1),
        row(second, "response_item", type="function_call_output", call_id="c1", output="x = 1"),
        count(second, 1, 1),
        row(second, "response_item", type="message", role="assistant", content=[{"text": "There."}]),
        count(second, 3, 2),
    ]


def write_rollout(path, second, rows, **meta):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [row(second, "session_meta", id=path.stem, cwd="/repo", **meta), *rows]
    path.write_text("".join(f"{json.dumps(each)}\n" for each in rows))
    return path


def tokens(path):
    return dict(benchlib.load(path).trials.select("trial", "tokens").iter_rows())


@pytest.mark.parametrize("order", [range(8), [0, 1, 3, 2, 4, 0, 7, 6]], ids=["count last", "count first"])
def test_an_older_rollout_gives_the_total_that_it_states(tmp_path, order):
    results = benchlib.load(write_rollout(tmp_path / "a.jsonl", 0, [history(5)[place] for place in order]))
    trial = results.trials.row(0, named=True)
    assert (results.timeline("a").final_text, results.problems.height) == ("There.", 0)
    assert [trial[name] for name in (*TOKENS, "turns", "reads", "status")] == [180, 120, 30, 2, 1, "ok"]
    assert trial["cost_usd"] == pytest.approx((180 * 1.75 + 120 * 0.175 + 30 * 14) / 1e6)


@pytest.mark.parametrize("copied", [history(60), history(65), [count(65, 3, 2)], []])
def test_a_fork_does_not_count_its_parents_tokens(tmp_path, copied):
    write_rollout(tmp_path / "parent.jsonl", 0, history(5))
    write_rollout(tmp_path / "fork.jsonl", 60, [*copied, count(70, 7, 4)], forked_from_id="parent")
    # A stranger that happens to have used as many tokens keeps them.
    write_rollout(tmp_path / "stranger.jsonl", 90, history(95))
    results = benchlib.load(tmp_path)
    assert tokens(tmp_path) == {"parent": 330, "fork": 440, "stranger": 330}
    assert results.trials["calls"].sum() == 2


def test_a_fork_read_alone_leaves_out_what_it_copied_and_says_so(tmp_path):
    fork = write_rollout(
        tmp_path / "fork.jsonl", 60, [*history(60), count(70, 7, 4)], forked_from_id="parent"
    )
    assert tokens(fork) == {"fork": 440}
    assert "a fork of parent" in benchlib.load(fork).problems["message"][0]


def test_subagents_join_their_session_across_days_and_depths(tmp_path):
    def spawned_by(parent):
        return {
            "source": {"subagent": {"thread_spawn": {"parent_thread_id": parent}}},
            "forked_from_id": parent,
        }

    days = tmp_path / "with" / "sessions" / "2026" / "02"
    top = write_rollout(days / "01" / "top.jsonl", 0, history(5))
    write_rollout(days / "01" / "child.jsonl", 60, [*history(60), count(70, 7, 4)], **spawned_by("top"))
    write_rollout(days / "02" / "grandchild.jsonl", 80, [count(90, 8, 1)], **spawned_by("child"))
    assert tokens(tmp_path) == tokens(top) == {"top": 880}
    for number, layout in enumerate(["{arm}/sessions", "{arm}/**/*.jsonl"]):
        run = import_transcripts(tmp_path, layout, tmp_path / f".run{number}")
        assert benchlib.load(run.folder).trials.select("runner", "tokens").rows() == [("codex", 880)]


def script(call_id, code, event, printed):
    """A script and the one call that it makes, as the `legacy` mode of history has them."""
    return [
        row(9, "response_item", type="custom_tool_call", name="exec", call_id=call_id, input=code),
        *([row(9, "event_msg", call_id=f"exec-{call_id}", **event)] if event else []),
        row(9, "response_item", type="custom_tool_call_output", call_id=call_id, output=printed),
    ]


def server_call(**result):
    invocation = {"server": "toy", "tool": "find", "arguments": {"query": "x"}}
    duration = {"secs": 1, "nanos": 500_000_000}
    return {"type": "mcp_tool_call_end", "invocation": invocation, "duration": duration, "result": result}


def test_the_calls_of_scripts_are_read_from_older_events(tmp_path):
    found = server_call(Ok={"content": [{"text": "a.py"}]})
    command = {
        "type": "exec_command_end",
        "command": ["cat", "a.py"],
        "aggregated_output": "x",
        "exit_code": 0,
    }
    rows = [
        *script("1", "", found, "a.py"),
        *script("2", "", server_call(Err="Gone."), "Gone."),
        *script("3", "", server_call(Ok={"content": [{"text": "No."}], "isError": True}), "No."),
        *script("4", "tools.exec_command({})", command, "x"),
        row(9, "response_item", type="function_call", name="mcp__toy__find", call_id="direct"),
        row(9, "event_msg", call_id="direct", **found),
        row(9, "response_item", type="function_call_output", call_id="direct", output="a.py"),
        count(9, 1, 1),
    ]
    results = benchlib.load(write_rollout(tmp_path / "a.jsonl", 0, [history(5)[0], *rows]))
    calls = results.timeline("a").calls
    assert [(call.kind, call.result, call.is_error) for call in calls] == [
        ("server", "a.py", False),
        ("server", "Gone.", True),
        ("server", "No.", True),
        ("read", "x", False),
        ("server", "a.py", False),
    ]
    assert (calls[0].tool, calls[0].input, calls[0].duration_s) == ("mcp__toy__find", {"query": "x"}, 1.5)
    assert results.problems.is_empty()


def test_commands_that_a_rollout_does_not_record_are_a_problem(tmp_path):
    rollout = write_rollout(tmp_path / "a.jsonl", 0, script("1", "tools.exec_command({})", None, "x"))
    assert "reads and searches may be too low" in benchlib.load(rollout).problems["message"][0]


@pytest.mark.parametrize(
    ("tier", "times"), [("priority", 2), ("fast", 2), ("default", 1), ("unheard-of", None)]
)
@pytest.mark.parametrize("after", [{"service_tier": "default"}, {}])
def test_a_request_is_priced_in_its_tier_of_service(tmp_path, tier, times, after):
    def settings(**given):
        return row(9, "event_msg", type="thread_settings_applied", thread_settings=given)

    rows = [history(5)[0], settings(service_tier=tier), count(9, 1, 1), settings(**after), count(9, 2, 1)]
    results = benchlib.load(write_rollout(tmp_path / "a.jsonl", 0, rows))
    one = (60 * 1.75 + 40 * 0.175 + 10 * 14) / 1e6
    assert results.trials["cost_usd"][0] == (times and pytest.approx(one * times + one))
    assert results.problems.height == (times is None)


def compress(path, suffix):
    module = {".zst": zstd, ".gz": gzip, ".xz": lzma}[suffix]
    packed = path.with_name(path.name + suffix)
    packed.write_bytes(module.compress(path.read_bytes()))
    return packed


@pytest.mark.parametrize("suffix", [".zst", ".gz", ".xz"])
@pytest.mark.parametrize("keeps_plain", [False, True])
def test_compressed_rollouts_count_once_like_plain_ones(tmp_path, suffix, keeps_plain):
    top = write_rollout(tmp_path / "with" / "top.jsonl", 0, history(5))
    rows = [*history(60), count(70, 7, 4)]
    child = write_rollout(
        top.with_name("child.jsonl"), 60, rows, parent_thread_id="top", forked_from_id="top"
    )
    packed = [compress(path, suffix) for path in (top, child)]
    for path in () if keeps_plain else (top, child):
        path.unlink()
    assert tokens(tmp_path) == tokens(packed[0]) == {"top": 770}
    run = import_transcripts(tmp_path, "{arm}", tmp_path / ".run")
    assert benchlib.load(run.folder).trials["tokens"].to_list() == [770]


def test_a_log_that_is_found_and_not_read_is_a_problem(tmp_path):
    good = write_rollout(tmp_path / "good.jsonl", 0, history(5))
    (tmp_path / "cut.jsonl.zst").write_bytes(zstd.compress(good.read_bytes())[:-9])
    (tmp_path / "other.jsonl.lz4").write_bytes(b"\x04\x22\x4d\x18")
    (tmp_path / "gone.jsonl").symlink_to("nowhere")
    (tmp_path / "good" / "subagents").mkdir(parents=True)
    (tmp_path / "good" / "subagents" / "agent-1.jsonl").write_text('{"type": "assis')
    open_database(tmp_path / "opencode.db", [*opencode_rows("ses_a"), {"table": "session_v3"}]).close()
    results = benchlib.load(tmp_path)
    unread = results.problems.filter(results.problems["message"].str.starts_with("skipped"))["file"]
    names = ["agent-1.jsonl", "cut.jsonl.zst", "gone.jsonl", "opencode.db", "other.jsonl.lz4"]
    assert (sorted(Path(file).name for file in unread), results.trials.height) == (names, 2)
    with pytest.raises(BenchlibError, match=r"agent-1\.jsonl: "):
        benchlib.load(tmp_path / "good")


def opencode_rows(session, began=1_790_000_000_000, finish="stop"):
    used = {"input": 60, "output": 7, "reasoning": 3, "cache": {"read": 40, "write": 5}}
    reply = {
        "role": "assistant",
        "modelID": "m",
        "time": {"created": began + 1000},
        "tokens": used,
        "finish": finish,
    }
    state = {"status": "completed", "input": {"command": "cat a.py"}, "output": "x = 1"}
    own = {"session_id": session, "time_created": began}
    return [
        {"table": "session", "id": session, "parent_id": None, "directory": "/repo", "version": "1", **own},
        {
            "table": "message",
            "id": f"{session}1",
            "data": {"role": "user", "time": {"created": began}},
            **own,
        },
        {"table": "message", "id": f"{session}2", "data": reply, **own},
        {"table": "part", "id": f"{session}3", "message_id": f"{session}2", **own}
        | {"data": {"type": "tool", "tool": "bash", "state": state}},
    ]


def open_database(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA journal_mode = WAL")
    for each in rows:
        fields = {name: json.dumps(value) if name == "data" else value for name, value in each.items()}
        connection.execute(f"CREATE TABLE IF NOT EXISTS {each['table']} ([{'], ['.join(fields)}])")
        connection.execute(
            f"INSERT INTO {each['table']} VALUES ({', '.join('?' * len(fields))})", [*fields.values()]
        )
    connection.commit()
    return connection


def test_a_database_is_read_while_it_is_being_written_and_is_left_as_it_was(tmp_path):
    path = tmp_path / "my #1 data?" / "opencode.db"
    rows = [*opencode_rows("ses_a"), *opencode_rows("ses_b", 1_790_000_100_000, "unknown")]
    with closing(open_database(path, rows)) as writer:
        writer.execute("DELETE FROM part")
        results = benchlib.load(path)
        assert results.timeline("ses_a").calls[0].result == "x = 1"
    columns = results.trials.select("status", *TOKENS, "cache_write_tokens", "bash_reads", "cost_usd")
    assert columns.rows() == [("ok", 60, 40, 10, 5, 1, None), ("error", 60, 40, 10, 5, 1, None)]

    before = path.read_bytes()
    assert tokens(path.parent) == {"ses_a": 115, "ses_b": 115}
    run = import_transcripts(tmp_path, "{arm}/opencode.db", tmp_path / ".run")
    assert benchlib.load(run.folder).trials.select("runner", "tokens").rows() == [("opencode", 115)] * 2
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_server_that_refuses_every_call_is_flagged(tmp_path):
    rows = opencode_rows("ses_a")
    rows[-1]["data"] |= {"tool": "graph_find", "state": {"status": "error", "error": "Not allowed."}}
    open_database(tmp_path / "opencode.db", rows).close()
    assert (
        'every call to the server "graph" failed: Not allowed.' in benchlib.load(tmp_path).problems["message"]
    )


def test_a_forked_opencode_session_does_not_count_its_copies(tmp_path):
    open_database(tmp_path / "opencode.db", [*opencode_rows("ses_a"), *opencode_rows("ses_b")]).close()
    assert sum(tokens(tmp_path).values()) == 115


def version_2_rows(session, content, began=1_790_000_500_000, parent=None):
    """A prompt and a reply of 100 tokens, in the shapes of OpenCode 2.2.5."""
    reply = {
        "model": {"id": "m"},
        "tokens": {"input": 90, "output": 10},
        "finish": "stop",
        "content": content,
    }
    rows = [
        {"table": "session_v2", "id": session, "parent_id": parent, "directory": "/repo", "version": "2"}
        | {"time_created": began}
    ]
    for seq, (kind, data) in enumerate([("user", {"text": "Where?"}), ("assistant", reply), ("idle", {})]):
        at = began + seq * 1000
        rows.append(
            {"table": "session_message", "id": f"{session}-{at}", "session_id": session, "type": kind}
            | {"seq": seq, "time_created": at, "data": data | {"time": {"created": at}}}
        )
    return rows


def used(name, text, arguments=None, **metadata):
    state = {
        "status": "completed",
        "input": arguments or {},
        "content": [{"text": text}],
        "metadata": metadata,
    }
    return {"type": "tool", "name": name, "state": state, "time": {"created": 1_790_000_501_000}}


def test_opencode_2s_calls_scripts_and_subagents_are_read(tmp_path):
    find = {"tool": "toy.find", "status": "completed", "input": {"query": "x"}}
    content = [
        used("read", "1: x", {"path": "/repo/a.py"}),
        used("shell", "b.py", {"command": "rg -l x"}),
        used("execute", json.dumps(["a.py\n1\tx"], indent=2), toolCalls=[find]),
        used("execute", "[]", toolCalls=[find | {"tool": "opencode.models"}]),
        used("subagent", "Found.", sessionID="ses_b"),
    ]
    rows = [*version_2_rows("ses_a", content), *version_2_rows("ses_b", [], 1_790_000_501_500, "ses_a")]
    open_database(tmp_path / "opencode.db", rows).close()
    assert tokens(tmp_path) == {"ses_a": 200}
    timeline = benchlib.load(tmp_path).timeline("ses_a")
    read, _, served, _, started = timeline.calls
    assert [call.kind for call in timeline.calls] == ["read", "search", "server", "other", "subagent"]
    assert (timeline.prompt, timeline.files_read(read), started.subagent) == ("Where?", ["a.py"], "ses_b")
    assert (served.tool, served.input, served.result) == ("mcp__toy__find", {"query": "x"}, "a.py\n1\tx")


def test_a_session_that_opencode_2_migrated_and_went_on_with_counts_once(tmp_path):
    copied, added = version_2_rows("ses_a", [], 1_790_000_000_000), version_2_rows("ses_a", [])[1:]
    orphan = version_2_rows("ses_c", [], 1_790_000_900_000, parent="ses_deleted")
    open_database(tmp_path / "opencode.db", [*opencode_rows("ses_a"), *copied, *added, *orphan]).close()
    assert tokens(tmp_path) == {"ses_a": 215, "ses_c": 100}


def test_another_database_is_refused(tmp_path):
    open_database(tmp_path / "other.db", [{"table": "notes"}]).close()
    with pytest.raises(BenchlibError, match=r"other\.db.*not OpenCode's database"):
        benchlib.load(tmp_path / "other.db")


@pytest.mark.parametrize(("agent", "path"), [("codex", "sessions"), ("opencode", "db-rows.jsonl")])
def test_the_recordings_equal_what_the_model_sent(shared, agent, path):
    folder = shared / "data" / "recordings-other" / agent
    # OpenCode's request for a title is in no log.
    sent = [
        each for each in json.loads((folder / "truth.json").read_text())["requests"] if each["who"] != "side"
    ]
    total = {
        name: sum(each[name] for each in sent)
        for name in ("input_incl_cached", "cached", "output_incl_reasoning")
    }
    whole, cached, output = total.values()
    results = benchlib.load(folder / path)
    expected = (whole - cached, cached, output, len(sent), sum(bool(each["tool"]) for each in sent))
    assert results.trials.select(*TOKENS, "turns", "calls").rows() == [expected]
    assert "find used 2x" in breakdown.summary(results)


@given(
    with_odd_values([*opencode_rows("ses_a")[:1], *version_2_rows("ses_a", [used("read", "x")])[1:]])
    | with_odd_values([row(0, "session_meta", id="a"), *history(5)])
    | with_odd_values(opencode_rows("ses_a"))
)
def test_odd_values_never_stop_a_log_from_loading(rows):
    content = "".join(f"{json.dumps(each)}\n" for each in rows).encode()
    log = parse("log", iter([content]), True)
    Rows().add("trial", Timeline.of([log]), Prices({}, {}))
    assert all(isinstance(message.thread, str) and message.usage.input >= 0 for message in log.messages)
