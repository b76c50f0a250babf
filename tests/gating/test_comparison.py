import random
from dataclasses import replace
from itertools import pairwise

import polars as pl
import pytest
from scipy.stats import fisher_exact

import benchlib
from benchlib.commands.support.importing import import_transcripts
from benchlib.frames import frame_schema
from benchlib.gating.comparison import changes
from benchlib.gating.estimator import estimates
from benchlib.gating.pairs import pairs
from benchlib.gating.recall import paired_leads
from tests.support.gate_tables import CRASHED, arms, results_of, study_of
from tests.test_format_1 import RUNS


def rows(metric, values, **columns):
    found = changes(results_of(metric, values, **columns), metric)
    return {row["target"]: row for row in found.to_dicts()}


def test_each_target_stands_beside_the_overall_change():
    found = rows("duration_s", {"a": arms([10, 11, 12], [5, 5.5, 6]), "b": arms([33, 34, 39], [23, 24, 32])})
    assert [row["finding"] for row in found.values()] == ["better", "better", "undecided"]
    assert found[None]["change"] == pytest.approx((found["a"]["change"] * found["b"]["change"]) ** 0.5)
    assert [found["b"][name] for name in ("baseline_median", "median", "min", "max")] == [34, 24, 23, 32]
    assert [found["b"][name] for name in ("change", "low", "high")] == pytest.approx(
        [0.739, 0.509, 1.074], abs=6e-4
    )
    assert found["b"]["more_runs"] > 0


def test_one_repeat_is_clustered_by_repository():
    slower = {"a": 1.2, "b": 1.5, "c": 0.9}
    values = {
        f"{name}/q{n}": arms([10 + n], [(10 + n) * ratio]) for name, ratio in slower.items() for n in range(9)
    }
    overall = rows("duration_s", values)[None]
    assert (overall["method"], overall["finding"]) == ("paired repositories", "undecided")
    assert overall["p"] == pytest.approx(benchlib.compare([1] * 3, slower.values(), paired=True).p)

    one_source = study_of(targets={name: {"source": "/the/same"} for name in slower})
    assert (
        changes(results_of("duration_s", values), "duration_s", study=one_source)["method"][0]
        == "paired tasks"
    )


def test_less_source_is_not_called_better():
    assert rows("envelope_chars", {"a": arms([1968], [282])}, runner="replay")[None]["finding"] == "lower"


def test_replay_is_exact_but_for_timings():
    values = {"a/q1": arms([1], [2]), "a/q2": arms([1], [1]), "b/q1": arms([3], [3])}
    found = rows("answers_missed", values, runner="replay")
    assert [(row["finding"], row["p"]) for row in found.values()] == [("worse", None)] * 2 + [("same", None)]
    assert rows("duration_s", values, runner="replay")[None]["finding"] == "undecided"


def test_crashed_trials_leave_the_figures():
    overall = rows("cost_usd", {"a": arms([1, 2, 3], [2, CRASHED, 4])})[None]
    assert (overall["runs"], overall["baseline_runs"], overall["median"]) == (2, 3, 3)


def test_a_retry_costs_both_attempts():
    results = results_of("tokens", {"a": arms([100], [30])}, attempt=1)
    first = results.trials.with_columns(counted=pl.col("arm") == "baseline")
    retry = results.trials[1].with_columns(trial=pl.lit("retry"), attempt=2, retry_of=1)
    both = replace(results, trials=pl.concat([first, retry], how="vertical_relaxed"))
    assert changes(both, "tokens")["median"][0] == 60


def test_an_auto_run_has_wider_intervals():
    results = results_of("duration_s", {"a": arms([33, 34, 39], [23, 24, 32])})
    fixed, auto = (changes(results, "duration_s", study=study_of(repeats=n)) for n in (3, "auto"))
    assert auto["confidence"][0] == pytest.approx(0.988, abs=2e-4)
    assert auto["high"][0] > fixed["high"][0]


def test_five_real_arms_are_corrected_for_their_number(shared, tmp_path):
    logs = shared / "data/public/sense/five-arms"
    run = import_transcripts(logs, "{arm}/{target}/transcript.json", tmp_path / "run", "baseline")
    overall = changes(benchlib.load(run.folder), "cost_usd").filter(pl.col("target").is_null())
    found = {row["arm"]: row for row in overall.to_dicts()}
    figures = [found["sense"][name] for name in ("change", "low", "high", "p", "p_holm")]
    assert figures == pytest.approx([0.748, 0.568, 0.986, 0.043, 0.170], abs=6e-4)
    assert found["gitnexus"]["change"] == pytest.approx(0.842, abs=6e-4)
    assert (found["sense"]["finding"], found["sense"]["baseline_capped"]) == ("undecided", 2)


def test_an_interval_of_shares_stays_within_what_a_share_can_change():
    overall = changes(results_of("answer_share", {"a": arms([1.0, 1.0], [1.0, 1.0])}), "answer_share")
    assert overall.select("low", "high").row(0) == (-1, 1)


def led(values):
    results = results_of("led_with_server", values)
    trials = results.trials.with_columns(pl.col("led_with_server").cast(pl.Boolean))
    return changes(replace(results, trials=trials), "led_with_server").row(0, named=True)


def test_yes_or_no_gets_fishers_test_with_repeats_and_the_sign_test_without():
    for yeses in range(7):
        answers = [1] * yeses + [0] * (6 - yeses)
        repeated = led({"a": arms([0] * 6, answers)})
        assert repeated["p"] == pytest.approx(fisher_exact([[yeses, 6 - yeses], [0, 6]]).pvalue)
        paired = led({f"t{n}": arms([0], [yes]) for n, yes in enumerate(answers)})
        assert paired["p"] == pytest.approx(min(1, 2 * 0.5**yeses))
        assert (repeated["finding"] == "better") == (repeated["low"] > 0) == (yeses >= 5)
        assert (paired["finding"] == "better") == (paired["low"] > 0) == (yeses == 6)


@pytest.mark.parametrize(("targets", "tasks", "repeats"), [(1, 1, 8), (2, 2, 3), (1, 9, 1), (7, 2, 1)])
def test_one_more_yes_never_weakens_the_evidence(targets, tasks, repeats):
    chance = random.Random(0)
    values = {
        f"t{target}/q{task}": arms([int(chance.random() < 0.2) for _ in range(repeats)], [0] * repeats)
        for target in range(targets)
        for task in range(tasks)
    }
    places = [(name, repeat) for name in values for repeat in range(repeats)]
    chance.shuffle(places)
    found = []
    for name, repeat in places:
        values[name]["new"][repeat] = 1
        found.append(led(values))
    gains = [row["p"] for row in found if row["change"] > 0]
    assert all(later <= earlier + 1e-12 for earlier, later in pairwise(gains))
    assert found[-1]["p"] < 0.05
    assert all((row["low"] > 0 or row["high"] < 0) == (row["p"] < 0.05) for row in found)


def test_the_averages_are_those_that_the_change_leads_between():
    values = {"a/q1": arms([10], [20]), "a/q2": arms([1000], [900]), "b/q1": arms([5], [40])}
    timed, counted = rows("duration_s", values)[None], rows("reads", values)[None]
    assert timed["average"] / timed["baseline_average"] == pytest.approx(timed["change"])
    assert (counted["baseline_average"], counted["average"], counted["change"]) == (255, 250, -5)


def test_trials_that_a_user_filters_out_are_not_missing_from_the_gate():
    study = study_of({"metric": "reads", "rule": "worst"}, repeats=2, targets={"a": {}, "b": {}})
    results = results_of("reads", {"a": arms([1, 1], [1, 9]), "b": arms([1, 1], [5, 5])})
    kept = results.trials.filter(target="a", repeat=1)
    assert benchlib.gate(results, study).verdict == "fail"
    assert benchlib.gate(results.with_trials(kept), study).verdict == "pass"
    assert benchlib.gate(replace(results, trials=kept), study).verdict == "inconclusive"
    with pytest.raises(benchlib.BenchlibError, match="twice"):
        results.with_trials(pl.concat([kept, kept]))


def test_pairs_hold_both_sides_values_and_why_one_is_missing():
    values = {"a/q": arms([1, 3], [4, CRASHED]), "a/r": arms([2, 2], [None])}
    found = pairs(results_of("reads", values), "reads")
    assert found.select("task", "baseline_value", "value", "trials").rows() == [
        ("q", 2, 4, ["a/q/new/1"]),
        ("r", 2, None, []),
    ]
    assert [tuple(gap.values()) for gaps in found["missing"] for gap in gaps] == [
        ("a/q/new/2", "error"),
        ("a/r/new/1", "no value"),
        ("a/r/new/2", "not run"),
    ]


def test_a_bar_the_changes_and_a_notebooks_estimate_give_the_same_two_levels():
    # The baseline's mean is 505 ms, and the geometric mean that the change is taken from is 100 ms.
    results = results_of("duration_s", {"a/q": arms([0.01], [0.02]), "a/r": arms([1.0], [2.0])})
    for found in (changes(results, "duration_s"), estimates(pairs(results, "duration_s"))):
        assert found.select("baseline_average", "average", "change").row(0) == pytest.approx((0.1, 0.2, 2))
    assert (
        "200 ms against 100 ms" in benchlib.gate(results, study_of({"metric": "duration_s"})).bars[0].reason
    )


def test_a_rankings_lead_is_the_gates_change():
    # Target b is easier for the new arm, so an interval that ignored the targets would be wider.
    recalls = {(target, n): (n % 3 + 4 * (target == "b")) / 8 for target in "ab" for n in range(8)}
    rows = [
        (arm, target, target, "f", str(n), recall * (arm == "new"))
        for (target, n), recall in recalls.items()
        for arm in ("baseline", "new")
    ]
    scores = pl.DataFrame(rows, ["arm", "target", "repository", "file", "question", "recall"], orient="row")
    results = results_of(
        "recall", {f"{target}/{n}": arms([0], [recall]) for (target, n), recall in recalls.items()}
    )
    change = estimates(pairs(results, "recall").with_columns(mined=True, replayed=True))
    lead = paired_leads(scores).filter(arm="new")
    assert lead.select("lead", "low", "high").row(0) == pytest.approx(
        change.select("change", "low", "high").row(0)
    )


def test_a_bar_says_when_it_ties_the_same_lines_in_another_layout():
    stored = benchlib.load(RUNS / "ab")
    trials = stored.trials.with_columns(runner=pl.lit("replay"), recall=pl.Series([0.5, 1.0]))
    same_lines = [
        {"trial": each, "path": "a.py", "first_line": 1, "last_line": 2} for each in trials["trial"]
    ]
    results = replace(stored, trials=trials, spans=frame_schema.frame("spans", same_lines))
    (bar,) = benchlib.gate(results, study_of({"metric": "recall"})).bars
    assert "50.0% against 50.0%" in bar.reason and "counts 1 question as equal" in bar.caveats[0]
    assert changes(results, "recall")["average"][0] == 1


@pytest.mark.parametrize(("ratio", "finding"), [(0.94, "undecided"), (0.8, "better")])
def test_a_replay_takes_no_drift_of_the_machine_for_a_gain(ratio, finding):
    values = {f"a/q{n}": arms([n], [n * (ratio + n / 10_000)]) for n in range(1, 30)}
    assert rows("duration_s", values, runner="replay")[None]["finding"] == finding
