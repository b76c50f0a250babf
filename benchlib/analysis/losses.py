"""The questions on which a build lost the most recall, with the lines that it lost."""

from itertools import groupby
from typing import NamedTuple

import polars as pl

from benchlib.analysis.deliveries import with_lines_compared
from benchlib.analysis.evidence import Evidence
from benchlib.analysis.metrics import metric_named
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
    if not evidence.replayed or results.expected.is_empty():
        return []
    lost = []
    for arm in evidence.compared_arms:
        for task in with_lines_compared(evidence, evidence.sample(metric_named("recall"), arm)).pairs:
            old, new = max(task.baseline, key=lambda run: run.value), min(task.new, key=lambda run: run.value)
            if old.value - new.value > TOLERANCE:
                lost.append((task, arm, old, new))
    lost.sort(key=lambda each: each[3].value - each[2].value)
    losses = []
    for task, arm, old, new in lost[:limit]:
        asked = evidence.tasks.get((task.target, task.task))
        text = asked.questions[0].text if asked else ""
        lines = _lost_lines(results.expected, old.trial, new.trial)
        losses.append(Loss(task.target, task.task, text, arm, new.trial, old.value, new.value, lines))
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
