"""The source that a response claims to deliver, by its headers and a preset's rules.

This is all there is to go by without the tree. `reader.py` checks the claims against it.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from benchlib.matching.places import Hit, from_root, read_hits

if TYPE_CHECKING:
    from benchlib.study.probe_rules import Probe, Reader

Render = Literal["clusters", "stub"]

_HEADER = re.compile(
    r"(?:\*\*`(?P<bold>[^`]+)`\*\*"
    r"|#{2,6} `(?P<quoted>[^`]+)`"
    r"|#{2,6} (?P<plain>[^\s`—]+(?: [^\s`—]+)*(?= —)|\S+$|[^\s`/]+/[^`—]*\.\w+$))"
    r"(?P<suffix> — .*)?$"
)
_LINE_RANGE = re.compile(r"(:|#L)\d+([-:]L?\d+)?$")
_FENCE = re.compile(r"(`{3,})([^`\s]*)\s*$")
_NUMBERED = re.compile(r" *(\d{1,9})\t")
_OMISSION = re.compile(r"\.\.\. \((gap|trimmed)\b|… (\+\d|lines? \d)")
_MAX_HEADER_CHARS = 2000
TRUNCATION = "... (output truncated"


class Header(Struct, frozen=True):
    # Its place among the response's lines.
    at: int
    path: str
    suffix: str


class Section(Struct, frozen=True):
    """One file's part of a response."""

    # As the server wrote it, so it may be absolute.
    path: str
    chars: int
    code_chars: int
    # The line numbers delivered, ascending; empty if the server numbers none.
    lines: tuple[int, ...]
    # Where the text shows that the file is not whole. Only the file's length can show that it is.
    render: Render | None
    code: str


def read_sections(text: str, reader: "Reader | None" = None) -> list[Section]:
    """The files in one response. `reader` is a preset's `envelope`; by default source is in fences."""
    sections = list(_fenced_sections(text)) if "```" in text else []
    if sections or reader is None or not reader.read:
        return sections
    return _sections_by_rule(text, reader)


def read_answer(text: str, probe: "Probe", reader: "Reader | None", tree: str | None) -> list[Hit]:
    """What a response to a probe points to: by the probe's own rules, or else each line of its envelope."""
    if probe.read:
        return read_hits(text, probe.read, tree, reader.first_line if reader else 1)
    fenced = [
        Hit(from_root(section.path, tree), int(numbered[1]), code=line[numbered.end() :])
        for section in _fenced_sections(text)
        for line in section.code.split("\n")
        if (numbered := _NUMBERED.match(line))
    ]
    return fenced or [hit for hit in read_hits(text, reader.read if reader else [], tree) if hit.code_lines]


def _fenced_sections(text: str) -> Iterator[Section]:
    # Not splitlines(): form feeds and U+2028 occur inside lines of source.
    lines = text.split("\n")
    opening = 0
    while opening < len(lines):
        header = fence_header(lines, opening) if _FENCE.match(lines[opening]) else None
        if header is None:
            opening += 1
            continue
        end, closed = end_of_code(lines, opening)
        after = end + closed
        if closed and after < len(lines) and not lines[after].strip():
            after += 1
        code = lines[opening + 1 : end]
        numbers = tuple(sorted({int(found[1]) for found in map(_NUMBERED.match, code) if found}))
        body = "\n".join(code) if closed else "\n".join(code).rstrip("\n")
        has_holes = bool(numbers) and numbers[-1] != len(numbers)
        is_partial = has_holes or not closed or any(map(_OMISSION.match, code))
        yield Section(
            path=header.path,
            # The text's last line has no line end to count.
            chars=sum(len(line) + 1 for line in lines[header.at : after]) - (after == len(lines)),
            code_chars=len(body),
            lines=numbers,
            render=render_hint(header.suffix) or ("clusters" if is_partial else None),
            code=body,
        )
        opening = after


def fence_header(lines: list[str], opening: int) -> Header | None:
    """The header above a fence. Only blank lines and quoted notes may stand between them."""
    at = opening - 1
    while at >= 0 and (not lines[at].strip() or lines[at].startswith(">")):
        at -= 1
    header = _HEADER.match(lines[at].rstrip()[:_MAX_HEADER_CHARS]) if at >= 0 else None
    if header is None:
        return None
    place = header["bold"] or header["quoted"] or header["plain"]
    return Header(at, _LINE_RANGE.sub("", place).removeprefix("./"), header["suffix"] or "")


def end_of_code(lines: list[str], opening: int) -> tuple[int, bool]:
    """The line after the code, and whether it is a closing fence, which a cut response lacks."""
    ticks = len(lines[opening]) - len(lines[opening].lstrip("`"))
    numbered = opening + 1 < len(lines) and bool(_NUMBERED.match(lines[opening + 1]))
    inside_example = False
    for at in range(opening + 1, len(lines)):
        if lines[at].startswith(TRUNCATION):
            return at, False
        fence = _FENCE.match(lines[at])
        if fence is None or len(fence[1]) < ticks:
            continue
        # Source without line numbers can hold fences of its own. One that opens has a language or text below.
        below = lines[at + 1].rstrip() if at + 1 < len(lines) else ""
        opens = bool(fence[2] or (below and not _HEADER.match(below)))
        if inside_example:
            inside_example = False
        elif opens and not numbered and ticks == 3:
            inside_example = True
        else:
            return at, True
    return len(lines), False


def render_hint(suffix: str) -> Render | None:
    """What codegraph says of a file at the end of its header."""
    return "stub" if "· skeleton" in suffix else "clusters" if "· focused" in suffix else None


def _sections_by_rule(text: str, reader: "Reader") -> list[Section]:
    by_path: dict[str, list[Hit]] = {}
    for hit in read_hits(text, reader.read):
        if hit.path and hit.code is not None:
            by_path.setdefault(hit.path, []).append(hit)
    sections = []
    for path, hits in by_path.items():
        numbers = tuple(sorted({number for hit in hits for number in hit.code_lines}))
        sections.append(
            Section(
                path=path,
                chars=sum(hit.chars for hit in hits),
                code_chars=sum(len(hit.code or "") for hit in hits),
                lines=numbers,
                render="clusters" if numbers and numbers[-1] != len(numbers) else None,
                code="\n".join(hit.code or "" for hit in hits),
            )
        )
    return sections
