"""Searching on a machine that has no ripgrep: the same output, more slowly."""

import json
import math
import os
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import regex
from wcmatch import glob as wildcards
from wcmatch._wcparse import PatternLimitException

from benchlib.runners import ripgrep
from benchlib.runners.ripgrep import MAX_COLUMNS, VERSION_CONTROL, Scope
from benchlib.runners.tool import Grep, ToolError

MAX_FILE_BYTES = 64 * 2**20
# Counted repeats are unrolled when a pattern is compiled, and nested ones multiply.
_MAX_REPEATS = 100_000
# ripgrep's commoner types. Any other is taken to be a file's ending.
_ENDINGS = {
    "c": "c,h",
    "clojure": "clj,cljc,cljs",
    "cpp": "cpp,cc,cxx,h,hh,hpp,hxx,inl",
    "csharp": "cs",
    "elixir": "ex,exs,eex,heex",
    "erlang": "erl,hrl",
    "haskell": "hs,lhs",
    "js": "js,jsx,mjs,cjs,vue",
    "kotlin": "kt,kts",
    "markdown": "md,markdown,mdx",
    "ocaml": "ml,mli",
    "perl": "pl,pm,t",
    "py": "py,pyi",
    "python": "py,pyi",
    "ruby": "rb,gemspec,rake",
    "rust": "rs",
    "sh": "sh,bash,zsh",
    "ts": "ts,tsx,mts,cts",
    "typescript": "ts,tsx,mts,cts",
    "yaml": "yaml,yml",
}
_AS_RIPGREP = wildcards.GLOBSTAR | wildcards.BRACE | wildcards.DOTGLOB | wildcards.FORCEUNIX

# For each line that matches, from 0, the parts of it that do.
Hits = dict[int, list[str]]


class BuiltinSearch:
    name = "built-in search"

    def files(self, scope: Scope) -> list[str]:
        return _Job(scope).names()

    def matching_files(self, scope: Scope, asked: Grep) -> list[str]:
        return [name for name, _ in self.counts(scope, asked)]

    def counts(self, scope: Scope, asked: Grep) -> list[tuple[str, int]]:
        return [(name, count) for name, _, _, count in _Job(scope).matches(asked)]

    def lines(self, scope: Scope, asked: Grep, wanted: int) -> list[str]:
        return list(islice(_printed(scope, asked), wanted))


class _Job:
    """One search, held to the time limit."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._deadline = time.monotonic() + ripgrep.TIMEOUT_S
        self._globs = [(not glob.startswith("!"), _glob(glob.removeprefix("!"))) for glob in scope.globs]
        self._type = _glob(f"*.{{{_ENDINGS.get(scope.type, scope.type)}}}" if scope.type else "*")

    def names(self) -> list[str]:
        path = self._scope.path
        try:
            return list(self._walk(path)) if path.is_dir() else [self._name(path)]
        except TimeoutError:
            raise ripgrep.too_slow() from None

    def matches(self, asked: Grep) -> Iterator[tuple[str, list[str], Hits, int]]:
        """For each file that matches: its name, its lines, its hits, and the count that ripgrep gives."""
        pattern = _compile(asked.pattern, asked.any_case * regex.IGNORECASE | asked.multiline * regex.DOTALL)
        for name in self.names():
            text = _text(self._scope.base / name)
            try:
                if text and pattern.search(text, timeout=self._time_left()):
                    lines = text.removesuffix("\n").split("\n")
                    hits, count = (
                        self._across(pattern, text) if asked.multiline else self._within(pattern, lines)
                    )
                    if hits:
                        yield name, lines, hits, count
            except TimeoutError:
                raise ripgrep.too_slow() from None

    def _within(self, pattern: "regex.Pattern[str]", lines: list[str]) -> tuple[Hits, int]:
        hits = {}
        for index, line in enumerate(lines):
            if parts := [found[0] for found in pattern.finditer(line, timeout=self._time_left())]:
                hits[index] = parts
        return hits, len(hits)

    def _across(self, pattern: "regex.Pattern[str]", text: str) -> tuple[Hits, int]:
        hits: Hits = {}
        count = first = counted = 0
        for found in pattern.finditer(text, timeout=self._time_left()):
            if found.start() < len(text):
                first += text.count("\n", counted, found.start())
                count, counted = count + 1, found.start()
                for index, part in enumerate(found[0].removesuffix("\n").split("\n"), first):
                    hits.setdefault(index, []).append(part)
        return hits, count

    def _walk(self, folder: Path) -> Iterator[str]:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            path = folder / entry.name
            if entry.name in VERSION_CONTROL or path in self._scope.private:
                continue
            name = self._name(path)
            said = [wants for wants, glob in self._globs if glob.fullmatch(name, timeout=self._time_left())]
            if entry.is_dir(follow_symlinks=False):
                yield from self._walk(path) if not said or said[-1] else ()
            elif entry.is_file(follow_symlinks=False) and (said[-1] if said else self._by_default(name)):
                yield name

    def _by_default(self, name: str) -> bool:
        """Whether a file that no glob matches is searched."""
        is_of_type = self._type.fullmatch(name, timeout=self._time_left()) is not None
        return is_of_type and not any(wants for wants, _ in self._globs)

    def _name(self, path: Path) -> str:
        return path.relative_to(self._scope.base).as_posix()

    def _time_left(self) -> float:
        seconds = self._deadline - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        return seconds


def _printed(scope: Scope, asked: Grep) -> Iterator[str]:
    before, after = asked.lines_around
    is_first = True
    for name, lines, hits, _ in _Job(scope).matches(asked):
        unprinted = 0
        for hit in hits:
            start, end = max(hit - before, unprinted), min(hit + after + 1, len(lines))
            if (before or after) and not is_first and (start > unprinted or unprinted == 0):
                yield "--"
            for index in range(start, end):
                mark, kind = (":", "matching") if index in hits else ("-", "context")
                prefix = (name + mark) * scope.path.is_dir() + f"{index + 1}{mark}" * asked.numbered
                parts = filter(None, hits[index]) if asked.only_match and index in hits else [lines[index]]
                for part in parts:
                    is_long = len(part.encode()) >= MAX_COLUMNS
                    yield prefix + (f"[Omitted long {kind} line]" if is_long else part.rstrip("\r"))
            is_first, unprinted = False, end


def _compile(pattern: str, flags: int) -> "regex.Pattern[str]":
    if math.prod(int(count) or 1 for count in regex.findall(r"\{\s*(\d{1,9})", pattern)) > _MAX_REPEATS:
        raise ToolError("Search failed: the pattern repeats too much.")
    try:
        return regex.compile(pattern, flags | regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"Search failed: {error}") from error


def _glob(glob: str) -> "regex.Pattern[str]":
    """As in .gitignore, a glob with no slash matches at any depth."""
    # For ripgrep, braces round a single choice are braces too.
    glob = regex.sub(r"\{([^{},]*)\}", r"\1", glob.removesuffix("/"))
    try:
        patterns, _ = wildcards.translate(
            glob.removeprefix("/") if "/" in glob else f"**/{glob}", flags=_AS_RIPGREP
        )
    except PatternLimitException as error:
        raise ToolError(f"Search failed: {error}") from error
    return regex.compile("|".join(patterns))


def _text(path: Path) -> str:
    """Empty for a binary file, and for one past the limit."""
    data = path.read_bytes() if path.stat().st_size <= MAX_FILE_BYTES else b""
    text = data.decode(json.detect_encoding(data), errors="replace")
    return "" if "\0" in text else text
