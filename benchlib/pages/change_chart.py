"""The chart of one metric: every run as a point, and beside it each arm's change with its interval."""

import math
from typing import Any

import altair as alt
import polars as pl

from benchlib.frames import numbers
from benchlib.frames.metrics import format_of
from benchlib.pages.chart_style import INK
from benchlib.pages.charts import Figure, by_arm, figure
from benchlib.pages.labels import change_shown_as, label

ALL_TARGETS = "All targets"
MAX_TARGETS = 12
# With more runs than this in a row, points would only hide each other.
MAX_POINTS = 40

_SUFFIXES: dict[numbers.Format, str] = {numbers.seconds: " s", numbers.milliseconds: " ms", numbers.size: "B"}
_PERCENT_LABEL = "format(datum.value - 1, datum.value == 1 ? '.0%' : '+.0%')"
_RATIO_TICKS = (
    (0.8, 0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15, 1.2),
    (0.5, 0.6, 0.8, 1, 1.25, 1.5, 2),
    (0.25, 0.5, 1, 2, 4),
    (0.1, 0.3, 1, 3, 10),
    (0.01, 0.1, 1, 10, 100),
)


def change_chart(trials: pl.DataFrame, changes: pl.DataFrame, metric: str, colours: dict[str, str]) -> Figure:
    """`trials` are the counted ones, and `changes` comes from `gating.comparison.changes`."""
    changes = changes.filter(pl.col("metric") == metric).with_columns(pl.col("target").fill_null(ALL_TARGETS))
    runs = trials.select("target", "arm", value=pl.col(metric).cast(pl.Float64)).drop_nulls("value")
    runs = runs.with_columns(pl.col("target").fill_null(""))
    targets = runs["target"].unique(maintain_order=True).to_list()
    title = label(metric)
    if len(targets) > MAX_TARGETS:
        title += f": the {MAX_TARGETS} of {len(targets):,} targets that changed most"
        targets = _most_changed(changes) or targets[:MAX_TARGETS]
    rows = [ALL_TARGETS, *targets] if len(targets) > 1 and changes.height else targets

    height = len(rows) * (17 * len(colours) + 10)
    y = alt.Y("target:N", title=None).scale(domain=rows, paddingInner=0.2, paddingOuter=0.1)
    # Lines between the targets.
    y = y.axis(grid=True, tickBand="extent", labelPadding=12)
    base = alt.Chart(height=height).encode(
        yOffset=alt.YOffset("arm:N").scale(domain=list(colours)), color=by_arm(colours)
    )
    panels = [_runs(base.encode(y=y), runs.filter(pl.col("target").is_in(targets)), metric)]
    if changes.height:
        unlabelled = base.encode(y=y.axis(grid=True, tickBand="extent", labels=False))
        panels.append(_changes(unlabelled, changes.filter(pl.col("target").is_in(rows)), metric))
    chart = alt.hconcat(*panels, spacing=30, title=title)
    return figure(
        chart, f"{label(metric)} of each run by target and arm, and the change against the baseline"
    )


def _most_changed(changes: pl.DataFrame) -> list[str]:
    size = pl.when(pl.col("scale") == "ratio").then(pl.col("change").log()).otherwise("change").abs()
    ordered = changes.filter(pl.col("target") != ALL_TARGETS).sort(size, descending=True, maintain_order=True)
    return ordered["target"].unique(maintain_order=True).head(MAX_TARGETS).to_list()


def _runs(base: alt.Chart, runs: pl.DataFrame, metric: str) -> Any:
    value = pl.col("value")
    spread = runs.group_by("target", "arm", maintain_order=True).agg(
        value.median(), low=value.min(), high=value.max(), runs=pl.len()
    )
    few = runs.filter(pl.len().over("target", "arm") <= MAX_POINTS)
    # Equal runs would hide each other, so their point grows.
    points = few.group_by("target", "arm", "value", maintain_order=True).agg(area=56 * pl.len().clip(1, 4))
    repeated = spread.filter(pl.col("runs") > 1)
    title = "Each run" if few.height == runs.height else "Range of the runs"
    whole = (runs["value"] % 1 == 0).all()
    x = alt.X("value:Q", title=title + ("; the tick is the median" if repeated.height else ""))
    x = x.axis(tickCount=5, **_unit(metric, max(runs["value"], default=0), bool(whole)))
    return alt.layer(
        base.mark_rule(opacity=0.35, strokeWidth=2).encode(x="low:Q", x2="high:Q").properties(data=repeated),
        base.mark_circle(opacity=0.8)
        .encode(x=x, size=alt.Size("area:Q", scale=None))
        .properties(data=points),
        base.mark_tick(size=13, thickness=2).encode(x=x, color=alt.value(INK)).properties(data=repeated),
    ).properties(width=270)


def _changes(base: alt.Chart, changes: pl.DataFrame, metric: str) -> Any:
    is_ratio = changes["scale"][0] == "ratio"
    shown = change_shown_as(metric, changes["scale"][0], [*changes["change"], *changes["high"]])
    unchanged = 1 if is_ratio else 0
    known = [unchanged, *changes["change"], *changes["low"], *changes["high"]]
    ends = [end for end in known if end is not None and math.isfinite(end)]
    if is_ratio:
        low, high = max(min(*ends, 0.95), 0.001) / 1.05, min(max(*ends, 1.05), 1000) * 1.05
        reach = max(high, 1 / low)
        ticks = next((ticks for ticks in _RATIO_TICKS if reach <= ticks[-1] * 1.4), _RATIO_TICKS[-1])
        scale = alt.Scale(type="log", domain=[low, high], nice=False, clamp=True)
        labels = _PERCENT_LABEL if shown is numbers.change else "datum.value + '×'"
        axis = alt.Axis(values=[tick for tick in ticks if low <= tick <= high], labelExpr=labels)
    else:
        margin = (max(ends) - min(ends)) * 0.08 or 1
        scale = alt.Scale(domain=[min(ends) - margin, max(ends) + margin], nice=False, clamp=True)
        axis = alt.Axis(tickCount=4, **_unit(metric, max(map(abs, ends))))
    confidence = changes["confidence"].drop_nulls().first()
    interval = (
        f" with its {numbers.number(100 * confidence)}% interval" if isinstance(confidence, float) else ""
    )
    x = alt.X("change:Q", title=f"Change{interval}", scale=scale, axis=axis)

    words = [f"{shown(row['change'])}  {_finding(row)}" for row in changes.iter_rows(named=True)]
    data = changes.select("target", "arm", "change", "low", "high", "finding", words=pl.Series(words))
    undecided = pl.col("finding") == "undecided"
    no_change = alt.Chart(pl.DataFrame({"change": [unchanged]})).mark_rule(color=INK).encode(x=x)
    marks = alt.layer(
        no_change,
        base.mark_rule(strokeWidth=2).encode(x="low:Q", x2="high:Q").properties(data=data.drop_nulls("low")),
        base.mark_point(size=60, fill="white", opacity=1).encode(x=x).properties(data=data.filter(undecided)),
        base.mark_circle(size=90, opacity=1).encode(x=x).properties(data=data.filter(~undecided)),
    )
    text = base.mark_text(align="left", x="width", dx=16).encode(text="words:N", color=alt.value(INK))
    return (marks + text.properties(data=data)).properties(width=240)


def _finding(row: dict[str, Any]) -> str:
    if row["finding"] != "undecided":
        return str(row["finding"])
    if row["low"] is None:
        return "too few runs"
    # Its interval leaves out no change, and yet it is one of several comparisons.
    return "undecided once corrected" if row["p"] < 1 - row["confidence"] else "undecided"


def _unit(metric: str, largest: float, whole: bool = False) -> dict[str, Any]:
    """An axis's labels, in the metric's unit."""
    if format_of(metric) is numbers.share:
        return {"format": "~%"}
    if format_of(metric) is numbers.dollars:
        return {"format": "$,.2f" if largest >= 0.1 else "$,.4~f"}
    suffix = _SUFFIXES.get(format_of(metric), "")
    number = "format(datum.value, abs(datum.value) >= 1000 ? '~s' : '~r')"
    return {"labelExpr": f"{number} + '{suffix}'", "tickMinStep": 1 if whole else 0}
