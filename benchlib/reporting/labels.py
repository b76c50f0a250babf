"""What reports call the columns of the frames, and how they show a change."""

from benchlib.analysis import numbers
from benchlib.analysis.metrics import METRICS, metric_named

LABELS = {
    "target": "Target",
    "task": "Question",
    "arm": "Arm",
    "trial": "Trial",
    **{name: metric.label for name, metric in METRICS.items()},
    "first_score": "First attempt's score",
    "first_confidence_score": "First attempt's confidence",
    "loc": "Lines",
    "files": "Files",
    "index_ms": "Index time",
    "peak_memory_bytes": "Peak memory",
    "nodes": "Nodes",
    "edges": "Edges",
}


def label(column: str) -> str:
    """A table's or a notebook's own columns keep their names."""
    return LABELS.get(column, column)


def change_shown_as(name: str, scale: str) -> numbers.Format:
    """For a change in a metric, which is a `ratio` or a `difference`."""
    unit = metric_named(name).unit
    if scale == "ratio":
        return numbers.change
    if unit.kind == "share":
        return lambda value: numbers.points(value) if abs(value or 0) <= 1 else numbers.signed(value)
    if unit.kind == "count":
        return lambda value: numbers.signed(None if value is None else round(value, 2))
    return lambda value: numbers.signed(value, unit.format)
