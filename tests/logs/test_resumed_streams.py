"""A session that was resumed has several streams, each of which shows only a part of it."""

import pytest

import benchlib
from tests.support.logs import ask, ending, reply, session, streamed, write_log

LATER = [ask(second=60), reply("m3", "More.", second=63, tokens=(5, 30))]
OWN = {"usage": {"input_tokens": 5, "output_tokens": 30}, "duration_ms": 3000}
FIRST = [*streamed(session()), ending(usage={"input_tokens": 30, "output_tokens": 120}, result_index=0)]
SECOND = [*streamed(LATER), ending(0.6, (35, 150), result_index=0, **OWN)]


def totals(folder, *columns):
    return benchlib.load(folder).trials.select("input_tokens", "output_tokens", "duration_s", *columns).rows()


@pytest.mark.parametrize("files", [[FIRST + SECOND], [FIRST, SECOND], [SECOND, FIRST]])
def test_totals_that_go_on_from_an_earlier_stream_are_counted_once(tmp_path, files):
    for number, records in enumerate(files):
        write_log(tmp_path / f"{number}.jsonl", records)
    assert totals(tmp_path, "cost_usd") == [(35, 150, 8, 0.6)]


def test_an_old_clients_totals_are_added_however_much_its_subagents_used(tmp_path):
    records = [*streamed(session()), ending(), *streamed(LATER), ending(1, (100, 400), **OWN)]
    assert totals(write_log(tmp_path / "both.jsonl", records), "cost_usd") == [(130, 520, 8, 1.5)]


def test_an_invocation_that_started_from_zero_is_added(tmp_path):
    subagent = streamed([reply("m4", "Found.", tokens=(95, 370), parent_tool_use_id="c9")])[1:]
    last = ending(1, (100, 400), result_index=0, **OWN)
    same_session = [*FIRST, *streamed(LATER), *subagent, last]
    another_session = [*FIRST, *streamed(LATER, name="s2"), last | {"session_id": "s2"}]
    for records in (same_session, another_session):
        assert totals(write_log(tmp_path / "both.jsonl", records), "cost_usd") == [(130, 520, 8, 1.5)]


@pytest.mark.parametrize("stream", [FIRST, SECOND, SECOND[-1:]], ids=["first", "second", "result only"])
def test_the_sessions_own_log_stands_where_a_stream_shows_only_a_part(tmp_path, stream):
    write_log(tmp_path / "s1.jsonl", session() + LATER)
    write_log(tmp_path / "stream.jsonl", stream)
    assert totals(tmp_path, "status") == [(35, 150, 8, "ok")]
