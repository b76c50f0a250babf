"""Whether an agent could pass a task's tests from its message, and could not just copy the answer."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import Path, PurePosixPath

from benchlib.study.diffs import added_lines, by_file, hunks_in, is_new
from benchlib.study.questions import Change
from benchlib.tasks.commit_mining import is_code, is_comment

MAX_NAMES = 8
_WORD = re.compile(r"[^\W\d]\w{2,}")
_STRING = re.compile(r"""(["'`])((?:\\.|(?!\1).)*)\1""")
_MIN_TEXT_CHARS = 8
# Shorter lines are found in any file.
_MIN_LINE_CHARS = 20


def unknown_names(change: Change, message: str, tree: Path) -> list[str]:
    """The new names, files and exact texts that the tests need, and neither the message nor the tree has."""
    parts = {path: part for path, part in by_file(change.patch).items() if is_code(path)}
    source, tests = _added_code(parts.values()), _added_code(by_file(change.test_patch).values())
    used = set(_WORD.findall(tests))
    words = set(_WORD.findall(_STRING.sub("", source))) & used
    # A test may look for a part of a message, or for the whole of one that the source puts together.
    texts = {text for text in _texts(tests) if text in source} | {
        text for text in _texts(source) if text in tests
    }
    patterns = {word: re.compile(rf"\b{word}\b") for word in words}
    patterns |= {text: re.compile(re.escape(text)) for text in texts}
    for known in chain([message], _code_in(tree)):
        patterns = {
            name: form for name, form in patterns.items() if not (name in known and form.search(known))
        }
    files = [
        path
        for path, part in parts.items()
        if is_new(part) and PurePosixPath(path).stem in used and path not in message
    ]
    longer = texts & patterns.keys()
    repeated = {text for text in longer for other in longer if text != other and text in other}
    return files + sorted(patterns.keys() - repeated)


def _added_code(parts: Iterable[str]) -> str:
    return "\n".join(line for part in parts for line in added_lines(part) if not is_comment(line))


def _texts(code: str) -> set[str]:
    """The fixed pieces of string literals, and of JavaScript's regular expressions."""
    literals = [text for _, text in _STRING.findall(code)] + re.findall(r"[(,] ?/(.+?)/\w*[,)]", code)
    pieces = (piece.strip() for text in literals for piece in re.split(r"\$?\{.*?\}|%\w|\\.|\.\*|[$^]", text))
    return {piece for piece in pieces if len(piece) >= _MIN_TEXT_CHARS and _WORD.search(piece)}


def _code_in(tree: Path) -> Iterable[str]:
    files = (
        path for path in tree.rglob("*") if is_code(path.relative_to(tree).as_posix()) and path.is_file()
    )
    return (path.read_text(errors="replace") for path in files)


class InstalledCode:
    """The files that an agent can read outside its tree. A build or a later release may hold the answer."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for folder in folders:
            for parent, _, names in os.walk(folder):
                for name in names:
                    self._by_stem[name.partition(".")[0]].append(Path(parent, name))

    def copy_of(self, change: Change, tree: Path) -> Path | None:
        """A file that has the name of a changed one, and most of the lines that the change adds to it."""
        for path, part in by_file(change.patch).items():
            old = (tree / path).read_text(errors="replace") if (tree / path).is_file() else ""
            lines = {line.strip() for line in added_lines(part)}
            new = [line for line in lines if len(line) >= _MIN_LINE_CHARS and line not in old]
            removed = {line.strip() for hunk in hunks_in(part) for line in hunk.removed}
            kept = [
                line for line in {*map(str.strip, old.splitlines())} - removed if len(line) >= _MIN_LINE_CHARS
            ]
            namesakes = self._by_stem[PurePosixPath(path).name.partition(".")[0]]
            for other in filter(Path.is_file, namesakes) if new and is_code(path) else ():
                text = other.read_text(errors="replace")
                if _mostly_in(new, text) and (not kept or _mostly_in(kept, text)):
                    return other
        return None


def _mostly_in(lines: list[str], text: str) -> bool:
    return 2 * sum(line in text for line in lines) > len(lines)
