"""The small table and the verdict that end a run in the terminal."""

import re
from pathlib import Path

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table

from benchlib.frames.metrics import format_of
from benchlib.frames.results import Results
from benchlib.frames.slots import slots
from benchlib.gating.comparison import changes
from benchlib.gating.recall import answered_by_all
from benchlib.gating.verdict import Gate, gate
from benchlib.pages.agent_command import agent_command
from benchlib.pages.answer_key import answer_key, uncut_recalls
from benchlib.pages.findings import terminal_summary
from benchlib.pages.labels import label
from benchlib.pages.text import Rich, as_text, escape_markdown, printable
from benchlib.study.answer_keys import HISTORY
from benchlib.study.probe_rules import NOT_OFFERED

_COSTS = ["tokens", "cost_usd", "duration_s"]
_TRIAL_COLUMNS = ["answer_share", "answers_missed", "envelope_chars", "reads", *_COSTS]
_PROBE_COLUMNS = ["recall", "uncut_recall", "precision", "response_chars", *_COSTS]
_INDEX_COLUMNS = ["files", "loc", "index_ms", "nodes", "edges"]
_MAX_TARGETS = 12


def print_summary(results: Results, judged: Gate | None = None, page: Path | None = None) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 140
    report = page.with_suffix(".md").read_text(encoding="utf-8") if page else ""
    _print_results(console, results, judged, report)
    baseline = results.study.baseline_arm if results.study and results.study.kind == "ab" else ""
    if causes := _list_after(r"^## Why lines were missed\n+", report, but=baseline):
        console.print(f"\nWhy lines were missed:\n{as_text(causes)}", soft_wrap=True)
    if command := agent_command(results, public=False):
        console.print(f"\n{as_text(command)}", soft_wrap=True)
    console.print()


def _list_after(opening: str, report: str, but: str = "") -> Rich:
    """A list of the report, without the line on the arm `but`. Only notebooks compute rankings and causes."""
    found = re.search(rf"(?m){opening}((?:(?:> )?- .*\n)+)", report)
    lines = [line.removeprefix("> ") for line in found[1].splitlines()] if found else []
    return Rich("\n".join(line for line in lines if not line.startswith(f"- **{escape_markdown(but)}** ")))


def _print_results(console: Console, results: Results, judged: Gate | None, report: str) -> None:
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
        if ranking := _list_after("^(?=>)", report):
            console.print(f"\n{as_text(ranking)}", soft_wrap=True)
        for arm, catch_up in results.indexes.select("arm", "catch_up").drop_nulls().iter_rows():
            console.print(f"{printable(arm)} notices changed files: {catch_up}", soft_wrap=True)
    if is_comparison:
        console.print(f"\n{terminal_summary(results, judged or gate(results))}", soft_wrap=True)
    elif judged or (results.study and results.study.bars):
        console.print(f"\n{judged or gate(results)!r}", soft_wrap=True)
    elif results.study and not results.study.traits.published:
        _print_warnings(console, gate(results))


def _print_warnings(console: Console, found: Gate) -> None:
    """A ranking is no gate, so what the checks found has no verdict, and there is nothing to accept."""
    reasons = [check.reason.partition(" If that is intended")[0] for check in found.failed_checks]
    for line in [*(f"Warning: {each}" for each in reasons), *(f"Note: {each}" for each in found.caveats)]:
        console.print(printable(line), soft_wrap=True)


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
