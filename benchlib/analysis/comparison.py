"""Each arm against the baseline: medians and ranges, and beside them the change with its interval."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Any

import polars as pl

from benchlib.analysis import schema
from benchlib.analysis.evidence import Evidence
from benchlib.analysis.metrics import Metric, Scale, Worse, metric_named, usual_metrics
from benchlib.analysis.samples import Change, Sample, values
from benchlib.analysis.sizing import shortfall
from benchlib.analysis.statistics import TOLERANCE, holm
from benchlib.parsers.tables import column_name
from benchlib.study.errors import BenchlibError, suggest
from benchlib.study.schema import Study

if TYPE_CHECKING:
    from benchlib.analysis.results import Results

# Replayed arms run one after another, and other work on the machine moves their times by this much.
_REPLAY_JITTER_S = 0.01
_SPREAD = {"runs": pl.Int64, "capped": pl.Int64, "median": pl.Float64, "min": pl.Float64, "max": pl.Float64}
COLUMNS = {
    **dict.fromkeys(("metric", "arm", "target"), pl.String),
    **{f"baseline_{name}": dtype for name, dtype in _SPREAD.items()},
    **_SPREAD,
    **dict.fromkeys(("scale", "method"), pl.String),
    **dict.fromkeys(("change", "low", "high", "confidence", "p", "p_holm"), pl.Float64),
    "finding": pl.String,
    "more_runs": pl.Int64,
    "more_cost_usd": pl.Float64,
    "baseline": pl.String,
    **dict.fromkeys(("baseline_average", "average"), pl.Float64),
}


def changes(
    results: "Results", *metrics: str, study: Study | None = None, worse: Worse | None = None
) -> pl.DataFrame:
    """For each metric and arm, a row for all targets together (`target` is null) and one for each target.

    Each `arm` is compared with its `baseline`. `change` leads from `baseline_average` to `average`, which for
    a ratio are geometric means. `change`, `low` and `high` are ratios or differences, as `scale` says.
    `p_holm` corrects the overall rows for the number of arms, and the targets' rows for the number of arms
    and targets. `finding` rests on it: `better`, `worse` (`higher` or `lower` if neither is known to be
    worse), `same` (exactly), or `undecided`. `more_runs` would likely decide an undecided change, if it is as
    large as it seems. A metric that the baseline or an arm has no value for gives no rows.
    """
    evidence = Evidence(results, study)
    # A bar may say which way a column of the user's own is worse.
    said = (
        {column_name(bar.metric): bar.worse for bar in evidence.study.bars if bar.worse}
        if evidence.study
        else {}
    )
    rows = []
    for name in metrics:
        rows += _rows(evidence, metric_named(name, worse or said.get(column_name(name))))
    return pl.DataFrame(rows, schema=COLUMNS)


def metrics_to_compare(results: "Results", asked: str | Sequence[str] = ()) -> list[str]:
    """The bars' metrics, those `asked` for or else the usual ones, then the user's own; if measured."""
    evidence = Evidence(results)
    asked, known = [asked] if isinstance(asked, str) else asked, evidence.metrics()
    for name in asked:
        if name not in known:
            raise BenchlibError(f'"{name}" is not a metric of the trials; {suggest(name, known)}')
    barred = [bar.metric for bar in evidence.study.bars] if evidence.study else []
    # Under replay the study fixes the calls, so their number says nothing.
    usual = [name for name in usual_metrics() if not (evidence.replayed and name == "server_calls")]
    own = [name for name in known if name in results.trials.columns and name not in schema.TRIALS]
    wanted = [*(name if name in known else column_name(name) for name in barred), *(asked or usual), *own]
    counted = evidence.trials.filter("counted")
    return [name for name in dict.fromkeys(wanted) if name in known and counted[name].count()]


def _rows(evidence: Evidence, metric: Metric) -> list[dict[str, Any]]:
    samples = [evidence.sample(metric, arm) for arm in evidence.compared_arms]
    samples = [sample for sample in samples if sample.pairs]
    # One scale for every arm and target, so that they can share a chart.
    is_ratio = all(sample.scale == "ratio" and not sample.is_replayed_sample for sample in samples)
    scale: Scale = "ratio" if is_ratio else "difference"
    overall: list[tuple[str | None, Sample]] = [(None, sample) for sample in samples]
    by_target: list[tuple[str | None, Sample]] = [
        item for sample in samples for item in sample.by_target().items()
    ]
    rows = []
    for family in (overall, by_target):
        found = [sample.change(scale) for _, sample in family]
        corrected = holm([change.estimate.p if change.estimate else None for change in found])
        for (target, sample), change, p_holm in zip(family, found, corrected, strict=True):
            row = _row(target, sample, change, p_holm, evidence.alpha)
            if (
                sample.replayed
                and metric.name == "duration_s"
                and abs(row["average"] - row["baseline_average"]) < _REPLAY_JITTER_S
            ):
                row["finding"] = "undecided"
            elif row["finding"] == "undecided":
                row |= _more_runs(evidence, sample, change, evidence.alpha / len(family))
            rows.append(row)
    return sorted(rows, key=lambda row: evidence.arms.index(row["arm"]))


def _row(
    target: str | None, sample: Sample, change: Change, p_holm: float | None, alpha: float
) -> dict[str, Any]:
    row: dict[str, Any] = {"metric": sample.metric.name, "arm": sample.arm, "target": target}
    for prefix, runs in (
        ("baseline_", [run for task in sample.pairs for run in task.baseline]),
        ("", [run for task in sample.pairs for run in task.new]),
    ):
        figures = values(runs)
        spread = (len(runs), sum(run.capped for run in runs), median(figures), min(figures), max(figures))
        row |= {f"{prefix}{name}": figure for name, figure in zip(_SPREAD, spread, strict=True)}

    readable = math.exp if change.scale == "ratio" else partial(round, ndigits=12)
    row |= {"baseline_average": readable(change.start), "average": readable(change.start + change.mean)}
    row |= {"baseline": sample.baseline, **change.comparison(alpha)._asdict()}
    if sample.metric.kind == "share" and row["low"] is not None and max(row["max"], row["baseline_max"]) <= 1:
        row |= {"low": max(row["low"], -1), "high": min(row["high"], 1)}
    row |= {"method": change.method, "confidence": 1 - alpha, "p_holm": p_holm}
    if change.method == "exact":
        row |= dict.fromkeys(("confidence", "p", "p_holm"))
    return row | {"finding": _finding(sample.metric, change, p_holm, alpha)}


def _more_runs(evidence: Evidence, sample: Sample, change: Change, alpha: float) -> dict[str, Any]:
    needs = shortfall(sample, change, abs(change.mean), alpha)
    if needs is None:
        return {}
    runs, cost = needs.runs_per_arm * len(evidence.arms), evidence.trial_cost
    return {"more_runs": runs, "more_cost_usd": None if cost is None else runs * cost}


def _finding(metric: Metric, change: Change, p_holm: float | None, alpha: float) -> str:
    if change.method == "exact" and abs(change.mean) < TOLERANCE:
        return "same"
    if p_holm is None or p_holm >= alpha:
        return "undecided"
    direction = "higher" if change.mean > 0 else "lower"
    if metric.worse is None or metric.worse_only_in_bars:
        return direction
    return "worse" if direction == metric.worse else "better"
