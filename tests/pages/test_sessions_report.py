"""What the sessions report says about each server."""

import re

import polars as pl
import pytest

import benchlib
from benchlib.pages.export import write_reports
from tests.support.log_counts import count_by_server
from tests.support.logs import EXPLORE, ask, record, reply, result_of, session, streamed, use, write_log

pytestmark = pytest.mark.slow


def markdown(logs, out, public=False):
    return write_reports(logs, public=public, out=out).with_suffix(".md").read_text()


def test_a_warm_up_counts_only_in_the_spending(tmp_path):
    write_log(tmp_path / "logs/s1.jsonl", session(tool=EXPLORE))
    write_log(tmp_path / "logs/agent-a.jsonl", [reply("m", session="s2", isSidechain=True, agentId="a")])
    text = markdown(tmp_path / "logs", tmp_path / "out", public=True)
    assert "codegraph was called in 1 session" in text and "The logs do not say which others had it" in text
    assert "Median calls in a session: 1 (" in text
    assert "210 tokens" in text and "never got a reply, left out of all but the spending: 1" in text


def request(name, *blocks, read, written):
    usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return reply(name, *blocks, tokens=(0, 100), usage=usage)


def test_a_servers_section_has_the_figures_worked_out_by_hand(tmp_path):
    """The model charges $3.75 for a million tokens written to the cache, and $0.30 for a million read."""
    definition = {"name": "mcp__graph__find", "schema": "d" * 29_998}
    records = [
        record("attachment", attachment={"type": "prompt_snapshot", "tools": [definition]}),
        ask(),
        request("m1", use("c1", "mcp__graph__find", query="SECRET"), read=0, written=20_000),
        result_of("c1", "x" * 300_000),
        # The result adds 100,000 tokens to the 100 of the call.
        request("m2", use("c2", "Read", file_path="/src/app/a.py"), read=20_000, written=100_100),
        result_of("c2"),
        request("m3", use("c3", "Grep", pattern="pay"), read=120_100, written=100),
        result_of("c3"),
        # The context is compacted, so this request no longer carries the result.
        request("m4", "Done.", read=0, written=21_000),
    ]
    write_log(tmp_path / "logs/s1.jsonl", records)
    write_log(tmp_path / "logs/s2.jsonl", streamed(session("s2"), {"graph": "failed"}, name="s2"))
    failing = [
        ask(),
        reply("n", use("f", "mcp__other__find")),
        result_of("f", "SECRET timed out", is_error=True),
    ]
    write_log(tmp_path / "logs/s3.jsonl", streamed(failing, {"other": "connected"}, name="s3"))
    offered = {"type": "deferred_tools_delta", "addedNames": ["mcp__other__find", "mcp__mail__authenticate"]}
    write_log(
        tmp_path / "logs/s4.jsonl", [record("attachment", session="s4", attachment=offered), *session("s4")]
    )

    text = markdown(tmp_path / "logs", tmp_path / "out")
    assert "graph was called in 1 of 1 session in which it was connected" in text
    assert "other in 1 of 2" in text and "mail" not in text
    assert r"| Results | 100,000 | 200,000 | \$0.41 |" in text  # 0.375 + 0.03
    assert r"| Tool definitions | 10,000 | 40,000 | \$0.081 |" in text  # Written twice and read twice.
    assert "| `find(query='SECRET')` | `Read(file_path='a.py')`; `Grep(pattern='pay')` |" in text
    assert "| The call timed out | 1 | `find` (1 of 1) | `find()` → SECRET timed out |" in text

    public = markdown(tmp_path / "logs", tmp_path / "public", public=True)
    assert "| The call timed out | 1 |" in public and "SECRET" not in public and "a.py" not in public


def test_the_counts_for_public_logs_agree_with_an_independent_script(shared, tmp_path):
    logs = shared / "data/public"
    text, expected = markdown(logs, tmp_path), count_by_server(logs)
    results = benchlib.load(logs)
    # The script knows no shell commands, so those fallbacks are added to its count.
    followed = results.steps.join(
        results.calls, left_on=["trial", "next_call_id"], right_on=["trial", "call_id"]
    )
    through_bash = followed.filter(tool="Bash").unique(["trial", "next_call_id"])
    through_bash = through_bash.select("trial", "call_id").join(results.calls, on=["trial", "call_id"])

    assert len(expected) == 6
    for server, counts in expected.items():
        row = re.search(rf"\| {server} \| \D*(\d+) \| (\d+) \| \d+ \| (\d+) \| (\d+) \| (\d+) \|", text)
        fallbacks = counts["fallbacks"] + through_bash.filter(pl.col("server") == server).height
        assert list(map(int, row.groups())) == [
            *(counts[name] for name in ("connected", "used", "calls", "failed")),
            fallbacks,
        ], server
    assert "sense was called in 8 of 8 sessions" in text
    assert (expected["serena"]["missing_argument"], expected["serena"]["no_such_tool"]) == (6, 5)
    assert "| An argument is missing | 6 | `find_symbol` (6 of 60) |" in text
    assert "| The tool does not exist | 5 |" in text
