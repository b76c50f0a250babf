"""Numbers as the gate and the reports show them: with no false digits, and missing ones as a dash."""

import math
from collections.abc import Callable

MISSING = "—"
Format = Callable[[float | None], str]
# From this ratio on, a change is shown as a multiple.
AS_MULTIPLE = 3


def number(value: float | None, digits: int = 3) -> str:
    """Whole numbers exactly (6,380); others to `digits` significant digits (0.748, 12.3, 1,235)."""
    if value is None or math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    places = 0 if value == int(value) else max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value + 0:,.{min(places, 6)}f}"
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return "0" if text == "-0" else text.replace("-", "−")


def fixed(value: float | None, places: int = 2) -> str:
    """For scores, which line up: 0.50."""
    if value is None or not math.isfinite(value):
        return number(value)
    return f"{value:z,.{places}f}".replace("-", "−")


def percent(share: float | None, places: int = 1) -> str:
    """A fraction as 46.1%. Only none is shown as 0%, and only all as 100%."""
    if share is None or not math.isfinite(share):
        return number(share)
    step = 10**-places
    if share in (0, 1):
        return f"{share:.0%}"
    if 0 < share * 100 < step:
        return f"<{step:.{places}f}%"
    if 100 - step < share * 100 < 100:
        return f">{100 - step:.{places}f}%"
    return f"{fixed(share * 100, places)}%"


def share(value: float | None) -> str:
    """A percentage, unless the value is above 1: a table's `frame_rate` of 60 is no fraction."""
    return percent(value) if abs(value or 0) <= 1 else number(value)


def dollars(value: float | None) -> str:
    """$12.40, $0.31 or $0.0042."""
    if value is None or not math.isfinite(value):
        return number(value)
    size = abs(value)
    places = 2 if size == 0 or size >= 0.1 else min(6, 1 - math.floor(math.log10(size)))
    return f"{'−' if value < 0 else ''}${size:,.{places}f}"


def amount(shown: str, is_lower_bound: bool | None = False, is_notional: bool | None = False) -> str:
    """at least $0.31 (notional). Dollars are notional when a subscription paid for the work."""
    return f"{'at least ' if is_lower_bound else ''}{shown}{' (notional)' if is_notional else ''}"


def signed(value: float | None, shown_as: Format = number) -> str:
    """A difference: +2, −1.5 s."""
    return f"+{shown_as(value)}" if value is not None and value > 0 else shown_as(value)


def change_span(low: float, high: float) -> str:
    """Two ratios as changes, both in one unit: −49% to +7.4%, or 1.6× to 4.2×."""
    ends = [f"{number(end, 2)}×" if high >= AS_MULTIPLE else change(end) for end in (low, high)]
    return " to ".join(ends)


def change(ratio: float | None) -> str:
    """A ratio as a change: 0.739 is −26%. From three times on, it is 4.7×."""
    if ratio is None or not math.isfinite(ratio):
        return number(ratio)
    if ratio >= AS_MULTIPLE:
        return f"{number(ratio, 2)}×"
    if 0.001 < ratio < 0.01:
        return f"−{percent(1 - ratio)}"
    return signed((ratio - 1) * 100, lambda value: fixed(value, 1 if 0 < abs(ratio - 1) < 0.1 else 0) + "%")


def points(difference: float | None) -> str:
    """A difference of two shares: +4.2 pts."""
    if difference is None or not math.isfinite(difference):
        return number(difference)
    return f"{signed(round(difference * 100, 1))} pts"


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """1 trial, 1,200 trials."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def seconds(value: float | None, digits: int = 2) -> str:
    """84 ms, 2.4 s, 52 s, 12.5 min or 2.1 h."""
    if value is None or not math.isfinite(value):
        return number(value)
    if 0 < abs(value) < 0.9995:
        return f"{number(value * 1000, digits)} ms"
    if abs(value) < 600:
        return f"{number(value, digits)} s"
    return f"{number(value / 60)} min" if abs(value) < 7200 else f"{number(value / 3600, digits)} h"


def milliseconds(value: float | None, digits: int = 2) -> str:
    return seconds(None if value is None else value / 1000, digits)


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
