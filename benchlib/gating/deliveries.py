"""Which files and lines each build delivered, and the questions on which it lost the most."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, Literal

import polars as pl

from benchlib.frames.lines import line_ranges
from benchlib.frames.metrics import metric_named
from benchlib.frames.results import Results
from benchlib.gating.evidence import Evidence
from benchlib.gating.pairs import MEANS, TASK, complete, flat, pairs_of
from benchlib.gating.statistics import TOLERANCE
from benchlib.study.answer_keys import answer_files, is_answer, split_answer

# A new layout of the same lines is no loss if a line that it pushes past a budget comes only this much later.
LAYOUT_ALLOWANCE = 1.25

# The lines that the arm delivered for a question, compared with the baseline's. "fewer" adds no new line.
LinesSent = Literal["same", "fewer", "other"]
# For each line of an answer: whether it came within the budget, and after how many characters.
Arrivals = Sequence[tuple[bool, int | None]]


def by_answer_file(evidence: Evidence, pairs: pl.DataFrame, metric: str) -> pl.DataFrame:
    """The pairs with a row for each `answer_file`, so that gaining one cannot make up for losing another.

    For other metrics, and results that do not say which files came, `answer_file` is null.
    """
    results, pairs = evidence.results, pairs.with_columns(answer_file=pl.lit(None, pl.String))
    if metric not in ("answers_missed", "answer_lines") or results.sections.is_empty():
        return pairs
    sent = results.sections
    if metric == "answer_lines":
        served = results.spans.join(results.calls.filter(kind="server"), on=["trial", "call_id"], how="semi")
        sent = _lines(served)
    files = sent.group_by("trial", "path").len().rows_by_key("trial")

    def of_file(entries: list[str], trial: str) -> float:
        count = sum(count for path, count in files.get(trial, ()) if is_answer(path, entries))
        return float(count if metric == "answer_lines" else not count)

    rows: list[dict[str, Any]] = []
    for pair in pairs.iter_rows(named=True):
        asked = evidence.tasks.get((pair["target"], pair["task"]))
        parts = [
            pair
            | {"answer_file": split_answer(entries[0])[0]}
            | {"baseline_values": [of_file(entries, trial) for trial in pair["baseline_trials"]]}
            | {"values": [of_file(entries, trial) for trial in pair["trials"]]}
            for entries in answer_files(asked.answer if asked else ())
        ]
        # `load(answer=...)` replaces the study's answers, and then the study's files do not add up.
        totals = [sum(values) for values in zip(*(part["values"] for part in parts), strict=True)]
        rows += parts if parts and (metric == "answer_lines" or totals == pair["values"]) else [pair]
    return pl.DataFrame(rows, schema=pairs.schema).with_columns(MEANS)


def with_lines_compared(evidence: Evidence, pairs: pl.DataFrame, metric: str) -> pl.DataFrame:
    """For recall under replay: marks each task's `lines_sent`, and makes tasks with the same lines tie.

    `measured_value` is then the arm's `value` before that.
    """
    if metric not in ("recall", "found") or not evidence.replayed:
        return pairs.with_columns(lines_sent=pl.lit(None, pl.String))
    is_compared = pl.col("trial").is_in(flat(pairs, "baseline_trials", "trials"))
    lines = _lines(evidence.results.spans.filter(is_compared))
    sent = dict(lines.group_by("trial").agg(pl.format("{}:{}", "path", "line")).iter_rows())
    arrivals = evidence.results.expected.select("trial", "found", "arrived_chars").rows_by_key("trial")
    verdicts = []
    for pair in pairs.iter_rows(named=True):
        # Other mined questions are answered by naming places, which lines do not show.
        asked = evidence.tasks.get((pair["target"], pair["task"]))
        verdicts.append(_compare_lines(pair, sent, arrivals) if asked and asked.answer else None)
    tied = pl.col("baseline_values").list.first().repeat_by(pl.col("values").list.len())
    return (
        pairs.with_columns(lines_sent=pl.Series(verdicts, dtype=pl.String))
        .with_columns(
            measured_value="value", values=pl.when(lines_sent="same").then(tied).otherwise("values")
        )
        .with_columns(MEANS)
    )


def _compare_lines(
    pair: Mapping[str, Any], sent: Mapping[str, list[str]], arrivals: Mapping[str, Arrivals]
) -> LinesSent | None:
    matches = list(product(pair["baseline_trials"], pair["trials"]))
    if not matches:
        return None
    if not any(trial in sent for match in matches for trial in match):
        return "same" if len({*pair["baseline_values"], *pair["values"]}) == 1 else None
    if all(
        sent.get(old) == sent.get(new) and _are_in_time(arrivals.get(old, ()), arrivals.get(new, ()))
        for old, new in matches
    ):
        return "same"
    only_drops = all(set(sent.get(new, ())) < set(sent.get(old, ())) for old, new in matches)
    return "fewer" if only_drops else "other"


def _are_in_time(old: Arrivals, new: Arrivals) -> bool:
    return all(
        before and after and after <= LAYOUT_ALLOWANCE * before
        for (was_found, before), (is_found, after) in zip(old, new, strict=False)
        if was_found and not is_found
    )


def _lines(spans: pl.DataFrame) -> pl.DataFrame:
    """Each `line` that a trial was sent, in the order in which it first came."""
    lines = spans.select("trial", "path", line=pl.int_ranges("first_line", pl.col("last_line") + 1))
    return lines.explode("line").unique(maintain_order=True)


def worst_losses(results: Results, limit: int = 5) -> pl.DataFrame:
    """The replayed questions that lost most recall, from `before` to `after`, except those held back.

    `trial` is the arm's, and `ranges` are the parts of the answer that only the baseline found.
    """
    evidence = Evidence(results)
    if not (evidence.replayed and evidence.compared_arms) or results.expected.is_empty():
        return pl.DataFrame()
    pairs = (pairs_of(evidence, metric_named("recall"), arm) for arm in evidence.compared_arms)
    lost = complete(pl.concat(with_lines_compared(evidence, each, "recall") for each in pairs)).select(
        *TASK,
        old=pl.col("baseline_trials").list.get(pl.col("baseline_values").list.arg_max()),
        trial=pl.col("trials").list.get(pl.col("values").list.arg_min()),
        before=pl.col("baseline_values").list.max(),
        after=pl.col("values").list.min(),
    )
    loss = pl.col("before") - pl.col("after")
    worst = results.shown(lost).filter(loss > TOLERANCE).sort(-loss, maintain_order=True).head(limit)
    found = results.expected.filter("found").select("trial", "path", "line").sort("path", "line")
    lines = worst.join(found, left_on="old", right_on="trial", maintain_order="left_right")
    lines = lines.join(found, on=found.columns, how="anti", nulls_equal=True, maintain_order="left")
    return worst.join(line_ranges(lines, "trial"), on="trial", how="left", maintain_order="left")
