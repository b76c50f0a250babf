"""Finding citations in one line of prose: places, and the symbol or code that stands beside each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from benchlib.grading.grammars import grammars


@dataclass(frozen=True)
class Claim:
    """What an answer says about the source. Only a `firm` claim's symbol or code can be found wrong."""

    text: str
    path: str | None = None
    line: int | None = None
    end_line: int | None = None
    symbol: str | None = None
    code: str | None = None
    firm: bool = True
    hedged: bool = False
    """The answer proposes or denies this, so even its file need not exist."""


_SEGMENT = r"(?:[\w@+$.~…-]|\[{1,2}[\w.]+\]{1,2}|\(\w+\)(?=/)){1,255}+"
_PATH = rf"(?<![\w@+$.~…/\\}}-])(?<![/_]\*)(?<!/\*\*)(?:[A-Z]:)?[/\\]?{_SEGMENT}(?:[/\\]{_SEGMENT}){{0,40}}+"
_RANGE = r"(?P<line>\d{1,9})(?!\w|\.\d)(?: ?[-–] ?L?(?P<end>\d{1,9})(?!\w))?"
_LINE_WORD = r"(?:(?i:lines?):? ~?|L)"
_LINE_AFTER_PATH = re.compile(rf"(?:`?[:#]~?L?|[`*]*,? \(?(?:(?:at|on) )?{_LINE_WORD}){_RANGE}")
_LINE_BEFORE_PATH = re.compile(rf"\b{_LINE_WORD}{_RANGE} (?:of|in) [`*]*$")
_LONE_LINE = re.compile(rf"(?:\b(?P<word>{_LINE_WORD})|(?<=[ `(]):|(?<=\bat )|(?<= \()){_RANGE}")

_NAME = r"[@$]?[^\W\d][\w$]*+"
_QUALIFIED = rf"{_NAME}(?:(?:\.|::|#|->){_NAME})*+[?!]?"
_DECORATION = r"(?:<[^<>]*>)?(?:\(.*\))?"
_SYMBOL = re.compile(
    rf"(?:(?:def|class|func|fn|function|struct) )?(?:\(\*?\w+\)\.|[*&.#])?({_QUALIFIED}){_DECORATION}"
)
_DASHED_SYMBOL = re.compile(r"[*$]?\w+(?:-\w+)+[?!*]?")
_MARKED = r"`(?P<quoted>[^`]+)`|\*\*(?P<bold>[\w.:#()]+)\*\*"
_PLAIN = rf"(?P<plain>(?<![\w.$/-]){_QUALIFIED}(?:\([^()]*\))?)"
_TERM = re.compile(f"{_MARKED}|{_PLAIN}")
_LOOKS_LIKE_CODE = re.compile(r"_|[a-z][A-Z]|\w\w\.\w\w|::|\w#|\(")

_NOUN = (
    r"(?: (?:function|method|class|struct|type|trait|interface|constant|macro|variable|field|enum|module))?"
)
_VERB = r"(?:defined|declared|implemented|located|found|lives|starts|used|called|invoked)"
_TIES_TO_PLACE = re.compile(
    rf"\**{_NOUN}(?:[ ,(]*(?:which )?(?:is )?(?:{_VERB} )?(?:in|at|on):? (?:the )?(?:file )?| *[(\[—–@:-]? *)[`*]*"
)
_POINTS_TO_PLACE = re.compile(r"\** *(?:→|->|=>|//|,) *[`*]*")
_TIES_TO_SYMBOL = re.compile(
    r"[`*)]*(?::: ?|[:#] ?| \(| [—–-] | |,? (?:defines|declares|contains|in) )(?:the )?\**"
)
HEDGES = re.compile(
    r"(?i)(?<![a-z])(?:add|adding|create|creating|new|introduce|rename|move|would|should|could|suggest\w*|propose\w*"
    r"|hypothetical|example|e\.g|no|not|never|n't|neither|nor|missing|absent|removed|instead|like|unlike)(?![a-z])"
)
_DENIAL = re.compile(
    r"[`*)]* (?:\(new\b|(?:does|do|did|is|was|could) ?(?:not|n't) (?:exist|found|present|be found))"
)
_PRODUCT = re.compile(r"[A-Z][a-z]+\.js")


@dataclass(frozen=True)
class _Span:
    start: int
    end: int
    claim: Claim


def symbol_in(text: str) -> str | None:
    """The symbol that is all of `text`, without its arguments."""
    text = text.strip()
    if len(text) > 300 or _is_path(text):
        return None
    if found := _SYMBOL.fullmatch(text):
        return found[1]
    return text if _DASHED_SYMBOL.fullmatch(text) else None


def looks_like_code(symbol: str) -> bool:
    return bool(_LOOKS_LIKE_CODE.search(symbol))


def place_in(text: str) -> Claim | None:
    """The place that is all of `text`."""
    text = text.strip("`* ")
    places = list(_places(text))
    whole = len(places) == 1 and places[0].start == 0 and not text[places[0].end :].strip(")+")
    return places[0].claim if whole else None


def paths_in(text: str) -> list[str]:
    return [span.claim.path for span in _places(text) if span.claim.path]


def without_links(text: str) -> str:
    """Web addresses are dropped, and a markdown link into the tree becomes a plain place."""

    def plain(link: re.Match[str]) -> str:
        label, target = link[1], place_in(link[2])
        shown = place_in(label)
        if target is None or (shown and shown.line and not target.line):
            return label
        return link[2] if shown else f"`{label.strip('`')}` ({link[2]})"

    text = re.sub(r"\[([^\[\]\n]{1,300})\]\(([^()\s]{1,500})\)", plain, text)
    return re.sub(r"\b(?:https?://|www\.)[^\s\"|`]+", "", text.replace("file://", ""))


def prose_claims(text: str, context: str | None = None, sure_of_context: bool = False) -> Iterator[Claim]:
    """The claims of one line. A line number with no path means the last path before it, or else `context`."""
    places = list(_places(text))
    sure_of_context = (
        len({place.claim.path for place in places} | ({context} if sure_of_context else set())) == 1
    )
    places = sorted([*places, *_lone_lines(text, places, context)], key=lambda span: span.start)
    terms = [term for term in _terms(text) if not any(_overlap(term, place) for place in places)]
    unpaired = dict.fromkeys(terms)
    for place in places:
        explicit = not _LONE_LINE.match(text, place.start) or bool(paths_in(place.claim.text))
        claim, start, end = place.claim, place.start, place.end
        term, firm = _term_beside(text, place, list(unpaired), explicit)
        if term:
            del unpaired[term]
            start, end = min(start, term.start), max(end, term.end)
            firm = firm and claim.firm and (explicit or sure_of_context)
            firm = firm and (term.claim.firm or bool(claim.line))
            claim = replace(claim, symbol=term.claim.symbol, code=term.claim.code, firm=firm)
        if term or explicit:
            yield replace(claim, text=text[start:end], hedged=is_hedged(text, start, end))
    for term in unpaired:
        if term.claim.symbol and term.claim.text.startswith("`"):
            yield replace(term.claim, firm=False)


def is_hedged(text: str, start: int, end: int) -> bool:
    clause = re.split(r"(?<!e\.g)[.;] ", text[max(start - 80, 0) : start])[-1]
    words = re.sub(r"`[^`]*`|\w*[_(]\w*|\w+\.\w\w+", "", clause)
    return bool(HEDGES.search(words.replace("n't", " not")) or _DENIAL.match(text, end))


@cache
def _known_endings() -> frozenset[str]:
    languages = grammars().languages.values()
    return frozenset(ending for language in languages for ending in (*language.suffixes, *language.names))


def _is_path(text: str) -> bool:
    name = re.split(r"[/\\]", text)[-1]
    stem, _, suffix = name.rpartition(".")
    if name in _known_endings() and not name.startswith("."):
        return True
    if not stem or _PRODUCT.fullmatch(text):
        return False
    # `ctx.json` and `point.r` are more often code than files.
    in_doubt = name == text and (
        len(suffix) == 1 or suffix in ("json", "html", "xml", "sql", "css", "form", "cfg")
    )
    if in_doubt:
        return False
    return f".{suffix}" in _known_endings() or (
        name != text and re.fullmatch(r"[a-zR][a-z\d]{0,6}", suffix) is not None
    )


def _places(text: str) -> Iterator[_Span]:
    for found in re.finditer(_PATH, text):
        path = found[0].rstrip(".…")
        start, end = found.start(), found.start() + len(path)
        if "." not in path and path.split("/")[-1] not in _known_endings():
            continue
        lines = _LINE_AFTER_PATH.match(text, end)
        has_ending = f".{path.rpartition('.')[2].lower()}" in _known_endings()
        if text[end : end + 1] == "(" or not (_is_path(path) or (has_ending and _names_a_file(path, lines))):
            continue
        if lines:
            end = lines.end()
        elif lines := _LINE_BEFORE_PATH.search(text, max(start - 40, 0), start):
            start = lines.start()
        yield _Span(start, end, Claim(text[start:end], path.replace("\\", "/"), *_numbers(lines)))


def _names_a_file(path: str, lines: re.Match[str] | None) -> bool:
    """For a bare name whose ending could also be an attribute."""
    return lines is not None or path.endswith((".c", ".h", ".R", "package.json", "config.json", "pom.xml"))


def _numbers(lines: re.Match[str] | None) -> tuple[int | None, int | None]:
    if lines is None:
        return None, None
    first = int(lines["line"])
    return first, max(first, int(lines["end"] or 0))


def _lone_lines(text: str, places: list[_Span], context: str | None) -> Iterator[_Span]:
    for found in _LONE_LINE.finditer(text):
        earlier = [place.claim.path for place in places if place.start < found.start()]
        if path := earlier[-1] if earlier else context:
            span = _Span(*found.span(), Claim(found[0], path, *_numbers(found), firm=bool(found["word"])))
            if not any(_overlap(span, place) for place in places):
                yield span


def _terms(text: str) -> Iterator[_Span]:
    """Symbols and quoted code. Those that could be ordinary words are not firm."""
    for found in _TERM.finditer(text):
        written = found["quoted"] or found["bold"] or found["plain"]
        if found["quoted"] and paths_in(written):
            # As in `lib/a.js:send` or `send (lib/a.js)`.
            yield from _terms(" " * found.start("quoted") + written)
        elif (symbol := symbol_in(written)) and (found["quoted"] or looks_like_code(written)):
            firm = not _DASHED_SYMBOL.fullmatch(symbol) and bool(
                found["quoted"] or re.search(r"_|\(", written)
            )
            yield _Span(*found.span(), Claim(found[0], symbol=symbol, firm=firm))
        elif symbol and (
            found["bold"] or re.search(r"\.\w+(::|[:#])$", text[max(found.start() - 12, 0) : found.start()])
        ):
            yield _Span(*found.span(), Claim(found[0], symbol=symbol, firm=not found["bold"]))
        elif found["quoted"] and re.search(r"[(=]", written):
            yield _Span(*found.span(), Claim(found[0], code=written))


def _term_beside(text: str, place: _Span, terms: list[_Span], explicit: bool) -> tuple[_Span | None, bool]:
    """The term that a place is given for, and whether the wording leaves no doubt of that."""
    before = next((term for term in reversed(terms) if term.end <= place.start), None)
    after = next((term for term in terms if term.start >= place.end), None)
    if before and _TIES_TO_PLACE.fullmatch(text, before.end, place.start):
        return before, True
    if after and explicit and _TIES_TO_SYMBOL.fullmatch(text, place.end, after.start):
        # "a.py:3 — `run` is skipped here" is about the place; "a.py:3 — `run`" names it.
        stated = re.search("[a-z]|::", text[place.end : after.start]) is not None
        return after, stated or not re.match(r"\** ?[\w(=→/+]", text[after.end :])
    if before and _POINTS_TO_PLACE.fullmatch(text, before.end, place.start):
        return before, not text[place.end :].strip("`*.) ") and not paths_in(text[: place.start])
    return None, False


def _overlap(one: _Span, other: _Span) -> bool:
    return one.start < other.end and other.start < one.end
