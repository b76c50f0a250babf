"""The entries of a question's `answer`: globs of files, or an exact path with lines (`lib/view.js:52-95`)."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import groupby

from benchlib.system.files import matches

# The kind of a question from history. Its recall counts only what arrives within the budget, in characters.
HISTORY = "history"
HISTORY_BUDGET = 16_000

_LINES = re.compile(r"(?s)(?P<path>.+):L?(?P<first>\d{1,7})(?: ?[-–] ?L?(?P<last>\d{1,7}))?\s*")


def composed(path: str) -> str:
    """A path with its accents composed. macOS may store `é` as `e` and a combining accent."""
    return unicodedata.normalize("NFC", path)


def split_answer(entry: str) -> tuple[str, range | None]:
    """The entry's glob and None, or its path and lines."""
    if found := _LINES.fullmatch(entry):
        lines = range(int(found["first"]), int(found["last"] or found["first"]) + 1)
        return composed(found["path"]).removeprefix("./"), lines
    return entry, None


def answer_lines(entries: Iterable[str]) -> dict[str, list[int]]:
    """The lines that the entries name, by path."""
    named: dict[str, set[int]] = {}
    for path, lines in map(split_answer, entries):
        if lines is not None:
            named.setdefault(path, set()).update(lines)
    return {path: sorted(lines) for path, lines in named.items()}


def line_entries(path: str, lines: Iterable[int]) -> list[str]:
    """An entry for each run of consecutive lines."""
    runs = [list(run) for _, run in groupby(enumerate(sorted(lines)), key=lambda pair: pair[1] - pair[0])]
    return [f"{path}:{run[0][1]}-{run[-1][1]}" for run in runs]


def answer_files(entries: Iterable[str]) -> list[list[str]]:
    """The entries in groups, one for each glob or file."""
    groups: dict[str, list[str]] = {}
    for entry in entries:
        groups.setdefault(split_answer(entry)[0], []).append(entry)
    return list(groups.values())


def is_answer(path: str, entries: Iterable[str], line: int | None = None) -> bool:
    """Whether an entry covers the file, or that `line` of it."""
    return any(
        matches(path, [name]) if lines is None else name == composed(path) and (line is None or line in lines)
        for name, lines in map(split_answer, entries)
    )


def check_answer(entries: list[str]) -> list[str]:
    for entry in entries:
        lines = split_answer(entry)[1]
        if lines is not None and (not lines or lines.start < 1):
            raise ValueError(f'"{entry}": lines count from 1, and the first cannot come after the last')
    return entries
