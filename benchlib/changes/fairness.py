"""Whether an agent could pass a task's tests from its message, and could not just copy the answer."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from benchlib.study.diffs import added_lines, by_file, hunks_in, is_new
from benchlib.study.questions import Change
from benchlib.tasks.commit_mining import is_code, is_comment, is_test

MAX_NAMES = 8
_WORD = re.compile(r"\b[^\W\d]\w{2,}")
_DEFINITION = re.compile(r"\b(?:def|fn|func|function|class|type) +(?:\([^()\n]*\) *)?(\w+)")
_TRAILING_COMMENT = re.compile(r" (#|//) .*")
_STRING = re.compile(r"""(["'`])((?:\\.|(?!\1).)*)\1""")
_MIN_TEXT_CHARS = 8
# Shorter lines are found in any file.
_MIN_LINE_CHARS = 20


def unknown_names(change: Change, message: str, tree: Path) -> list[str]:
    """The new names, files and exact texts that the tests need, and neither the message nor the tree has."""
    parts = {path: part for path, part in by_file(change.patch).items() if is_code(path)}
    source = _added_code(parts)
    tests = _added_code({path: part for path, part in by_file(change.test_patch).items() if is_test(path)})
    used = set(_WORD.findall(tests)) - set(_DEFINITION.findall(tests))
    words = set(_WORD.findall(_STRING.sub("", source))) & used - set(_WORD.findall(message))
    # A new method is new even if the tree calls another type's by that name.
    defined = set(_DEFINITION.findall(source)) & words
    # A test may look for a part of a message, or for the whole of one that the source puts together.
    texts = {text for text in _texts(tests) if text in source}
    texts = {
        text for text in texts | {text for text in _texts(source) if text in tests} if text not in message
    }
    for code in _code_in(tree):
        words -= set(_WORD.findall(code))
        defined -= set(_DEFINITION.findall(code))
        texts = {text for text in texts if text not in code}
    whole = {text for text in texts if not any(text in other for other in texts - {text})}
    # Go imports folders, not files.
    new = [path for path, part in parts.items() if is_new(part) and not path.endswith(".go")]
    files = [path for path in new if PurePosixPath(path).stem in used and path not in message]
    return files + sorted(words | defined | whole)


def _added_code(parts: dict[str, str]) -> str:
    lines = (line for part in parts.values() for line in added_lines(part) if not is_comment(line))
    return "\n".join(_TRAILING_COMMENT.sub("", line) for line in lines)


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
