"""The same calls of every safe tool on both builds: what fails, and what the answers no longer hold.

The query tool's answers are for the bars to weigh, so here it is only held to its errors and its lines.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from benchlib.frames.numbers import percent, plural
from benchlib.gating.checks.arms import MIN_SOURCE_SHARE, ArmPair, Finding
from benchlib.gating.rules import Ruling, listing
from benchlib.matching.readings import Reading
from benchlib.study.records import TourCall

Answers = list[tuple[TourCall, TourCall]]
Fact = tuple[str, int | None]

# Of what a tool's answers held: this much may go with nothing in its place, and this much may be replaced.
_MAX_LOST, _MAX_REPLACED = 0.1, 0.5
_MIN_LOST = 2
_MAX_MOVED, _NEARBY_LINES = 0.25, 5
_EXAMPLE_CHARS = 300


def tools_answer_as_well(pair: ArmPair) -> Ruling | None:
    by_tool: dict[str, Answers] = defaultdict(list)
    for old, new in pair.toured:
        if not old.is_error:
            by_tool[old.tool].append((old, new))
    preset = pair.preset(pair.baseline)
    query_tool = preset.query.tool if preset and preset.query else None
    findings = []
    for tool, answers in by_tool.items():
        faults = [_errors, _moved_lines, *([_lost_facts, _emptied_fields] if tool != query_tool else [])]
        if found := next(filter(None, (fault(answers) for fault in faults)), None):
            problem, (old, new) = found
            example = "\n".join([old.call_id, _shown(pair.baseline, old), _shown(pair.arm, new)])
            findings.append(Finding(tool, f"On {pair.arm}, {tool} {problem}.", example))
    if not by_tool:
        return None
    calls = plural(sum(map(len, by_tool.values())), "call")
    return pair.rule(findings, f"{pair.arm} answers {calls} of {plural(len(by_tool), 'tool')} as well.")


def probes_hold(pair: ArmPair) -> Ruling | None:
    """A kind of probe fails if several answers get worse and none gets better."""
    marks = defaultdict(list)
    for old, new in pair.tours:
        for question in sorted(old.marks.keys() & new.marks.keys()):
            marks[question.rpartition("-")[0]].append((old.marks[question], new.marks[question]))
    # A preset's rules may fail to read a new layout of the same answers.
    is_changed = any(_facts(old) != _facts(new) for old, new in pair.toured)
    findings = []
    for kind, pairs in marks.items() if is_changed else ():
        worse = [after < before / 2 for before, after in pairs]
        if sum(worse) >= _MIN_LOST and not any(before < after / 2 for before, after in pairs):
            before, after = (percent(sum(side) / len(side), 0) for side in zip(*pairs, strict=True))
            sentence = f"{pair.arm} answers {sum(worse)} of {len(pairs)} questions of the kind {kind} worse"
            findings.append(Finding(kind, f"{sentence}: its F1 is {after}, against {before}."))
    return pair.rule(findings, f"{pair.arm} does as well on {listing(list(marks))}.") if marks else None


def _errors(answers: Answers) -> tuple[str, tuple[TourCall, TourCall]] | None:
    if crashed := [each for each in answers if each[1].crashed]:
        when = " when it is called a second time" if crashed[0][1].call_id.endswith(" again") else ""
        return f"crashes or hangs{when}", crashed[0]
    # Some servers use an error to say that they found nothing.
    if failed := [(old, new) for old, new in answers if new.is_error and (_facts(old) or not old.arguments)]:
        return f"fails in {len(failed)} of {plural(len(answers), 'call')} that the baseline answers", failed[
            0
        ]
    if all(old.text.strip() and (new.is_error or not new.text.strip()) for old, new in answers):
        return "answers nothing", answers[0]
    return None


def _moved_lines(answers: Answers) -> tuple[str, tuple[TourCall, TourCall]] | None:
    """Lines that the tree confirms have given way to lines beside them, which it does not."""
    moved = []
    for old, new in answers:
        strays = _lines_named(new) - _lines_named(old) - set(new.landmarks)
        for path, line in set(old.landmarks) - _facts(new):
            if shifts := [
                at - line for file, at in strays if file == path and abs(at - line) <= _NEARBY_LINES
            ]:
                moved.append((min(shifts, key=abs), (old, new)))
    before, after = (sum(len(call.landmarks) for call in side) for side in zip(*answers, strict=True))
    if len(moved) < max(_MIN_LOST, _MAX_MOVED * before) or after >= before:
        return None
    shift = Counter(shift for shift, _ in moved).most_common(1)[0][0]
    return f"gives wrong lines: {len(moved):,} of {before:,} have moved, most by {shift:+}", moved[0][1]


def _lost_facts(answers: Answers) -> tuple[str, tuple[TourCall, TourCall]] | None:
    facts = [(_facts(old, is_baseline=True), _facts(new)) for old, new in answers]
    before = sum(len(old) for old, _ in facts)
    lost = [len(old - new) for old, new in facts]
    gained = sum(len(new - old) for old, new in facts)
    is_emptied = any(old and not new for old, new in facts) and not gained
    is_less = sum(lost) - gained > _MAX_LOST * before or sum(lost) > _MAX_REPLACED * before
    if not (is_emptied or (is_less and sum(lost) >= _MIN_LOST)):
        return None
    problem = f"no longer gives {sum(lost):,} of {before:,} files and lines, and gives {gained:,} others"
    return problem, answers[lost.index(max(lost))]


def _emptied_fields(answers: Answers) -> tuple[str, tuple[TourCall, TourCall]] | None:
    """In JSON. A field that has gone altogether is a new layout, and `_lost_facts` sees what went with it."""
    counts = [(_fields(old.text), _fields(new.text)) for old, new in answers]
    for field in dict.fromkeys(field for old, new in counts for field in old if field in new):
        lost = [old[field] - new[field] for old, new in counts]
        before = sum(old[field] for old, _ in counts)
        if sum(lost) >= min(_MIN_LOST, before) and sum(lost) > _MAX_LOST * before:
            problem = f"gives {plural(before - sum(lost), 'item')} in its list {field}, against {before:,}"
            return problem, answers[lost.index(max(lost))]
    return None


def _reading(call: TourCall) -> Reading:
    return msgspec.convert(call.reading, Reading)


def _lines_named(call: TourCall) -> set[tuple[str, int]]:
    places = _reading(call).places
    return {
        (place.path, line) for place in places for line in (place.line, place.end_line) if line is not None
    }


def _facts(call: TourCall, is_baseline: bool = False) -> set[Fact]:
    """What the tree confirms of a response, in any layout. A signature beside a place may be dropped."""
    reading = _reading(call)
    facts: set[Fact] = {(each.path, None) for each in (*reading.places, *reading.spans)} | {*call.landmarks}
    source_chars = sum(section.code_chars for section in reading.sections)
    if source_chars >= MIN_SOURCE_SHARE * reading.chars or not is_baseline:
        facts |= {(span.path, line) for span in reading.spans for line in span.lines}
    return facts


def _fields(text: str) -> Counter[str]:
    """How many items each list of a JSON response has, by its path."""
    counts = Counter[str]()
    with suppress(ValueError, RecursionError):
        for field, size in _lists(json.loads(text), ""):
            counts[field] += size
    return counts


def _lists(value: object, path: str) -> Iterator[tuple[str, int]]:
    if isinstance(value, list):
        yield path or "of results", len(value)
        for item in value:
            yield from _lists(item, path) if isinstance(item, dict) else ()
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _lists(inner, f"{path}.{key}".lstrip("."))


def _shown(arm: str, call: TourCall) -> str:
    return f"  {arm}: {call.text[:_EXAMPLE_CHARS]}{'...' * (len(call.text) > _EXAMPLE_CHARS)}"
