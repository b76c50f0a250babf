"""An index of a tree's lines and file names, for finding which of them a response holds."""

import json
import os
import re
import unicodedata
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchlib.system.environment import scrub
from benchlib.system.files import decode, is_binary

MAX_FILE_BYTES = 32 * 2**20

_WORD = re.compile(r"\w+")
_PATH_CHARS = re.compile(r"[\w./@+~-]*")
_NAME_GOES_ON = re.compile(r"[./]\w|-[^\W\d]")


def squeezed(text: str) -> str:
    """Lines are compared without their whitespace."""
    return "".join(text.split())


class PathMention(NamedTuple):
    path: str
    start: int
    end: int


class FileText(NamedTuple):
    lines: list[str]
    squeezed: str
    # Where each line begins in `squeezed`, and then its length.
    starts: list[int]


class LineIndex:
    """Every non-blank line of a tree has a position. A file's lines have consecutive positions.

    It holds a hash of each line, 24 bytes a line in all, and reads a file again when its text is needed.
    """

    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self.root = root
        self.positions: dict[str, range] = {}
        self.keys, self.numbers = array("q"), array("i")
        self.text = lru_cache(maxsize=32)(self._text)
        links = {}
        for path in paths:
            if (root / path).is_symlink():
                links[path] = os.path.relpath(os.path.realpath(root / path), os.path.realpath(root))
            elif (lines := self._lines(path)) is not None:
                start = len(self.keys)
                for number, line in enumerate(lines, 1):
                    if words := line.split():
                        self.keys.append(hash("".join(words)))
                        self.numbers.append(number)
                self.positions[path] = range(start, len(self.keys))
        self._paths = list(self.positions)
        self._starts = [positions.start for positions in self.positions.values()]
        keys = np.frombuffer(self.keys, dtype=np.int64)
        order = np.argsort(keys, kind="stable").astype(np.int32)
        self._by_key, self._sorted_keys = order.data, keys[order].data
        self.extensions = {Path(path).suffix for path in self._paths} - {""}
        self._index_names({path: path for path in self._paths} | links)

    def has(self, key: int, path: str | None = None) -> bool:
        if path is not None:
            return bool(within(self.find(key), self.positions[path]))
        at = bisect_left(self._sorted_keys, key)
        return at < len(self._sorted_keys) and self._sorted_keys[at] == key

    def find(self, key: int) -> Sequence[int]:
        """The positions of the lines with this hash, ascending."""
        return self._by_key[bisect_left(self._sorted_keys, key) : bisect_right(self._sorted_keys, key)]

    def path_at(self, position: int) -> str:
        return self._paths[bisect_right(self._starts, position) - 1]

    def positions_of(self, path: str, first: int, last: int) -> range:
        """Of a file's non-blank lines from `first` to `last`."""
        within = self.positions[path]
        return range(
            bisect_left(self.numbers, first, within.start, within.stop),
            bisect_right(self.numbers, last, within.start, within.stop),
        )

    def mentions(self, text: str, root: str | None = None) -> Iterator[PathMention]:
        """The tree's files that a line of text names. `root` is where the server had the tree."""
        text = text.replace("\\", "/")
        for word in _WORD.finditer(text):
            for before, after in self._name_sizes.get(word[0], ()):
                start, end = word.end() - before, word.end() + after
                path = self._names.get(text[start:end]) if start >= 0 else None
                if path and _stands_alone(text, start, end, root):
                    yield PathMention(path, start, end)
                    break

    def is_unicode(self, path: str) -> bool:
        """If not, its letters beyond ASCII are a guess, and a server may know better."""
        data = (self.root / path).read_bytes()
        return "\ufffd" not in data.decode(json.detect_encoding(data), errors="replace")

    def _index_names(self, names: dict[str, str]) -> None:
        """Names may hold any character, so each is looked up by its last word and its length."""
        self._names = {
            unicodedata.normalize(form, name): path
            for form in ("NFD", "NFC")
            for name, path in names.items()
            if path in self.positions
        }
        sizes = defaultdict(set)
        for name in self._names:
            for word in list(_WORD.finditer(name))[-1:]:
                sizes[word[0]].add((word.end(), len(name) - word.end()))
        self._name_sizes = {word: sorted(each, reverse=True) for word, each in sizes.items()}

    def _text(self, path: str) -> FileText:
        lines = self._lines(path) or []
        parts = list(map(squeezed, lines))
        return FileText(lines, "".join(parts), [0, *accumulate(map(len, parts))])

    def _lines(self, path: str) -> list[str] | None:
        """None for a file that is binary, huge or unreadable, or whose name is not text."""
        file = self.root / path
        try:
            path.encode()
            if not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
                return None
            data = file.read_bytes()
        except (OSError, UnicodeError):
            return None
        if is_binary(data):
            return None
        if b"\n" in data and b"\0" not in data[:8192]:
            # As for git and most servers, a stray carriage return does not end a line.
            data = data.replace(b"\r", b"")
        # Responses have stars in place of secrets, and a line must still match.
        return scrub(decode(data)).removesuffix("\n").split("\n") if data else []


def within(positions: Sequence[int], bounds: range) -> Sequence[int]:
    return positions[bisect_left(positions, bounds.start) : bisect_left(positions, bounds.stop)]


def _stands_alone(text: str, start: int, end: int, root: str | None) -> bool:
    """Whether a file's name is a whole path here, and neither part of another nor a word in a sentence."""
    if _NAME_GOES_ON.match(text, end):
        return False
    before = text[max(start - 500, 0) : start]
    if text[start:end].isalpha() and re.search(r"\w \0|\0 \w", f"{before[-2:]}\0{text[end : end + 2]}"):
        return False
    prefix = before[len(before) - len(_PATH_CHARS.findall(before[::-1])[0]) :]
    if not _WORD.search(prefix):
        return True
    folder = f"{root}/".replace("\\", "/") if root else "\0"
    if before.endswith(folder) or folder.endswith(f"/{prefix}"):
        return True
    # A server may have resolved links in the root, or have a copy of the tree elsewhere.
    return prefix.startswith("/") and prefix.endswith("/") and folder not in prefix


@lru_cache(maxsize=2)
def index_of(tree: Path) -> LineIndex:
    """The index of a pinned tree, which never changes, so each process builds it once."""
    paths = (
        Path(folder, name).relative_to(tree).as_posix()
        for folder, _, names in os.walk(tree)
        for name in names
    )
    return LineIndex(tree, sorted(paths))
