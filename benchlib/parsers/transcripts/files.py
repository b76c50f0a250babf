"""Finding log files, and reading them in any encoding."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from io import BufferedReader, FileIO, TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, AnyStr

from benchlib.parsers.transcripts import opencode
from benchlib.parsers.transcripts.claude_records import MAX_LINE_BYTES, Problem
from benchlib.parsers.transcripts.events import Log
from benchlib.parsers.transcripts.forks import link_threads
from benchlib.parsers.transcripts.formats import format_of

if TYPE_CHECKING:
    from benchlib.study.probing import Reader

SUBAGENTS = "subagents"
_BLOCK_BYTES = 2**20
_SNIFFED_BYTES = 2**16
_SKIPPED_FOLDERS = ("tool-results", "node_modules", "__MACOSX")
# Streams get saved under all of these. Such a file is read only if it begins like a log.
_OTHER_ENDINGS = (".json", ".ndjson", ".log", ".txt", ".out", ".stream")
_SESSION_ID = re.compile(rb'"(session_id|sessionId)"\s*:')
_SQLITE = b"SQLite format 3"
# Each session of a database counts as a file of its own, named `<database>#<session>`.
_IN_DATABASE = re.compile(r"(.+)#(ses_\w+)", re.DOTALL)


def find_logs(path: Path) -> list[str]:
    """The files that may be logs under a folder; or one log, with its subagents' files."""
    if path.is_dir():
        # A configuration folder also holds plugins, caches and copies of edited files.
        is_configuration = (path / "projects").is_dir() and any(
            (path / name).exists() for name in (".claude.json", "settings.json", "history.jsonl")
        )
        folders = [path / "projects" if is_configuration else path]
        if (path / "sessions").is_dir() and (path / "config.toml").is_file():
            folders = [path / "sessions", path / "archived_sessions"]
        return sorted(file for folder in folders for file in _walk(str(folder)))
    head = _head(str(path))
    if head.startswith(_SQLITE):
        return _sessions_in_database(str(path))
    files = [str(path), *sorted(_walk(str(path.parent / path.stem / SUBAGENTS)))]
    files += format_of(head).subagent_files(path)
    if not path.name.startswith("agent-"):
        # Client 2.0 keeps subagents beside their sessions.
        named = re.compile(rb'"sessionId"\s*:\s*"%s"' % re.escape(os.fsencode(path.stem)))
        files += sorted(
            filter(lambda file: named.search(_head(file)), map(str, path.parent.glob("agent-*.jsonl")))
        )
    return files


def by_session(files: Iterable[str]) -> list[list[str]]:
    """The files in groups that, to judge by their names, hold whole sessions."""
    groups: dict[str, list[str]] = {}
    places = [file.rpartition(os.sep) for file in files]
    # Only their contents say whose subagents these are.
    mixed = {folder for folder, _, name in places if name.startswith("agent-")}
    for folder, separator, name in places:
        file = folder + separator + name
        session, nested, _ = file.rpartition(f"{os.sep}{SUBAGENTS}{os.sep}")
        session = session if nested else file.removesuffix(".jsonl")
        project = session.rpartition(os.sep)[0]
        groups.setdefault(project if project in mixed else session, []).append(file)
    return list(groups.values())


def read_log(file: str, keep_text: bool = False, reader: "Reader | None" = None) -> Log:
    """A file that cannot be read gives an empty log with a problem."""
    name = os.fsencode(file).decode(errors="replace")
    try:
        if (exported := _exported(file)) is not None:
            return opencode.parse_session(name, [exported], keep_text, reader)
        with FileIO(file) as opened:
            blocks = _blocks(opened)
            first = next(blocks, b"")
            if first.startswith(_SQLITE):
                opencode.sessions_of(Path(file))  # It raises if that is why no session was found.
                return Log(name)
            return format_of(first).read(name, chain([first], blocks), keep_text, reader)
    except OSError as error:
        return Log(name, problems=[Problem(None, f"cannot be read: {error.strerror}")])


def read_logs(files: Iterable[str], keep_text: bool = False, reader: "Reader | None" = None) -> list[Log]:
    """Files that belong together, so that nothing which one has copied from another is counted twice."""
    return link_threads([read_log(file, keep_text, reader) for file in files])


def copy_log(file: str, copy: Path) -> None:
    """Of a database, only the one session's rows are copied."""
    if (exported := _exported(file)) is None:
        shutil.copyfile(file, copy)
    else:
        copy.write_bytes(exported)


def _exported(file: str) -> bytes | None:
    found = _IN_DATABASE.fullmatch(file) if "#" in file and not Path(file).exists() else None
    return opencode.export_session(Path(found[1]), found[2]) if found else None


def _sessions_in_database(file: str) -> list[str]:
    """One that cannot be read is listed itself, so that reading it gives a problem."""
    try:
        return [f"{file}#{session}" for session in opencode.sessions_of(Path(file))]
    except OSError:
        return [file]


def _walk(folder: str) -> Iterator[str]:
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".")]
    except OSError:
        return
    for entry in entries:
        name = entry.name.lower()
        if entry.is_dir(follow_symlinks=False):
            if entry.name not in _SKIPPED_FOLDERS:
                yield from _walk(entry.path)
        elif not entry.is_file() or name.endswith(".meta.json"):
            continue
        elif name.startswith("opencode") and name.endswith(".db"):
            yield from _sessions_in_database(entry.path)
        elif name.endswith(".jsonl") or (
            name.endswith(_OTHER_ENDINGS) and _SESSION_ID.search(_head(entry.path))
        ):
            yield entry.path


def _head(file: str) -> bytes:
    """Without zero bytes, so that ASCII can be found in UTF-16 too."""
    try:
        with Path(file).open("rb") as opened:
            return opened.read(_SNIFFED_BYTES).replace(b"\0", b"")
    except OSError:
        return b""


def _blocks(opened: FileIO) -> Iterator[bytes]:
    """Whole lines in UTF-8, about a megabyte at a time. A line past the limit is cut just after it."""
    is_small = os.fstat(opened.fileno()).st_size <= _BLOCK_BYTES
    head = opened.readall() if is_small else opened.read(_SNIFFED_BYTES)
    encoding = json.detect_encoding(head)
    if is_small:
        yield head if encoding == "utf-8" else head.decode(encoding, errors="replace").encode()
        return
    opened.seek(0)
    with BufferedReader(opened) as buffered:
        if encoding == "utf-8":
            while block := buffered.read(_BLOCK_BYTES):
                yield block + _rest_of_line(buffered, b"\n")
            return
        with TextIOWrapper(buffered, encoding, errors="replace") as text:
            while chars := text.read(_BLOCK_BYTES):
                yield (chars + _rest_of_line(text, "\n")).encode()


def _rest_of_line(opened: IO[AnyStr], newline: AnyStr) -> AnyStr:
    rest = last = opened.readline(MAX_LINE_BYTES + 1)
    while last and not last.endswith(newline):
        last = opened.readline(_BLOCK_BYTES)
    return rest if rest.endswith(newline) else rest + newline
