"""Questions that a study spells out, scored by an agent's final answer or by what replay is sent."""

from collections.abc import Callable, Sequence
from typing import Any

from benchlib.logs.timeline import Timeline
from benchlib.matching.reader import read_response
from benchlib.study.answer_keys import answer_lines, composed
from benchlib.study.blank_lines import BlankLines
from benchlib.study.presets import Preset
from benchlib.study.probe_rules import Probing
from benchlib.study.questions import Question
from benchlib.study.schema import Target
from benchlib.study.sources import Pin
from benchlib.system.errors import BenchlibError
from benchlib.tasks.final_answer import mark_answer
from benchlib.tasks.follow_up import follow_up_reads
from benchlib.tasks.task_kind import Attempt, Caller, Drawn, Fetch, Marked, TaskKind


class Written(TaskKind):
    is_sample = False

    def draw(self, target: Target, seed: int, locked: Pin | None, fetch: Fetch) -> Drawn:
        return Drawn(fetch(None), [])

    def lacks(self, target: Target, preset: Preset | None, probing: Probing) -> str | None:
        own = [each for each in target.questions if isinstance(each, Question) and not each.expected]
        return no_query(preset) if own and (preset is None or any(map(_queries, own))) else None

    def is_offered(self, question: Question, preset: Preset | None, probing: Probing) -> bool:
        return True

    def leaves_no_state(self, question: Question, preset: Preset) -> bool:
        return False

    def replay(self, question: Question, caller: Caller) -> None:
        spent = 0
        for query in _queries(question):
            if caller.preset is None or caller.preset.query is None:
                raise BenchlibError(
                    f"question {question.id} has queries, and the arm has no `query` for them"
                )
            call, values = caller.preset.query, {"query": query}
            response = caller.send(call, values)
            if question.budget:
                reading = read_response(response, caller.index(), caller.tree, caller.arguments(call, values))
                spent += reading.chars
                for read in follow_up_reads(reading):
                    if spent < question.budget:
                        spent += len(caller.read(read))
        for call in question.calls:
            caller.send(call, {}, is_presets=False)

    def mark(self, question: Question, attempt: Attempt) -> Marked:
        sent = mark_lines(attempt.timeline, attempt.answer, attempt.blanks, question.id, question.budget)
        if attempt.ranges is None or not attempt.answer:
            return Marked(sent)
        named = {path: lines for path, lines in attempt.ranges().items() if self.counts(path, attempt.answer)}
        marked = mark_answer(named, attempt.answer, attempt.blanks())
        arrivals = {(place["path"], place["line"]): place["arrived_chars"] for place in sent}
        for place in marked.places:
            place["arrived_chars"] = arrivals.get((place["path"], place.get("line")))
        return marked

    def counts(self, path: str, answer: Sequence[str]) -> bool:
        """Whether naming the file counts at all, for or against."""
        return True


KIND = Written()


def no_query(preset: Preset | None) -> str | None:
    """Why an arm cannot be sent a query, if it cannot."""
    if preset is None:
        return (
            "it has no server; "
            'choose an agent with --runner, give it server = "bm25", or use questions = "mined"'
        )
    if preset.query is None:
        return f"the preset {preset.name} has no `query`; add one, or give each question `calls`"
    return None


def _queries(question: Question) -> list[str]:
    return question.queries if question.queries or question.calls else [question.text]


def mark_lines(
    timeline: Timeline,
    answer: Sequence[str],
    blanks: Callable[[], BlankLines],
    question: str | None = None,
    budget: int | None = None,
) -> list[dict[str, Any]]:
    """For each non-blank line that the answer names, whether and when a response delivered it."""
    wanted = answer_lines(answer)
    if not wanted or not timeline.verified:
        return []
    arrivals: dict[tuple[str, int], int] = {}
    so_far = 0
    for call in timeline.calls:
        if call.reading is None or (question and call.question not in (None, question)):
            continue
        for span in call.reading.spans:
            if (path := composed(span.path)) in wanted:
                for line, arrival in zip(span.lines, span.arrivals, strict=True):
                    arrivals.setdefault((path, line), so_far + arrival)
        so_far += call.reading.chars
    places = []
    for path, lines in wanted.items():
        for line in blanks().without_blanks(path, lines):
            arrived = arrivals.get((path, line))
            found = arrived is not None and arrived <= (budget or so_far)
            places.append({"path": path, "line": line, "found": found, "arrived_chars": arrived})
    return places
