"""The first screen of an A/B: each line must be true, and none may contradict another."""

import re
from dataclasses import replace

import pytest

import benchlib
from benchlib.gating.comparison import changes, metrics_to_compare
from benchlib.gating.rules import Ruling
from benchlib.pages.findings import summarise
from benchlib.pages.summary import Build, summary_of
from benchlib.pages.terminal import print_summary
from benchlib.pages.text import as_text
from tests.support.gate_tables import CRASHED, arms, results_of, study_of

FAST_AND_SLOW = arms([0.079, 0.080, 0.078], [0.236, 0.240, 0.238])


def results_with(values_by_metric, study=None, **columns):
    frames = [results_of(metric, values, **columns) for metric, values in values_by_metric.items()]
    measured = (each.trials[metric] for each, metric in zip(frames, values_by_metric, strict=True))
    return replace(frames[0], trials=frames[0].trials.with_columns(measured), study=study)


def text_of(results):
    return as_text(summarise(results, benchlib.gate(results) if results.study else None))


def test_it_names_the_builds_and_says_what_was_checked_and_what_was_not():
    study = study_of({"name": "Relevant", "metric": "answer_share", "margin": 0.05})
    values = {"answer_share": {"a": arms([0.58] * 3, [0.71] * 3)}, "duration_s": {"a": FAST_AND_SLOW}}
    results = results_with(values, study, runner="replay")
    builds = {"baseline": Build("codegraph", "1.4.1"), "new": Build("codegraph", "1.6.1")}
    summary = summary_of(benchlib.gate(results), changes(results, *values), {"new": "baseline"}, builds)
    for shown in (as_text(summary), summary.markdown, summary.html):
        assert "codegraph 1.6.1 (new) may replace 1.4.1 (baseline). It is better on answer share." in shown
        checked, better, worse = map(shown.index, ("Checked:", "Better:", "Worse, and not checked:"))
        assert "Relevant" in shown[checked:better]
        assert "71.0% against 58.0%" in shown[better:worse]
        assert "Time: 3 times as long (typically 238 ms against 79 ms)." in shown[worse:]
        assert "answer_share" not in shown
        assert "duration_s" not in shown


def test_a_metric_whose_bar_fails_is_not_also_called_better():
    values = {"answers_missed": {"a/1": arms([0], [1]), "a/2": arms([3], [0])}}
    text = text_of(
        results_with(values, study_of({"metric": "answers_missed", "rule": "worst"}), runner="replay")
    )
    assert text.startswith("new fails against baseline.")
    assert "Better" not in text


def test_a_loss_that_its_bar_allows_is_not_called_unchecked():
    study = study_of({"metric": "duration_s", "margin": 4})
    text = text_of(results_with({"duration_s": {"a": FAST_AND_SLOW}}, study))
    assert "Worse, but within its bar: Time: 3 times as long" in text
    assert "not checked" not in text


def test_a_change_on_every_target_is_not_also_called_undecided():
    times = {
        f"{target}/{n}": arms([1 + n / 100], [slower + n / 30])
        for target, slower in (("a", 2), ("b", 5))
        for n in range(3)
    }
    results = results_with({"duration_s": times}, runner="replay")
    assert changes(results, "duration_s")["finding"].to_list() == ["undecided", "worse", "worse"]
    assert "Time on each of the 2 targets (undecided beyond them): 3.2 times as long" in text_of(results)
    assert "No clear change" not in text_of(results)


def test_a_loss_on_one_target_does_not_hide_in_a_better_average():
    values = {"answer_share": {"a": arms([0.2], [0.9]), "b": arms([0.5], [0.4])}}
    text = text_of(results_with(values, runner="replay"))
    assert text.startswith("new is better than baseline on answer share, but worse on b.")
    assert "on b: 40.0% against 50.0%" in text


def test_a_small_change_in_size_that_the_medians_contradict_is_left_out():
    sizes = {"a/1": arms([100], [130]), "a/2": arms([1000], [990]), "a/3": arms([5000], [4000])}
    results = results_with({"envelope_chars": sizes}, runner="replay")
    assert changes(results, "envelope_chars")["finding"][0] == "higher"
    assert "Source characters" not in text_of(results)


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        (arms([None] * 3, [None] * 3), "The answers are not graded"),
        (arms([1, 1, None], [1, 1, 1]), "Answer quality in 1 of the 6 trials"),
        (arms([1, 1, 1], [1, 1, 1]), None),
    ],
)
def test_cheaper_says_whether_the_answers_were_graded(scores, said):
    results = results_with(
        {"cost_usd": {"a": arms([1, 1.1, 1.05], [0.5, 0.55, 0.52])}, "score": {"a": scores}}
    )
    text = text_of(results)
    assert text.startswith("new is better than baseline on cost.")
    assert said in text if said else "Not measured" not in text


def test_noise_decides_nothing_and_lost_trials_are_said():
    text = text_of(results_with({"reads": {"a": arms([3, 9, 5], [4, CRASHED, 8])}}))
    assert text.startswith("These runs do not decide whether new is better or worse than baseline.")
    assert "left out: 1 of 3 in new" in text


def test_each_agent_is_compared_with_its_own_baseline():
    runners = {"a0": "api", "a1": "api", "h0": "headless", "h1": "headless"}
    study = study_of(arms={arm: {"runner": runner} for arm, runner in runners.items()})
    reads = {"a0": [9, 8, 9], "a1": [4, 5, 4], "h0": [1, 2, 1], "h1": [5, 4, 5]}
    results = results_with({"reads": {"a": reads}}, study)
    assert text_of(results).startswith("a1 is better than a0 on reads. h1 is worse than h0 on reads.")


def test_a_misspelt_metric_is_refused():
    results = results_with({"reads": {"a": arms([1], [2])}})
    assert metrics_to_compare(results, ["tokens", "reads"]) == ["reads"]
    with pytest.raises(benchlib.BenchlibError, match=r'"raeds" is not a metric.*"reads"'):
        metrics_to_compare(results, ["raeds"])


def test_arms_that_only_crashed_are_not_called_equal():
    text = text_of(results_with({"reads": {"a": arms([1], [CRASHED])}}))
    assert text.startswith("new cannot be compared with baseline")


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_ranking_warns_of_what_the_checks_found_and_only_a_gate_has_a_verdict(
    capsys, monkeypatch, is_gated
):
    found = [
        ("The index is not empty", "new", Ruling("fail", "new indexed nothing.", accept=["empty-index"]))
    ]
    monkeypatch.setattr("benchlib.gating.verdict.run_checks", lambda *_: found)
    results = results_with({"reads": {"a": arms([1], [2])}}, study_of(kind="probe"), runner="replay")
    print_summary(results, benchlib.gate(results) if is_gated else None)
    shown = capsys.readouterr().out
    assert ("Warning: new indexed nothing.\n" in shown) != is_gated
    assert {words in shown for words in ("FAIL", "--accept", "The gate fails")} == {is_gated}


def test_the_terminals_table_has_the_averages_that_the_summary_quotes(capsys):
    times = {"a/1": arms([0.1], [0.2]), "a/2": arms([0.4], [0.8])}
    print_summary(results_with({"duration_s": times}, study_of(), runner="replay"))
    assert re.findall(r"(baseline|new) +2/2 +(\d+) ms", capsys.readouterr().out) == [
        ("baseline", "200"),
        ("new", "400"),
    ]
