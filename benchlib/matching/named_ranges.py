"""The files, lines and symbols that an agent's final answer names, however it lays them out."""

import re
from collections.abc import Collection, Iterator
from posixpath import splitext
from typing import NamedTuple

from msgspec.structs import replace

from benchlib.matching.places import Hit, from_root
from benchlib.study.answer_keys import composed

WHOLE_FILE = range(1, 200_000)

# The prompt asks for this heading, so that files which the reasoning mentions are not held against it.
_HEADING = re.compile(r"(?im)^[ \t#*_]*locations[ *_]*(?::[*_]*|$)")
_WORD = r"""[^\s`'"*|,;:#()<>\[\]{}]+"""
_RANGE = re.compile(r"L?(\d{1,9})(?: ?(?:[-–—]|\.\.|to|through) ?L?(\d{1,9}))?(?!\d|\.\d)")
# A number that a word follows, as in "a.py:4, 3 callers", is a count.
_RANGES = rf"{_RANGE.pattern}(?:(?:, ?|,? and |; ){_RANGE.pattern}(?! (?!and|of|in)[a-z]))*"
_OF_FILE = re.compile(rf"(?i)\blines? (?P<lines>{_RANGES}) (?:of|in) (?P<ticks>[`*]*)(?P<path>{_WORD}\w)")
_AFTER_FILE = r"""[`*"]*(?::[ `*]{0,3}|#| ?[|(\[] ?`?)"""
_ALONE = r"""(?:\b(?i:lines?)"?:? [`*~"]*|(?<!\S)`?:(?=\d)|\b(?=L\d)|^[ \t]*[-*•] [`*]*)"""
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_NAME = re.compile(r"[\w$@./:#-]*[\w$][?!=]?")
_MAX_LINE_CHARS = 2000


class _Mention(NamedTuple):
    path: str
    lines: list[range]
    found: re.Match[str]


def named_ranges(answer: str, files: Collection[str], tree: str | None) -> dict[str, list[range]]:
    """By file. A file named with no lines is named whole. Lines of a file that the tree lacks are kept."""
    answer = _plain(answer, tree)
    named: dict[str, list[range]] = {}
    listed = list(_mentions(_HEADING.split(answer)[-1], files, tree))
    for path, lines, _ in listed or _mentions(answer, files, tree):
        named.setdefault(path, []).extend(lines)
    return {path: lines or [WHOLE_FILE] for path, lines in named.items()}


def listed_places(answer: str, files: Collection[str], tree: str | None = None) -> list[Hit]:
    """The same places one by one, with the symbols beside them. In prose, a symbol needs backticks."""
    answer = "\n".join(line[:_MAX_LINE_CHARS] for line in _plain(answer, tree).split("\n"))
    mentions = list(_mentions(answer, files, tree))
    with_lines = {each.path for each in mentions if each.lines}
    hits = []
    for line in re.finditer(r"(?m)^(?!\s*```).+", answer):
        own = [each for each in mentions if line.start() <= each.found.start() < line.end()]
        spans = ((each.path, span) for each in own for span in each.lines if span)
        places = [Hit(path, span[0], span[-1] if span[1:] else None) for path, span in spans]
        places += [Hit(each.path) for each in own if each.path not in with_lines]
        names = _names(line, own)
        if len({place.path for place in places}) == 1 == len(names):
            hits += [replace(place, symbol=names[0]) for place in places]
        else:
            hits += places + [Hit(symbol=name) for name in names]
    return hits


def _names(line: re.Match[str], mentions: list[_Mention]) -> list[str]:
    text = line[0]
    for each in mentions:
        # Its backticks stay, since they pair with those around it.
        text = text.replace(each.found[0], re.sub("[^`]", " ", each.found[0]), 1)
    text = _BULLET.sub("", text).replace("**", "")
    if len(words := _NAME.findall(text)) == 1:
        return words
    return [name[0] for quoted in text.split("`")[1::2] if (name := _NAME.search(quoted))]


def _plain(answer: str, tree: str | None) -> str:
    """With paths from the tree's root, and each file before its lines."""
    answer = composed(answer).replace(f"{tree}/", "") if tree else composed(answer)
    return _OF_FILE.sub(r"\g<ticks>\g<path>:\g<lines>", answer)


def _mentions(text: str, files: Collection[str], tree: str | None) -> Iterator[_Mention]:
    """Lines that stand alone belong to the file that was named last."""
    by_name: dict[str, list[str]] = {}
    for path in map(composed, files):
        by_name.setdefault(path.rpartition("/")[2], []).append(path)
    endings = {splitext(name)[1] for name in by_name} - {""}
    odd = [path for paths in by_name.values() for path in paths if not re.fullmatch(_WORD, path)]
    words = "|".join([*(re.escape(path) for path in odd if path in text), _WORD])
    token = rf"{_ALONE}(?P<alone>{_RANGES})|(?P<word>{words})(?:{_AFTER_FILE}(?P<lines>{_RANGES}))?"
    current = None
    for found in re.finditer(token, text, re.MULTILINE):
        lines = found["alone"] or found["lines"] or ""
        if found["word"]:
            word = from_root(found["word"].rstrip(".!?"), tree)
            fitting = [p for p in by_name.get(word.rpartition("/")[2], []) if f"/{p}".endswith(f"/{word}")]
            if word in fitting and (lines or re.search("[./]", word)):
                current = word
            elif len(fitting) == 1 and re.search("[./]", word):
                current = fitting[0]
            elif splitext(word)[1] in endings and (lines or fitting):
                current = word
            else:
                continue
        if current:
            ends = (sorted(map(int, (first, last or first))) for first, last in _RANGE.findall(lines))
            spans = [range(first, min(last + 1, WHOLE_FILE.stop)) for first, last in ends]
            yield _Mention(current, spans, found)
