import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchlib import BenchlibError, compare
from benchlib.gating.statistics import (
    Estimate,
    holm,
    repeated_change,
    sampled_change,
    sequential_alpha,
    size_to_resolve,
    upper_bound,
)


def test_three_runs_do_not_decide_a_speed_up():
    found = compare([33, 34, 39], [23, 24, 32])
    assert (found.ratio, found.low, found.high, found.p) == pytest.approx(
        (0.739, 0.509, 1.074, 0.082), abs=6e-4
    )


@pytest.mark.parametrize("paired", [False, True])
def test_it_agrees_with_scipy(paired):
    baseline, new = np.random.default_rng(0).lognormal(3, [[0.1], [0.4]], (2, 7))
    logs = np.log(new), np.log(baseline)
    test = stats.ttest_rel(*logs) if paired else stats.ttest_ind(*logs, equal_var=False)
    found = compare(baseline, new, paired)
    assert (found.low, found.high, found.p) == pytest.approx(
        (*np.exp(test.confidence_interval()), test.pvalue)
    )


def test_a_zero_makes_it_a_difference():
    found = compare([1, 1, 1], [0, 4, 0])
    assert (found.scale, found.ratio) == ("difference", None)
    assert found.low < found.change == pytest.approx(1 / 3)


def test_tied_counts_are_not_certainty():
    few, many = compare([0] * 3, [0] * 3), compare([0] * 30, [0] * 30)
    assert few.p == 1
    assert few.high > many.high >= upper_bound(0, 30)
    assert compare([0] * 3, [1] * 3).p == pytest.approx(2 * 0.5**6)
    assert compare([0] * 2, [1] * 2).low < 0
    assert compare([0] * 5, [1] * 5, paired=True).p == pytest.approx(stats.binomtest(5, 5).pvalue)


def test_tied_measurements_are_deterministic():
    assert compare([900] * 3, [900] * 3) == ("ratio", 1, 1, 1, 1)


def test_missing_values_leave_with_their_partners():
    assert compare([1, None, 2, 4], [2, 9, 5, math.nan], paired=True) == compare([1, 2], [2, 5], paired=True)
    assert compare([10], [20, 21])[2:] == (None, None, None)
    assert compare(pd.Series([1, None, 2], dtype="Int64"), [2, 5]) == compare([1, 2], [2, 5])
    for baseline, new, paired in (
        ([], [1], False),
        ([None], [1], False),
        ([1, 2], [1], True),
        (["1"], [1], False),
    ):
        with pytest.raises(BenchlibError):
            compare(baseline, new, paired)


def test_a_comparison_displays_as_a_table():
    shown = compare([33, 34, 39], [23, 24, 32])._repr_html_()
    assert "<td>0.739</td><td>0.509</td><td>1.07</td><td>0.082</td>" in shown


@given(*[st.lists(st.integers(0, 3) | st.floats(1e-3, 1e6), min_size=2, max_size=6)] * 2)
def test_the_interval_and_p_tell_the_same_story(baseline, new):
    found = compare(baseline, new)
    no_change = 1 if found.scale == "ratio" else 0
    assert found.low <= found.change <= found.high
    assert (found.p < 0.05) == (not found.low - 1e-9 <= no_change <= found.high + 1e-9)


def test_differences_between_tasks_are_not_noise():
    estimate = repeated_change([([1, 2, 3], [2, 3, 4]), ([101, 102, 103], [104, 105, 106])])
    assert (estimate.mean, estimate.se, estimate.df) == pytest.approx((2, math.sqrt(4 / 3) / 2, 8))


def test_a_lone_run_borrows_the_variance():
    estimate = repeated_change([([1, 2, 3], [2, 3, 4]), ([1, 2, 3], [3])])
    assert estimate.se == pytest.approx(math.sqrt(3 / 3 + 1) / 2)


def test_exact_changes_add_no_noise():
    alone, mixed = sampled_change([[0, 1, 2]]), sampled_change([[0, 1, 2]], exact=[5, 5, 5])
    assert (mixed.mean, mixed.se) == pytest.approx((3, alone.se / 2))


def test_holm():
    assert holm([0.04, None, 0.01, 0.03]) == pytest.approx([0.06, None, 0.03, 0.06])


@pytest.mark.parametrize(("events", "runs"), [(0, 9), (2, 20), (5, 5)])
def test_the_upper_bound_is_exact(events, runs):
    assert upper_bound(events, runs) == pytest.approx(stats.binomtest(events, runs).proportion_ci().high)


@pytest.mark.parametrize("most", [4, 10, 30, 100])
def test_looking_after_every_round_keeps_the_error_rate(most):
    sums = np.random.default_rng(0).standard_normal((20_000, most)).cumsum(axis=1)
    z = np.abs(sums / np.sqrt(np.arange(1, most + 1)))[:, 2:]
    assert 0.03 < (z > stats.norm.isf(sequential_alpha(most) / 2)).any(axis=1).mean() <= 0.05


def test_the_size_that_resolves_a_change_is_the_textbook_one():
    # One standard deviation between two groups takes 17 each, for a power of 80%.
    assert size_to_resolve(Estimate(1, math.sqrt(2 / 10), 18), 1, size=10, limit=100) == 17
    assert size_to_resolve(Estimate(0.01, 1, 4), 0.01, size=3, limit=100) is None
