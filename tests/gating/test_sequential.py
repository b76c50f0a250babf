import polars as pl
import pytest

from benchlib.frames.metrics import metric_named
from benchlib.gating.pairs import pair_up
from benchlib.gating.sequential import Look, is_decided, more_pairs
from benchlib.gating.statistics import until_decided_alpha


def look(name, values, targets=1):
    rows = [
        (f"app{task % targets}", str(task), arm, f"{task}/{arm}", float(value))
        for task, pair in enumerate(values)
        for arm, value in zip(("baseline", "new"), pair, strict=True)
    ]
    trials = pl.DataFrame(rows, ["target", "task", "arm", "trial", "value"], orient="row")
    pairs = pair_up(trials, metric_named(name), "baseline", "new").with_columns(mined=True)
    return Look.at(pairs, metric_named(name), until_decided_alpha(200))


@pytest.mark.parametrize(
    ("name", "values", "dearer", "standing", "decided"),
    [
        ("resolved", [(0, 1)] * 12 + [(1, 1)] * 8, 1, "better", True),
        ("resolved", [(1, 0)] * 12 + [(1, 1)] * 8, 1, "worse", True),
        # At 95% and one look, six wins to none would do.
        ("resolved", [(0, 1)] * 6 + [(1, 1)] * 14, 1, "open", False),
        # A higher cost does not end the run while the server may yet be better.
        ("f1", [(0.5, 0.5)] * 40, 2, "open", False),
        ("f1", [(0.5, 0.52), (0.5, 0.48)] * 8, 2, "open", False),
        ("f1", [(0.5, 0.52), (0.5, 0.48)] * 16, 2, "alike", True),
        ("f1", [(0.5, 0.52), (0.5, 0.48)] * 16, 1, "alike", False),
    ],
)
def test_what_decides(name, values, dearer, standing, decided):
    costs = [(1, dearer * (0.6, 1 / 0.6)[task % 2]) for task in range(len(values))]
    seen = {name: look(name, values), "cost_usd": look("cost_usd", costs)}
    assert (seen[name].standing, is_decided(seen), more_pairs(seen) == 0) == (standing, decided, decided)


@pytest.mark.parametrize("targets", [2, 12])
def test_agents_tasks_count_singly_however_they_fall_among_repositories(targets):
    values = [(0.2, 0.7 + task / 100) for task in range(12)]
    assert look("f1", values, targets).standing == "better"
