"""Tokens and time that a plain sum of a log's messages would get wrong."""

import pytest

import benchlib
from tests.support.logs import (
    EXPLORE,
    ask,
    ending,
    record,
    reply,
    result_of,
    session,
    streamed,
    use,
    write_log,
)


@pytest.fixture
def load(tmp_path):
    def load(records, *columns):
        results = benchlib.load(write_log(tmp_path / "s1.jsonl", records))
        return results.trials.select(columns).row(0), " ".join(results.problems["message"])

    return load


def counts(kind, tokens_in, tokens_out, **fields):
    return {"type": kind, "input_tokens": tokens_in, "output_tokens": tokens_out, **fields}


@pytest.mark.parametrize(
    ("other", "cost"),
    [
        (counts("advisor_message", 50_000, 2000, model="claude-opus-4-7"), 0.25 + 0.05),
        (counts("compaction", 50_000, 2000), 0.15 + 0.03),
    ],
)
def test_requests_inside_a_message_are_billed_at_their_own_models_price(load, other, cost):
    usage = {"iterations": [counts("message", 9000, 400), other, counts("message", 11_000, 600)]}
    lines = [reply("m1", text, tokens=(20_000, 1000), usage=usage) for text in ("One line.", "Another.")]
    figures, problems = load([ask(), *lines], "tokens", "context_tokens", "model", "cost_usd")
    assert figures == (73_000, 11_600, "claude-sonnet-4-5", pytest.approx(0.06 + 0.015 + cost))
    assert not problems


def test_fast_mode_has_its_own_price_or_none(load):
    def replies(model):
        speeds = ("fast", "standard")
        return [reply(s, "Hi.", tokens=(10_000, 1000), model=model, usage={"speed": s}) for s in speeds]

    assert load(replies("claude-opus-4-7-20260416"), "cost_usd") == ((pytest.approx(7 * 0.075),), "")
    figures, problems = load(replies("claude-sonnet-4-5"), "cost_usd")
    assert figures == (None,) and '"claude-sonnet-4-5-fast" has no price' in problems


SUBAGENT = [
    reply("a1", use("ac1", "Grep", pattern="x"), second=2, tokens=(1000, 40)),
    result_of("ac1", second=3),
    reply("a2", "Found.", second=4, tokens=(2000, 60)),
]


def with_a_subagent(*between):
    progress = [
        record("progress", data={"type": "agent_progress", "agentId": "a7", "message": m}) for m in between
    ]
    done = result_of("c1", second=4, toolUseResult={"agentId": "a7"})
    other = record("progress", data={"type": "bash_progress", "message": "Running"})
    return [ask(), reply("m1", use("c1", "Task", prompt="Go.")), *progress, other, done, reply("m2", "Yes.")]


def test_a_subagent_whose_file_is_absent_is_counted_from_progress_records_and_named(load, tmp_path):
    columns = ("calls", "subagent_calls", "tokens")
    for progress, expected in ((SUBAGENT[:2], (2, 1, 1160)), ([], (1, 0, 120))):
        figures, problems = load(with_a_subagent(*progress), *columns)
        assert figures == expected and "subagent a7 is absent" in problems

    own_file = [each | {"isSidechain": True, "agentId": "a7"} for each in SUBAGENT]
    write_log(tmp_path / "s1/subagents/agent-a7.jsonl", own_file)
    assert load(with_a_subagent(*SUBAGENT[:2]), *columns) == ((2, 1, 3220), "")


def test_compaction_is_counted_from_the_clients_closing_totals_or_named(load):
    records = session()
    records.insert(3, record("system", 3, subtype="compact_boundary", uuid="b1"))
    totals = record(
        "cost-state", modelUsage={"claude-sonnet-4-5[1m]": {"inputTokens": 5030, "outputTokens": 420}}
    )

    assert load([*records, totals], "input_tokens", "output_tokens", "context_tokens") == (
        (5030, 420, 90),
        "",
    )
    for unfinished in (records, [*records[:3], totals, *records[3:]]):
        figures, problems = load(unfinished, "tokens")
        assert figures == (150,) and "compacted" in problems


def test_a_resumed_stream_read_alone_has_only_its_own_tokens_or_says_so(load):
    stream = streamed([reply("m3", "More.", tokens=(5, 30))])
    totals = ending(0.6, (35, 150), result_index=0, usage={"input_tokens": 5, "output_tokens": 30})
    own = {"model_usage_since_last_result": ending(0.1, (5, 30))["modelUsage"]}

    assert load([*stream, totals | own], "tokens", "cost_usd") == ((35, pytest.approx(0.1)), "")
    assert "resumed" in load([*stream, totals], "tokens")[1]
    first = [
        *streamed(session()),
        ending(result_index=0, model_usage_since_last_result=ending()["modelUsage"]),
    ]
    assert load([*first, *stream, totals | own], "tokens", "cost_usd") == ((185, pytest.approx(0.6)), "")


@pytest.mark.parametrize(
    ("tool", "seconds", "result", "worked"),
    [
        ("Bash", 100, {"permissionDecision": {"decision": "accept", "source": "user_temporary"}}, 4),
        ("Bash", 100, {"permissionDecision": {"decision": "accept", "source": "config"}}, 104),
        ("Bash", 100, {"content": "The user doesn't want to proceed with this tool use."}, 4),
        ("Edit", 100, {}, 4),
        ("Edit", 1, {}, 5),
        ("Bash", 8 * 3600, {}, 4),
        ("Task", 3600, {}, 3604),
    ],
)
def test_waiting_for_a_person_or_asleep_is_not_work(load, tool, seconds, result, worked):
    results = [result_of(call, second=1 + seconds, **result) for call in ("c1", "c2")]
    records = [
        ask(),
        reply("m1", use("c1", tool), use("c2", tool)),
        *results,
        reply("m2", "Done.", second=4 + seconds),
    ]
    assert load(records, "duration_s")[0] == (worked,)


def test_a_file_tool_that_queued_behind_other_work_was_not_waiting_for_a_person(load):
    calls = [reply("m1", use("c1", "Bash"), use("c2", "Edit")), reply("m1", use("c3", "Edit"), second=40)]
    results = [result_of(call, second=100) for call in ("c1", "c2", "c3")]
    assert load([ask(), *calls, *results, reply("m2", "Done.", second=103)], "duration_s")[0] == (103,)


def test_a_long_reply_is_work_and_a_long_silence_before_a_short_one_is_not(load):
    assert load([ask(), reply("m1", "Long.", second=1800, tokens=(10, 60_000))], "duration_s")[0] == (1800,)
    assert load([*session()[:3], reply("m2", "Short.", second=1800)], "duration_s")[0] == (2,)


def test_results_that_the_client_cut_are_counted(load):
    preview = "<persisted-output>\nOutput too large (58.6KB). Full output saved to: /x/tool-results/1.txt"
    for text in (preview, "Error: result (120,000 characters) exceeds maximum allowed tokens."):
        figures, problems = load(session(tool=EXPLORE, content=text), "cut_results")
        assert figures == (1,) and "too large" in problems
    assert load(session(tool=EXPLORE), "cut_results") == ((0,), "")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("advisor", {"cost_usd": 0.681, "tokens": 307_000, "context_tokens": 101_600}),
        ("fast", {"cost_usd": 4.5}),
        ("subagent-file-absent", {"calls": 3, "tokens": 2450}),
    ],
)
def test_logs_with_reported_faults(shared, name, expected):
    trials = benchlib.load(shared / "data/faults/logs" / f"{name}.jsonl").trials
    assert trials.select(expected.keys()).row(0, named=True) == pytest.approx(expected)
