"""`benchlib.load` on logs written by hand: how they are saved, damaged, split and copied."""

import json
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import benchlib
from benchlib.commands.support import breakdown
from benchlib.frames import frame_schema, log_workers
from benchlib.logs import claude_records as log_records
from benchlib.logs import log_bytes
from benchlib.system.errors import BenchlibError
from tests.support.damage import places_in
from tests.support.logs import (
    EXPLORE,
    ask,
    ending,
    record,
    reply,
    response,
    result_of,
    session,
    streamed,
    text_of,
    use,
    write_log,
)


@pytest.fixture
def load(tmp_path):
    return lambda records, **globs: benchlib.load(write_log(tmp_path / "s1.jsonl", records), **globs)


def only(frame, *columns):
    return frame.select(columns).rows()[0] if frame.height == 1 else frame


def test_a_session(load):
    results = load(session())
    columns = (
        "trial",
        "target",
        "status",
        "counted",
        "duration_s",
        "tokens",
        "context_tokens",
        "turns",
        "reads",
    )
    assert only(results.trials, *columns) == ("s1", "app", "ok", True, 5, 150, 90, 2, 1)
    assert results.trials["cost_usd"][0] == pytest.approx((30 * 3 + 120 * 15) / 1e6)
    assert only(results.calls, "seq", "message_id", "kind", "duration_s", "result_chars") == (
        1,
        "s1-m1",
        "read",
        1,
        2,
    )
    assert only(results.trials, "led_with_server", "envelope_chars", "score") == (False, None, None)
    assert {name: dict(frame.schema) for name, frame in results.frames.items()} == {
        name: frame_schema.dtypes(name) for name in frame_schema.FRAMES
    }


def test_a_message_in_interleaved_lines_counts_once_at_its_largest(load):
    results = load(
        [
            reply("a", "One.", tokens=(3, 1)),
            reply("b", use("c2", "Glob"), tokens=(5, 9), isSidechain=True, agentId="x"),
            reply("a", use("c1", "Read"), tokens=(3, 80)),
            reply("a", use("c1", "Read"), tokens=(3, 1)),
            record("progress", data=reply("copy", use("c3", "Read"))),
        ]
    )
    assert results.messages.select("thread", "input_tokens", "output_tokens").rows() == [
        ("main", 3, 80),
        ("x", 5, 9),
    ]
    assert only(results.trials, "calls", "subagent_calls", "status") == (2, 1, "incomplete")


def test_reads_and_searches_through_bash_are_counted_and_told_apart(load):
    commands = ["sed -n 1,9p /src/app/a.py", "rg main", "make"]
    calls = [use(f"c{number}", "Bash", command=command) for number, command in enumerate(commands)]
    results = load([reply("m", use("t", "ToolSearch"), use("e", EXPLORE), use("g", "Grep"), *calls)])
    columns = ("reads", "bash_reads", "searches", "bash_searches", "led_with_server")
    assert only(results.trials, *columns) == (1, 1, 2, 1, True)
    timeline = results.timeline("s1")
    assert [path for call in timeline.calls for path in timeline.files_read(call)] == ["a.py"]


def test_time_spent_waiting_for_a_person_or_a_retry_is_not_the_sessions(load):
    retry = record("system", 3601, subtype="api_error", retryInMs=2000)
    later = [ask("And then?", 3600), retry, reply("m3", "Done.", second=3610), ask("/exit", 9000)]
    assert only(load(session() + later).trials, "duration_s", "waited_s", "status") == (13, 2, "ok")


def test_time_spent_answering_the_agents_question_is_not_the_sessions(load):
    asked = [ask(), reply("m1", use("c", "AskUserQuestion")), result_of("c", second=3601)]
    assert load([*asked, reply("m2", "Done.", second=3604)]).trials["duration_s"].to_list() == [4]


def test_a_placeholder_output_count_in_a_session_is_a_lower_bound(load):
    results = load([reply("m", "word " * 3000, tokens=(10, 20))])
    assert only(results.trials, "output_tokens", "output_is_lower_bound") == (20, True)
    assert "lower bound" in results.problems["message"][0]


def test_an_unpriced_model_has_tokens_and_no_cost(load):
    results = load([reply("m", "Hi.", model="home-made")])
    assert only(results.trials, "tokens", "cost_usd") == (60, None)
    assert "home-made" in results.problems["message"][0]


@pytest.mark.parametrize(
    ("endings", "expected"),
    [
        ([ending()], ("ok", 120, 0.5)),
        ([ending(result_index=0), ending(0.7, (30, 200), result_index=1)], ("ok", 200, 0.7)),
        ([ending(result_index=0), ending(0.25, (30, 200), result_index=0)], ("ok", 320, 0.75)),
        ([ending(), ending()], ("ok", 240, 1)),
        (
            [ending(), ending(0, is_error=True, subtype="error_during_execution", modelUsage={})],
            ("ok", 120, 0.5),
        ),
        ([ending(is_error=True, subtype="error_max_turns")], ("capped", 120, 0.5)),
        ([ending(is_error=True, result="API Error")], ("error", 120, 0.5)),
        ([ending(model="home-made", basis="unknown")], ("ok", 120, None)),
        ([ending(modelUsage=None, usage={"input_tokens": 30, "output_tokens": 99})], ("ok", 99, 0.5)),
        ([], ("incomplete", None, None)),
    ],
)
def test_a_streams_totals_come_from_its_results(load, endings, expected):
    results = load(streamed(session()) + endings)
    assert only(results.trials, "status", "output_tokens", "cost_usd") == expected
    assert results.messages["output_tokens"].to_list() == [None, None]


def test_a_stream_cut_in_its_second_invocation_keeps_both_parts(load):
    results = load([*streamed(session()), ending(), *streamed([reply("m3", "More.", tokens=(1000, 9))])])
    assert only(results.trials, "status", "input_tokens", "output_is_lower_bound") == (
        "incomplete",
        1030,
        True,
    )


def test_a_session_resumed_after_its_stream_keeps_its_later_subagents(tmp_path):
    def subagent(name, second):
        return reply(name, second=second, isSidechain=True, agentId=name)

    *begun, answer = session()
    later = [ask(second=60), reply("m8", second=61), subagent("later", 62)]
    write_log(tmp_path / "s1.jsonl", [*begun, subagent("covered", 3), answer, *later])
    write_log(tmp_path / "stream.jsonl", [*streamed(session()), ending(tokens=(40, 170))])
    assert benchlib.load(tmp_path).trials.select("input_tokens", "output_tokens").rows() == [(60, 270)]


def test_a_late_server_is_known_by_its_tools_spelling(load):
    records = streamed(session(tool="mcp__plugin_x_graph__find"), {"plugin:x:graph": "pending"})
    assert load([*records, ending()]).problems.is_empty()


def test_a_server_that_never_connected_is_a_problem(load):
    results = load([*streamed(session(tool=EXPLORE), {"codegraph": "pending", "other": "failed"}), ending()])
    assert results.problems["message"].to_list() == ['the server "other" was failed, and was never called']


def test_shares_count_a_file_each_time_it_is_delivered(load):
    delivered = response(a=[1, 2], gen=[1, 2], b=[7]) + response(a=[1, 2])
    results = load(session(tool=EXPLORE, content=delivered), answer=["a.py", "lost/**"], generated="gen.*")
    sizes = [len(response(a=[1, 2])), len(response(gen=[1, 2]))]
    assert only(results.trials, "envelope_chars", "answer_share", "generated_share", "answers_missed") == (
        len(delivered),
        2 * sizes[0] / len(delivered),
        sizes[1] / len(delivered),
        1,
    )
    assert results.sections["render"].to_list() == [None, None, "clusters", None]


def test_parse_envelope_reads_a_response_saved_on_windows():
    text = response(a=[1, 2], b=[5])
    assert_frame_equal(
        benchlib.parse_envelope("\ufeff" + text.replace("\n", "\r\n")), benchlib.parse_envelope(text)
    )
    assert benchlib.parse_envelope("Nothing found.").shape == (0, 5)


STREAM = [*streamed(session(content="naïve \u2028 日本語 🎉")), ending()]
SAVED = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "unmarked utf-16": lambda text: text.encode("utf-16-be"),
    "blank lines, no last newline": lambda text: text.replace("\n", "\n\n").rstrip().encode(),
    "stderr": lambda text: (
        "Warning: no stdin\n" + text.replace("\n", "\n[debug] 42\nretrying... ", 2)
    ).encode(),
    "one array": lambda _: json.dumps(STREAM).encode(),
    "indented array": lambda _: json.dumps(STREAM, indent=2).encode(),
    "through jq": lambda _: "\n".join(json.dumps(each, indent=2) for each in STREAM).encode(),
    "unknown records": lambda text: ('{"type": "new", "message": 7, "version": [1]}\n' + text).encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_log_reads_the_same_however_it_was_saved(load, tmp_path, way):
    clean = load(STREAM)
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "output.txt").write_bytes(SAVED[way](text_of(STREAM)))
    saved = benchlib.load(tmp_path / "saved")
    for name in ("trials", "messages", "calls"):
        assert_frame_equal(saved.frames[name], clean.frames[name])
    assert saved.problems["line"].to_list() == ([1, 3, 4, 5, 6] if way == "stderr" else [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_damaged_lines_are_numbered_across_blocks(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(log_bytes, "_BLOCK_BYTES", 300)
    for module in (log_bytes, log_records):
        monkeypatch.setattr(module, "MAX_LINE_BYTES", 9000)
    first, *rest = text_of(session()).splitlines()
    wrong = json.dumps(reply("m9", tokens=(-1, "many")))
    lines = [first, "\0" * 40, rest[0][:50] + rest[0], wrong, "[" * 5000, "x" * 20_000, *rest[1:], first[:30]]
    (tmp_path / "s1.jsonl").write_text("\n".join(lines), encoding)
    results = benchlib.load(tmp_path / "s1.jsonl")
    assert only(results.trials, "tokens", "calls") == (150, 1)
    problems = dict(results.problems.select("line", "message").rows())
    assert list(problems) == [2, 3, 4, 5, 6, 9]
    assert "nested" in problems[5]
    assert "longer than the limit" in problems[6]


@pytest.mark.parametrize(
    "content", [b"", b"\n", b"Hello\n", b'{"name": "x"}\n', b'{"type": "summary"}', b"[1]", bytes(range(256))]
)
def test_a_file_that_is_no_log_says_so(tmp_path, content):
    (tmp_path / "file.jsonl").write_bytes(content)
    with pytest.raises(BenchlibError, match=r"file\.jsonl is no Claude Code log"):
        benchlib.load(tmp_path / "file.jsonl")
    with pytest.raises(BenchlibError, match="holds no Claude Code log"):
        benchlib.load(tmp_path)


def write_configuration(folder):
    """Subagents as three generations of the client keep them, and a fork in another project."""
    projects = folder / "projects"
    start = reply("m1", use("c1", "Task", prompt="Look around.", subagent_type="Explore"))
    inside = [ask("Look around.", 2, uuid="u1"), reply("m2", use("c2", "Grep"), second=3, parentUuid="u1")]
    end = [result_of("c1", second=4), reply("m3", "Found it.", second=5)]

    def renamed(name, records, **fields):
        text = json.dumps([each | {"sessionId": name} | fields for each in records])
        for old in ("m1", "m2", "m3"):
            text = text.replace(f'"{old}"', f'"{name}-{old}"')
        return json.loads(text)

    for name, subagent in (
        ("one", None),
        ("two", "agent-ab12cd34"),
        ("three", "three/subagents/deep/agent-1"),
    ):
        own = renamed(name, inside, isSidechain=True, **({"agentId": "a1"} if subagent else {}))
        main = renamed(name, [ask(), start]) + ([] if subagent else own) + renamed(name, end)
        write_log(projects / name / f"{name}.jsonl", main)
        if subagent:
            write_log(projects / name / f"{subagent}.jsonl", own)
    write_log(projects / "three/three/subagents/deep/journal.jsonl", [{"type": "started"}])
    fork = [*renamed("three", [ask(), start, *end]), ask("Again?", 60), reply("fork-m4", "Yes.", second=62)]
    write_log(projects / "elsewhere" / "fork.jsonl", [each | {"sessionId": "fork"} for each in fork])
    write_log(folder / "run.json", [{"made_by": "another program"}])
    write_log(folder / "history.jsonl", [{"display": "hello", "sessionId": "one"}])
    return folder


def test_a_configuration_folder(tmp_path):
    results = benchlib.load(write_configuration(tmp_path))
    figures = results.trials.select("trial", "turns", "calls", "subagent_calls", "duration_s")
    assert sorted(figures.rows()) == [
        ("fork", 1, 0, 0, 2),
        *((name, 3, 2, 1, 5) for name in ("one", "three", "two")),
    ]
    assert results.problems.is_empty()


@pytest.mark.parametrize("name", ["one", "two", "three"])
def test_a_session_brings_its_subagents_and_nests_them(tmp_path, name):
    timeline = benchlib.load(write_configuration(tmp_path) / "projects" / name / f"{name}.jsonl").timeline(
        name
    )
    call, answer = timeline.steps()
    assert (timeline.prompt, call.result, answer.text) == ("How does it work?", "ok", timeline.final_text)
    assert [step.tool for step in timeline.steps(call.subagent)] == ["Grep"]


@pytest.mark.parametrize("worker", ["works", "dies", "is missing"])
def test_workers_give_the_same_frames_even_if_they_fail(tmp_path, monkeypatch, worker):
    folder = write_configuration(tmp_path / "logs")
    alone = benchlib.load(folder)
    if worker != "works":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    if worker == "dies":
        (tmp_path / "python").write_text("#!/bin/sh\necho half a message\n")
        (tmp_path / "python").chmod(0o755)
    monkeypatch.setattr(log_workers, "_most_processes", lambda: 3)
    monkeypatch.setattr(log_workers, "MIN_BYTES_PER_PROCESS", 1)
    # The parent takes no batch, so that all are left to the workers.
    monkeypatch.setattr(log_workers, "work", lambda *_: ())
    if worker == "works":
        monkeypatch.delattr(log_workers, "read_groups")
    for name, frame in benchlib.load(folder).frames.items():
        assert_frame_equal(frame, alone.frames[name])


def test_polars_loads_while_the_workers_are_busy(tmp_path):
    code = """
import sys, benchlib
from benchlib.frames import log_workers
log_workers.MIN_BYTES_PER_PROCESS, log_workers._most_processes = 1, lambda: 2
print("polars" in sys.modules)
log_workers.work = lambda *_: print("polars" in sys.modules) or ()
benchlib.load(sys.argv[1])
"""
    printed = subprocess.check_output([sys.executable, "-c", code, write_configuration(tmp_path)], text=True)
    assert printed.split()[:2] == ["False", "True"]


def test_reading_logs_imports_no_other_heavy_library(tmp_path):
    code = "import sys, benchlib; benchlib.load(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, write_log(tmp_path / "s.jsonl", session())])
    assert not {b"pydantic", b"scipy", b"pandas", b"numpy", b"pyarrow"} & set(loaded.split())


def test_frames_go_to_pandas_parquet_and_csv(load, tmp_path):
    results = load(session(tool="=cmd()\ud83d", content="a\ud83d"))
    assert results.timeline("s1").calls[0].result == "a\ufffd"
    assert results.to_pandas()["trials"]["tokens"].tolist() == [150]
    assert_frame_equal(pl.read_parquet(results.to_parquet(tmp_path / "out") / "calls.parquet"), results.calls)
    assert pl.read_csv(results.to_csv(tmp_path / "out") / "calls.csv")["tool"].to_list() == ["'=cmd()\ufffd"]


def test_filtering_trials_keeps_the_problems_of_the_whole_run():
    trials = [
        {"trial": f"{target}/q/new/1.1", "target": target, "arm": "new"} for target in ("c", "c++", "go")
    ]
    kept = [(None, "arm new: the client was cut off"), ("/run/trials/go/q/new/1.1/log", "damaged")]
    gone = [(None, "the answer of c++/q matches no file"), ("/run/trials/c/q/new/1.1/log", "damaged")]
    problems = [{"file": file, "message": message} for file, message in kept + gone]
    frames = {"trials": trials, "problems": problems}
    results = benchlib.Results("/run", **{name: frame_schema.frame(name, frames[name]) for name in frames})
    assert results.with_trials(results.trials.filter(target="go")).problems["file", "message"].rows() == kept


def test_a_notebook_shows_a_logs_text_as_text(load):
    shown = load([reply("m", "Hi.", model="<img src=x>")])._repr_html_()
    assert "&lt;img" in shown
    assert "<img" not in shown


SUBAGENT = [
    reply("m5", use("c5", "Agent", prompt="Go"), use("c6", "Bash", command="cat a"), isSidechain=True)
]
WHOLE = session(tool=EXPLORE, content=response(a=[1])) + SUBAGENT + streamed(session("s2")) + [ending()]
ODD = st.sampled_from(
    [None, True, -1, 1.5, 10**30, "", "x", "\ud800", [], [1], {}, "0001-01-01T00:00:00+05:00"]
)


@given(st.permutations(WHOLE), st.data())
@pytest.mark.slow
def test_any_damage_gives_frames_or_a_clear_error(tmp_path_factory, records, data):
    records = json.loads(json.dumps(records))
    places = list(places_in(records))
    for place in data.draw(st.lists(st.integers(0, len(places) - 1), max_size=25)):
        holder, key = places[place]
        holder[key] = data.draw(ODD)
    content = bytearray("\n".join(map(json.dumps, records)).encode())
    for place in data.draw(st.lists(st.integers(0, len(content)), max_size=3)):
        content[place : place + data.draw(st.integers(0, 400))] = data.draw(st.binary(max_size=4))
    path = tmp_path_factory.mktemp("damaged") / "log.jsonl"
    path.write_bytes(content)
    try:
        results = benchlib.load(path, answer="a.py")
    except BenchlibError:
        return
    assert results.trials["calls"].sum() == results.calls.height
    assert breakdown.summary(results).splitlines()[-1].startswith("VERDICT")
    assert json.loads(breakdown.as_json(results))["trials"]


@given(st.permutations(session() + SUBAGENT))
def test_the_order_of_lines_changes_no_total(tmp_path_factory, records):
    results = benchlib.load(write_log(tmp_path_factory.mktemp("shuffled") / "s1.jsonl", records))
    assert only(results.trials, "tokens", "calls") == (210, 3)
    assert results.calls["result_chars"].sum() == 2
