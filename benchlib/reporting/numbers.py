"""Every format that reports and notebooks use: the gate's own, and those of units, ranges and columns."""

import math

from benchlib.analysis.numbers import (
    MISSING,
    Format,
    change,
    change_span,
    dollars,
    fixed,
    number,
    percent,
    plural,
    points,
    signed,
)

__all__ = [
    "MISSING", "Format", "change", "dollars", "fixed", "format_of", "is_missing", "milliseconds", "number",
    "p_value", "percent", "plural", "points", "ratio", "seconds", "signed", "size", "span",
]  # fmt: skip


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def seconds(value: float | None) -> str:
    """84 ms, 2.4 s, 52 s, 12.5 min or 2.1 h."""
    if value is None or not math.isfinite(value):
        return number(value)
    if 0 < abs(value) < 0.9995:
        return f"{number(value * 1000, 2)} ms"
    if abs(value) < 600:
        return f"{number(value, 2)} s"
    return f"{number(value / 60)} min" if abs(value) < 7200 else f"{number(value / 3600, 2)} h"


def milliseconds(value: float | None) -> str:
    return seconds(None if value is None else value / 1000)


def size(value: float | None) -> str:
    """Bytes, as 5.29 kB or 170 MB."""
    if value is None or not math.isfinite(value):
        return number(value)
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(value) >= scale:
            return f"{number(value / scale)} {unit}"
    return f"{number(value)} B"


def ratio(value: float | None) -> str:
    """0.75× or 12×."""
    if value is None or not math.isfinite(value):
        return number(value)
    return f"{fixed(value) if 0.1 <= value < 10 else number(value, 2)}×"


def span(low: float | None, high: float | None, shown_as: Format = number) -> str:
    """An interval or a range: −49% to +7.4%."""
    if low is None or high is None or is_missing(low) or is_missing(high):
        return MISSING
    return change_span(low, high) if shown_as is change else f"{shown_as(low)} to {shown_as(high)}"


def p_value(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else number(p, 2)


def format_of(column: str) -> Format:
    """The format that a column's name implies, such as seconds for `duration_s`."""
    endings: dict[str, Format] = {
        "_s": seconds,
        "_ms": milliseconds,
        "_usd": dollars,
        "_share": percent,
        "_recall": percent,
        "_precision": percent,
        "_bytes": size,
        "_ratio": ratio,
        "_score": fixed,
    }
    return next((shown_as for ending, shown_as in endings.items() if f"_{column}".endswith(ending)), number)
