"""What a response to a mined question points to: what its preset's rules read, checked against the tree."""

import re

from benchlib.matching.envelope import read_answer
from benchlib.matching.places import Hit
from benchlib.matching.reader import as_budgeted
from benchlib.matching.readings import Reading
from benchlib.structure.question_kinds import KINDS
from benchlib.study.probe_rules import Probing
from benchlib.study.questions import MinedKind

_MAX_LINE_CHARS = 400


def hits_in(
    text: str, reading: Reading | None, kind: MinedKind, probing: Probing, tree: str | None, subject_path: str
) -> list[Hit]:
    """With no `reading`, as in a run of the first release, the response is taken at its word."""
    probe, reader = probing.probe[kind], probing.envelope
    claimed = read_answer(text, probe, reader, tree)
    if reading is None:
        return claimed
    places = [hit for hit in claimed if not hit.code_lines]
    claimed_lines = {
        (hit.path or subject_path, line): code
        for hit in claimed
        for line, code in zip(hit.code_lines, (hit.code or "").split("\n"), strict=False)
    }
    if probe.read and not claimed_lines:
        return places
    lines = _delivered_lines(as_budgeted(text, tree), reading, KINDS[kind].needs_blank_lines)
    # A definition may begin or end inside a line, and such a part of a line is not wrong.
    wrong = {each.path for each in reading.wrong}
    lines |= {
        (path, line): code
        for (path, line), code in claimed_lines.items()
        if (path, line) in lines or (path not in wrong and _is_beside(path, line, code, lines))
    }
    hits = places + [Hit(path, line, code=code) for (path, line), code in sorted(lines.items())]
    shift = 1 - reader.first_line
    named = [each for each in reading.places if each.line is not None and not (probe.read or wrong)]
    return hits or [Hit(p.path, (p.line or 0) + shift, p.end_line and p.end_line + shift) for p in named]


def _delivered_lines(text: str, reading: Reading, with_unsent: bool) -> dict[tuple[str, int], str]:
    """Each with its text as it was sent. These questions are about places, so wrong numbers earn nothing."""
    misnumbered = {each.path for each in reading.wrong if each.kind == "wrong numbers"}
    return {
        (span.path, line): _line_ending_at(text, end)
        for span in reading.spans
        if span.path not in misnumbered
        for line, end, next_end in zip(span.lines, span.arrivals, [*span.arrivals[1:], None], strict=True)
        if with_unsent or end != next_end
    }


def _line_ending_at(text: str, end: int) -> str:
    """In plain text, a backslash and an n are part of the source. In a JSON string they end a line."""
    line = text[max(end - _MAX_LINE_CHARS, 0) : end].rpartition("\n")[2]
    return line if text[end : end + 1] in ("\n", "") else re.split(r"(?<!\\)\\n", line)[-1]


def _is_beside(path: str, line: int, code: str, lines: dict[tuple[str, int], str]) -> bool:
    return (path, line - 1) in lines or (path, line + 1) in lines or (bool(lines) and not code.strip())
