"""Mined questions marked against their known answers: the `expected` frame, and the columns of `trials`."""

import json
from functools import cache
from statistics import fmean
from typing import Any

import polars as pl
from msgspec.structs import replace

from benchlib.analysis import schema
from benchlib.parsers.answers import answers_in
from benchlib.parsers.envelope import read_answer
from benchlib.parsers.listed_places import listed_places
from benchlib.parsers.responses import Hit
from benchlib.parsers.transcripts.timeline import Timeline, trial_timeline
from benchlib.parsers.transcripts.tools import split_tool
from benchlib.source.marking import mark
from benchlib.study.probing import Probing, mined_kind, probing_of
from benchlib.study.questions import MinedKind, Question
from benchlib.study.records import COUNTED_STATUSES, IndexRecord, TrialRecord
from benchlib.study.run import Run

COLUMNS = ("recall", "precision", "found", "response_chars", "chars_per_found", "tool_definition_chars")

Row = dict[str, Any]


def add_retrieval(run: Run, trials: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The `expected` frame of these trials, and the trials with their `COLUMNS` filled."""
    mined = {
        (target, task.id): questions
        for target in trials["target"].unique()
        if target in run.study.targets
        for task in run.tasks(target)
        if (questions := [question for question in task.questions if mined_kind(question)])
    }
    definitions = cache(lambda target, arm: _definition_chars(run, target, arm))
    files = cache(lambda target: set(run.file_lines(target)))
    places: list[Row] = []
    rows: list[Row] = []
    for trial, target, task, arm in trials.select("trial", "target", "task", "arm").iter_rows():
        row: Row = {"trial": trial, "tool_definition_chars": definitions(target, arm)}
        record = run.trial(trial) if (target, task) in mined else None
        if record and record.status in COUNTED_STATUSES:
            figures, its_places = mark_trial(run, record, mined[target, task], files(target))
            row |= figures
            places += its_places
        rows.append(row)
    dtypes = schema.dtypes("trials")
    columns = pl.DataFrame(rows, schema={name: dtypes[name] for name in ("trial", *COLUMNS)})
    joined = trials.drop(COLUMNS, strict=False).join(columns, on="trial", how="left", maintain_order="left")
    return schema.frame("expected", places), schema.conform("trials", joined)


def mark_trial(
    run: Run, record: TrialRecord, questions: list[Question], files: set[str]
) -> tuple[Row, list[Row]]:
    timeline = trial_timeline(run, record)
    probing = probing_of(run.manifest.presets.get(record.arm), run.folder)
    marks, places = [], []
    for question in questions:
        kind = mined_kind(question)
        if kind is None or (record.is_replay and kind not in probing.probe):
            continue
        if record.is_replay:
            hits = _replayed_hits(timeline, question, kind, probing, record.tree_path)
        else:
            answer = _answer_to(question, timeline.final_text or "", run, record)
            hits = _agents_hits(listed_places(answer, files, record.tree_path), question, kind)
        marks.append(mark(question, kind, hits))
        about = {"trial": record.trial, "question": question.id, "kind": kind, "language": question.language}
        marked = zip(question.expected, marks[-1].found, strict=True)
        places += [about | vars(place) | {"found": found} for place, found in marked]
    if not marks:
        return {}, []
    precisions = [each.precision for each in marks if each.precision is not None]
    found = sum(sum(each.found) for each in marks)
    chars = sum(call.result_chars or 0 for call in timeline.calls)
    figures = {
        "recall": fmean([each.recall for each in marks]),
        "precision": fmean(precisions) if precisions else None,
        "found": found,
        "response_chars": chars,
        "chars_per_found": chars / found if found else None,
    }
    return figures, places


def _replayed_hits(
    timeline: Timeline, question: Question, kind: MinedKind, probing: Probing, tree: str | None
) -> list[Hit]:
    """The last response of the probe's own tools is the answer; the earlier ones only led to it."""
    probe = probing.probe[kind]
    tools = {call.tool for call in probe.calls}
    for call in reversed(timeline.calls):
        if call.question == question.id and split_tool(call.tool)[1] in tools:
            return [] if call.is_error else read_answer(call.result or "", probe, probing.envelope, tree)
    return []


def _answer_to(question: Question, final_text: str, run: Run, record: TrialRecord) -> str:
    if run.study.ask == "separately":
        return final_text
    asked = [each.id for each in run.questions(record.target)]
    answers = answers_in(final_text, asked).answers
    return next((answer.text for answer in answers if answer.question == question.id), "")


def _agents_hits(hits: list[Hit], question: Question, kind: MinedKind) -> list[Hit]:
    """An agent need not repeat the name that it was asked about, and gives source as a range of lines."""
    symbol = question.subject.symbol if question.subject else None
    if kind == "definition":
        return [replace(hit, symbol=symbol) for hit in hits if hit.path]
    if kind == "source":
        ranges = [(hit, (hit.end_line or hit.line) - hit.line + 1) for hit in hits if hit.line]
        return [replace(hit, code="\n" * length) for hit, length in ranges if 0 < length <= 100_000]
    return [hit for hit in hits if hit.path or not hit.names(symbol)]


def _definition_chars(run: Run, target: str, arm: str) -> int | None:
    """The server's tools as a request carries them, and its instructions."""
    index = run.find(IndexRecord, target, arm) if target and arm in run.manifest.presets else None
    if index is None or index.error:
        return None
    allowed = run.study.arms[arm].server_tools
    sent = [
        {key: tool.get(key, "") for key in ("name", "description", "inputSchema")}
        for tool in index.tools
        if allowed is None or tool["name"] in allowed
    ]
    return len(json.dumps(sent, ensure_ascii=False, separators=(",", ":"))) + len(index.instructions or "")
