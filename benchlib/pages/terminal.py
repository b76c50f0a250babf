"""The small table and the verdict that end a run in the terminal."""

import re
from pathlib import Path

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table

from benchlib.frames import numbers
from benchlib.frames.history_scores import history_scores
from benchlib.frames.metrics import format_of
from benchlib.frames.results import Results
from benchlib.frames.slots import slots
from benchlib.gating.comparison import changes
from benchlib.gating.recall import answered_by_all, paired_leads
from benchlib.gating.verdict import Gate, gate
from benchlib.pages.agent_command import agent_command
from benchlib.pages.answer_key import answer_key, uncut_recalls
from benchlib.pages.findings import terminal_summary
from benchlib.pages.labels import label
from benchlib.pages.text import Rich, as_text, escape_markdown, printable
from benchlib.study.answer_keys import HISTORY
from benchlib.study.presets import BASELINES
from benchlib.study.probe_rules import NOT_OFFERED

_TRIAL_COLUMNS = [
    "answer_share",
    "answers_missed",
    "envelope_chars",
    "reads",
    "tokens",
    "cost_usd",
    "duration_s",
]
_PROBE_COLUMNS = ["recall", "uncut_recall", "precision", "response_chars", "tokens", "cost_usd", "duration_s"]
_INDEX_COLUMNS = ["files", "loc", "index_ms", "nodes", "edges"]
_MAX_TARGETS = 12


def print_summary(results: Results, judged: Gate | None = None, page: Path | None = None) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 140
    _print_results(console, results, judged)
    if page and (causes := _largest_causes(results, page)):
        console.print(f"Why lines were missed:\n{as_text(causes)}\n", soft_wrap=True)
    if command := agent_command(results, public=False):
        console.print(f"{as_text(command)}\n", soft_wrap=True)


def _largest_causes(results: Results, page: Path) -> Rich:
    """From the report, so that `miss_causes` need not run twice. The baseline's line is left out."""
    report = page.with_suffix(".md").read_text(encoding="utf-8")
    found = re.search(r"(?m)^## Why lines were missed\n+((?:- .*\n)*)", report)
    lines = found[1].splitlines() if found else []
    baseline = f"- **{escape_markdown(results.study.baseline_arm)}** " if results.study else ()
    return Rich("\n".join(line for line in lines if not line.startswith(baseline)))


def _print_results(console: Console, results: Results, judged: Gate | None) -> None:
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
        planned = planned.join(uncut_recalls(results), on="trial", how="left", maintain_order="left")
    planned = planned.with_columns(averaged=averaged)
    keys = ["target", "arm"] if planned["target"].n_unique() <= _MAX_TARGETS else ["arm"]
    means = planned.group_by(keys, maintain_order=True).agg(
        pl.format("{}/{}", pl.col("counted").sum(), pl.len()).alias("trials"),
        *(pl.col(name).filter("averaged").mean() for name in columns if name in planned.columns),
    )
    is_comparison = results.study and results.study.traits.report == "report_ab"
    if is_comparison and (averages := _averages(results, columns, keys)).height:
        means, caption = means.update(averages, on=keys), "The averages that are compared"
    console.print(_table(means, [*keys, "trials"], columns, f"{caption}; the report has intervals."))
    if key := answer_key(results):
        console.print(key, soft_wrap=True)
    if results.study and results.study.kind in ("probe", "searches"):
        _print_ranking(console, results)
        for arm, catch_up in results.indexes.select("arm", "catch_up").drop_nulls().iter_rows():
            console.print(f"{printable(arm)} notices changed files: {catch_up}", soft_wrap=True)
    if results.study and results.study.traits.published and not results.study.bars:
        # Its arms are different servers, so the checks for a broken build say nothing.
        return
    judged = judged or gate(results)
    if is_comparison:
        console.print(f"\n{terminal_summary(results, judged)}\n", soft_wrap=True)
    elif judged.all or judged.caveats:
        console.print(f"\n{judged!r}\n", soft_wrap=True)


def _print_ranking(console: Console, results: Results) -> None:
    """Each server against BM25, on the questions from history or a model's searches."""
    scores = history_scores(results).drop_nulls("recall")
    common = scores.filter(pl.n_unique("arm").over("target", "question") == pl.n_unique("arm"))
    servers = set(common.filter(~pl.col("server").is_in(BASELINES))["arm"])
    leads = paired_leads(common).filter(pl.col("arm").is_in(servers), other="bm25")
    if leads.height:
        console.print("\nThat recall, against bm25:")
    for row in leads.sort("lead", descending=True).to_dicts():
        lead = f"{numbers.points(row['lead'])} ({numbers.span(row['low'], row['high'], numbers.points)})"
        doubt = "" if row["decided"] else ", which this sample cannot decide"
        if doubt and row["low"] is not None and row["low"] * row["high"] > 0:
            doubt += " among so many arms"
        console.print(f"  {printable(row['arm'])}: {lead}{doubt}", soft_wrap=True)


def _averages(results: Results, metrics: list[str], keys: list[str]) -> pl.DataFrame:
    """Each arm's figures as the summary and the bars quote them, which for a ratio are geometric means."""
    compared = changes(results, *(name for name in metrics if name in results.trials.columns))
    compared = compared.filter(pl.col("target").is_not_null() == ("target" in keys))
    baselines = compared.with_columns(arm="baseline", average="baseline_average")
    both = pl.concat([compared, baselines])
    return both.pivot("metric", index=keys, values="average", aggregate_function="first")


def _table(frame: pl.DataFrame, labels: list[str], columns: list[str], caption: str | None) -> Table:
    measured = [name for name in columns if name in frame.columns and frame[name].count()]
    table = Table(*labels, box=box.SIMPLE_HEAD, caption=caption, caption_justify="left")
    for name in measured:
        table.add_column(label(name).lower(), justify="right")
    for row in frame.iter_rows(named=True):
        table.add_row(*(row[name] for name in labels), *(format_of(name)(row[name]) for name in measured))
    return table
