"""Whether a gain in recall holds on the questions that no report shows, and so no edit was made for."""

from typing import NamedTuple

import polars as pl

from benchlib.frames.metrics import metric_named
from benchlib.frames.numbers import plural, points, span
from benchlib.gating.estimator import estimates
from benchlib.gating.evidence import Evidence
from benchlib.gating.pairs import TASK, pairs_of
from benchlib.gating.statistics import TOLERANCE


class Gain(NamedTuple):
    sentence: str
    is_only_on_shown: bool


def held_back_gain(evidence: Evidence, arm: str) -> Gain | None:
    """None unless recall rose on the shown questions, and others were held back."""
    hidden = evidence.results.held_back.with_columns(held_back=True)
    if hidden.is_empty():
        return None
    pairs = pairs_of(evidence, metric_named("recall"), arm).join(hidden, on=TASK, how="left")
    parts = estimates(pairs.with_columns(pl.col("held_back").fill_null(False)), "held_back").sort("held_back")
    if parts.height < 2 or parts["change"][0] <= TOLERANCE:
        return None
    shown, held = parts.to_dicts()
    is_confirmed = (held["low"] or 0) > 0
    falls_short = held["change"] <= TOLERANCE or (held["high"] is not None and held["high"] < shown["change"])
    if is_confirmed:
        finding = f"The gain of {arm} holds on questions that were never shown"
    elif falls_short:
        finding = f"The gain of {arm} is only on the questions that were shown"
    else:
        finding = f"The held-back questions alone cannot confirm the gain of {arm}"
    interval = "" if held["low"] is None else f" ({span(held['low'], held['high'], points)})"
    return Gain(
        f"{finding}: recall changed by {points(held['change'])}{interval} on "
        f"{plural(held['tasks'], 'held-back question')}, and by {points(shown['change'])} on the "
        f"{shown['tasks']:,} shown.",
        is_only_on_shown=falls_short and not is_confirmed,
    )
