"""Runs that the first release stored. Every later one must open them, with these very figures."""

import json
from pathlib import Path

import pytest

import benchlib
from benchlib.gating.comparison import changes, metrics_to_compare

RUNS = Path(__file__).parent / "fixtures" / "format-1"
# What 511527d made of each run: every frame as its columns and then its rows. Never regenerate them.
RELEASED_FIGURES = RUNS.with_name("format-1-figures")


@pytest.mark.parametrize("name", ["ab", "probe", "languages"])
def test_it_opens_whole_with_the_released_frames_changes_and_verdicts(name):
    released = json.loads((RELEASED_FIGURES / f"{name}.json").read_text())
    results = benchlib.load(RUNS / name)

    judged = benchlib.gate(results)
    assert judged.verdict == released.pop("verdict")
    verdicts = {each.name: each.verdict for each in (*judged.bars, *judged.checks)}
    assert verdicts.items() >= released.pop("verdicts").items()

    frames = results.frames | {"changes": changes(results, *metrics_to_compare(results))}
    for frame, (columns, *rows) in released.items():
        found = [[row[column] for column in columns] for row in json.loads(frames[frame].write_json())]
        assert found == [pytest.approx(row) for row in rows], frame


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
