"""The trials themselves: each run with the median, and how many were counted, capped or left out."""

from collections.abc import Sequence
from statistics import median
from typing import Any

import polars as pl

from benchlib.frames import numbers
from benchlib.frames.metrics import YES_NO, format_of, metric_named
from benchlib.frames.results import Results
from benchlib.frames.slots import slots
from benchlib.pages.labels import LABELS, label
from benchlib.pages.tables import table
from benchlib.pages.text import Rich, badge, join, note, say, stack, trial_link, two_lines

# Past this many, a cell gives the range.
MAX_RUNS = 10
MAX_ROWS = 120
_LEFT_OUT = ("error", "invalid", "incomplete")


def runs_table(trials: pl.DataFrame, metrics: Sequence[str], by: Sequence[str] = ("task", "arm")) -> Rich:
    """A row for each group of `trials`, in their order. A cell has the median, and under it each run."""
    metrics = [metric for metric in metrics if trials.filter("counted")[metric].count()]
    by = [column for column in by if column == by[-1] or trials[column].n_unique() > 1]
    groups = trials.group_by(by, maintain_order=True).agg(
        runs=pl.struct("trial", "counted", "status", *metrics)
    )
    rows = []
    for group in groups.iter_rows(named=True):
        counted = [run for run in group["runs"] if run["counted"]]
        names = {label(column): group[column] for column in by}
        if len(group["runs"]) == 1:
            names[label(by[-1])] = trial_link(group["runs"][0]["trial"], group[by[-1]])
        if not counted:
            names[label(by[-1])] = join([names[label(by[-1])], badge(group["runs"][-1]["status"])], " ")
        rows.append(names | {label(metric): _runs(counted, metric) for metric in metrics})
    capped = trials.filter("counted", pl.col("status") == "capped").height
    return stack(
        table(rows, limit=MAX_ROWS),
        note("† A limit ended the run, so its time and cost are lower bounds.") if capped else None,
    )


def total(trials: pl.DataFrame, column: str) -> str:
    """The sum of a column of tokens or dollars, which is a lower bound if a trial's figure is."""
    if not trials[column].count():
        return "unknown"
    is_partial = trials[column].has_nulls() or trials["output_is_lower_bound"].any()
    is_notional = column == "cost_usd" and trials["notional_cost"].all(ignore_nulls=False)
    return numbers.amount(format_of(column)(float(trials[column].sum())), is_partial, is_notional)


def attendance(results: Results, arms: Sequence[str] = ()) -> pl.DataFrame:
    """For each arm: its planned trials by outcome, the attempts that did not count, and all that it spent."""
    status = pl.col("status")
    planned = slots(results).group_by("arm", maintain_order=True)
    outcomes = planned.agg(
        planned=pl.len(),
        counted=pl.col("counted").sum(),
        capped=(status == "capped").sum(),
        **{name: (status == name).sum() for name in _LEFT_OUT},
        not_run=status.is_null().sum(),
    )
    cost = pl.col("cost_usd")
    asked_a_model = pl.col("tokens").is_not_null() | (pl.col("turns") > 0)
    attempts = results.trials.group_by("arm").agg(
        failed_attempts=status.is_in(_LEFT_OUT).sum(),
        spent_usd=pl.when(cost.count() > 0).then(cost.sum()),
        spent_more=((cost.is_null() & asked_a_model) | pl.col("output_is_lower_bound")).any(),
        notional=pl.col("notional_cost").any(),
    )
    counts = outcomes.join(attempts, on="arm", how="left", nulls_equal=True, maintain_order="left")
    return counts.sort(pl.col("arm").cast(pl.Enum(arms), strict=False), maintain_order=True)


def attendance_warning(results: Results) -> Rich | None:
    sentences = gaps(attendance(results))
    return note("{sentences}", sentences=join(sentences, " ")) if sentences else None


def gaps(counts: pl.DataFrame) -> list[Rich]:
    """From `attendance`, what a reader of the verdict alone must know about the trials behind it."""
    sentences = []
    for amount, sentence in (
        (pl.col("planned") - pl.col("counted"), "Trials with no result, left out: {arms}."),
        (pl.col("capped"), "Trials ended by a limit, kept as lower bounds: {arms}."),
    ):
        # Logs have no arms, and none of them is left out.
        arms = counts.drop_nulls("arm").select("arm", amount.alias("amount"), "planned")
        if parts := [
            f"{count:,} of {planned:,} in {arm}" for arm, count, planned in arms.iter_rows() if count
        ]:
            sentences.append(say(sentence, arms=join(parts)))
    if counts["notional"].any():
        sentences.append(say("Where a subscription paid, dollars are notional: what the API would charge."))
    return sentences


def problems_tables(results: Results) -> Rich:
    """Trials that did not end well, and what the parsers skipped or doubted. Both name local files."""
    troubled = results.trials.filter(pl.col("status") != "ok").select("trial", "status", "reason")
    root = f"{results.path if results.path.is_dir() else results.path.parent}/"
    problems = results.problems.with_columns(pl.col("file").str.strip_prefix(root))
    headers = LABELS | {name: name.title() for name in ("status", "reason", "file", "line", "message")}
    formats: dict[str, Any] = dict.fromkeys(("file", "message"), results.concealed) | {"status": badge}
    formats["trial"] = lambda trial: trial_link(results.concealed(trial))
    formats["reason"] = lambda reason: results.concealed(reason)[:400]
    return stack(
        table(troubled, formats, headers, limit=100),
        say("Skipped or doubted while reading:") if problems.height else None,
        table(problems, formats, headers, limit=100),
    )


def _runs(runs: list[dict[str, Any]], metric: str) -> Rich:
    shown = format_of(metric)
    values = [float(run[metric]) for run in runs if run[metric] is not None]
    if not values:
        return join([None])

    if metric_named(metric).unit is YES_NO:
        return join([f"{sum(values):.0f} of {len(values)}"])

    def each(run: dict[str, Any]) -> str:
        value = None if run[metric] is None else float(run[metric])
        return shown(value) + ("†" if run["status"] == "capped" else "")

    if len(runs) == 1:
        return join([each(runs[0])])
    if len(runs) > MAX_RUNS:
        return two_lines(
            shown(median(values)), f"{numbers.span(min(values), max(values), shown)}, {len(values):,} runs"
        )
    return two_lines(
        shown(median(values)), join((trial_link(run["trial"], each(run)) for run in runs), " / ")
    )
