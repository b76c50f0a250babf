"""Grep, Glob and Read, with Claude Code's output formats and limits, confined to one tree."""

import io
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from inspect import getdoc
from pathlib import Path
from typing import Any, TextIO, TypeVar

from pydantic import ValidationError

from benchlib.runners.file_inputs import Glob, Grep, Input, Read
from benchlib.runners.ripgrep import ripgrep
from benchlib.runners.tools import Tool, ToolError
from benchlib.study.files import wide_or_marked_encoding

MAX_COLUMNS = 500
MAX_GREP_LINES = 100_000
MAX_GREP_CHARS, PREVIEW_CHARS = 20_000, 2_000
MAX_GLOB_FILES, GLOB_PAGE = 500, 100
MAX_WHOLE_FILE_BYTES = 256 * 2**10
# 25,000 tokens, at four characters to a token.
MAX_READ_CHARS = 100_000
_MAX_FILES_AS_ARGUMENTS = 1_000
_VERSION_CONTROL = (".git", ".hg", ".svn", ".bzr", ".jj", ".sl")

Parameters = TypeVar("Parameters", bound=Input)


class FileTools:
    """`private` holds files and folders, absolute or from the tree's root, that appear not to exist."""

    def __init__(self, tree: Path, private: Iterable[Path | str] = ()) -> None:
        self._root = tree.resolve()
        paths = ((self._root / path).resolve() for path in private)
        self._private = [path.relative_to(self._root) for path in paths if self._root in path.parents]
        # Output that was too large to show, by the path under which Read finds it.
        self._saved: dict[str, str] = {}

    def tools(self) -> list[Tool]:
        return [_tool(Grep, self.grep), _tool(Glob, self.glob), _tool(Read, self.read)]

    def grep(self, asked: Grep) -> str:
        path = self._locate(asked.path, f"Path does not exist: {asked.path}.")
        search = ["--regexp", asked.pattern]
        search += ["--ignore-case"] if asked.any_case else []
        search += ["--multiline", "--multiline-dotall"] if asked.multiline else []
        search += [f"--type={asked.type}"] if asked.type else []
        # Commas and spaces separate globs, except inside braces.
        search += [f"--glob={glob}" for glob in re.findall(r"(?:\{[^{}]*\}|[^,\s])+", asked.glob)]
        if asked.output_mode == "count":
            text = _counts(self._list([*search, "--count", "--with-filename"], path), asked)
        elif asked.output_mode == "content":
            text = _content(self._matching_lines(search, path, asked), asked)
        else:
            text = _file_names(self._list([*search, "--files-with-matches"], path), asked)
        return text if len(text) <= MAX_GREP_CHARS else self._preview(text)

    def glob(self, asked: Glob) -> str:
        base, pattern = asked.path, asked.pattern.removeprefix("./")
        if pattern.startswith("/"):
            base = re.split(r"[*?\[{]", pattern)[0].rpartition("/")[0] or "/"
            pattern = pattern.removeprefix(base).lstrip("/")
        folder = self._locate(base, f"Directory does not exist: {base}.")
        if not folder.is_dir():
            raise ToolError(f"Path is not a directory: {base}")
        names = self._list(["--files", f"--glob={pattern}"], folder, cwd=folder)
        paths = [(folder.relative_to(self._root) / name).as_posix() for name in names]
        if len(paths) <= MAX_GLOB_FILES:
            return "\n".join(paths) or "No files found"
        note = f"(Showing {GLOB_PAGE} of {len(paths)} matching files. Narrow the pattern or the path.)"
        return "\n".join([*paths[:GLOB_PAGE], note])

    def read(self, asked: Read) -> str:
        if asked.file_path in self._saved:
            return _numbered(io.StringIO(self._saved[asked.file_path]), asked)
        path = self._locate(asked.file_path, "File does not exist.")
        if path.is_dir():
            raise ToolError(f"{asked.file_path} is a directory. List it with Glob.")
        with path.open("rb") as file:
            head = file.read(8192)
        encoding = wide_or_marked_encoding(head)
        if not head:
            return "The file is empty."
        if b"\0" in head and encoding is None:
            raise ToolError("This is a binary file, which cannot be read.")
        if not asked.limit and path.stat().st_size > MAX_WHOLE_FILE_BYTES:
            raise ToolError("The file is over 256KB. Read a part of it with offset and limit, or search it.")
        with path.open(encoding=encoding or "utf-8", errors="replace", newline="\n") as text:
            return _numbered(text, asked)

    def _locate(self, given: str, missing: str) -> Path:
        """The real path, with every symlink resolved."""
        path = Path(os.path.realpath(self._root / given))
        if not path.is_relative_to(self._root):
            raise ToolError(f"{given} is outside the working directory, {self._root}.")
        # Letter case is ignored, as macOS ignores it.
        folded = Path(path.relative_to(self._root).as_posix().lower())
        is_private = any(folded.is_relative_to(private.as_posix().lower()) for private in self._private)
        if is_private or not (path.is_file() or path.is_dir()):
            raise ToolError(f"{missing} Note: your current working directory is {self._root}.")
        return path

    def _search(
        self, options: list[str], paths: list[Path], cwd: Path, max_lines: int | None = None
    ) -> list[str]:
        private = [self._root / path for path in self._private]
        hidden = [f"/{_literal(path.relative_to(cwd))}" for path in private if path.is_relative_to(cwd)]
        # The last glob that matches a path wins, so these come after the model's own.
        exclusions = [f"--glob=!{glob}" for glob in (*_VERSION_CONTROL, *hidden)]
        places = [f"./{path.relative_to(cwd)}" for path in paths if path != cwd]
        return [
            line.removeprefix("./")
            for line in ripgrep([*options, *exclusions, "--", *places], cwd, max_lines)
        ]

    def _list(self, options: list[str], path: Path, cwd: Path | None = None) -> list[str]:
        return sorted(self._search(options, [path], cwd or self._root), key=lambda line: line.split("/"))

    def _matching_lines(self, search: list[str], path: Path, asked: Grep) -> list[str]:
        """One more than the page needs, so that it can say that there are more."""
        wanted = min(asked.offset + (asked.head_limit or MAX_GREP_LINES), MAX_GREP_LINES) + 1
        options = [*search, "--sort=path", f"--max-columns={MAX_COLUMNS}"]
        options += ["--line-number"] if asked.numbered else []
        options += ["--only-matching"] if asked.only_match else []
        around = asked.context or asked.around
        options += [f"--before-context={around or asked.before}", f"--after-context={around or asked.after}"]
        if path.is_file():
            return self._search(options, [path], self._root, wanted)
        paths = [path]
        if wanted <= _MAX_FILES_AS_ARGUMENTS:
            # A sorted search has one thread, so a parallel one first finds the files that it must read.
            names = self._list([*search, "--files-with-matches"], path)[:wanted]
            # A name with a line break or odd bytes is misread from the list; then the whole path is searched.
            with suppress(ToolError):
                paths = [self._locate(name, missing="") for name in names]
        return self._search([*options, "--with-filename"], paths, self._root, wanted) if paths else []

    def _preview(self, text: str) -> str:
        name = f"/tool-results/{len(self._saved) + 1}.txt"
        self._saved[name] = text
        preview = text[:PREVIEW_CHARS].rpartition("\n")[0]
        return (
            f"<persisted-output>\nOutput too large ({len(text) / 1024:.1f}KB). "
            f"Full output saved to: {name}\n\nPreview (first 2KB):\n{preview}\n...\n</persisted-output>"
        )


def _tool(parameters: type[Parameters], function: Callable[[Parameters], str]) -> Tool:
    def call(arguments: dict[str, Any]) -> str:
        given = {name: value for name, value in arguments.items() if value is not None}
        try:
            return function(parameters.model_validate(given))
        except ValidationError as error:
            mistakes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ToolError(f"Wrong parameters. {'; '.join(mistakes)}") from error
        except (OSError, ValueError) as error:
            raise ToolError(str(error)) from error

    schema = parameters.model_json_schema()
    for described in (schema, *schema["properties"].values()):
        described.pop("title", None)
    del schema["description"]
    return Tool(parameters.__name__, " ".join((getdoc(parameters) or "").split()), schema, call)


def _literal(path: Path) -> str:
    return re.sub(r"([*?\[\]{}\\ ])", r"\\\1", path.as_posix())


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
    return "\n".join([heading, *shown]) if shown else "No files found"


def _content(lines: list[str], asked: Grep) -> str:
    shown, paging = _page(lines, asked)
    text = "\n".join(shown) or ("No entries at this offset" if lines else "No matches found")
    return f"{text}\n\n[Showing results with pagination = {paging}]" if paging else text


def _counts(lines: list[str], asked: Grep) -> str:
    shown, paging = _page(lines, asked)
    counts = [int(found[1]) for line in lines if (found := re.search(r":(\d+)$", line))]
    total = f"Found {_plural(sum(counts), 'total occurrence')} across {_plural(len(counts), 'file')}."
    text = "\n".join(shown) or "No matches found"
    return f"{text}\n\n{total}" + (f" with pagination = {paging}" if paging else "")


def _numbered(text: TextIO, asked: Read) -> str:
    first, room = max(asked.offset, 1), MAX_READ_CHARS
    shown: list[str] = []
    number = 0
    for number, line in enumerate(_lines(text), 1):
        if number < first:
            continue
        numbered = f"{number}\t{line}"
        room -= len(numbered) + 1
        if room < 0 and not shown:
            return f"{numbered[:MAX_READ_CHARS]}\n\n[Line {number} is too long, and is cut here.]"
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
