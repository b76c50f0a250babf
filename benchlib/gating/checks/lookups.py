"""The same calls of every safe tool on both builds: what fails, and what the answers no longer hold.

The bars weigh how much the query tool gives, so here it is held only to its errors, lines and known answers.
"""

from collections import Counter, defaultdict
from itertools import compress

from benchlib.frames.numbers import percent, plural
from benchlib.gating.checks.arms import ArmPair, Finding
from benchlib.gating.checks.contents import Contents
from benchlib.gating.rules import Ruling, listing
from benchlib.servers.tool_arguments import is_id
from benchlib.study.records import TourCall

# The baseline's response to one call, and the build's.
Answer = tuple[Contents, Contents]
# What is wrong with a tool, and the call that shows it best.
Problem = tuple[str, Answer] | None

# Of what a tool's answers held: this much may go with nothing in its place, and this much may be replaced.
_MAX_LOST, _MAX_REPLACED = 0.1, 0.5
_MIN_LOST = 2
_MIN_F1 = 0.2
_MAX_MOVED, _NEARBY_LINES = 0.25, 5
# A shorter response may be a message, which is free to change.
_MESSAGE_CHARS, _SHRUNK_BELOW = 300, 1 / 3
_SWOLLEN_TIMES, _FELT_CHARS = 3, 8000
_EXAMPLE_CHARS = 300


def tools_answer_as_well(pair: ArmPair) -> Ruling | None:
    by_tool: dict[str, list[Answer]] = defaultdict(list)
    for before, after in pair.toured:
        if not before.is_error:
            by_tool[before.tool].append((Contents(before), Contents(after)))
    preset = pair.preset(pair.baseline)
    query_tool = preset.query.tool if preset and preset.query else None
    findings, changed = [], []
    for tool, answers in by_tool.items():
        tests = [_lost_contents, _emptied_field, _shrunk, _swollen]
        tests = [_lost_definitions] if tool == query_tool else tests
        # An id may stand for another thing in each index.
        alike = [each for each in answers if not _asks_by_id(each[0].call)]
        problems = (test(alike) for test in (_moved_lines, *tests))
        if found := _errors(answers) or next(filter(None, problems), None):
            problem, (old, new) = found
            example = "\n".join(
                [old.call.call_id, _shown(pair.baseline, old.call), _shown(pair.arm, new.call)]
            )
            findings.append(Finding(tool, f"On {pair.arm}, {tool} {problem}.", example))
        elif tool != query_tool and any(old.lacking_in(new) for old, new in alike):
            changed.append(tool)
    if not by_tool:
        return None
    calls = f"{plural(sum(map(len, by_tool.values())), 'call')} of {plural(len(by_tool), 'tool')}"
    notes = [f"On {pair.arm}, a few results of {listing(changed)} have changed."] if changed else []
    return pair.rule(findings, f"{pair.arm} answers {calls} as well.", notes)


def probes_hold(pair: ArmPair) -> Ruling | None:
    """A kind of probe fails if several answers get worse, none gets much better, and its mean falls."""
    marks = defaultdict(list)
    for old, new in pair.tours:
        for question in sorted(old.marks.keys() & new.marks.keys()):
            marks[question.rpartition("-")[0]].append((old.marks[question], new.marks[question]))
    findings = []
    for kind, pairs in marks.items():
        worse = sum(_has_fallen(before, after) for before, after in pairs)
        better = sum(_has_fallen(after, before) for before, after in pairs)
        old_mean, new_mean = (sum(side) / len(side) for side in zip(*pairs, strict=True))
        if worse >= _MIN_LOST and not better and new_mean < old_mean:
            before, after = percent(old_mean, 0), percent(new_mean, 0)
            asked = f"Asked for the {kind.replace('_', ' ')} of code in the tree"
            sentence = f"{asked}, {pair.arm} does worse on {worse} of {plural(len(pairs), 'question')}"
            findings.append(Finding(kind, f"{sentence}: its F1 is {after}, against {before}."))
    # A preset's rules may fail to read a new layout of the same answers.
    if findings and all(Contents(old).facts == Contents(new).facts for old, new in pair.toured):
        return None
    return pair.rule(findings, f"{pair.arm} does as well on {listing(list(marks))}.") if marks else None


def _has_fallen(before: float, after: float) -> bool:
    """A server that sends much source has a tiny F1, which halves whenever a response doubles."""
    return after < before / 2 and (before >= _MIN_F1 or not after)


def _errors(answers: list[Answer]) -> Problem:
    if crashed := [(old, new) for old, new in answers if new.call.crashed]:
        when = " when it is called a second time" if crashed[0][1].call.call_id.endswith(" again") else ""
        return f"crashes or hangs{when}", crashed[0]
    # Some servers use an error to say that they found nothing.
    is_answer = [
        old.facts or not old.call.arguments or len(old.call.text) > _MESSAGE_CHARS for old, _ in answers
    ]
    if failed := [(old, new) for old, new in compress(answers, is_answer) if new.call.is_error]:
        share = f"{len(failed)} of {plural(len(answers), 'call')}"
        return f"fails in {share} that the baseline answers", failed[0]
    if all(
        old.call.text.strip() and (new.call.is_error or not new.call.text.strip()) for old, new in answers
    ):
        return "answers nothing", answers[0]
    return None


def _moved_lines(answers: list[Answer]) -> Problem:
    """Lines that the tree confirms have given way to lines beside them, which it does not."""
    moved = []
    for old, new in answers:
        strays = new.lines_named - old.lines_named - set(new.call.landmarks)
        for path, line in set(old.call.landmarks) - set(new.call.landmarks) - new.lines_sent:
            shifts = [at - line for file, at in strays if file == path and abs(at - line) <= _NEARBY_LINES]
            moved += [(min(shifts, key=abs), (old, new))] if shifts else []
    before, after = (sum(len(each.call.landmarks) for each in side) for side in _sides(answers))
    if len(moved) < max(_MIN_LOST, _MAX_MOVED * before) or after >= before:
        return None
    shift = Counter(shift for shift, _ in moved).most_common(1)[0][0]
    return f"gives wrong lines: {len(moved):,} of {before:,} have moved, most by {shift:+}", moved[0][1]


def _lost_definitions(answers: list[Answer]) -> Problem:
    asked = [(old, new) for old, new in answers if old.call.subject]
    had, has = ([(each.call.subject, None) in each.facts for each in side] for side in _sides(asked))
    lost = [answer for answer, before, after in zip(asked, had, has, strict=True) if before and not after]
    if sum(had) - sum(has) < max(_MIN_LOST, _MAX_MOVED * sum(had)):
        return None
    return f"finds a definition by its name in {sum(has)} calls, against {sum(had)}", lost[0]


def _lost_contents(answers: list[Answer]) -> Problem:
    before = sum(len(old.facts) for old, _ in answers)
    lost = [len(old.lacking_in(new)) for old, new in answers]
    gained = sum(len(new.lacking_in(old)) for old, new in answers)
    is_emptied = not gained and any(old.lacking_in(new) and not new.facts for old, new in answers)
    is_less = sum(lost) - gained > _MAX_LOST * before or sum(lost) > _MAX_REPLACED * before
    if not (is_emptied or (is_less and sum(lost) >= _MIN_LOST)):
        return None
    problem = (
        f"no longer gives {sum(lost):,} of {before:,} files, lines and names, and gives {gained:,} others"
    )
    return problem, answers[lost.index(max(lost))]


def _emptied_field(answers: list[Answer]) -> Problem:
    """A field that has gone altogether is a new layout, and `_lost_contents` sees what went with it."""
    counts = [(old.filled, new.filled) for old, new in answers]
    changes = [(old.lacking_in(new), new.lacking_in(old)) for old, new in answers]
    for field in dict.fromkeys(field for old, new in counts for field in old if field and field in new):
        # A list that is only shorter may hold advice or repeats, and a caveat may give way to results.
        lost = [
            old[field] - new[field] if not gained and (gone or not (old[field] and new[field])) else 0
            for (old, new), (gone, gained) in zip(counts, changes, strict=True)
        ]
        before, after = (sum(each[field] for each in side) for side in zip(*counts, strict=True))
        if sum(lost) >= min(_MIN_LOST, before) and sum(lost) > _MAX_LOST * before and after < before:
            problem = f"gives {plural(after, 'value')} for {field}, against {before:,}"
            return problem, answers[lost.index(max(lost))]
    return None


def _shrunk(answers: list[Answer]) -> Problem:
    """For answers that the tree cannot confirm, such as an overview."""
    for old, new in answers:
        before, after = len(old.call.text), len(new.call.text)
        if before > _MESSAGE_CHARS and after < _SHRUNK_BELOW * before and not (old.facts or new.facts):
            return f"answers in {plural(after, 'character')}, against {before:,}", (old, new)
    return None


def _swollen(answers: list[Answer]) -> Problem:
    """An answer may grow as much as what it holds."""
    for old, new in answers:
        before, after = len(old.call.text), len(new.call.text)
        expected = before * max(1, len(new.facts) / max(len(old.facts), 1))
        if before > _MESSAGE_CHARS and after > max(_SWOLLEN_TIMES * expected, before + _FELT_CHARS):
            return f"answers in {after:,} characters, against {before:,}, and holds little more", (old, new)
    return None


def _asks_by_id(call: TourCall) -> bool:
    return any(is_id(name) and isinstance(value, int) for name, value in call.arguments.items())


def _sides(answers: list[Answer]) -> list[list[Contents]]:
    return [[old for old, _ in answers], [new for _, new in answers]]


def _shown(arm: str, call: TourCall) -> str:
    return f"  {arm}: {call.text[:_EXAMPLE_CHARS]}{'...' * (len(call.text) > _EXAMPLE_CHARS)}"
