"""Refusing bars that no trials could decide, or that would pass or fail anything."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from benchlib.frames import frame_schema
from benchlib.frames.metrics import Metric, metric_columns, metric_named
from benchlib.frames.spreadsheets import column_name
from benchlib.study.bars import Bar
from benchlib.study.schema import Study
from benchlib.study.settings import where
from benchlib.system.errors import BenchlibError, suggest

if TYPE_CHECKING:
    from benchlib.gating.evidence import Evidence


def check_bars(study: Study, path: Path | None = None, evidence: "Evidence | None" = None) -> None:
    """Without `evidence`, this checks a study before its run."""
    metrics = evidence.metrics() if evidence else metric_columns(frame_schema.dtypes("trials"))
    for place, bar in enumerate(study.bars):
        metric = metric_named(column_of(bar, metrics), bar.worse)
        if metric.name not in metrics:
            problem = f'"{bar.metric}" is not a metric; {suggest(bar.metric, metrics)}'
        elif mistake := _percent_for_fraction(bar, metric, evidence):
            problem = mistake
        elif bar.rule != "every" and metric.worse is None:
            problem = f'say which way {bar.metric} is worse: worse = "higher" or worse = "lower"'
        elif bar.rule != "every" and study.baseline_of(arm := study.arm_judged_by(bar)) == arm:
            problem = f'rule "{bar.rule}" compares an arm with the baseline, so it needs another arm'
        else:
            continue
        raise BenchlibError(f'{where(path, ("bars", place, "metric"))}bar "{bar.name}": {problem}')


def column_of(bar: Bar, metrics: Sequence[str]) -> str:
    """A table's headings are read in lower case, with underscores for spaces."""
    return bar.metric if bar.metric in metrics else column_name(bar.metric)


def _percent_for_fraction(bar: Bar, metric: Metric, evidence: "Evidence | None") -> str | None:
    """Explains a limit that was surely meant as a percentage: as written, it passes or fails anything."""
    limit = max(each or 0 for each in (bar.at_most, bar.at_least, bar.above, bar.margin))
    advice = f"so write {limit:g}% as {limit / 100:g}"
    if bar.margin is not None and metric.scale == "ratio":
        if limit >= 1 and metric.worse == "lower":
            return f"nothing can fall by {limit:,.0%}; a margin is a fraction, {advice}"
    elif evidence and metric.name in evidence.percentages:
        # Such a column can pass 100%, as CPU use does.
        if limit > 1 and (limit > 2 * evidence.trials[metric.name].abs()).all():
            return f"the percentages in {bar.metric} are read as fractions, {advice}"
    elif metric.name in frame_schema.dtypes("trials") and metric.is_fraction:
        return f"{bar.metric} is a fraction from 0 to 1, {advice}" if limit > 1 else None
    return None
