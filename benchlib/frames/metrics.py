"""Every measured column of `trials`: its label, its unit, which way is worse, and what it means.

To add a metric, add one entry below, with a `formula`. The `trials` frame, its reference page, bars,
reports and the terminal all follow from that entry.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

import polars as pl

from benchlib.frames import numbers

Scale = Literal["ratio", "difference"]
Worse = Literal["higher", "lower"]


class Unit(NamedTuple):
    # Times and sizes are compared as ratios, the rest as differences. Only times vary under replay.
    kind: Literal["share", "score", "time", "size", "count"]
    format: numbers.Format = numbers.number
    dtype: type[pl.DataType] = pl.Float64
    # Where `format` rounds too much to tell a value from a limit near it.
    precise_format: numbers.Format | None = None


COUNT = Unit("count", dtype=pl.Int64)
SIZE = Unit("size", dtype=pl.Int64)
MEAN_SIZE = Unit("size")
SHARE = Unit("share", numbers.share)
YES_NO = Unit("share", numbers.share, pl.Boolean)
SCORE = Unit("score", numbers.fixed, precise_format=numbers.number)
SECONDS = Unit("time", numbers.seconds, precise_format=partial(numbers.seconds, digits=3))
DOLLARS = Unit("size", numbers.dollars)
# A column that describes a trial and cannot be compared.
TEXT = Unit("count", dtype=pl.String)


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: Unit
    description: str = ""
    worse: Worse | None = None
    # `worse` holds only for a bar, which sets a budget. Otherwise a change is just higher or lower.
    worse_only_in_bars: bool = False
    # A retry after weak answers is charged with both attempts' values.
    adds_on_retry: bool = False
    # If one trial has a value, every trial should. Other metrics depend on what the study says about a task.
    on_every_task: bool = False
    # Its place among the metrics that an A/B shows by default; None to show it only when asked.
    rank: int | None = None
    # A few words for a summary, where the label alone would puzzle a newcomer.
    gloss: str = ""
    # How to compute it, unless the code that reads transcripts supplies it: an expression of the columns of
    # `trials`, or an aggregate of each trial's rows in the frame named by `over`, such as "calls".
    formula: pl.Expr | None = field(default=None, compare=False)
    over: str | None = None

    @property
    def kind(self) -> str:
        return self.unit.kind

    @property
    def scale(self) -> Scale:
        return "ratio" if self.kind in ("time", "size") else "difference"

    @property
    def is_fraction(self) -> bool:
        return self.kind in ("share", "score")

    @property
    def in_sentence(self) -> str:
        """The label as it reads in the middle of a sentence."""
        return (
            self.label
            if self.label == self.name or self.label.isupper()
            else self.label[0].lower() + self.label[1:]
        )

    def show(self, value: float | None) -> str:
        """A value with its unit, precise enough to stand beside a bar's limit."""
        return (self.unit.precise_format or self.unit.format)(value)

    def show_change(self, change: float, scale: Scale) -> str:
        """A ratio as a percentage; a difference as `+1.33` or `+4.2 pts`."""
        if scale == "ratio":
            return numbers.change(change)
        if self.kind == "share" and abs(change) <= 1:
            return numbers.points(change)
        return numbers.signed(round(change, 9), self.show)


def _spent(
    name: str, label: str, unit: Unit, description: str, rank: int | None = None, always: bool = True
) -> Metric:
    """Something that a trial uses up: more is worse, and a retry adds to it."""
    return Metric(
        name, label, unit, description, "higher", adds_on_retry=True, on_every_task=always, rank=rank
    )


def _share_of_envelope(flag: str) -> pl.Expr:
    """Null where the study names no such files, or where nothing was sent."""
    chars = pl.col("chars")
    return pl.when(pl.col(flag).count() > 0, chars.sum() > 0).then(chars.filter(flag).sum() / chars.sum())


# In the order of the columns of `trials`.
_ENTRIES = [
    _spent("duration_s", "Time", SECONDS, "From the question to the answer, less `waited_s`.", rank=30),
    _spent("waited_s", "Time spent waiting", SECONDS, "Time lost to rate limits and retries.", always=False),
    _spent("input_tokens", "Input tokens", SIZE,
           "Input tokens that were neither read from the cache nor written to it."),
    _spent("output_tokens", "Output tokens", SIZE, "Output tokens, thinking included."),
    _spent("cache_read_tokens", "Cache read tokens", SIZE, "Input tokens read from the cache."),
    _spent("cache_write_tokens", "Cache write tokens", SIZE, "Input tokens written to the cache."),
    _spent("tokens", "Tokens", SIZE,
           "The sum of the four token columns. All cover the whole trial, subagents included.", rank=40),
    Metric("output_is_lower_bound", "Output is a lower bound", YES_NO,
           "The log has placeholder output counts, so output and cost are too low."),
    Metric("context_tokens", "Context at the end", SIZE,
           "The size of the main thread's context after its last message.", "higher", rank=140),
    _spent("cost_usd", "Cost", DOLLARS,
           "The client's own figure where a log has one, else from the price table.", rank=20),
    Metric("notional_cost", "Cost is notional", YES_NO,
           "A subscription paid, so `cost_usd` is only what the API would have charged."),
    _spent("turns", "Turns", COUNT, "API messages, subagents' included."),
    _spent("calls", "Tool calls", COUNT, "Tool calls, subagents' included."),
    # An arm that adopts the server calls it more, which is no loss.
    Metric("server_calls", "Server calls", COUNT, "Calls of an MCP server's tools.", "higher",
           worse_only_in_bars=True, adds_on_retry=True, on_every_task=True, rank=50),
    Metric("subagent_calls", "Subagent calls", COUNT, "Calls made inside subagents.", "higher",
           worse_only_in_bars=True, adds_on_retry=True),
    _spent("reads", "Reads", COUNT, "Calls that read files, through Bash too.", rank=60),
    _spent("searches", "Searches", COUNT, "Calls that search or list files, through Bash too.", rank=70),
    _spent("bash_reads", "Reads through Bash", COUNT,
           "Those of `reads` that went through Bash.", always=False),
    _spent("bash_searches", "Searches through Bash", COUNT,
           "Those of `searches` that went through Bash.", always=False),
    _spent("cut_results", "Results cut short", COUNT,
           "Tool results that were too large, of which the model saw only a preview.", always=False),
    Metric("first_tool", "First tool", TEXT,
           "The tool of the first server call, read or search, in any thread."),
    Metric("led_with_server", "Led with the server", YES_NO,
           "Whether `first_tool` is a server's; null when there is none.", "lower", rank=80),
    # Sending less is no gain in itself: a build that clips the answer sends less.
    Metric("envelope_chars", "Source characters", SIZE,
           "The size of all source sections that servers delivered; null if unreadable.", "higher",
           worse_only_in_bars=True, rank=130),
    Metric("answer_share", "Answer share", SHARE,
           "The fraction of the envelope in files that match an `answer` glob.", "lower", rank=100,
           gloss="how much of the source sent is in files that hold the answer",
           formula=_share_of_envelope("is_answer"), over="sections"),
    Metric("generated_share", "Generated share", SHARE,
           "The fraction of the envelope in files that match a `generated` glob.", "higher", rank=110,
           gloss="how much of the source sent is generated code",
           formula=_share_of_envelope("is_generated"), over="sections"),
    Metric("cited_share", "Cited share", SHARE,
           "The fraction of the envelope in files that the final answer names.", "lower", rank=120,
           gloss="how much of the source sent is in files that the answer cites"),
    _spent("fallbacks", "Fallbacks", COUNT,
           "Reads and searches after a server's response; null if there was none.", always=False),
    Metric("answers_missed", "Answer files missed", COUNT,
           "How many globs or files of the `answer` had no line delivered.", "higher", rank=90),
    Metric("verified", "Verified", YES_NO,
           "Whether its responses were matched against the tree. If not, they are taken at their word."),
    Metric("delivered_lines", "Lines delivered", COUNT,
           "Distinct lines of the tree in a server's responses; null if not `verified`."),
    Metric("answer_lines", "Answer lines delivered", SIZE,
           "Those of `delivered_lines` that lie in files of the `answer`.", "lower"),
    Metric("wrong_lines", "Wrong lines", COUNT,
           "Lines that a server presented as a file's source, and that are not; null if not `verified`.",
           "higher"),
    _spent("failed_calls", "Failed calls", COUNT, "Server calls answered with an error.", always=False),
    _spent("empty_calls", "Empty responses", COUNT,
           "Server responses with no line of the tree and no place in it; if not `verified`, with no text.",
           always=False),
    Metric("resolved", "Resolved", SHARE,
           "For a code change, 1 if the patch passes the task's tests, else 0.", "lower", rank=5,
           gloss="how many patches pass the repository's own tests"),
    Metric("score", "Score", SCORE,
           "The mean final grade: 1 for PASS, 0.5 for PARTIAL, 0 for FAIL. Null until graded.", "lower",
           on_every_task=True, rank=10),
    Metric("confidence_score", "Self-reported confidence (not quality)", SCORE,
           "(HIGH + 0.5 MEDIUM + 0.1 LOW) / questions. Self-reported: no measure of quality."),
    _spent("window_tokens", "Tokens in the answering window", SIZE,
           "Tokens of the whole messages from BENCH_START to BENCH_END, each less its thread's initial "
           "context.", always=False),
    _spent("window_s", "Time in the answering window", SECONDS,
           "From one marker's message to the other's. The window is null without the markers.", always=False),
    _spent("window_calls", "Tool calls in the answering window", COUNT,
           "Tool calls in those messages.", always=False),
    Metric("recall", "Recall", SHARE,
           "The fraction found of a mined question's known answer, or of the non-blank lines that an "
           "`answer` names; null if not offered. For an agent, found means named in its final answer.",
           "lower", rank=15, gloss="how much of the known answer was found"),
    Metric("precision", "Precision", SHARE,
           "The fraction of the places and lines returned that belong to the known answer.", "lower"),
    Metric("f1", "F1", SHARE,
           "The harmonic mean of recall and precision; 0 if nothing was found.", "lower"),
    Metric("found", "Places found", COUNT, "How many of the known answer's places were found.", "lower"),
    Metric("response_chars", "Response characters", SIZE,
           "The size of the results of all server calls, reads and searches.", "higher"),
    Metric("chars_per_found", "Characters per place found", MEAN_SIZE,
           "`response_chars` for each place found; null if none was.", "higher",
           formula=pl.when(pl.col("found") > 0).then(pl.col("response_chars") / pl.col("found"))),
    Metric("tool_definition_chars", "Tool definition characters", SIZE,
           "The server's tool definitions and instructions, which every request carries.", "higher"),
]  # fmt: skip
METRICS = {metric.name: metric for metric in _ENTRIES}


def metric_named(name: str, worse: Worse | None = None, yes_no: bool = False) -> Metric:
    """The entry for a column. A table's or a notebook's own column has none, so its unit is guessed."""
    metric = METRICS.get(name) or Metric(name, name, YES_NO if yes_no else _guessed_unit(name))
    return replace(metric, worse=worse, worse_only_in_bars=False) if worse else metric


def with_formulas(frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """The frame `trials`, with the value of each metric that has a formula."""
    trials = frames["trials"]
    for name, metric in METRICS.items():
        if metric.formula is None:
            continue
        value = metric.formula.cast(metric.unit.dtype).alias(name)
        if metric.over:
            per_trial = frames[metric.over].group_by("trial").agg(value)
            value = pl.lit(
                trials.select("trial").join(per_trial, "trial", "left", maintain_order="left")[name]
            )
        trials = trials.with_columns(value)
    return trials


def quality_of(trials: pl.DataFrame) -> str | None:
    """The best measure that agents' trials have of their work. Naming everything wins recall, but not F1."""
    measured = (name for name in ("resolved", "f1", "score", "recall") if name in trials.columns)
    return next((name for name in measured if trials[name].count()), None)


def metric_columns(dtypes: "dict[str, pl.DataType] | pl.Schema") -> list[str]:
    """The columns that can be compared: numbers and flags, except those that only identify a trial."""
    placing = ("repeat", "attempt", "retry_of", "counted")
    return [
        name
        for name, dtype in dtypes.items()
        if (dtype.is_numeric() or dtype == pl.Boolean) and name not in placing
    ]


def usual_metrics() -> list[str]:
    """The metrics that an A/B shows by default, the most important first."""
    ranks = {name: metric.rank for name, metric in METRICS.items() if metric.rank is not None}
    return sorted(ranks, key=ranks.__getitem__)


def format_of(column: str) -> numbers.Format:
    """How a column's numbers are shown, such as seconds for `duration_s`."""
    return metric_named(column).unit.format


_UNIT_OF_LAST_WORD = {
    "s": SECONDS,
    "ms": Unit("time", numbers.milliseconds, precise_format=partial(numbers.milliseconds, digits=3)),
    "usd": DOLLARS,
    "bytes": Unit("size", numbers.size),
    "score": SCORE,
}
_SHARE_WORDS = {"share", "rate", "recall", "precision", "fraction"}
_TIME_WORDS = {"s", "ms", "sec", "secs", "second", "seconds", "minutes", "time", "duration", "latency"}
_SIZE_WORDS = {"tokens", "cost", "usd", "chars", "bytes", "kb", "mb", "gb"}


def _guessed_unit(name: str) -> Unit:
    """The only place where a unit is read from a name."""
    words = set(re.split(r"[_\d]+", name))
    # In `tokens_per_s` the last word is the divisor, and not the unit.
    last = re.sub(r"_per_[a-z]+$", "", name).rpartition("_")[2]
    if last in _UNIT_OF_LAST_WORD:
        return _UNIT_OF_LAST_WORD[last]
    if words & _SHARE_WORDS:
        return SHARE
    shown_as = numbers.ratio if last == "ratio" else numbers.number
    return Unit("time" if words & _TIME_WORDS else "size" if words & _SIZE_WORDS else "count", shown_as)
