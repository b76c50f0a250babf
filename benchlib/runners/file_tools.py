"""Grep, Glob and Read, with Claude Code's output formats and limits, confined to one tree."""

import io
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable
from functools import cache
from inspect import getdoc
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO, TypeVar

from pydantic import ValidationError

from benchlib.runners.builtin_search import BuiltinSearch
from benchlib.runners.ripgrep import Ripgrep, Scope
from benchlib.runners.tool import Glob, Grep, Input, Read, Tool, ToolError
from benchlib.system.files import is_binary

MAX_GREP_LINES = 100_000
MAX_GREP_CHARS, PREVIEW_CHARS = 20_000, 2_000
MAX_GLOB_FILES, GLOB_PAGE = 500, 100
MAX_WHOLE_FILE_BYTES = 256 * 2**10
# 25,000 tokens, at four characters to a token.
MAX_READ_CHARS = 100_000
# Claude Code can pass such a page on only through a hook, which it cuts at 10,000 characters.
SAVED_PAGE_CHARS = 9_000
NO_FILES = "No files found"

Parameters = TypeVar("Parameters", bound=Input)


class FileTools:
    """`private` holds files and folders, absolute or from the tree's root, that appear not to exist."""

    def __init__(self, tree: Path, private: Iterable[Path | str] = ()) -> None:
        self._root = tree.resolve()
        paths = ((self._root / path).resolve() for path in private)
        self._private = [path for path in paths if self._root in path.parents]
        program = shutil.which("rg")
        self.engine = Ripgrep(program) if program else BuiltinSearch()
        # Output that was too large to show, by the path under which Read and Grep find it.
        self.saved_results: dict[str, str] = {}

    def tools(self) -> list[Tool]:
        return [as_tool(Grep, self.grep), as_tool(Glob, self.glob), as_tool(Read, self.read)]

    def grep(self, asked: Grep) -> str:
        if asked.path in self.saved_results:
            with TemporaryDirectory() as folder:
                copy = Path(folder, Path(asked.path).name)
                copy.write_text(self.saved_results[asked.path], encoding="utf-8", errors="replace")
                return self._search(Scope(copy.parent, copy, [], []), asked)
        path = self._locate(asked.path, f"Path does not exist: {asked.path}.")
        # Commas and spaces separate globs, except inside braces.
        globs = re.findall(r"(?:\{[^{}]*\}|[^,\s])+", asked.glob)
        return self._search(Scope(self._root, path, self._private, globs, asked.type), asked)

    def _search(self, scope: Scope, asked: Grep) -> str:
        if asked.output_mode == "count":
            text = _counts(self.engine.counts(scope, asked), asked)
        elif asked.output_mode == "content":
            # One more than the page holds, so that it can say that there are more.
            wanted = min(asked.offset + (asked.head_limit or MAX_GREP_LINES), MAX_GREP_LINES) + 1
            text = _content(self.engine.lines(scope, asked, wanted), asked)
        else:
            text = _file_names(self.engine.matching_files(scope, asked), asked)
        return self.cut_to(MAX_GREP_CHARS, text)

    def glob(self, asked: Glob) -> str:
        base, pattern = asked.path, asked.pattern.removeprefix("./")
        if pattern.startswith("/"):
            base = re.split(r"[*?\[{]", pattern)[0].rpartition("/")[0] or "/"
            pattern = pattern.removeprefix(base).lstrip("/")
        folder = self._locate(base, f"Directory does not exist: {base}.")
        if not folder.is_dir():
            raise ToolError(f"Path is not a directory: {base}")
        names = self.engine.files(Scope(folder, folder, self._private, [pattern]))
        paths = [(folder.relative_to(self._root) / name).as_posix() for name in names]
        if len(paths) <= MAX_GLOB_FILES:
            return "\n".join(paths) or NO_FILES
        note = f"(Showing {GLOB_PAGE} of {len(paths)} matching files. Narrow the pattern or the path.)"
        return "\n".join([*paths[:GLOB_PAGE], note])

    def read(self, asked: Read) -> str:
        if asked.file_path in self.saved_results:
            return _numbered(io.StringIO(self.saved_results[asked.file_path]), asked)
        path = self._locate(asked.file_path, "File does not exist.")
        if path.is_dir():
            raise ToolError(f"{asked.file_path} is a directory. List it with Glob.")
        with path.open("rb") as file:
            head = file.read(8192)
        if not head:
            return "The file is empty."
        if is_binary(head):
            raise ToolError("This is a binary file, which cannot be read.")
        if not asked.limit and path.stat().st_size > MAX_WHOLE_FILE_BYTES:
            raise ToolError("The file is over 256KB. Read a part of it with offset and limit, or search it.")
        with path.open(encoding=json.detect_encoding(head), errors="replace", newline="\n") as text:
            return _numbered(text, asked)

    def _locate(self, given: str, missing: str) -> Path:
        """The real path, with every symlink resolved."""
        path = Path(os.path.realpath(self._root / given))
        if not path.is_relative_to(self._root):
            raise ToolError(f"{given} is outside the working directory, {self._root}.")
        # Letter case is ignored, as macOS ignores it.
        is_private = any(Path(str(path).lower()).is_relative_to(str(each).lower()) for each in self._private)
        if is_private or not (path.is_file() or path.is_dir()):
            raise ToolError(f"{missing} Note: your current working directory is {self._root}.")
        return path

    def cut_to(self, max_chars: int, text: str) -> str:
        """A longer text is saved, and the model gets a preview and the path, as in Claude Code."""
        if len(text) <= max_chars:
            return text
        name = f"/tool-results/{len(self.saved_results) + 1}.txt"
        self.saved_results[name] = text
        preview = text[:PREVIEW_CHARS].rpartition("\n")[0]
        if len(preview) < PREVIEW_CHARS // 2:
            preview = text[:PREVIEW_CHARS]
        return (
            f"<persisted-output>\nOutput too large ({len(text) / 1024:.1f}KB). "
            f"Full output saved to: {name}\n\nPreview (first 2KB):\n{preview}\n...\n</persisted-output>"
        )


def path_in(arguments: object) -> str:
    """The path that a file tool's call names, or an empty string."""
    return (
        str(arguments.get("file_path") or arguments.get("path") or "") if isinstance(arguments, dict) else ""
    )


def page_of_saved_result(text: str, arguments: dict[str, Any]) -> str:
    """Answers a Read of a saved result by an agent whose arm has no Read."""
    return as_tool(Read, lambda asked: _numbered(io.StringIO(text), asked, SAVED_PAGE_CHARS)).call(arguments)


def as_tool(parameters: type[Parameters], function: Callable[[Parameters], str]) -> Tool:
    def call(arguments: dict[str, Any]) -> str:
        given = {name: value for name, value in arguments.items() if value is not None}
        try:
            return function(parameters.model_validate(given))
        except ValidationError as error:
            mistakes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ToolError(f"Wrong parameters. {'; '.join(mistakes)}") from error
        except (OSError, ValueError) as error:
            raise ToolError(str(error)) from error

    return Tool(parameters.__name__, " ".join((getdoc(parameters) or "").split()), _schema(parameters), call)


@cache
def _schema(parameters: type[Input]) -> dict[str, Any]:
    schema = parameters.model_json_schema()
    for described in (schema, *schema["properties"].values()):
        described.pop("title", None)
    del schema["description"]
    return schema


def _page(entries: list[str], asked: Grep) -> tuple[list[str], str]:
    """The entries that were asked for, and the words that say that there are others."""
    end = asked.offset + (asked.head_limit or len(entries))
    notes = [f"limit: {asked.head_limit}"] if end < len(entries) else []
    notes += [f"offset: {asked.offset}"] if asked.offset else []
    return entries[asked.offset : end], ", ".join(notes)


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _file_names(names: list[str], asked: Grep) -> str:
    shown, paging = _page(names, asked)
    heading = f"Found {_plural(len(shown), 'file')} {paging}".rstrip()
    return "\n".join([heading, *shown]) if shown else NO_FILES


def _content(lines: list[str], asked: Grep) -> str:
    shown, paging = _page(lines, asked)
    text = "\n".join(shown) or ("No entries at this offset" if lines else "No matches found")
    return f"{text}\n\n[Showing results with pagination = {paging}]" if paging else text


def _counts(counts: list[tuple[str, int]], asked: Grep) -> str:
    shown, paging = _page([f"{name}:{count}" for name, count in counts], asked)
    occurrences = _plural(sum(count for _, count in counts), "total occurrence")
    total = f"Found {occurrences} across {_plural(len(counts), 'file')}."
    text = "\n".join(shown) or "No matches found"
    return f"{text}\n\n{total}" + (f" with pagination = {paging}" if paging else "")


def _numbered(text: TextIO, asked: Read, max_chars: int = MAX_READ_CHARS) -> str:
    first, room = max(asked.offset, 1), max_chars
    shown: list[str] = []
    number = 0
    for number, line in enumerate(_lines(text), 1):
        if number < first:
            continue
        numbered = f"{number}\t{line}"
        room -= len(numbered) + 1
        if room < 0 and not shown:
            return f"{numbered[:max_chars]}\n\n[Line {number} is too long, and is cut here.]"
        if room < 0:
            return "\n".join([*shown, f"\n[The file goes on. For the next page, use offset={number}.]"])
        shown.append(numbered)
        if len(shown) == asked.limit:
            break
    return "\n".join(shown) or f"The file has only {_plural(number, 'line')}."


def _lines(text: TextIO) -> Iterable[str]:
    """As in Claude Code, a final line break is followed by an empty line."""
    line = ""
    for line in text:
        yield line.removesuffix("\n").removesuffix("\r")
    if line.endswith("\n"):
        yield ""
