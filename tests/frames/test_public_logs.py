"""Real logs, and recordings of the real client, against figures that were worked out without benchlib."""

import json
from collections import Counter

import polars as pl
import pytest

import benchlib

TOKENS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_write_tokens": "cache_creation_input_tokens",
}


def test_public_logs_have_their_expected_totals(shared):
    public = shared / "data" / "public"
    for name, expected in json.loads((public / "expected.json").read_text()).items():
        results = benchlib.load(public / name)
        (trial,) = results.trials.to_dicts()
        trial["calls_by_tool"] = Counter(results.calls["tool"])
        if "cost_usd" in expected:
            expected["cost_usd"] = pytest.approx(expected["cost_usd"], abs=1e-6)
        assert {key: trial[key] for key in expected} == expected, name
        assert results.problems["line"].null_count() == results.problems.height, name


def test_a_folder_of_public_logs_is_the_sum_of_its_files(shared):
    public = shared / "data" / "public"
    expected = json.loads((public / "expected.json").read_text()).values()
    trials = benchlib.load(public).trials
    assert trials.height == trials["trial"].n_unique() == len(expected)
    for column in ("output_tokens", "calls", "subagent_calls"):
        assert trials[column].sum() == sum(each.get(column, 0) for each in expected)


def test_recordings_equal_what_the_model_sent(shared):
    checked = 0
    for folder in sorted((shared / "data" / "recordings").iterdir()):
        truth = json.loads((folder / "truth.json").read_text())
        sessions = list(folder.glob("projects/*/*.jsonl"))
        for path in [*folder.glob("stream.jsonl"), *sessions, *([folder] if sessions else [])]:
            results = benchlib.load(path)
            (trial,) = results.trials.to_dicts()
            for ours, theirs in TOKENS.items():
                sent = sum(truth[thread]["usage"].get(theirs, 0) for thread in ("main", "subagent"))
                assert trial[ours] == sent, (path, ours)
            for thread, is_main in (("main", True), ("subagent", False)):
                own = (pl.col("thread") == "main") == is_main
                assert Counter(results.calls.filter(own)["tool"]) == truth[thread]["tool_calls"], path
                if path.name != "stream.jsonl":
                    assert results.messages.filter(own).height == truth[thread]["api_messages"], path
            checked += 1
    assert checked >= 30


@pytest.mark.parametrize(
    ("recording", "status"),
    [
        ("headless-background-subagent", "ok"),
        ("headless-max-turns", "capped"),
        ("headless-rate-limited", "error"),
        ("headless-retried", "ok"),
    ],
)
def test_a_stream_and_its_session_agree(shared, recording, status):
    folder = shared / "data" / "recordings" / recording
    stream, session = (
        benchlib.load(folder / name).trials.row(0, named=True) for name in ("stream.jsonl", "projects")
    )
    assert stream["status"] == session["status"] == status
    # One is the client's own figure, and the other comes from the price table.
    assert stream["cost_usd"] == pytest.approx(session["cost_usd"])
    assert stream["duration_s"] == pytest.approx(session["duration_s"], abs=1)


def test_recordings_whose_ids_collide_are_no_forks(shared):
    recordings = shared / "data" / "recordings"
    truths = [json.loads(path.read_text()) for path in recordings.glob("*/truth.json")]
    sent = sum(truth[thread]["api_messages"] for truth in truths for thread in ("main", "subagent"))
    assert benchlib.load(recordings).messages.height == sent


def test_every_subagent_hangs_from_the_call_that_started_it(shared):
    for root in (
        "public/claude-code-viewer",
        "public/lumen",
        "public/claude-code-log/projects/-experiments-worktrees",
    ):
        results = benchlib.load(shared / "data" / root)
        for trial in results.trials["trial"]:
            timeline = results.timeline(trial)
            assert timeline.threads[1:]
            assert sorted(filter(None, (call.subagent for call in timeline.calls))) == sorted(
                timeline.threads[1:]
            )


@pytest.mark.parametrize(
    ("name", "expected", "problem_lines"),
    [
        ("split-message.jsonl", {"turns": 1, "input_tokens": 3, "output_tokens": 159, "calls": 2}, []),
        ("forked", {"turns": 2, "input_tokens": 30, "output_tokens": 12, "calls": 1}, []),
        ("nested-subagent/s1.jsonl", {"turns": 2, "input_tokens": 50, "calls": 2}, []),
        ("lone-surrogate.jsonl", {"turns": 2, "result_chars": 2}, []),
        ("line-separator.jsonl", {"turns": 1}, []),
        ("cut-lines.jsonl", {"turns": 2}, [2, 4]),
        ("content-list.jsonl", {"result_chars": 4}, []),
        ("one-hour-cache.jsonl", {"cost_usd": 0.6}, []),
        ("unpriced-model.jsonl", {"tokens": 15}, [None]),
        ("trailing-empty-result.jsonl", {"counted": 1, "cost_usd": 2, "output_tokens": 500}, []),
    ],
)
def test_reported_faults_of_other_readers(shared, name, expected, problem_lines):
    results = benchlib.load(shared / "data" / "cases" / name)
    columns = {"result_chars": results.calls["result_chars"], **results.trials.to_dict()}
    assert {key: columns[key].sum() for key in expected} == pytest.approx(expected)
    assert results.problems["line"].to_list() == problem_lines


def test_parse_envelope_agrees_with_the_recorded_sizes(shared):
    responses = shared / "data" / "responses"
    for name, expected in json.loads((responses / "code_chars.json").read_text()).items():
        sections = benchlib.parse_envelope((responses / name).read_bytes().decode())
        assert sections.columns == ["path", "chars", "code_chars", "lines", "render"]
        assert list(sections.select("path", "code_chars").iter_rows()) == list(expected.items()), name
