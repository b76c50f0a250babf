"""The formats of agents' logs. A new one needs its reader and an entry here."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from benchlib.parsers.transcripts import claude_code, codex, opencode
from benchlib.parsers.transcripts.events import Log

if TYPE_CHECKING:
    from benchlib.study.probing import Reader

ANY_LOG = "Claude Code log, Codex rollout or OpenCode database"


class LogFormat(NamedTuple):
    # Whether a file that begins with these bytes has this format.
    sniff: Callable[[bytes], bool]
    # From the file's name, its lines in blocks of UTF-8, whether to keep texts, and the preset's reader.
    read: Callable[[str, Iterable[bytes], bool, "Reader | None"], Log]
    # The subagents' files of a session's file, where only their contents say whose they are.
    subagent_files: Callable[[Path], list[str]] = lambda _: []


_FORMATS = (
    LogFormat(codex.is_rollout, codex.parse_rollout, codex.subagent_files),
    LogFormat(opencode.is_export, opencode.parse_session),
    # Last, because its logs begin in many ways.
    LogFormat(lambda _: True, claude_code.parse_log),
)


def format_of(head: bytes) -> LogFormat:
    return next(each for each in _FORMATS if each.sniff(head))
