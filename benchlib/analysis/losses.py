"""The questions on which a build lost the most recall, with the lines that it lost."""

from itertools import groupby
from typing import NamedTuple

import polars as pl

from benchlib.analysis.deliveries import with_lines_compared
from benchlib.analysis.evidence import Evidence
from benchlib.analysis.metrics import metric_named
from benchlib.analysis.pairs import complete, pairs_of
from benchlib.analysis.results import Results
from benchlib.analysis.statistics import TOLERANCE


class Loss(NamedTuple):
    target: str
    question: str
    text: str
    arm: str
    # The arm's trial, which `benchlib replay` takes.
    trial: str
    before: float
    after: float
    # The parts of the answer that only the baseline found, such as `lib/view.js:52-55`.
    lines: list[str]


def worst_losses(results: Results, limit: int = 5) -> list[Loss]:
    """For replayed questions with a known answer, the largest losses first."""
    evidence = Evidence(results)
    if not (evidence.replayed and evidence.compared_arms) or results.expected.is_empty():
        return []
    lost = []
    for arm in evidence.compared_arms:
        pairs = with_lines_compared(evidence, pairs_of(evidence, metric_named("recall"), arm), "recall")
        lost.append(
            complete(pairs).select(
                *("target", "task", "arm"),
                old=pl.col("baseline_trials").list.get(pl.col("baseline_values").list.arg_max()),
                new=pl.col("trials").list.get(pl.col("values").list.arg_min()),
                before=pl.col("baseline_values").list.max(),
                after=pl.col("values").list.min(),
            )
        )
    loss = pl.col("before") - pl.col("after")
    worst = pl.concat(lost).filter(loss > TOLERANCE).sort(-loss, maintain_order=True).head(limit)
    losses = []
    for target, task, arm, old, new, before, after in worst.iter_rows():
        asked = evidence.tasks.get((target, task))
        text = asked.questions[0].text if asked else ""
        losses.append(
            Loss(target, task, text, arm, new, before, after, _lost_lines(results.expected, old, new))
        )
    return losses


def _lost_lines(expected: pl.DataFrame, old: str, new: str) -> list[str]:
    before, after = (
        set(expected.filter("found", trial=trial).select("path", pl.col("line").fill_null(0)).iter_rows())
        for trial in (old, new)
    )
    ranges = []
    for (path, _), run in groupby(enumerate(sorted(before - after)), lambda e: (e[1][0], e[1][1] - e[0])):
        first, *rest = (line for _, (_, line) in run)
        ranges.append(path + (f":{first}" if first else "") + (f"-{rest[-1]}" if rest else ""))
    return ranges
