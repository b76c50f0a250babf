"""The files and lines that an agent's final answer names, however it lays them out."""

import re
from collections.abc import Collection
from posixpath import splitext

from benchlib.matching.places import from_root
from benchlib.study.answer_keys import composed

WHOLE_FILE = range(1, 200_000)

# The prompt asks for this heading, so that files which the reasoning mentions are not held against it.
_HEADING = re.compile(r"(?im)^[ \t#*_]*locations[ *_]*(?::[*_]*|$)")
_WORD = r"""[^\s`'"*|,;:#()<>\[\]{}]+"""
_RANGE = re.compile(r"L?(\d{1,9})(?: ?(?:[-–—]|\.\.|to|through) ?L?(\d{1,9}))?(?!\d|\.\d)")
# A number that a word follows, as in "a.py:4, 3 callers", is a count.
_RANGES = rf"{_RANGE.pattern}(?:(?:, ?|,? and |; ){_RANGE.pattern}(?! (?!and|of|in)[a-z]))*"
_OF_FILE = re.compile(rf"(?i)\blines? (?P<lines>{_RANGES}) (?:of|in) [`*]*(?P<path>{_WORD}\w)")
_AFTER_FILE = r"""[`*"]*(?::[ `*]{0,3}|#| ?[|(\[] ?`?)"""
_ALONE = r"""(?:\b(?i:lines?)"?:? [`*~"]*|(?<!\S)`?:(?=\d)|\b(?=L\d)|^[ \t]*[-*•] [`*]*)"""


def named_ranges(answer: str, files: Collection[str], tree: str | None) -> dict[str, list[range]]:
    """By file. A file named with no lines is named whole. Lines of a file that the tree lacks are kept."""
    by_ending: dict[str, list[str]] = {}
    for path in map(composed, files):
        by_ending.setdefault(path.rpartition("/")[2], []).append(path)
    answer = composed(answer).replace(f"{tree}/", "") if tree else composed(answer)
    return _ranges(_HEADING.split(answer)[-1], by_ending, tree) or _ranges(answer, by_ending, tree)


def _ranges(text: str, by_name: dict[str, list[str]], tree: str | None) -> dict[str, list[range]]:
    endings = {splitext(name)[1] for name in by_name} - {""}
    odd = [path for paths in by_name.values() for path in paths if not re.fullmatch(_WORD, path)]
    words = "|".join([*(re.escape(path) for path in odd if path in text), _WORD])
    token = rf"{_ALONE}(?P<alone>{_RANGES})|(?P<word>{words})(?:{_AFTER_FILE}(?P<lines>{_RANGES}))?"
    named: dict[str, list[range]] = {}
    current = None
    for found in re.finditer(token, _OF_FILE.sub(r"\g<path>:\g<lines>", text), re.MULTILINE):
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
            named.setdefault(current, []).extend(spans)
    return {path: spans or [WHOLE_FILE] for path, spans in named.items()}
