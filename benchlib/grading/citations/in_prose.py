"""Finding citations in one line of prose: places, and the symbol or code that stands beside each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import zip_longest

from benchlib.trees.grammars import grammars


@dataclass(frozen=True)
class Claim:
    """What an answer says about the source. It is `firm` if the wording shows what goes with what."""

    text: str
    path: str | None = None
    line: int | None = None
    end_line: int | None = None
    symbol: str | None = None
    code: str | None = None
    firm: bool = True
    hedged: bool = False
    """The answer proposes or denies this, so its symbol, or a file with no line, need not exist."""
    imagined: bool = False
    """The answer denies this or gives it as an example, so even a numbered line need not exist."""
    among_proposals: bool = False
    """It stands in a section about things to add, or in a list that is not said to be of what exists."""
    own_line: bool = False
    """It was written `name:32`, which could also be a setting and its value."""


_SEGMENT = r"(?>(?:[\w@+$.~…-]|\[{1,2}[\w.]+\]{1,2}|\(\w+\)(?=/)){1,255})"
# Not within a word, a glob or Kotlin's `Shape::class.java`.
_PATH_START = r"(?<![\w@+$.~…/\\}-])(?<!\w>)(?<![/_]\*)(?<!/\*\*)(?<!::)"
_PATH = rf"{_PATH_START}(?:[A-Z]:)?[/\\]?{_SEGMENT}(?>(?:[/\\]{_SEGMENT}){{0,40}})"
_RANGE = r"(?P<line>\d{1,9})(?!\w|\.\d)(?: ?[-–] ?L?(?P<end>\d{1,9})(?!\w))?"
_LINE_WORD = r"(?:(?i:lines?):? ~?|L)"
_LINE_AFTER_PATH = re.compile(rf"(?:`?[:#]~?L?|[`*]*,? \(?(?:(?:at|on) )?{_LINE_WORD}){_RANGE}")
# The rest of "a.py:3, 9 and 20", but not of "a.py:3, 9 times".
_FURTHER_LINE = re.compile(rf"(?:, ?|,? and ){_RANGE}(?=[,;.`)*\"]| and | *$)")
# Between two places of one list.
_AND_PLACE = re.compile(r"[`*)]* ?(?:[,;/+→]|->|,? and|,? or) ?[`*]*")
# The slashes in "a.py:3/b.py:9", "a.py:3/9" and "a.py/b.py". A package may be named `highlight.js`.
_JOINING_SLASH = re.compile(r"(?<=\w)(\.\w+:[\d/-]*\d)/(?=\w)|(?<=\w)(\.(?!js)\w+)/(?=[\w-]+\2\b)")
_FOLDER = re.compile(r"(?<![\w./:~$}>-])(?>(?:[\w.@-]{2,}+/)+)(?=[`*\s,;:)]|\.(?!\S)|$)")
_LINE_BEFORE_PATH = re.compile(rf"\b{_LINE_WORD}{_RANGE}(?:\)? (?:of|in)|,) [`*]*$")
_LONE_LINE = re.compile(
    rf"(?:\b(?P<word>{_LINE_WORD})|(?<=[ `(]):|(?P<attached>(?<=[^\W\d]|[?!]):)|(?<=\bat )|(?<= \()){_RANGE}"
)

_NAME = r"[@$]?[^\W\d][\w$]*+"
_QUALIFIED = rf"{_NAME}(?>(?:(?:\.|::|#|->){_NAME})*)[?!]?"
_DECORATION = r"(?:<[^<>]*>)?(?:\([^`]*\))?"
_SYMBOL = re.compile(
    rf"(?:(?:def|class|func|fn|function|struct) )?(?:\(\*?\w+\)\.|[*&.#])?({_QUALIFIED}){_DECORATION}"
)
_DASHED_SYMBOL = re.compile(r"[*$]?\w+(?:-\w+)+[?!*]?")
_MARKED = r"`(?P<quoted>[^`]+)`|\*\*(?P<bold>[\w.:#()]+)\*\*"
_PLAIN = rf"(?P<plain>(?<![\w.$/-]){_QUALIFIED}(?:\([^()]*\))?)"
_TERM = re.compile(f"{_MARKED}|{_PLAIN}")
_LOOKS_LIKE_CODE = re.compile(r"_|[a-z][A-Z]|\w\w\.\w\w|::|\w#|\(")

_NOUN = r"(?:function|method|class|struct|type|trait|interface|constant|macro|variable|field|enum|module)"
_VERB = r"(?:defined|declared|implemented|located|found|lives|starts|appears|used|called|invoked)"
_TIES_TO_PLACE = re.compile(
    rf"\**(?: {_NOUN})?"
    rf"(?:[ ,(—–-]*(?:which )?(?:is |can be )?(?:an? {_NOUN} )?(?:{_VERB} )?"
    r"(?:in|at|on):? (?:the )?(?:file )?"
    r"| *[(\[—–@:-]? *)"
    r"(?:[`*]*|`[\w/. -]+ )"
)
_POINTS_TO_PLACE = re.compile(r"\** *(?:→|->|=>|//|,) *[`*]*")
_TIES_TO_SYMBOL = re.compile(
    r"[`*)]*(?:(?P<stated>::|,? (?:defines|declares|contains|has|calls|in) )|[:#] ?| \(| [—–-] | )"
    rf"(?:the |an? )?(?:{_NOUN} )?\**"
)
_LISTED = re.compile(r"\** ?(?:/|→|->|,|,? and|,? or|vs\.?) ?\**")
_NAMED_AFTER = re.compile(rf"(?:\.\w+(?:::|[:#])|\b{_NOUN} (?=\w+ is de))(?!that|which|itself)")
_PROPOSALS = r"add|adding|introduce|rename|would|should|could|suggest\w*|propose\w*|hypothetical|not"
# A line number shows that existing code is meant, so fewer words cast doubt on a claim that has one.
_HEDGES_OF_A_LINE = re.compile(rf"(?i)\b(?:{_PROPOSALS})\b")
HEDGES = re.compile(
    rf"(?i)\b(?:{_PROPOSALS}|create|new|move|example|no|never|neither|nor|missing|absent|removed)\b"
)
_IMAGINED = re.compile(r"(?i)\b(?:not|would|could|hypothetical|example|new)\b|n't")
_ADDITIONS = re.compile(
    r"(?i)(?<![a-z])(?:add(?:ing|ed)?|creat(?:e|ing)|new|optional(?:ly)?|copy|if|propos\w+)(?![a-z])"
)
_FINDINGS = re.compile(
    r"(?i)(?<![a-z])(?:exist\w*|current\w*|found|find(?:ing)?s|relevant|related|involved|key|evidence|sources"
    r"|(?:defin|declar|locat|referenc|implement|handl|import|call|us|affect|inspect|examin|check)ed"
    r"|(?:definition|location|reference|caller|callee|usage|result|answer)s?|calls|defines|lives?|read"
    r"|(?:is|are) (?:in|at))(?![a-z])"
)
_DENIAL = re.compile(
    r"(?i)[`*)]* (?:[(—–-] ?new\b|(?:does|do|did|is|was|could) ?(?:not|n't) (?:exist|found|be found))"
)
# Files that no grammar reads and answers cite. An ending that is also an attribute's name is given whole.
_OTHER_FILES = (
    ".mli .fsi .lhs .lsp .bats .mdx .rst .edn .tesc .tese .csproj .fsproj .cabal .podspec go.mod Cargo.lock "
    "Gemfile.lock requirements.txt rebar.config dune-project configure.ac application.properties"
)
_PRODUCT = re.compile(r"[A-Z][a-z]+\.js")


@dataclass(frozen=True)
class _Span:
    start: int
    end: int
    claim: Claim
    has_path: bool = True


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


def folders_in(text: str) -> list[Claim]:
    """Only a closing slash tells a folder from a module's name."""
    return [
        Claim(found[0], found[0], hedged=is_hedged(text, *found.span())) for found in _FOLDER.finditer(text)
    ]


def _without_code(text: str) -> str:
    return re.sub(r"`[^`]*`|[\w-]*[./][\w./-]*\w", "", text[:1000])


def speaks_of_findings(text: str) -> bool:
    return bool(_FINDINGS.search(_without_code(text)))


def speaks_of_additions(text: str) -> bool:
    return bool(_ADDITIONS.search(_without_code(text)))


def without_joining_slashes(text: str) -> str:
    return _JOINING_SLASH.sub(lambda found: f"{found[1] or found[2]}/".replace("/", ", "), text)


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
    ties = _ties(text, places, terms)
    tied = {term for term, _ in ties.values()}
    for place, following in zip_longest(places, places[1:]):
        claim, start, end = place.claim, place.start, place.end
        if place in ties:
            term, firm = ties[place]
            start, end = min(start, term.start), max(end, term.end)
            firm = firm and claim.firm and (place.has_path or sure_of_context)
            # In "`run` (a.py:3, b.py:9)", the name may belong to any of the places.
            has_more = _FURTHER_LINE.match(text, place.end) or (
                following and following not in ties and _AND_PLACE.fullmatch(text, place.end, following.start)
            )
            firm = firm and term.claim.firm and not has_more
            claim = replace(claim, symbol=term.claim.symbol, code=term.claim.code, firm=firm)
        elif place.has_path:
            claim = replace(
                claim, firm=bool(re.search(r"(`|\b[Ii]n |\b[Ss]ee )$", text[max(start - 4, 0) : start]))
            )
        else:
            continue
        hedged = is_hedged(text, start, end, bool(claim.line))
        imagined = hedged and bool(_IMAGINED.search(text[max(start - 80, 0) : end + 30]))
        claim = replace(claim, text=text[start:end], hedged=hedged, imagined=imagined)
        yield claim
        end = place.end
        while claim.line and (further := _FURTHER_LINE.match(text, end)):
            (line, end_line), end = _numbers(further), further.end()
            yield replace(claim, text=text[start:end], line=line, end_line=end_line)
    for term in terms:
        if term not in tied and term.claim.symbol and term.claim.text.startswith("`"):
            yield replace(term.claim, firm=False)


def is_hedged(text: str, start: int, end: int, has_line: bool = False) -> bool:
    """Whether the words around `text[start:end]` propose or deny it."""
    lead = text[max(start - 80, 0) : start].replace("e.g.", "example").replace("n't", " not")
    words = re.sub(r"`[^`]*`|\w*[_(]\w*|\w+\.\w+", "", re.split(r"[.;] ", lead)[-1])
    return bool((_HEDGES_OF_A_LINE if has_line else HEDGES).search(words) or _DENIAL.match(text, end))


@cache
def _known_endings() -> frozenset[str]:
    languages = grammars().languages.values()
    parsed = (ending for language in languages for ending in (*language.suffixes, *language.names))
    return frozenset((*parsed, *_OTHER_FILES.split()))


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
        name != text and re.fullmatch(r"[a-z][a-z\d]{0,6}|R", suffix) is not None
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
        elif lines := _line_before(text, start):
            start = lines.start()
        yield _Span(start, end, Claim(text[start:end], path.replace("\\", "/"), *_numbers(lines)))


def _line_before(text: str, start: int) -> re.Match[str] | None:
    """As in "line 3 of a.py" or "(line 3, a.py)", but not in "b.py line 3, a.py"."""
    lines = _LINE_BEFORE_PATH.search(text, max(start - 40, 0), start)
    return lines if lines and ("," not in lines[0] or text[: lines.start()].endswith("(")) else None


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
            own_line = bool(found["attached"] and earlier)
            claim = Claim(found[0], path, *_numbers(found), firm=bool(found["word"]), own_line=own_line)
            span = _Span(*found.span(), claim, has_path=False)
            if not any(_overlap(span, place) for place in places):
                yield span


def _terms(text: str) -> Iterator[_Span]:
    """Symbols and quoted code. Those that could be ordinary words are not firm."""
    named = {found.end() for found in _NAMED_AFTER.finditer(text)}
    for found in _TERM.finditer(text):
        written = found["quoted"] or found["bold"] or found["plain"]
        if found["quoted"] and paths_in(written):
            # As in `lib/a.js:send` or `send (lib/a.js)`.
            yield from _terms(" " * found.start("quoted") + written)
        elif found["quoted"] and re.fullmatch(rf"{_QUALIFIED}:{_RANGE}", written):
            yield from _terms(" " * found.start("quoted") + written)
        elif (symbol := symbol_in(written)) and (found["quoted"] or looks_like_code(written)):
            # Unquoted, `VertexAI` or `OpenAI` may be a product's name.
            is_code = found["quoted"] or re.search(r"[_(#.:]|^[a-z]{2,}[A-Z]", written)
            firm = bool(is_code) and not _DASHED_SYMBOL.fullmatch(symbol)
            yield _Span(*found.span(), Claim(found[0], symbol=symbol, firm=firm))
        elif symbol and (found["bold"] or found.start() in named):
            yield _Span(*found.span(), Claim(found[0], symbol=symbol, firm=not found["bold"]))
        elif found["quoted"] and re.search(r"[(=]", written):
            yield _Span(*found.span(), Claim(found[0], code=written))


def _ties(text: str, places: list[_Span], terms: list[_Span]) -> dict[_Span, tuple[_Span, bool]]:
    """The term that each place is given for, and whether the wording leaves no doubt of that."""
    ties: dict[_Span, tuple[_Span, bool]] = {}
    free = list(terms)
    for rule in (_term_before, _term_after, _term_pointing):
        for place in places:
            if place not in ties and (tie := rule(text, place, free)):
                ties[place] = tie
                free.remove(tie[0])
    return ties


def _term_before(text: str, place: _Span, terms: list[_Span]) -> tuple[_Span, bool] | None:
    """As in "`run` is defined in a.py:3".

    The place may be something else's when the term is one of a list, as in "`start` / `run` (a.py:3, :9)", or
    the object of its sentence, as in "`start` installs `Runner` (a.py:3)" and "it sets max_size (a.py:3)".
    """
    earlier = [term for term in terms if term.end <= place.start]
    if not earlier or not _TIES_TO_PLACE.fullmatch(text, earlier[-1].end, place.start):
        return None
    term, lead = earlier[-1], text[max(earlier[-1].start - 10, 0) : earlier[-1].start]
    since_last = text[earlier[-2].end : term.start] if len(earlier) > 1 else ". "
    if _LISTED.fullmatch(since_last) or re.search(r"\ban? `?$", lead):
        return term, False
    is_object = (
        not re.search(r"[.;] |\d", since_last)
        or re.search(r"\b(?:through|via|by) $", lead)
        or (text[term.start] != "`" and re.search(r"\w $|}$", lead))
    )
    return term, not is_object or bool(re.search(_VERB, text[term.end : place.start]))


def _term_after(text: str, place: _Span, terms: list[_Span]) -> tuple[_Span, bool] | None:
    """As in "a.py:3 — `run`". In "a.py:3 — `run` is skipped here", the place is only described."""
    term = next((term for term in terms if term.start >= place.end), None)
    if not (term and place.has_path and (tie := _TIES_TO_SYMBOL.fullmatch(text, place.end, term.start))):
        return None
    return term, bool(tie["stated"]) or not re.match(r"\**(?: ?[\w(=→/+`:*]|[,;] )", text[term.end :])


def _term_pointing(text: str, place: _Span, terms: list[_Span]) -> tuple[_Span, bool] | None:
    """As in "`run` → a.py:3", which is sure only when the line holds nothing else."""
    term = next((term for term in reversed(terms) if term.end <= place.start), None)
    if not (term and _POINTS_TO_PLACE.fullmatch(text, term.end, place.start)):
        return None
    return term, not re.search(r"[^\W\d]", text[: term.start] + text[place.end :])


def _overlap(one: _Span, other: _Span) -> bool:
    return one.start < other.end and other.start < one.end
