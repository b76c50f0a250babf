"""What reports call the columns of the frames, and how they show a change."""

from collections.abc import Iterable

import polars as pl

from benchlib.frames import numbers
from benchlib.frames.metrics import METRICS, format_of, metric_named

LABELS = {
    "target": "Target",
    "task": "Question",
    "arm": "Arm",
    "trial": "Trial",
    **{name: metric.label for name, metric in METRICS.items()},
    "first_score": "First attempt's score",
    "first_confidence_score": "First attempt's confidence",
    "uncut_recall": "Uncut recall",
    "loc": "Lines",
    "files": "Files",
    "index_ms": "Index time",
    "peak_memory_bytes": "Peak memory",
    "nodes": "Nodes",
    "edges": "Edges",
    "path": "File",
    "chars": "Characters",
    "p_holm": "Corrected p",
    **{name: name.title() for name in ("metric", "baseline", "change", "interval", "finding", "query")},
}


def label(column: str) -> str:
    """A table's or a notebook's own columns keep their names."""
    return LABELS.get(column, column)


def in_units(rows: pl.DataFrame, *levels: str) -> pl.DataFrame:
    """`rows` with the columns `levels` as text, each in the unit of its row's `metric`.

    Rows of `changes` also get their `change` as text, and an `interval`.
    """
    texts = {
        name: [format_of(metric)(value) for metric, value in rows["metric", name].rows()] for name in levels
    }
    if "change" in rows.columns:
        ends = rows.group_by("metric").agg(pl.max_horizontal("change", "high"))
        of_metric, texts["change"], texts["interval"] = dict(ends.rows()), [], []
        for row in rows.iter_rows(named=True):
            shown = change_shown_as(row["metric"], row["scale"], of_metric[row["metric"]])
            interval = "too few runs" if row["low"] is None else numbers.span(row["low"], row["high"], shown)
            texts["change"].append(shown(row["change"]))
            texts["interval"].append("exact" if row["method"] == "exact" else interval)
    return rows.with_columns(pl.Series(name, values, pl.String) for name, values in texts.items())


def change_shown_as(name: str, scale: str, beside: Iterable[float | None]) -> numbers.Format:
    """For a `ratio` or a `difference` in a metric. If a ratio `beside` it is a multiple, so are all."""
    unit = metric_named(name).unit
    if scale == "ratio":
        is_large = any(ratio >= numbers.AS_MULTIPLE for ratio in filter(None, beside))
        return numbers.ratio if is_large else numbers.change
    if unit.kind == "share":
        return lambda value: numbers.points(value) if abs(value or 0) <= 1 else numbers.signed(value)
    if unit.kind == "count":
        return lambda value: numbers.signed(None if value is None else round(value, 2))
    return lambda value: numbers.signed(value, unit.format)
