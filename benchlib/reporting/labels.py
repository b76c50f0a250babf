"""What reports call the columns of `trials`."""

from benchlib.analysis.metrics import metric_named
from benchlib.reporting import numbers

LABELS = {
    "target": "Target",
    "task": "Question",
    "arm": "Arm",
    "trial": "Trial",
    "duration_s": "Time",
    "cost_usd": "Cost",
    "tokens": "Tokens",
    "context_tokens": "Context at the end",
    "calls": "Tool calls",
    "server_calls": "Server calls",
    "reads": "Reads",
    "searches": "Searches",
    "fallbacks": "Fallbacks",
    "led_with_server": "Led with the server",
    "envelope_chars": "Characters sent",
    "answer_share": "Answer share",
    "generated_share": "Generated share",
    "cited_share": "Cited share",
    "answers_missed": "Answer files missed",
    "score": "Score",
}


def label(column: str) -> str:
    """A metrics table's own columns keep their names."""
    return LABELS.get(column, column)


def in_sentence(column: str) -> str:
    return LABELS[column].lower() if column in LABELS else column


def shown_as(metric: str) -> numbers.Format:
    return numbers.percent if metric == "led_with_server" else numbers.format_of(metric)


def change_shown_as(metric: str, scale: str) -> numbers.Format:
    """For a change in `metric`, which is a `ratio` or a `difference`."""
    if scale == "ratio":
        return numbers.change
    if shown_as(metric) is numbers.percent:
        return numbers.points
    if metric_named(metric).kind == "count" and shown_as(metric) is numbers.number:
        return lambda value: numbers.signed(None if value is None else round(value, 2))
    return lambda value: numbers.signed(value, shown_as(metric))
