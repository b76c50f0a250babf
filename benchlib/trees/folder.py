"""A folder of source, read lazily: nothing is listed, read or parsed until it is asked for."""

import os
import re
from array import array
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from benchlib.system.errors import BenchlibError
from benchlib.system.files import decode, is_binary
from benchlib.trees.grammars import grammars, language_of, needs_text
from benchlib.trees.syntax import FileFacts, parse, read_facts

MAX_READ_BYTES = 32 * 2**20
MAX_KEPT_BYTES = 128 * 2**20
MIN_EXCERPT_LINES, MAX_EXCERPT_LINES = 5, 15
_WORDS_ALONE = bytes(
    byte if byte > 127 or chr(byte).isalnum() or chr(byte) == "_" else 32 for byte in range(256)
)


class Mention(NamedTuple):
    """A name, as a whole word, anywhere in a file's text."""

    line: int
    byte: int


class Excerpt(NamedTuple):
    """Real lines of source, and the node type of the construct that they show."""

    start_line: int
    end_line: int
    code: str
    node_type: str | None


class SourceTree:
    """The facts of a tree that does not change. Paths are from its root, with forward slashes."""

    def __init__(self, root: Path | str) -> None:
        self.root = Path(root).expanduser().resolve()
        if not self.root.is_dir():
            raise BenchlibError(f"{root}: no such folder of source")
        self.parses: Counter[str] = Counter()
        """How often each file has been parsed."""
        self._facts: dict[str, FileFacts | None] = {}
        self._languages: dict[str, str | None] = {}
        self._sources: dict[str, bytes | None] = {}
        self._kept_bytes = 0

    @cached_property
    def paths(self) -> list[str]:
        """Every file, sorted. Links to folders are not followed."""
        paths = []
        for folder, subfolders, names in os.walk(self.root):
            subfolders[:] = [name for name in subfolders if name not in (".git", ".hg", ".svn")]
            prefix = Path(folder).relative_to(self.root).as_posix() + "/"
            paths += [(prefix + name).removeprefix("./") for name in names]
        return sorted(paths)

    def source(self, path: str) -> bytes | None:
        """A file as UTF-8 with plain line ends; None if it is missing, binary, huge or outside the tree."""
        if path in self._sources:
            return self._sources[path]
        if self._kept_bytes > MAX_KEPT_BYTES:
            self._sources, self._kept_bytes = {}, 0
        source = self._sources[path] = self._read(path)
        self._kept_bytes += len(source or b"")
        return source

    def lines(self, path: str) -> list[str]:
        source = self.source(path)
        return source.decode().removesuffix("\n").split("\n") if source else []

    def language(self, path: str) -> str | None:
        if path not in self._languages:
            head = (self.source(path) or b"")[:8192] if needs_text(path) else b""
            self._languages[path] = language_of(path, head.decode(errors="ignore"))
        return self._languages[path]

    def is_code(self, path: str) -> bool:
        """False for build files, data, documents and files in no known language."""
        language = self.language(path)
        return language is not None and not grammars().languages[language].supporting

    def facts(self, path: str) -> FileFacts | None:
        """None if the file has no grammar or is past the limits on size."""
        if path not in self._facts:
            source, language = self.source(path), self.language(path)
            self._facts[path] = read_facts(path, source, language) if source and language else None
            if self._facts[path]:
                self.parses[path] += 1
        return self._facts[path]

    def mentions(self, path: str, name: str) -> list[Mention]:
        source, language = self.source(path) or b"", self.language(path)
        word = name.encode(errors="replace")
        if language and grammars().languages[language].ignore_case:
            source, word = source.lower(), word.lower()
        mentions, line, counted = [], 1, 0
        for found in re.finditer(re.escape(word) + rb"(?!\w)", source):
            byte = found.start()
            if not re.match(rb"\w\w", source[max(byte - 1, 0) : byte + 1]) or byte == 0:
                line += source.count(b"\n", counted, byte)
                counted = byte
                mentions.append(Mention(line, byte))
        return mentions

    def files_mentioning(self, name: str) -> list[str]:
        """The files in a known language that have every word of `name`. The first use reads them all."""
        words = name.encode(errors="replace").translate(_WORDS_ALONE).split()
        having = [set(self._word_index.get(word, ())) for word in words]
        return [self.paths[number] for number in sorted(set.intersection(*having))] if having else []

    def node_type_at(self, path: str, line: int, symbol: str | None = None) -> str | None:
        """The node type of what a line defines, calls or imports, or else of the construct that it holds.

        Only that last case parses the file again.
        """
        if (facts := self.facts(path)) is None:
            return None
        known = [(item.line, item.name, item.node_type) for item in facts.definitions]
        known += [(item.line, item.module, item.node_type) for item in facts.imports]
        known += [(item.line, item.name, item.node_type) for item in facts.calls]
        for known_line, name, node_type in known:
            if known_line == line and symbol in (None, name):
                return node_type
        source = self.source(path) or b""
        rows = source.split(b"\n")
        if not 1 <= line <= len(rows) or (root := parse(source, facts.language)) is None:
            return None
        self.parses[path] += 1
        row = rows[line - 1]
        word = (symbol or "").encode(errors="replace")
        word = word if word and word in row else row.strip()
        column = row.find(word)
        node = root.named_descendant_for_point_range((line - 1, column), (line - 1, column + len(word)))
        if node and node.parent and node.named_child_count == 0 and not facts.in_prose(node.start_byte):
            node = node.parent
        return node.type if node else None

    def excerpt(self, path: str, line: int, symbol: str | None = None) -> Excerpt | None:
        """5 to 15 lines (fewer in a shorter file): the definition that `line` names, or those around it."""
        lines, facts = self.lines(path), self.facts(path)
        if not 1 <= line <= len(lines):
            return None
        first, last = line - 2, line + 2
        for definition in facts.definitions if facts else []:
            if definition.line == line and symbol in (None, definition.name):
                first, last = max(definition.start_line, line - 5), definition.end_line
                break
        length = min(max(last - first + 1, MIN_EXCERPT_LINES), MAX_EXCERPT_LINES, len(lines))
        first = min(max(first, 1), len(lines) - length + 1)
        code = "\n".join(text[:400] for text in lines[first - 1 : first - 1 + length])
        return Excerpt(first, first + length - 1, code, self.node_type_at(path, line, symbol))

    @cached_property
    def _word_index(self) -> dict[bytes, "array[int]"]:
        index: dict[bytes, array[int]] = defaultdict(lambda: array("I"))
        for number, path in enumerate(self.paths):
            if self.language(path):
                for word in set((self.source(path) or b"").translate(_WORDS_ALONE).split()):
                    index[word].append(number)
        return index

    def _read(self, path: str) -> bytes | None:
        try:
            file = (self.root / path).resolve()
            if (
                not file.is_relative_to(self.root)
                or not file.is_file()
                or file.stat().st_size > MAX_READ_BYTES
            ):
                return None
            data = file.read_bytes()
        except (OSError, ValueError, RuntimeError):
            return None
        return None if is_binary(data) else decode(data).encode(errors="replace")
