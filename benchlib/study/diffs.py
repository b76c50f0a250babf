"""Reading the text of a patch, as `git diff` writes it."""

import re
from dataclasses import dataclass, field

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? ")
_HEADER = re.compile(r'diff --git (?:"?a/(.+)"? "?b/\1"?|"?a/.+ "?b/(.+?)"?)\r?$', re.MULTILINE)


@dataclass
class Hunk:
    """One run of changed lines. Line numbers are those of the old file."""

    # The first line replaced or, for an insertion, the line that follows it.
    start: int
    removed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    # The nearest line on each side that is not blank.
    neighbours: list[int] = field(default_factory=list)

    @property
    def key_lines(self) -> list[int]:
        """The lines that it replaces or, if it only inserts, those on each side."""
        replaced = [number for number, text in enumerate(self.removed, self.start) if text.strip()]
        return replaced or (self.neighbours if any(map(str.strip, self.added)) else [])


def by_file(patch: str) -> dict[str, str]:
    """The patch's part for each path."""
    parts: dict[str, str] = {}
    for part in re.split(r"(?m)^(?=diff --git )", patch):
        if header := _HEADER.match(part):
            path = header[1] or header[2]
            # A file that becomes a link has two parts.
            parts[path] = parts.get(path, "") + part
    return parts


def hunks_in(patch: str) -> list[Hunk]:
    """Those of a patch to one file."""
    body = patch.partition("\n@@ ")[2]
    hunks: list[Hunk] = []
    current: Hunk | None = None
    awaiting_neighbour: list[Hunk] = []
    before: list[int] = []
    number = 0
    for line in f"@@ {body}".split("\n")[:-1]:
        sign, text = line[:1], line[1:]
        if found := _HUNK.match(line):
            number = int(found[1]) + (found[2] == "0")
            current, awaiting_neighbour, before = None, [], []
        elif sign in ("+", "-"):
            if current is None:
                hunks.append(current := Hunk(number, neighbours=list(before)))
                awaiting_neighbour.append(current)
            (current.added if sign == "+" else current.removed).append(text)
            number += sign == "-"
        elif sign != "\\":
            if text.strip():
                for hunk in awaiting_neighbour:
                    hunk.neighbours.append(number)
                awaiting_neighbour, before = [], [number]
            current, number = None, number + 1
    return hunks


def added_lines(part: str) -> list[str]:
    return [line for hunk in hunks_in(part) for line in hunk.added]


def is_new(part: str) -> bool:
    return "\nnew file mode " in part or "\n--- /dev/null" in part


def is_deleted(part: str) -> bool:
    return "\ndeleted file mode " in part or "\n+++ /dev/null" in part
