"""What kind of figure a column of `trials` is: how it is compared, which way is worse, and how it reads."""

import re
from dataclasses import dataclass
from typing import Literal

from benchlib.analysis import numbers
from benchlib.analysis.statistics import Scale

Worse = Literal["higher", "lower"]

_LOWER_IS_WORSE = {"answer_share", "cited_share", "led_with_server", "score", "recall", "precision", "found"}
_HIGHER_IS_WORSE = {
    "duration_s", "waited_s", "cost_usd", "tokens", "input_tokens", "output_tokens", "cache_read_tokens",
    "cache_write_tokens", "context_tokens", "turns", "calls", "server_calls", "subagent_calls", "reads",
    "searches", "bash_reads", "bash_searches", "envelope_chars", "generated_share", "answers_missed",
    "fallbacks", "window_tokens", "window_s", "window_calls", "response_chars", "chars_per_found",
    "tool_definition_chars",
}  # fmt: skip

# A table's own columns are known only by their names, so all columns are classed by the words in them.
_SHARE_WORDS = {"share", "rate", "recall", "precision", "fraction"}
_TIME_WORDS = {"s", "ms", "sec", "secs", "seconds", "minutes", "time", "duration", "latency"}
_SIZE_WORDS = {"tokens", "cost", "usd", "chars", "bytes", "kb", "mb", "gb"}


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Literal["share", "time", "size", "count"]
    worse: Worse | None

    @property
    def scale(self) -> Scale:
        return "ratio" if self.kind in ("time", "size") else "difference"

    def show(self, value: float | None) -> str:
        """A value with its unit. A time keeps three digits, since it may stand beside its limit."""
        if self.kind == "share" and abs(value or 0) <= 1:
            return numbers.percent(value)
        if self.name.endswith("_usd"):
            return numbers.dollars(value)
        unit = self.name.rpartition("_")[2]
        return f"{numbers.number(value)} {unit}" if unit in ("s", "ms") else numbers.number(value)

    def show_change(self, change: float, scale: Scale) -> str:
        """A ratio as a percentage; a difference as `+1.33` or `+4.2 pts`."""
        if scale == "ratio":
            return numbers.change(change)
        if self.kind == "share" and abs(change) <= 1:
            return numbers.points(change)
        return numbers.signed(round(change, 9), self.show)


def metric_named(name: str, worse: Worse | None = None) -> Metric:
    if worse is None and name in _LOWER_IS_WORSE | _HIGHER_IS_WORSE:
        worse = "lower" if name in _LOWER_IS_WORSE else "higher"
    words = set(re.findall(r"[a-z]+", name.lower()))
    if words & _SHARE_WORDS or name == "led_with_server":
        return Metric(name, "share", worse)
    if words & _TIME_WORDS:
        return Metric(name, "time", worse)
    return Metric(name, "size" if words & _SIZE_WORDS else "count", worse)
