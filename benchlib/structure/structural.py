"""Structural questions as a kind of task. This is the core's only way into the structural code."""

from functools import lru_cache, partial
from pathlib import Path
from typing import cast

from benchlib.logs.call_kinds import split_tool
from benchlib.logs.timeline import Timeline
from benchlib.matching.line_index import index_of
from benchlib.matching.places import Hit
from benchlib.structure.hits import hits_in
from benchlib.structure.mining import mine
from benchlib.structure.probing import Send, ask
from benchlib.structure.question_kinds import KINDS, mark
from benchlib.study.presets import Preset
from benchlib.study.probe_rules import Probing
from benchlib.study.questions import MinedKind, Mining, Place, Question
from benchlib.study.schema import Target
from benchlib.study.sources import Pin
from benchlib.system.errors import BenchlibError
from benchlib.system.files import matches
from benchlib.tasks.task_kind import Attempt, Caller, Drawn, Fetch, Marked, TaskKind
from benchlib.trees.grammars import grammars

_FEW_QUESTIONS = 20
_NO_DEFINITION = "benchlib could not fill in {found_...}: the definition probe did not find the symbol."


class Structural(TaskKind):
    is_sample = True

    def draw(self, target: Target, seed: int, locked: Pin | None, fetch: Fetch) -> Drawn:
        tree = fetch(None)
        return Drawn(tree, mine(tree.path, target.mining, seed, [*target.generated, *target.mining.excluded]))

    def lacks(self, target: Target, preset: Preset | None, probing: Probing) -> str | None:
        if probing.probe.keys() & set(target.mining.kinds):
            return None
        kinds = " or ".join(dict.fromkeys(target.mining.kinds))
        return f"its preset has no [probe] table for {kinds}; see docs/reference/formats.md"

    def is_offered(self, question: Question, preset: Preset | None, probing: Probing) -> bool:
        return question.kind in probing.probe

    def leaves_no_state(self, question: Question, preset: Preset) -> bool:
        return preset.probe[_asked(question)[0]].reuse_connection

    def replay(self, question: Question, caller: Caller) -> None:
        refuse = partial(caller.refuse, why=_NO_DEFINITION)
        ask(caller.probing, *_asked(question), caller.send, caller.tree, caller.index(), cannot_fill=refuse)

    def mark(self, question: Question, attempt: Attempt) -> Marked:
        (kind, subject), timeline, probing = _asked(question), attempt.timeline, attempt.probing
        if probing is None:
            hits = KINDS[kind].from_agent(attempt.named(), subject.symbol)
        elif kind in probing.probe and not any(c.reading and c.reading.refused for c in timeline.calls):
            hits = _replayed_hits(timeline, question, probing)
        else:
            return Marked([])
        marks = mark(question, kind, hits)
        places = [
            vars(place) | {"found": found, "is_test": matches(place.path, grammars().paths.tests)}
            for place, found in zip(question.expected, marks.found, strict=True)
        ]
        return Marked(places, marks.precision, marks.f1)


KIND = Structural()


def mark_probes(preset: Preset, tree: Path, seed: int, send: Send, root: str) -> dict[str, float]:
    """The F1 of the answers to a few questions of each kind. `root` is where the server has the tree."""
    marks = {}
    for question in _few_questions(tree, seed):
        kind, subject = _asked(question)
        if kind in preset.probe:
            marks[question.id] = mark(
                question, kind, ask(preset, kind, subject, send, root, index_of(tree))
            ).f1
    return marks


@lru_cache(maxsize=1)
def _few_questions(tree: Path, seed: int) -> list[Question]:
    try:
        return mine(tree, Mining(count=_FEW_QUESTIONS), seed, [])
    except BenchlibError:
        return []


def _asked(question: Question) -> tuple[MinedKind, Place]:
    """Only a question with both is of this kind; see `Question.drawn_from`."""
    return cast(MinedKind, question.kind), cast(Place, question.subject)


def _replayed_hits(timeline: Timeline, question: Question, probing: Probing) -> list[Hit]:
    """The last response of the probe's own tools is the answer; the earlier ones only led to it."""
    kind, subject = _asked(question)
    tools = {call.tool for call in probing.probe[kind].calls}
    for call in reversed(timeline.calls):
        if call.question == question.id and split_tool(call.tool)[1] in tools:
            text = "" if call.is_error else call.result or ""
            return hits_in(text, call.reading, kind, probing, timeline.tree, subject.path)
    return []
