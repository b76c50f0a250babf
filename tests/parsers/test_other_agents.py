"""Codex's rollouts and OpenCode's database, as anyone's logs."""

import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given

import benchlib
from benchlib.analysis.loading.rows import Rows
from benchlib.execution.importing import import_transcripts
from benchlib.parsers.transcripts.formats import format_of
from benchlib.parsers.transcripts.prices import Prices
from benchlib.parsers.transcripts.timeline import Timeline
from benchlib.reporting.terminal import breakdown
from benchlib.study.errors import BenchlibError
from tests.support.damage import with_odd_values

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
    with_odd_values([row(0, "session_meta", id="a"), *history(5)]) | with_odd_values(opencode_rows("ses_a"))
)
def test_odd_values_never_stop_a_log_from_loading(rows):
    content = "".join(f"{json.dumps(each)}\n" for each in rows).encode()
    log = format_of(content).read("log", [content], True, None)
    Rows().add("trial", Timeline.of([log]), Prices({}, {}))
    assert all(isinstance(message.thread, str) and message.usage.input >= 0 for message in log.messages)
