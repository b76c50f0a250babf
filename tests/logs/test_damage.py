"""Good input, once cut, damaged or reordered, gives a sound result or a clear error.

Logs, text tables, answers, panes and fenced envelopes have such a test beside their others.
"""

import io
import json
from contextlib import suppress

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchlib
from benchlib import BenchlibError
from benchlib.frames.spreadsheets import NotANumber, read_number
from benchlib.logs.call_kinds import files_read, programs_run, shell_kind
from benchlib.matching.allocations import read_allocations
from benchlib.matching.envelope import read_answer, read_sections
from benchlib.matching.named_ranges import listed_places
from tests.frames.test_scorecards import EXPLORER, MCP
from tests.frames.test_tables import CLEAN
from tests.logs.test_window import END, START, answering_window, turn
from tests.matching.test_allocations import LINE
from tests.matching.test_envelope import RESPONSE
from tests.matching.test_responses import GROUPED, NESTED, PRESETS
from tests.support.damage import damaged, with_odd_values
from tests.support.logs import ask, reply, write_log

NODE = "**Location:** src/a.py:3\n\n3\tdef f():\n4\t    pass\n- g (function) - src/b.py:9\n"
PLACES = "- `src/a.py:12` **run()**\n1. /tree/src/a.py:3-9\nCalled by `run` in b.go, line 12.\n"
SCRIPT = (
    "cd src && sed -n '1,9p' \"a b.py\" | head -n 3\ncat <<EOF > x\ncat y\nEOF\nsh -c 'git show HEAD:a'\n"
)


def as_parquet(text):
    file = io.BytesIO()
    pl.read_csv(text.encode()).write_parquet(file)
    return file.getvalue()


@given(st.sampled_from([RESPONSE, NODE, GROUPED, NESTED]).flatmap(damaged))
def test_a_response_by_every_presets_rules(text):
    frame = benchlib.parse_envelope(text)
    assert frame["chars"].sum() <= len(text)
    for preset in PRESETS:
        assert all(section.path for section in read_sections(text, preset.envelope))
        for probe in preset.probe.values():
            hits = read_answer(text, probe, preset.envelope, "/tree")
            assert all(hit.path or hit.symbol or hit.line for hit in hits)


@given(damaged(PLACES))
def test_listed_places(text):
    assert all(hit.path or hit.symbol for hit in listed_places(text, {"src/a.py", "b.go"}, "/tree"))


@given(damaged(SCRIPT))
def test_a_shell_script(text):
    assert (shell_kind(text) == "shell") <= (not files_read(text))
    assert files_read(text) == [] or programs_run(text)


@given(damaged(LINE * 2) | with_odd_values(json.loads(LINE)).map(json.dumps))
def test_a_diagnostic(text):
    files = [file for allocation in read_allocations(text) for file in allocation.files]
    assert all(file.unspent is None or file.unspent >= 0 for file in files)


@given(
    st.sampled_from(["1,234.5", "-7.8e3 %", "$0.25", '="12"']).flatmap(damaged),
    st.sampled_from([*".,", None]),
)
def test_a_cell(cell, mark):
    with suppress(NotANumber):
        assert abs(read_number(cell, mark, ["$"])) < float("inf")


@given(st.sampled_from([MCP.encode(), EXPLORER.encode("utf-16")]).flatmap(damaged))
@pytest.mark.slow
def test_a_scorecards_file(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "go-mcp.md"
    path.write_bytes(content)
    results = benchlib.load(path)
    assert results.answers.height == 12 or results.problems.height or not results.trials["counted"].item()


@given(damaged(as_parquet(CLEAN)))
def test_a_parquet_file(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "damaged.parquet"
    path.write_bytes(content)
    with suppress(BenchlibError):
        assert benchlib.load(path).trials["arm"].null_count() == 0


def test_a_lost_token_count_is_a_problem(tmp_path):
    log = write_log(tmp_path / "s1.jsonl", [ask(), reply("m1", "Done.", tokens=(None, 5))])
    assert "m1 lacks a token count" in benchlib.load(log).problems["message"].item()


TOKENS = st.none() | st.integers(0, 9000)
TURNS = st.builds(
    turn,
    st.none() | st.integers(0, 60),
    st.sampled_from([START, END, START + END, END + START, START[:12], ""]),
    TOKENS,
    TOKENS,
    st.integers(0, 3),
    st.sampled_from(["main", "a"]),
)


@given(st.lists(TURNS, max_size=8))
def test_turns_in_any_order(turns):
    window = answering_window(turns)
    assert all(figure is None or figure >= 0 for figure in window)
    assert (window[2] or 0) <= sum(len(calls) for _, calls in turns)
