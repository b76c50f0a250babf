"""Finding log files, and handing each to the reader of its format. A new format needs a case in `parse`."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from benchlib.logs import claude_log, codex_log, opencode_database, opencode_log
from benchlib.logs.claude_records import Problem
from benchlib.logs.events import Log
from benchlib.logs.forks import link_threads
from benchlib.logs.json_rows import read_rows
from benchlib.logs.log_bytes import blocks_of, head_of, is_json_lines, open_log, plain_name

ANY_LOG = "Claude Code log, Codex rollout or OpenCode database"
SUBAGENTS = "subagents"
_SKIPPED_FOLDERS = ("tool-results", "node_modules", "__MACOSX")
# Streams get saved under all of these. Such a file is read only if it begins like a log.
_OTHER_ENDINGS = (".json", ".ndjson", ".log", ".txt", ".out", ".stream")
_SESSION_ID = re.compile(rb'"(session_id|sessionId)"\s*:')
_SQLITE = b"SQLite format 3"
# Each session of a database counts as a file of its own, named `<database>#<session>`.
_IN_DATABASE = re.compile(r"(.+)#(ses_\w+)", re.DOTALL)


def find_logs(path: Path) -> list[str]:
    """The files that may be logs under a folder; or one log, with its subagents' files."""
    return sorted(walk_logs(path)) if path.is_dir() else _with_subagents(path)


def walk_logs(path: Path) -> Iterator[str]:
    """Those under a folder, as they are found."""
    # A configuration folder also holds plugins, caches and copies of edited files.
    is_configuration = (path / "projects").is_dir() and any(
        (path / name).exists() for name in (".claude.json", "settings.json", "history.jsonl")
    )
    folders = [path / "projects" if is_configuration else path]
    if (path / "sessions").is_dir() and (path / "config.toml").is_file():
        folders = [path / "sessions", path / "archived_sessions"]
    return chain.from_iterable(map(_walk, map(str, folders)))


def _with_subagents(path: Path) -> list[str]:
    head = head_of(str(path))
    if head.startswith(_SQLITE):
        return _sessions_in_database(str(path))
    session = Path(plain_name(path.name)).stem
    files = [str(path), *sorted(_walk(str(path.parent / session / SUBAGENTS)))]
    if codex_log.is_rollout(head):
        files += codex_log.subagent_files(path)
    if not path.name.startswith("agent-"):
        # Client 2.0 keeps subagents beside their sessions.
        named = re.compile(rb'"sessionId"\s*:\s*"%s"' % re.escape(os.fsencode(session)))
        files += sorted(
            filter(lambda file: named.search(head_of(file)), map(str, path.parent.glob("agent-*.jsonl")))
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


def parse(file: str, blocks: Iterator[bytes], keep_text: bool) -> Log:
    """`blocks` are whole lines of UTF-8. Only Claude Code's reader is quicker without the texts."""
    name, first = _printable(file), next(blocks, b"")
    blocks = chain([first], blocks)
    if codex_log.is_rollout(first):
        return read_rows(blocks, codex_log.RolloutParser(name))
    if opencode_log.is_export(first):
        return read_rows(blocks, opencode_log.SessionParser(name))
    if first.startswith(_SQLITE):
        opencode_database.require_known_tables(Path(file))
        return Log(name)
    # Last, because its logs begin in many ways.
    return claude_log.parse_log(name, blocks, keep_text)


def read_log(file: str, keep_text: bool = False) -> Log:
    """A file that cannot be read gives an empty log with a problem."""
    try:
        exported = _exported(file)
        return parse(file, blocks_of(file) if exported is None else iter([exported]), keep_text)
    except OSError as error:
        return Log(_printable(file), problems=[Problem(None, f"cannot be read: {error.strerror}")])


def read_logs(files: Iterable[str], keep_text: bool = False) -> list[Log]:
    """Files that belong together, so that nothing which one has copied from another is counted twice."""
    return link_threads([read_log(file, keep_text) for file in files])


def copy_log(file: str, copy: Path) -> None:
    """The copy is not compressed. Of a database, only the one session's rows are copied."""
    if (exported := _exported(file)) is None:
        with open_log(file) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
    else:
        copy.write_bytes(exported)


def _printable(file: str) -> str:
    return os.fsencode(file).decode(errors="replace")


def _exported(file: str) -> bytes | None:
    found = _IN_DATABASE.fullmatch(file) if "#" in file and not Path(file).exists() else None
    return opencode_database.export_session(Path(found[1]), found[2]) if found else None


def _sessions_in_database(file: str) -> list[str]:
    """One that cannot be read whole is also listed itself, so that reading it gives a problem."""
    sessions = []
    try:
        sessions = [f"{file}#{session}" for session in opencode_database.sessions_of(Path(file))]
        opencode_database.require_known_tables(Path(file))
    except OSError:
        return [*sessions, file]
    return sessions


def _walk(folder: str) -> Iterator[str]:
    """A folder that cannot be listed, and a link to nothing, are given too, to become problems."""
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError:
        yield folder
        return
    for entry in entries:
        name = entry.name.lower()
        if entry.is_dir(follow_symlinks=False):
            if entry.name not in _SKIPPED_FOLDERS:
                yield from _walk(entry.path)
        elif name.endswith(".meta.json") or (not entry.is_file() and os.access(entry, os.F_OK)):
            continue
        elif name.startswith("opencode") and name.endswith(".db"):
            yield from _sessions_in_database(entry.path)
        elif is_json_lines(entry.path) or (
            name.endswith(_OTHER_ENDINGS) and _SESSION_ID.search(head_of(entry.path))
        ):
            yield entry.path
