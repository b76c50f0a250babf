"""The small table and the verdict that end a run in the terminal."""

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table

from benchlib.analysis.gate import Gate, gate
from benchlib.analysis.history import history_scores
from benchlib.analysis.metrics import format_of
from benchlib.analysis.recall import answered_by_all, clustered_mean, paired_leads
from benchlib.analysis.results import Results
from benchlib.analysis.slots import slots
from benchlib.reporting.findings import terminal_summary
from benchlib.reporting.labels import label
from benchlib.reporting.recall_views import verdict
from benchlib.reporting.text import as_text, printable
from benchlib.study.answers import HISTORY
from benchlib.study.probing import NOT_OFFERED

_TRIAL_COLUMNS = [
    "answer_share",
    "answers_missed",
    "envelope_chars",
    "reads",
    "tokens",
    "cost_usd",
    "duration_s",
]
_PROBE_COLUMNS = ["recall", "precision", "response_chars", "tokens", "cost_usd", "duration_s"]
_INDEX_COLUMNS = ["files", "loc", "index_ms", "nodes", "edges"]
_MAX_TARGETS = 12


def print_summary(results: Results, judged: Gate | None = None) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 140
    if results.trials.is_empty():
        console.print(_table(results.indexes, ["target", "arm"], _INDEX_COLUMNS, caption=None))
        return
    planned = slots(results)
    columns, averaged, caption = _TRIAL_COLUMNS, pl.col("counted"), "Means per trial"
    if planned["recall"].count():
        # A probe's baselines differ between its questions from history and its structural ones.
        from_history = pl.col("target").is_in(set(results.questions.filter(kind=HISTORY)["target"]))
        columns, averaged = _PROBE_COLUMNS, averaged & answered_by_all(from_history)
        planned = planned.filter(pl.col("reason").ne_missing(NOT_OFFERED))
        caption = "Means over the questions that every arm answered"
        if results.study and results.study.kind == "retrieval":
            caption += ", in supported and unsupported languages alike"
    planned = planned.with_columns(averaged=averaged)
    keys = ["target", "arm"] if planned["target"].n_unique() <= _MAX_TARGETS else ["arm"]
    means = planned.group_by(keys, maintain_order=True).agg(
        pl.format("{}/{}", pl.col("counted").sum(), pl.len()).alias("trials"),
        *(pl.col(name).filter("averaged").mean() for name in columns if name in planned.columns),
    )
    console.print(_table(means, [*keys, "trials"], columns, f"{caption}; the report has intervals."))
    if results.study and results.study.kind == "probe":
        _print_ranking(console, results)
    if results.study and results.study.kind == "retrieval" and not results.study.bars:
        # Its arms are different servers, so the checks for a broken build say nothing.
        return
    judged = judged or gate(results)
    if results.study and results.study.traits.report == "report_ab":
        console.print(f"\n{terminal_summary(results, judged)}\n", soft_wrap=True)
    elif judged.all or judged.caveats:
        console.print(f"\n{judged!r}\n", soft_wrap=True)


def _print_ranking(console: Console, results: Results) -> None:
    scores = history_scores(results).drop_nulls("recall")
    arms = pl.col("arm").n_unique()
    if (common := scores.filter(arms.over("target", "question") == arms)).height:
        ranked = clustered_mean(common, "recall", "arm").sort("recall", descending=True, maintain_order=True)
        sentence = as_text(verdict(ranked, paired_leads(common)))
        console.print(f"\nOn the questions from history, {printable(sentence)}\n", soft_wrap=True)


def _table(frame: pl.DataFrame, labels: list[str], columns: list[str], caption: str | None) -> Table:
    measured = [name for name in columns if name in frame.columns and frame[name].count()]
    table = Table(*labels, box=box.SIMPLE_HEAD, caption=caption, caption_justify="left")
    for name in measured:
        table.add_column(label(name).lower(), justify="right")
    for row in frame.iter_rows(named=True):
        table.add_row(*(row[name] for name in labels), *(format_of(name)(row[name]) for name in measured))
    return table
