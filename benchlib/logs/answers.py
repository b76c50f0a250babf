"""An agent's last message, split into one answer per question."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from benchlib.logs.fences import Fence, fences
from benchlib.study.languages import CONFIDENCE_WEIGHTS, Tally

START_MARKER = re.compile(r"<!--\s*BENCH\\?_START\s*-->", re.IGNORECASE)
END_MARKER = re.compile(r"<!--\s*BENCH\\?_END\s*-->", re.IGNORECASE)

_FENCE = re.compile(
    r"\s*+(?:[-*+] +)?(?:\W{0,4}answer[*_: ]{1,6}(?:.*: )?)?(`{3,}|~{3,})([^`]*)", re.IGNORECASE
)
_FENCE_AFTER_WORDS = re.compile(r"(?<=:) (?=(?:`{3,}+|~{3,}+)[^`]*$)")
_NUMBERED = re.compile(r"(?:question\s*#?|q\s?)0*(\d{1,4})(?![\w'’])", re.IGNORECASE)
_ALSO = re.compile(r"(?:[-–]|\s*(?:[/&+,]|and)\s*)(?=q\s?\d)", re.IGNORECASE)
_AFTER_ID = re.compile(r"[*_`]*\s*(?:[:.)(—–]|-\s|$)")
_SUMMARY = re.compile(r"\s*(?:#{1,6}\s*|\*\*)[*_]{0,2}(summary\s+scorecard|scorecard)\W*$", re.IGNORECASE)
_CLOSING = re.compile(r"\s*(?:#{1,3}\s*|\*\*)[*_]{0,2}(?:overall |final )?summary\W*$", re.IGNORECASE)
_OVERALL = re.compile(r"\W{0,6}overall[*_: ]+\d+\W{0,4}high", re.IGNORECASE)
_FIELD_NAME = r"(answer|confidence|zero[ _-]results?|tool calls(?: used)?)(?: level)?"
_FIELD = re.compile(
    rf"[\s>#*_+-]{{0,12}}{_FIELD_NAME}[*_]{{0,2}}(?: ?:|(?<=\*) [—–] )(?:[*_]{{2}}(?=\s|$))?", re.IGNORECASE
)
# Several fields on a line: before one in bold, a rating that follows a sentence, or what follows a rating.
_NEXT_FIELD = re.compile(
    r"(?<=\S)[ |·]{1,4}(?=\*\*(?:confidence|zero results?)(?:\*\*)?:)"
    r"|(?<=[.)]) (?=confidence: (?:high|medium|low)\b)"
    r"|(?<=high|dium| low)\** ?[|,;.·] ?(?=zero results?:)",
    re.IGNORECASE,
)
# "Title (HIGH)" or "Title — Confidence: high", but not "Layers - high level" or "(MEDIUM-HIGH)".
_RATING_IN_TITLE = re.compile(
    r"(?:^|[ *_]{0,4}[—–|(\[:]| -|(?<=[.*]) )[ *_(\[]{0,4}"
    r"((?i:confidence[*_: ]{1,6}(?:high|medium|low))|HIGH|MEDIUM|LOW)(?:[*_)\]]++|\.?$|(?= \|))"
)
_BOLD_NUMBER = re.compile(r"(?:\*\*(\d{1,2})[.:)] |(\d{1,2})[.)] \*\*)(.*)")
# What could open an HTML tag, or else a code span or an escape, inside which nothing does.
_TAG = re.compile(r"`[^`]*`|\\.|<(?=[A-Za-z/!?])")
_RULE = re.compile(r"\s*([-*_])\1{2,}\s*")


@dataclass
class Answer:
    question: str
    text: str
    tag: str | None = None
    confidence: str | None = None
    zero_results: bool | None = None


@dataclass
class Answers:
    """Lines count from 1. `summary` is what follows a closing scorecard's heading."""

    answers: list[Answer] = field(default_factory=list)
    problems: list[tuple[int | None, str]] = field(default_factory=list)
    summary: str = ""


class _Style(IntEnum):
    """How surely a line is a question's heading."""

    PLAIN = 0
    BOLD = 1
    HASHES = 2


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    in_fence: bool


@dataclass(frozen=True)
class _Heading:
    index: int
    style: _Style
    questions: tuple[str, ...]
    rest: str


def answers_in(final_text: str, questions: Sequence[str], rated: bool = False) -> Answers:
    """The answers to `questions`, by id. `rated` says that the agent was asked for its confidence."""
    if len(questions) == 1 and not rated:
        return Answers([Answer(questions[0], final_text)] if final_text.strip() else [])
    text = END_MARKER.sub("", START_MARKER.sub("", final_text)).replace("\r\n", "\n")
    lines = _lines(text)
    headings = _headings(lines, questions)
    if not headings and rated and len(questions) > 1:
        headings = _numbered_in_bold(lines, questions)
    if not headings and len(questions) > 1:
        lines = _lines(_unwrapped(text))
        headings = _headings(lines, questions)

    found = Answers()
    after = headings[-1].index if headings else 0
    end = next((index for index in range(after, len(lines)) if _starts_summary(lines[index])), len(lines))
    if rated:
        end = _end_of_last_answer(lines[:end], after, final_text)
    found.summary = "\n".join(line.text for line in lines[end:]).strip()
    if not headings and len(questions) == 1 and text.strip():
        headings = [_Heading(-1, _Style.PLAIN, (questions[0],), "")]

    by_id: dict[str, Answer] = {}
    stops = [*(heading.index for heading in headings[1:]), end]
    for heading, stop in zip(headings, stops, strict=False):
        for question in heading.questions:
            if question in by_id:
                message = f"{question} is answered twice; the later answer stands"
                found.problems.append((lines[heading.index].number, message))
            by_id[question] = _answer(question, heading, lines[heading.index + 1 : stop], rated, found)
    found.answers = [by_id[question] for question in questions if question in by_id]
    if missing := [question for question in questions if question not in by_id]:
        found.problems.append((None, f"no answer to {', '.join(missing)}"))
    return found


def tally(answers: Iterable[Answer], questions: int) -> Tally:
    answers = list(answers)
    labels = [answer.confidence for answer in answers]
    zero_results = sum(answer.zero_results is True for answer in answers)
    return Tally(questions, labels.count("HIGH"), labels.count("MEDIUM"), labels.count("LOW"), zero_results)


def self_contained(text: str) -> str:
    """Closes an answer's last fence and escapes its HTML, so that it cannot run into the next one."""
    left_open = [fence.marker for fence in _fences(text.split("\n")) if fence.closing is None]
    lines = _lines("\n".join([text, *left_open]))
    return "\n".join(line.text if line.in_fence else _TAG.sub(_escaped, line.text) for line in lines)


def _escaped(found: re.Match[str]) -> str:
    return "\\<" if found[0] == "<" else found[0]


def _lines(text: str) -> list[_Line]:
    """Each line, with whether it lies in a code fence. A fence that is never closed hides nothing."""
    texts = text.split("\n")
    closed = [(fence.opening, fence.closing) for fence in _fences(texts) if fence.closing]
    fenced = {index for opening, closing in closed for index in range(opening + 1, closing + 1)}
    return [_Line(index + 1, line, index in fenced) for index, line in enumerate(texts)]


def _fences(texts: list[str]) -> list[Fence]:
    """Models also open a fence right after a bullet or the label "Answer:"."""
    return fences([line[found.start(1) :] if (found := _FENCE.fullmatch(line)) else line for line in texts])


def _unwrapped(text: str) -> str:
    """Without its first and last fence lines: some models put their whole reply in one fence."""
    texts = text.split("\n")
    markers = [index for index, line in enumerate(texts) if _FENCE.fullmatch(line)]
    for index in markers[:1] + markers[-1:]:
        texts[index] = ""
    return "\n".join(texts)


def _starts_summary(line: _Line) -> bool:
    return not line.in_fence and bool(_SUMMARY.match(line.text) or _OVERALL.match(line.text))


def _end_of_last_answer(lines: list[_Line], start: int, final_text: str) -> int:
    """Where the last answer ends: at the end marker or a "Summary" heading that follows its rating."""
    markers = [found.start() for found in END_MARKER.finditer(final_text)]
    marked = final_text.count("\n", 0, markers[-1]) + 1 if markers else len(lines)
    is_rated = False
    for line in lines[start:]:
        if line.in_fence:
            continue
        if is_rated and (_CLOSING.match(line.text) or line.number > marked > start):
            return line.number - 1
        named = _FIELD.match(line.text)
        if named and named[1].lower() in ("answer", "confidence"):
            is_rated = named[1].lower() == "confidence"
    return len(lines)


def _headings(lines: list[_Line], questions: Sequence[str]) -> list[_Heading]:
    """Each question's heading: the lines that name it in the most heading-like style."""
    candidates: list[_Heading] = []
    for index, line in enumerate(lines):
        if candidates and _starts_summary(line):
            break
        if not line.in_fence and (heading := _heading(index, line.text, questions)):
            candidates.append(heading)
    if any(heading.style > _Style.PLAIN for heading in candidates):
        candidates = [heading for heading in candidates if heading.style > _Style.PLAIN]
    else:
        # Under "## 2. Title", "### 1. Step" is a part of the answer.
        depths = [len(text := lines[each.index].text.strip()) - len(text.lstrip("#")) for each in candidates]
        top = min(filter(None, depths), default=0)
        candidates = [heading for heading, depth in zip(candidates, depths, strict=True) if depth <= top]
    surest: dict[str, _Style] = {}
    for heading in candidates:
        surest[heading.questions[0]] = max(heading.style, surest.get(heading.questions[0], _Style.PLAIN))
    headings: list[_Heading] = []
    for heading in candidates:
        continues = bool(headings) and headings[-1].questions == heading.questions
        if heading.style == surest[heading.questions[0]] and not continues:
            headings.append(heading)
    return headings


def _numbered_in_bold(lines: list[_Line], questions: Sequence[str]) -> list[_Heading]:
    """Answers have lists that look the same, so a heading must follow a rating, and count upwards."""
    headings: list[_Heading] = []
    last, is_rated = 0, True
    for index, line in enumerate(lines):
        if line.in_fence:
            continue
        found = _BOLD_NUMBER.match(line.text)
        number = int(found[1] or found[2]) if found else 0
        if found and is_rated and number > last and f"Q{number}" in questions:
            headings.append(_Heading(index, _Style.BOLD, (f"Q{number}",), found[3]))
            last, is_rated = number, bool(_RATING_IN_TITLE.search(found[3]))
        labels = filter(None, map(_FIELD.match, _parts(line.text)))
        is_rated = is_rated or any(label[1].lower() == "confidence" for label in labels)
    return headings


def _heading(index: int, line: str, questions: Sequence[str]) -> _Heading | None:
    line = line.strip()
    style = _Style.HASHES if line[:1] == "#" else _Style.BOLD if line[:2] in ("**", "__") else _Style.PLAIN
    rest = line.lstrip("#").lstrip().lstrip("*_`")
    if style == _Style.HASHES:
        rest = re.sub(r"^\W+", "", rest)
    elif item := re.match(r"(?:[-*+]|\d+\.) +\*\*", line):
        style, rest = _Style.PLAIN, line[item.end() :]
    if style == _Style.HASHES and re.match(r"\d+[.:)]", rest) and "Q1" in questions:
        # A bare number may be a list inside an answer, so it yields to any other heading.
        style, rest = _Style.PLAIN, f"Q{rest}"
    named: list[str] = []
    while found := _named(rest, questions):
        question, rest = found
        named.append(question)
        if not (also := _ALSO.match(rest)):
            break
        rest = rest[also.end() :]
    if not named or (style != _Style.HASHES and not _AFTER_ID.match(rest)):
        return None
    # "**Q1:** chi has two routers" is a heading and its answer in one line.
    return _Heading(index, style, tuple(named), rest.lstrip("*_`:.)—–- \t\u00a0"))


def _named(title: str, questions: Sequence[str]) -> tuple[str, str] | None:
    """The question that `title` begins with, and the rest of it."""
    if number := _NUMBERED.match(title):
        for question in (f"Q{number[1]}", f"q{number[1]}", number[1]):
            if question in questions:
                return question, title[number.end() :]
    begun = [question for question in questions if title[: len(question)].lower() == question.lower()]
    for question in sorted(begun, key=len, reverse=True):
        if _AFTER_ID.match(title, len(question)):
            return question, title[len(question) :]
    return None


def _answer(question: str, heading: _Heading, lines: list[_Line], rated: bool, found: Answers) -> Answer:
    in_title = _RATING_IN_TITLE.search(heading.rest) if rated else None
    if in_title:
        rest = heading.rest[: in_title.start()] + heading.rest[in_title.end() :]
        heading = replace(heading, rest=rest.lstrip(": "))
    answer = Answer(question, "", tag=heading.rest.rstrip("*_# ") or None)
    answer.confidence = re.split(r"[\W_]", in_title[1])[-1].upper() if in_title else None
    kept: list[str] = []
    has_rating = in_title is not None
    for line in _rejoined(lines) if rated else lines:
        for part in [line.text] if line.in_fence or not rated else _parts(line.text):
            named = _FIELD.match(part) if rated and not line.in_fence else None
            name, value = (named[1].lower(), part[named.end() :].strip()) if named else ("", part)
            if name == "confidence":
                has_rating, answer.confidence = True, _confidence(value)
                if answer.confidence is None:
                    message = f'{question}: confidence "{value[:40]}" is not HIGH, MEDIUM or LOW'
                    found.problems.append((line.number, message))
            elif name.startswith("zero"):
                answer.zero_results = _yes_or_no(value)
            elif not name.startswith("tool"):
                opens_fence = not line.in_fence and _FENCE.fullmatch(line.text)
                kept.append(_FENCE_AFTER_WORDS.sub("\n", value) if opens_fence else value)
    while kept and (not kept[-1].strip() or _RULE.fullmatch(kept[-1])):
        kept.pop()
    answer.text = "\n".join(kept).strip("\n").rstrip()
    if heading.rest and not rated and (heading.style != _Style.HASHES or not answer.text):
        answer.text = f"{heading.rest}\n{answer.text}".strip()
    elif heading.style != _Style.HASHES and not answer.text:
        answer.text = heading.rest
    if rated and not has_rating:
        found.problems.append(
            (lines[0].number - 1 or None if lines else None, f"{question} has no confidence")
        )
    return answer


def _rejoined(lines: list[_Line]) -> list[_Line]:
    """Joins a rating that stands on the line under its label to that label."""
    joined = lines[:1]
    for line in lines[1:]:
        label = None if joined[-1].in_fence else _FIELD.fullmatch(joined[-1].text.rstrip())
        if label and label[1].lower().startswith(("confidence", "zero")) and not _FIELD.match(line.text):
            joined[-1] = replace(joined[-1], text=f"{joined[-1].text} {line.text}")
        else:
            joined.append(line)
    return joined


def _parts(line: str) -> list[str]:
    parts = _NEXT_FIELD.split(line)
    return parts[1:] if len(parts) > 1 and not parts[0].strip(" \t>*+-") else parts


def _confidence(value: str) -> str | None:
    """The label, unless it is another word or a hedge between two, such as MEDIUM-HIGH."""
    found = re.match(
        r"\W*([A-Z]+)(\W{0,5}(?:OR |TO )?(?:HIGH|MEDIUM|LOW)\b(?! [A-Z]))?", _plain(value).upper()
    )
    return found[1] if found and found[1] in CONFIDENCE_WEIGHTS and not found[2] else None


def _yes_or_no(value: str) -> bool | None:
    found = re.match(r"\W*(yes|true|no|false)\b(?!\s*(/|or)\s*no\b)", _plain(value).lower())
    return found[1] in ("yes", "true") if found else None


def _plain(value: str) -> str:
    return value[:200].replace("_", " ")
