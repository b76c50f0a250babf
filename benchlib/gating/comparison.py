"""Each arm against the baseline: medians and ranges, and beside them the change with its interval."""

from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING, Any

import polars as pl

from benchlib.frames import frame_schema
from benchlib.frames.metrics import Metric, Scale, Worse, quality_of, usual_metrics
from benchlib.frames.spreadsheets import column_name
from benchlib.gating.estimator import Change, estimate, scale_of
from benchlib.gating.evidence import Evidence
from benchlib.gating.pairs import complete, flat, pairs_of
from benchlib.gating.statistics import TOLERANCE, holm
from benchlib.study.schema import Study
from benchlib.system.errors import BenchlibError, suggest

if TYPE_CHECKING:
    from benchlib.frames.results import Results

# Replayed arms run one after another, and other work on the machine moves their times by this much.
_REPLAY_JITTER_S, _REPLAY_DRIFT = 0.01, 0.1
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
        rows += _rows(evidence, evidence.metric(name, worse or said.get(column_name(name))))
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
    if evidence.run and evidence.run.manifest.marks_answers and not evidence.replayed:
        usual = [*filter(None, [quality_of(evidence.trials)]), "recall", "precision", *usual]
    own = [name for name in known if name in results.trials.columns and name not in frame_schema.TRIALS]
    wanted = [*(name if name in known else column_name(name) for name in barred), *(asked or usual), *own]
    counted = evidence.trials.filter("counted")
    return [name for name in dict.fromkeys(wanted) if name in known and counted[name].count()]


def _rows(evidence: Evidence, metric: Metric) -> list[dict[str, Any]]:
    arms = [pairs_of(evidence, metric, arm) for arm in evidence.compared_arms]
    overall = [(None, pairs) for pairs in arms if complete(pairs).height]
    by_target = [
        (target, its_pairs)
        for _, pairs in overall
        for (target,), its_pairs in complete(pairs).group_by("target", maintain_order=True)
    ]
    # One scale for every arm and target, so that they can share a chart.
    scale: Scale = "ratio" if all(scale_of(pairs) == "ratio" for _, pairs in overall) else "difference"
    rows = []
    for family in (overall, by_target):
        found = [estimate(pairs, scale) for _, pairs in family]
        corrected = holm([change.p for change in found])
        for (target, pairs), change, p_holm in zip(family, found, corrected, strict=True):
            row = {"metric": metric.name, "target": target, **_spread(complete(pairs))}
            row |= change.figures(evidence.alpha) | {"confidence": 1 - evidence.alpha, "p_holm": p_holm}
            row["finding"] = _finding(metric, change, p_holm, evidence.alpha)
            if change.method == "exact":
                row |= dict.fromkeys(("confidence", "p", "p_holm"))
            jitter_s = max(_REPLAY_JITTER_S, _REPLAY_DRIFT * row["baseline_average"])
            is_small = abs(row["average"] - row["baseline_average"]) < jitter_s
            if evidence.run and evidence.run.study.only_questions:
                # The questions were chosen for losing, so they say nothing of others.
                row |= dict.fromkeys(("low", "high", "confidence", "p", "p_holm")) | {"finding": "undecided"}
            elif evidence.replayed and metric.name == "duration_s" and is_small:
                row["finding"] = "undecided"
            elif row["finding"] == "undecided":
                row |= _more_runs(evidence, change, evidence.alpha / len(family))
            rows.append(row)
    return sorted(rows, key=lambda row: evidence.arms.index(row["arm"]))


def _spread(pairs: pl.DataFrame) -> dict[str, Any]:
    """Each side's name, and the columns in `_SPREAD`."""
    row, capped = {"arm": pairs["arm"][0], "baseline": pairs["baseline"][0]}, set(flat(pairs, "capped"))
    for side in ("baseline_", ""):
        values, its_capped = flat(pairs, f"{side}values"), capped.intersection(flat(pairs, f"{side}trials"))
        spread = (len(values), len(its_capped), median(values), min(values), max(values))
        row |= {side + name: figure for name, figure in zip(_SPREAD, spread, strict=True)}
    return row


def _more_runs(evidence: Evidence, change: Change, alpha: float) -> dict[str, Any]:
    needs = change.shortfall(abs(change.mean), alpha)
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
