"""The places in an agent's answer to a mined question: a list with `file:line name` on each line."""

import re

from benchlib.parsers.responses import Hit, from_root

MAX_LINE_CHARS = 2000

_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_PLACE = re.compile(
    r"(?<![\w./@+-])(?P<path>[\w./@+\[\]-]*\w\.\w+)"
    r"(?:(?::|#|,? \(?lines? )L?(?P<line>\d{1,9})(?:\s?[-–]\s?L?(?P<end_line>\d{1,9}))?)?"
)
_NAME = re.compile(r"[\w$@./:#-]*[\w$][?!=]?")


def listed_places(answer: str, files: set[str], tree: str | None = None) -> list[Hit]:
    """The places in an answer. `os.path` looks like a file, so a file needs a line or must be in `files`.

    Models also write prose, in which only places and names in backticks are taken.
    """
    hits = []
    for whole_line in answer.split("\n"):
        line = _BULLET.sub("", whole_line[:MAX_LINE_CHARS]).replace("**", "")
        if line.lstrip().startswith("```"):
            continue
        places = [
            found
            for found in _PLACE.finditer(line.replace("`", " "))
            if found["line"] or from_root(found["path"], tree) in files
        ]
        for found in places:
            line = line[: found.start()] + " " * len(found[0]) + line[found.end() :]
        names = _names(line)
        if len(places) == 1 and len(names) == 1:
            hits.append(_hit(places[0], names[0], tree))
        else:
            hits += [_hit(found, None, tree) for found in places] + [Hit(symbol=name) for name in names]
    return hits


def _names(line: str) -> list[str]:
    words = _NAME.findall(line)
    if len(words) == 1:
        return words
    return [name[0] for quoted in line.split("`")[1::2] if (name := _NAME.search(quoted))]


def _hit(found: re.Match[str], symbol: str | None, tree: str | None) -> Hit:
    line, end_line = (int(found[part]) if found[part] else None for part in ("line", "end_line"))
    return Hit(from_root(found["path"], tree), line, end_line, symbol)
