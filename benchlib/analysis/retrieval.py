"""Trials marked against known answers: rows of the `expected` frame, and `recall` and its neighbours."""

import json
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from statistics import fmean
from typing import Any

from benchlib.parsers.answers import answers_in
from benchlib.parsers.listed_places import listed_places
from benchlib.parsers.responses import Hit
from benchlib.parsers.transcripts.timeline import Timeline
from benchlib.parsers.transcripts.tools import split_tool
from benchlib.source.grammars import grammars
from benchlib.source.hits import hits_in
from benchlib.source.kinds import KINDS, mark
from benchlib.source.marking import Marks
from benchlib.study.answers import HISTORY, HISTORY_BUDGET, answer_lines, composed
from benchlib.study.blank_lines import BlankLines
from benchlib.study.globs import matches
from benchlib.study.probing import NOT_OFFERED, Probing, mined_kind, probing_of
from benchlib.study.questions import MinedKind, Question, Task
from benchlib.study.records import COUNTED_STATUSES, IndexRecord, TreeRecord, TrialRecord
from benchlib.study.run import Run

Row = dict[str, Any]


class Marker:
    """Marks a run's trials. `blanks` stands in for the run's own record, which the first release lacks."""

    def __init__(self, run: Run, blanks: BlankLines | None = None) -> None:
        self._run = run
        self._definition_chars = cache(lambda target, arm: _definition_chars(run, target, arm))
        self._files = lru_cache(maxsize=1)(lambda target: set(run.file_lines(target)))
        self._blanks = lru_cache(maxsize=1)(lambda target: _stored_blanks(run, target, blanks))

    def mark(
        self, record: TrialRecord, timeline: Timeline, task: Task, answer: Sequence[str] = ()
    ) -> tuple[Row, list[Row]]:
        """The trial's columns of `trials`, and its rows of `expected`. `answer` replaces the study's."""
        figures: Row = {"tool_definition_chars": self._definition_chars(record.target, record.arm)}
        if record.status not in COUNTED_STATUSES or record.reason == NOT_OFFERED:
            return figures | ({"response_chars": None} if record.reason == NOT_OFFERED else {}), []
        recalls, marked, expected = [], [], []
        for question in task.questions:
            if kind := mined_kind(question):
                places, marks = self._mark_mined(record, timeline, question, kind)
                marked += [marks] if marks else []
            else:
                blanks = partial(self._blanks, record.target)
                places = mark_lines(timeline, answer or question.answer, blanks, question)
            if places:
                recalls.append(fmean(place["found"] for place in places))
                about = {"question": question.id, "kind": question.kind, "language": question.language}
                expected += [{"trial": record.trial, **about, **place} for place in places]
        if not expected:
            return figures, []
        found = sum(place["found"] for place in expected)
        precisions = [marks.precision for marks in marked if marks.precision is not None]
        return figures | {
            "recall": fmean(recalls),
            "precision": fmean(precisions) if precisions else None,
            "f1": fmean(marks.f1 for marks in marked) if marked else None,
            "found": found,
        }, expected

    def _mark_mined(
        self, record: TrialRecord, timeline: Timeline, question: Question, kind: MinedKind
    ) -> tuple[list[Row], Marks | None]:
        run = self._run
        if record.is_replay:
            probing = probing_of(run.manifest.presets.get(record.arm), run.folder)
            if kind not in probing.probe or any(c.reading and c.reading.refused for c in timeline.calls):
                return [], None
            hits = _replayed_hits(timeline, question, kind, probing)
        else:
            answer = _answer_to(question, timeline.final_text or "", run, record)
            listed = listed_places(answer, self._files(record.target), timeline.tree)
            hits = KINDS[kind].from_agent(listed, question.subject.symbol if question.subject else None)
        marks = mark(question, kind, hits)
        return [
            vars(place) | {"found": found, "is_test": matches(place.path, grammars().paths.tests)}
            for place, found in zip(question.expected, marks.found, strict=True)
        ], marks


def mark_lines(
    timeline: Timeline,
    answer: Sequence[str],
    blanks: Callable[[], BlankLines],
    question: Question | None = None,
) -> list[Row]:
    """For each non-blank line that the answer names, whether and when a response delivered it."""
    wanted = answer_lines(answer)
    if not wanted or not timeline.verified:
        return []
    arrivals: dict[tuple[str, int], int] = {}
    so_far = 0
    for call in timeline.calls:
        if call.reading is None or (question and call.question not in (None, question.id)):
            continue
        for span in call.reading.spans:
            if (path := composed(span.path)) in wanted:
                for line, arrival in zip(span.lines, span.arrivals, strict=True):
                    arrivals.setdefault((path, line), so_far + arrival)
        so_far += call.reading.chars
    budget = HISTORY_BUDGET if question and question.kind == HISTORY else so_far
    places = []
    for path, lines in wanted.items():
        for line in blanks().without_blanks(path, lines):
            arrived = arrivals.get((path, line))
            found = arrived is not None and arrived <= budget
            places.append({"path": path, "line": line, "found": found, "arrived_chars": arrived})
    return places


def _stored_blanks(run: Run, target: str, otherwise: BlankLines | None) -> BlankLines:
    tree = run.find(TreeRecord, target)
    stored = run.find(BlankLines, tree.digest) if tree and tree.digest else None
    return stored or otherwise or BlankLines(digest="", filled={})


def _replayed_hits(timeline: Timeline, question: Question, kind: MinedKind, probing: Probing) -> list[Hit]:
    """The last response of the probe's own tools is the answer; the earlier ones only led to it."""
    probe = probing.probe[kind]
    tools = {call.tool for call in probe.calls}
    for call in reversed(timeline.calls):
        if call.question == question.id and split_tool(call.tool)[1] in tools:
            text, path = (
                "" if call.is_error else call.result or "",
                question.subject and question.subject.path,
            )
            return hits_in(text, call.reading, kind, probing, timeline.tree, path or "")
    return []


def _answer_to(question: Question, final_text: str, run: Run, record: TrialRecord) -> str:
    if run.study.ask == "separately":
        return final_text
    asked = [each.id for each in run.questions(record.target)]
    answers = answers_in(final_text, asked).answers
    return next((answer.text for answer in answers if answer.question == question.id), "")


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
