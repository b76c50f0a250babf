"""The newest session that Claude Code has logged for a repository."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from benchlib.frames.load import NothingToLoad, is_run, load
from benchlib.logs.finding import read_log
from benchlib.system.files import user_path

if TYPE_CHECKING:
    from benchlib.frames.results import Results

# Past this, the client cuts a project folder's name and adds a hash.
_MAX_NAME = 200


def load_logs_or_repository(
    path: Path, answer: Iterable[str], generated: Iterable[str], tree: Path | None = None
) -> "Results":
    """Loads the logs at a path; for a repository or a folder with no logs, its newest session."""
    path = user_path(path)
    if not path.is_dir() or is_run(path):
        return load(path, answer, generated, tree)
    if (path / ".git").exists() and (session := newest_session(path)):
        return load(session, answer, generated, tree)
    try:
        results = load(path, answer, generated, tree)
    except NothingToLoad as error:
        if session := newest_session(path):
            return load(session, answer, generated, tree)
        raise NothingToLoad(f"{error}; nor has {_projects()} a session of it") from None
    # A page such as docs/using-mcp.md is named like a scorecard.
    session = None if results.files else newest_session(path)
    return load(session, answer, generated, tree) if session else results


def newest_session(repository: Path) -> Path | None:
    """The most recently written session in which a model replied."""
    places = {str(repository.resolve()), os.path.abspath(repository)}  # noqa: PTH100 (links unresolved)
    patterns = {name if len(name) <= _MAX_NAME else f"{name[:_MAX_NAME]}-*" for name in map(_escaped, places)}
    files = [
        file for pattern in patterns for file in _projects().glob(f"{pattern}/*.jsonl") if file.is_file()
    ]
    for file in sorted(files, key=lambda file: file.stat().st_mtime, reverse=True):
        if file.name.startswith("agent-"):
            continue
        log = read_log(str(file))
        # /a/b-c and /a/b/c share a folder.
        if log.ending and (log.cwd is None or log.cwd in places):
            return file
    return None


def _projects() -> Path:
    return user_path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude") / "projects"


def _escaped(path: str) -> str:
    """The path as Claude Code names its folder: a dash for all but ASCII letters and digits."""
    return re.sub(r"[^A-Za-z0-9]", lambda found: "--" if ord(found[0]) > 0xFFFF else "-", path)
