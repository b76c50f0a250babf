"""Runs that the first release stored. Every later one must open them, with these very figures."""

from pathlib import Path

import pytest

import benchlib

RUNS = Path(__file__).parent / "fixtures" / "format-1"


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("ab", {"trials": 2, "messages": 6, "calls": 4, "sections": 3, "answers": 2, "grades": 1}),
        ("probe", {"trials": 4, "calls": 4, "questions": 2, "expected": 4, "indexes": 1}),
        ("languages", {"trials": 3, "answers": 3, "grades": 6, "failures": 1, "indexes": 1}),
    ],
)
def test_it_opens_whole(name, rows):
    results = benchlib.load(RUNS / name)
    assert {frame: results.frames[frame].height for frame in rows} == rows
    assert results.problems.is_empty()


def test_an_ab_run_keeps_its_figures_its_verdict_and_a_persons_grade():
    results = benchlib.load(RUNS / "ab")
    assert results.trials.select(
        "arm", "tokens", "reads", "envelope_chars", "answers_missed", "score"
    ).rows() == [
        ("baseline", 3 * 1123, 1, 139, 0, None),
        ("new", 3 * 1123, 1, 71, 1, 0.5),
    ]
    assert results.trials["cost_usd"].to_list() == pytest.approx([0.0090285] * 2)
    assert results.timeline("app/q1/new/1.1").final_text == "`greet` is at greet.py:1."
    assert benchlib.gate(results).verdict == "fail"


def test_mined_questions_keep_their_marks():
    assert benchlib.load(RUNS / "probe").trials["recall"].to_list() == [1] * 4


def test_a_language_keeps_its_retry_and_the_cause_of_its_failure():
    results = benchlib.load(RUNS / "languages")
    assert results.trials.select("arm", "retry_of", "counted", "score").rows() == [
        ("mcp", None, False, 0),
        ("mcp", 1, True, 0),
        ("explorer", None, True, 1),
    ]
    assert results.failures.select("cause", "basis", "symbol").rows() == [
        ("EXTRACTION_GAP", "experiment", "fetch_prices")
    ]
