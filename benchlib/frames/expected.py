"""Trials marked against known answers: rows of the `expected` frame, and `recall` and its neighbours."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from statistics import fmean
from typing import Any, TypeVar

from benchlib.logs.answers import answers_in
from benchlib.logs.timeline import Timeline
from benchlib.matching.named_ranges import listed_places, named_ranges
from benchlib.study.blank_lines import BlankLines
from benchlib.study.probe_rules import NOT_OFFERED, probing_of
from benchlib.study.questions import Question, Task
from benchlib.study.records import COUNTED_STATUSES, IndexRecord, TreeRecord, TrialRecord
from benchlib.study.run_folder import Run
from benchlib.tasks.task_kind import Attempt, Marked, kind_of

Row = dict[str, Any]
T = TypeVar("T")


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
        scored, expected = [], []
        for question in task.questions:
            marked = self.mark_question(record, timeline, question, answer)
            if marked.resolved is not None:
                figures["resolved"] = marked.resolved
            if marked.places:
                scored.append(marked)
                about = {"question": question.id, "kind": question.kind, "language": question.language}
                expected += [{"trial": record.trial, **about, **place} for place in marked.places]
        if not expected:
            return figures, []
        return figures | {
            "recall": fmean(fmean(place["found"] for place in marked.places) for marked in scored),
            "precision": _mean_of_known(marked.precision for marked in scored),
            "f1": _mean_of_known(marked.f1 for marked in scored),
            "found": sum(place["found"] for place in expected),
        }, expected

    def mark_question(
        self, record: TrialRecord, timeline: Timeline, question: Question, answer: Sequence[str] = ()
    ) -> Marked:
        run = self._run

        def read(parse: Callable[[str, set[str], str | None], T]) -> T:
            text = _answer_to(question, timeline.final_text or "", run, record)
            return parse(text, self._files(record.target), timeline.tree)

        # With no transcript, the answer is unknown and not empty.
        is_by_answer = run.manifest.marks_answers and not record.is_replay and timeline.messages
        attempt = Attempt(
            timeline,
            answer or question.answer,
            partial(self._blanks, record.target),
            probing_of(run.manifest.presets.get(record.arm), run.folder) if record.is_replay else None,
            partial(read, listed_places),
            run.trial_folder(record.trial),
            partial(read, named_ranges) if is_by_answer else None,
        )
        return kind_of(question).mark(question, attempt)


def _mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _stored_blanks(run: Run, target: str, otherwise: BlankLines | None) -> BlankLines:
    tree = run.find(TreeRecord, target)
    stored = run.find(BlankLines, tree.digest) if tree and tree.digest else None
    return stored or otherwise or BlankLines(digest="", filled={})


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
