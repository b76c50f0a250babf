"""Which files and lines each build delivered, for bars that a total would let a loss slip past."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from benchlib.analysis.evidence import Evidence
from benchlib.analysis.samples import LinesSent, Measured, Sample, TaskRuns
from benchlib.study.answers import answer_files, is_answer, split_answer

# A new layout of the same lines is no loss if a line that it pushes past a budget comes only this much later.
LAYOUT_ALLOWANCE = 1.25
_OF_ANSWER_FILES = ("answers_missed", "answer_lines")

Line = tuple[str, int]


class Arrival(NamedTuple):
    """Whether a line of an answer came within the budget, and after how many characters."""

    found: bool
    chars: int | None


def by_answer_file(evidence: Evidence, sample: Sample) -> Sample:
    """The sample with a row for each answer file, so that gaining one file cannot make up for losing another.

    Other metrics, and results that do not say which files came, are returned as they are.
    """
    name, sections = sample.metric.name, evidence.results.sections
    if name not in _OF_ANSWER_FILES or sections.is_empty():
        return sample
    if name == "answer_lines":
        sent = _lines_sent(evidence, servers_only=True)
    else:
        paths = sections.group_by("trial").agg(pl.col("path").unique())
        sent = {trial: [(path, 0) for path in its_paths] for trial, its_paths in paths.iter_rows()}

    def of_file(entries: list[str], runs: Sequence[Measured]) -> list[Measured]:
        counts = [sum(is_answer(path, entries) for path, _ in sent.get(run.trial, ())) for run in runs]
        values = counts if name == "answer_lines" else [not count for count in counts]
        return [run._replace(value=float(value)) for run, value in zip(runs, values, strict=True)]

    tasks = []
    for task in sample.tasks:
        asked = evidence.tasks.get((task.target, task.task))
        files = [
            replace(
                task,
                baseline=of_file(entries, task.baseline),
                new=of_file(entries, task.new),
                answer_file=split_answer(entries[0])[0],
            )
            for entries in answer_files(asked.answer if asked else ())
        ]
        # `load(answer=...)` replaces the study's answers, and then the study's files do not add up.
        adds_up = name == "answer_lines" or all(
            sum(each.new[place].value for each in files) == run.value for place, run in enumerate(task.new)
        )
        tasks += files if files and adds_up else [task]
    return replace(sample, tasks=tasks)


def with_lines_compared(evidence: Evidence, sample: Sample) -> Sample:
    """For recall under replay: marks each task's `lines_sent`, and makes tasks with the same lines tie."""
    if sample.metric.name not in ("recall", "found") or not sample.replayed:
        return sample
    arrivals: dict[str, list[Arrival]] = defaultdict(list)
    for trial, *arrival in evidence.results.expected.select("trial", "found", "arrived_chars").iter_rows():
        arrivals[trial].append(Arrival(*arrival))
    compare = partial(_compare_lines, _lines_sent(evidence, servers_only=False), arrivals)
    tasks = []
    for task in sample.tasks:
        # Other mined questions are answered by naming places, which lines do not show.
        asked = evidence.tasks.get((task.target, task.task))
        lines_sent = compare(task) if asked and asked.answer else None
        new = [run._replace(value=task.baseline[0].value) for run in task.new if lines_sent == "same"]
        tasks.append(replace(task, lines_sent=lines_sent, new=new or task.new))
    return replace(sample, tasks=tasks)


def _compare_lines(
    sent: Mapping[str, list[Line]], arrivals: Mapping[str, list[Arrival]], task: TaskRuns
) -> LinesSent | None:
    pairs = [(old.trial, new.trial) for old in task.baseline for new in task.new]
    if not pairs:
        return None
    if not any(sent.get(trial) for pair in pairs for trial in pair):
        return "same" if len({run.value for run in (*task.baseline, *task.new)}) == 1 else None
    if all(
        sent.get(old) == sent.get(new) and all(map(_is_in_time, arrivals[old], arrivals[new]))
        for old, new in pairs
    ):
        return "same"
    return "fewer" if all(set(sent.get(new, ())) < set(sent.get(old, ())) for old, new in pairs) else "other"


def _is_in_time(old: Arrival, new: Arrival) -> bool:
    if new.found or not old.found:
        return True
    return bool(old.chars and new.chars and new.chars <= LAYOUT_ALLOWANCE * old.chars)


def _lines_sent(evidence: Evidence, servers_only: bool) -> dict[str, list[Line]]:
    """By trial, each line that was delivered, in the order in which it first came."""
    spans = evidence.results.spans
    if servers_only:
        calls = evidence.results.calls.filter(pl.col("kind") == "server")
        spans = spans.join(calls, on=["trial", "call_id"], how="semi", maintain_order="left")
    lines: dict[str, dict[Line, None]] = defaultdict(dict)
    for trial, path, first, last in spans.select("trial", "path", "first_line", "last_line").iter_rows():
        lines[trial] |= dict.fromkeys((path, line) for line in range(first, last + 1))
    return {trial: list(its_lines) for trial, its_lines in lines.items()}
