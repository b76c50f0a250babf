from dataclasses import replace

import polars as pl
import pytest

import benchlib
from benchlib import BenchlibError
from benchlib.frames import frame_schema
from benchlib.gating.bar_mistakes import check_bars
from benchlib.gating.evidence import Evidence
from benchlib.gating.sequential import goes_on, needs_another_round
from benchlib.gating.verdict import verdict_of
from benchlib.pages.findings import refusals
from benchlib.study.bars import history_bars
from benchlib.study.probe_rules import NOT_OFFERED
from benchlib.study.run_folder import Manifest, Run
from tests.support.gate_tables import CRASHED, arms, judged, results_of, study_of

TIME = {"metric": "duration_s"}
NO_READS = {"metric": "reads", "rule": "every", "at_most": 0}
STEADY = [100, 101, 99]


def times(factor):
    return [value * factor for value in STEADY]


def in_a_run(results, study, tmp_path, rounds):
    return replace(results, study=study, run=Run(tmp_path, Manifest(study=study, rounds=rounds)))


@pytest.mark.parametrize(
    ("bar", "baseline", "new", "verdict"),
    [
        (NO_READS, [5, 5], [0, 0], "pass"),
        (NO_READS, [0, 0], [0, 1], "fail"),
        ({"metric": "answer_share", "rule": "every", "above": 0.5}, [1], [0.5], "fail"),
        ({"metric": "answer_share", "rule": "every", "at_least": 0.5}, [1], [0.5], "pass"),
        (TIME | {"rule": "median"}, [10, 30, 90], [33, 33, 900], "pass"),
        (TIME | {"rule": "median"}, [10, 30, 90], [34, 34, 1], "fail"),
        ({"metric": "reads", "rule": "worst"}, [0, 2], [2, 2], "pass"),
        ({"metric": "score", "rule": "worst"}, [0.5, 1], [1, 0], "fail"),
        (TIME, STEADY, times(1.05), "pass"),
        (TIME, STEADY, times(1.09), "fail"),
        (TIME | {"worse": "lower"}, STEADY, times(0.5), "fail"),
        (TIME, [33, 34, 39], [23, 40, 32], "inconclusive"),
        (TIME, [30], [10], "inconclusive"),
        ({"metric": "answer_share", "margin": 0.05}, [0.8, 0.81, 0.8], [0.78, 0.79, 0.78], "pass"),
        ({"metric": "answer_share"}, [0.8, 0.81, 0.8], [0.7, 0.71, 0.7], "fail"),
        ({"metric": "reads"}, [0] * 3, [0] * 3, "inconclusive"),
        ({"metric": "reads", "margin": 0.5}, [0] * 10, [0] * 10, "pass"),
        ({"metric": "cache_write_tokens"}, [1000, 1010, 990], [0, 0, 0], "pass"),
        ({"metric": "cache_write_tokens"}, [0, 0, 0], [1000, 1010, 990], "fail"),
        (NO_READS, [None], [None], "not measured"),
    ],
)
def test_rules(bar, baseline, new, verdict):
    assert judged(bar, {"a": arms(baseline, new)}).verdict == verdict


def test_a_verdict_names_the_trials_that_decided_it():
    failed = judged(NO_READS, {"a": arms([1, 1, 1], [0, 4, 0])})
    assert failed.trials == ["a/new/2"]
    assert "4 in a/new/2" in failed.reason
    passed = judged(NO_READS, {"a": arms([1] * 9, [0] * 9)})
    assert passed.miss_rate_at_most == pytest.approx(1 - 0.025 ** (1 / 9))
    assert "33.6%" in passed.reason
    assert judged(NO_READS, {"a": arms([1], [0])}, runner="replay").miss_rate_at_most is None


def test_a_reason_gives_the_change_and_its_interval_as_reports_do():
    slower = judged(TIME, {"a": arms([33, 34, 39], [23, 24, 32])})
    assert "on time: 26 s against 35.2 s (−26%, 95% interval −49% to +7.4%)" in slower.reason
    share = judged({"metric": "answer_share", "margin": 0.05}, {"a": arms([0.5], [0.6])}, runner="replay")
    assert share.reason == "new is better than baseline on answer share: 60.0% against 50.0% (+10 pts)."


@pytest.mark.parametrize(
    "rule", [{}, {"rule": "median"}, {"rule": "worst"}, {"rule": "every", "at_most": 60}]
)
@pytest.mark.parametrize("new", [[50, CRASHED, 51], [50, None, 51], [50, 51], [CRASHED] * 3, [None] * 3, []])
def test_a_build_cannot_pass_by_crashing(rule, new):
    assert (
        judged(TIME | rule, {"a": arms(STEADY, times(0.5)), "b": arms(STEADY, times(0.5))}).verdict == "pass"
    )
    result = judged(TIME | rule, {"a": arms(STEADY, times(0.5)), "b": arms(STEADY, new)})
    assert result.verdict == "inconclusive"
    assert all(trial.startswith("b/new/") for trial in result.trials)


def test_a_crash_does_not_hide_a_failure_and_the_baselines_does_not_touch_a_fixed_limit():
    assert judged(NO_READS, {"a": arms([0, 0], [CRASHED, 3])}).verdict == "fail"
    assert judged(NO_READS, {"a": arms([CRASHED, 0], [0, 0])}).verdict == "pass"


@pytest.mark.parametrize(
    ("errors", "new", "verdict"),
    [([True, True], 1, "inconclusive"), ([True, True], 9, "fail"), ([True, False], 1, "pass")],
)
def test_a_build_cannot_pass_by_answering_with_errors(errors, new, verdict):
    results = results_of("duration_s", {"a": arms([5], [new])}, runner="replay")
    calls = frame_schema.frame("calls", [{"trial": "a/new/1", "is_error": error} for error in errors])
    results = replace(results, calls=calls)
    (bar,) = benchlib.gate(results, study_of(TIME | {"rule": "worst"})).bars
    assert bar.verdict == verdict
    assert ("every call with an error in a/new/1" in bar.reason) == all(errors)
    remark = refusals(Evidence(results).refused)
    assert "1 trial of new" in remark.markdown if all(errors) else remark is None


@pytest.mark.parametrize("bar", [NO_READS, TIME | {"rule": "median"}, {"metric": "score", "rule": "worst"}])
def test_a_task_that_neither_arm_has_a_value_for_is_missing(bar):
    result = judged(bar, {"a/q": arms([0], [0]), "a/r": arms([None], [None])})
    assert result.verdict == "inconclusive"
    assert "a/r/new/1" in result.trials


def test_a_question_graded_not_applicable_needs_no_score():
    results = results_of("score", {"a/q": arms([1], [1]), "a/r": arms([None], [None])})
    results = replace(
        results, grades=frame_schema.frame("grades", [{"trial": "a/r/new/1", "applies": False}])
    )
    assert benchlib.gate(results, study_of({"metric": "score", "rule": "worst"})).verdict == "pass"


def test_other_bars_leave_a_runs_repositories_as_they_were(tmp_path):
    targets = {name: {"source": "/same", "questions": [{"id": "q", "text": "?"}]} for name in "ab"}
    values = {"a/q": arms([10], [9]), "a/r": arms([10], [8]), "b/q": arms([10], [7])}
    results = in_a_run(results_of("duration_s", values), study_of(TIME, targets=targets), tmp_path, rounds=1)
    assert benchlib.gate(results, study_of(TIME)).bars[0].reason == benchlib.gate(results).bars[0].reason


def test_what_the_study_plans_and_the_table_lacks_is_missing():
    values = {"a": arms([0, 0], [0, 0])}
    assert judged(NO_READS, values, {"repeats": 3}).trials == ["a/new/3"]
    misnamed = judged(NO_READS, values, {"targets": {"b": {}}})
    assert misnamed.verdict == "inconclusive"
    assert 'the target "a"' in misnamed.caveats[0]


def test_a_run_is_held_to_its_plan(tmp_path):
    questions = [{"id": "q", "text": "?", "answer": ["x"]}, {"id": "r", "text": "?", "answer": ["x"]}]
    share = {"metric": "answer_share", "rule": "every", "above": 0.5}
    study = study_of(share, targets={"a": {"questions": questions}})
    results = results_of("answer_share", {"a/q": arms([1], [1]), "a/r": arms([None], [None])})
    trials = benchlib.gate(in_a_run(results, study, tmp_path, rounds=2)).bars[0].trials
    assert trials == ["a/q/new/2", "a/r/new/1", "a/r/new/2"]


def test_a_metric_that_does_not_apply_to_a_target_keeps_nothing_from_passing():
    bar = {"metric": "generated_share", "rule": "median"}
    result = judged(bar, {"a": arms([0.2], [0.1]), "b": arms([None], [None])})
    assert result.verdict == "pass"
    assert "Generated share does not apply to b." in result.caveats


def test_mined_questions_are_a_sample_and_a_kind_that_the_baseline_lacks_is_left_out(tmp_path):
    mined = {"text": "?", "kind": "callers", "subject": {"path": "x"}, "expected": [{"path": "x"}]}
    questions = [{"id": f"q{n}", **mined} for n in range(11)]
    values = {f"a/q{n}": arms([1], [0 if n == 0 else 1]) for n in range(10)} | {"a/q10": arms([None], [1])}
    results = results_of("recall", values, runner="replay")
    reason = pl.when(pl.col("recall").is_null()).then(pl.lit(NOT_OFFERED))
    results = replace(results, trials=results.trials.with_columns(reason=reason))
    study = study_of({"metric": "recall"}, targets={"a": {"questions": questions}})
    (bar,) = benchlib.gate(in_a_run(results, study, tmp_path, rounds=1)).bars
    assert (bar.verdict, bar.more_cost_usd) == ("inconclusive", 0)
    assert "more mined questions" in bar.reason
    assert "planned" not in bar.reason


@pytest.mark.parametrize(("slowdown", "verdict"), [(1.05, "pass"), (1.1, "inconclusive"), (1.5, "fail")])
def test_gains_elsewhere_do_not_hide_a_worse_target(slowdown, verdict):
    values = {
        "a": arms(STEADY, times(0.5)),
        "b": arms(STEADY, times(0.5)),
        "c": arms(STEADY, times(slowdown)),
    }
    result = judged(TIME, values)
    assert result.verdict == verdict
    assert result.reason.startswith("For c alone, new is worse") == (verdict != "pass")


def test_the_runs_that_it_asks_for_do_decide_it():
    baseline, new = [30, 36, 42], [31, 35, 42]
    result = judged(TIME, {"a": arms(baseline, new)}, cost_usd=0.5)
    assert result.more_cost_usd == result.more_runs * 0.5
    assert f"({result.more_runs} runs)" in result.reason
    copies = 1 + result.more_runs // 6
    assert judged(TIME, {"a": arms(baseline * copies, new * copies)}).verdict == "pass"


@pytest.mark.parametrize(
    ("bars", "verdict"),
    [
        ([("pass", True), ("not measured", False)], "pass"),
        ([("pass", False), ("not measured", True)], "inconclusive"),
        ([("not measured", False)], "inconclusive"),
        ([("inconclusive", True), ("fail", False)], "fail"),
        ([], "inconclusive"),
    ],
)
def test_the_gates_verdict(bars, verdict):
    assert verdict_of(bars) == verdict


def test_a_failed_hard_bar_is_named_first_and_names_stay_text():
    study = study_of(NO_READS | {"name": "<b>soft</b>"}, NO_READS | {"name": "Firm", "hard": True})
    gate = benchlib.gate(results_of("reads", {"a": arms([0], [1])}), study)
    assert gate.reason.startswith('The gate fails on the hard bar "Firm"')
    assert "&lt;b&gt;soft" in gate._repr_html_()
    assert gate.table()["verdict"].to_list() == ["fail", "fail"]


def test_a_bar_chooses_its_arm_and_targets():
    values = {"a": {"baseline": [0], "x": [1], "new": [0]}, "b": {"baseline": [0], "x": [0], "new": [1]}}
    study = {"arms": {"baseline": {}, "x": {}, "new": {}}, "targets": {"A": {"control": True}, "b": {}}}
    bars = [{}, {"targets": "control"}, {"targets": "control", "arm": "x"}]
    assert [judged(NO_READS | bar, values, study).verdict for bar in bars] == ["fail", "pass", "fail"]
    with pytest.raises(BenchlibError, match='did you mean "neww"'):
        judged(NO_READS, {"a": {"baseline": [0], "neww": [0]}})


@pytest.mark.parametrize(
    ("bar", "message"),
    [
        ({"metric": "duration"}, 'did you mean "duration_s"'),
        ({"metric": "repeat"}, "not a metric"),
        ({"metric": "notional_cost"}, "which way"),
        ({"metric": "answer_share", "rule": "every", "at_most": 50}, "write 50% as 0.5"),
        ({"metric": "score", "margin": 5}, "write 5% as 0.05"),
        (TIME | {"margin": 2, "worse": "lower"}, "write 2% as 0.02"),
        (TIME | {"arm": "baseline"}, "needs another arm"),
    ],
)
def test_a_bar_that_nothing_could_decide_is_refused(bar, message):
    with pytest.raises(BenchlibError, match=message):
        check_bars(study_of(bar))


def test_a_margin_that_looks_like_a_percentage_stands_with_a_note():
    result = judged(TIME | {"margin": 10}, {"a": arms([33, 34, 39], [63, 70, 72])})
    assert result.verdict == "pass"
    assert result.caveats[0].endswith("allows 1,000% worse. For 10%, write 0.1.")


def test_a_limit_on_a_tables_own_percentages_is_a_fraction(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("arm,Errors (%),CPU (%)\nbaseline,3,90\nnew,8,140\n")

    def verdict(metric, limit):
        bar = {"metric": metric, "rule": "every", "at_most": limit}
        return benchlib.gate(benchlib.load(table), study_of(bar)).verdict

    assert (verdict("errors", 0.05), verdict("cpu", 1.5)) == ("fail", "pass")
    for metric, limit in (("errors", 5), ("cpu", 150)):
        with pytest.raises(BenchlibError, match=f"write {limit}% as"):
            verdict(metric, limit)


def test_auto_goes_on_only_while_noise_keeps_a_bar_open():
    noisy = judged(TIME, {"a": arms([33, 34, 39], [23, 40, 32])})
    crashed = judged(NO_READS, {"a": arms([0, 0], [0, CRASHED])})
    failed = judged(NO_READS, {"a": arms([0], [1])})
    assert goes_on([noisy, crashed], 3, 10)
    assert goes_on([failed], 2, 10)
    assert not goes_on([noisy], 10, 10)
    assert not goes_on([crashed], 3, 10)
    assert not goes_on([noisy, failed], 3, 10)


def test_an_auto_run_is_judged_at_the_level_at_which_it_stopped(tmp_path):
    results = results_of("duration_s", {"a/q": arms([33, 34, 39], [23, 24, 32])})
    settings = {"targets": {"a": {"questions": [{"id": "q", "text": "?"}]}}}
    fixed, auto = (study_of(TIME, repeats=repeats, **settings) for repeats in (3, "auto"))
    assert benchlib.gate(results, fixed).verdict == "pass"
    assert needs_another_round(in_a_run(results, auto, tmp_path, rounds=3))
    assert benchlib.gate(in_a_run(results, auto, tmp_path, rounds=3), fixed).verdict == "inconclusive"


def test_replayed_repeats_that_differ_are_not_exact():
    bar = {"metric": "answer_share", "margin": 0.05}
    steady = judged(bar, {"a": arms([0.6] * 3, [0.6] * 3)}, runner="replay")
    varying = judged(bar, {"a": arms([0.6] * 3, [0.9, 0.1, 0.9])}, runner="replay")
    assert (steady.verdict, varying.verdict) == ("pass", "inconclusive")


def on_history(tmp_path, changes, files=50, unmoved=190):
    """The recall bar's result for questions from history, of which the first ones move by `changes`."""
    recalls = [0.5 + change for change in [*changes, *[0] * unmoved]]
    questions = [
        {"id": f"q{n}", "text": "?", "kind": "history", "answer": [f"f{n % files}.py:1"]}
        for n in range(len(recalls))
    ]
    values = {f"a/q{n}": arms([0.5], [recall]) for n, recall in enumerate(recalls)}
    study = study_of({"metric": "recall", "margin": 0.05}, targets={"a": {"questions": questions}})
    results = in_a_run(results_of("recall", values, runner="replay"), study, tmp_path, rounds=1)
    return benchlib.gate(results).bars[0]


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ([], "pass"),
        ([0.5], "pass"),
        ([0.5, -0.5, 0.2], "pass"),
        ([-0.02] * 9, "pass"),
        ([-0.5], "inconclusive"),
        ([-0.5] * 4, "inconclusive"),
        ([-0.5] * 6, "fail"),
        ([-0.5] * 12 + [0.1] * 3, "fail"),
    ],
)
def test_a_change_that_moves_few_questions_is_judged_on_those(tmp_path, changes, verdict):
    assert on_history(tmp_path, changes).verdict == verdict


def test_questions_about_one_file_count_as_one_piece_of_evidence(tmp_path):
    changes = [-0.3 if n % 12 < 4 else 0.3 if n % 12 < 6 else 0 for n in range(240)]
    assert on_history(tmp_path, changes, files=240, unmoved=0).verdict == "fail"
    assert on_history(tmp_path, changes, files=12, unmoved=0).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("chars", "gains", "has_room", "verdict"),
    [
        (14_000, [0.3, 0.5], True, "pass"),
        (14_000, [0.3, 0.5], False, "fail"),
        (14_000, [0.3, -0.2], True, "fail"),
        (40_000, [0.3, 0.5], True, "fail"),
    ],
)
def test_responses_may_fill_the_budget_only_for_a_clear_gain_in_recall(
    monkeypatch, chars, gains, has_room, verdict
):
    sizes = {f"a/q{number}": arms([900 + number], [chars + 7 * number]) for number in range(12)}
    results = results_of("response_chars", sizes, runner="replay")
    recall = [value for gain in gains * 6 for value in (0.3, 0.3 + gain)]
    results = replace(results, trials=results.trials.with_columns(recall=pl.Series(recall)))
    monkeypatch.setattr(Evidence, "is_mined", lambda *_: True)
    monkeypatch.setattr(Evidence, "_changed_file", lambda *_: None)
    study = study_of(history_bars()[1] | {"room_for_recall": has_room})
    assert benchlib.gate(results, study).bars[0].verdict == verdict
