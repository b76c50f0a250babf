"""Reads one of OpenCode's sessions, with its subagents, from its database or an export of its rows."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from benchlib.parsers.transcripts.events import MAIN, Call, Log, Message
from benchlib.parsers.transcripts.json_rows import (
    Json,
    finish,
    json_object,
    new_call,
    read_rows,
    set_result,
    token_counts,
)
from benchlib.parsers.transcripts.usage import Usage

if TYPE_CHECKING:
    from benchlib.study.probing import Reader

# OpenCode's tools, by the names that Claude Code gives them.
TOOLS = {
    "read": "Read", "grep": "Grep", "glob": "Glob", "list": "Glob", "bash": "Bash", "task": "Agent",
    "edit": "Edit", "write": "Write", "apply_patch": "Edit", "webfetch": "WebFetch", "websearch": "WebSearch",
}  # fmt: skip
# A server's tool is logged as `<server>_<tool>`, and these few of OpenCode's own look the same.
_SERVER_TOOL = re.compile(r"(?!plan_(?:enter|exit)$|(?:list|read)_mcp_resource)([^_]+)_(.+)")
_CUT = re.compile(r"\n\n\.\.\.(\d+) (bytes|lines) truncated\.\.\.\n\n")
_FAMILY = """
    WITH RECURSIVE family(id) AS (
        SELECT ? UNION SELECT session.id FROM session JOIN family ON session.parent_id = family.id
    )
    SELECT {columns} FROM {table} WHERE {key} IN family ORDER BY time_created, id
"""
_TABLES = {
    "session": ("id", "id, parent_id, directory, version, time_created"),
    "message": ("session_id", "id, session_id, data"),
    "part": ("session_id", "id, message_id, data"),
}


def sessions_of(database: Path) -> list[str]:
    """The ids of the sessions that are not subagents, oldest first."""
    with _opened(database) as connection:
        query = "SELECT id FROM session WHERE parent_id IS NULL ORDER BY time_created"
        return [row["id"] for row in connection.execute(query)]


def export_session(database: Path, session: str) -> bytes:
    """One line of JSON for each row. The database also holds logins, which are never read."""
    lines = []
    with _opened(database) as connection:
        for table, (key, columns) in _TABLES.items():
            for row in connection.execute(_FAMILY.format(columns=columns, table=table, key=key), [session]):
                fields = {"table": table, **row}
                if "data" in fields:
                    fields["data"] = msgspec.Raw(str(fields["data"]).replace("\n", " "))
                lines.append(fields)
    return msgspec.json.Encoder().encode_lines(lines)


@contextmanager
def _opened(database: Path) -> Iterator[sqlite3.Connection]:
    """Read-only, and as of one moment. A failure is an `OSError`, like that of any other file."""
    database = database.resolve()
    # With no write-ahead log, nobody has it open, and even a reader would leave one behind.
    mode = "mode=ro" if Path(f"{database}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?{mode}", uri=True, timeout=30)) as connection:
            connection.row_factory = sqlite3.Row
            connection.text_factory = lambda text: text.decode(errors="replace")
            connection.execute("BEGIN")
            yield connection
    except sqlite3.Error as error:
        raise OSError(None, f"it is damaged, or is not OpenCode's database ({error})") from error


def is_export(head: bytes) -> bool:
    return bool(re.match(rb'\s*\{\s*"table"\s*:\s*"session"', head))


def parse_session(file: str, blocks: Iterable[bytes], keep_text: bool, reader: "Reader | None") -> Log:
    parser = _Parser(Log(file, runner="opencode"), reader)
    read_rows(blocks, parser.log, parser.take)
    return finish(parser.close(), keep_text)


class _Parser:
    def __init__(self, log: Log, reader: "Reader | None") -> None:
        self.log, self.reader = log, reader
        # By message: a reply, or the thread of a prompt.
        self.replies: dict[str, Message] = {}
        self.prompted: dict[str, str] = {}
        self.has_content: set[str] = set()
        self.counted: set[str] = set()

    def take(self, row: Json) -> None:
        log = self.log
        if row["table"] == "session":
            if log.session is None:
                log.session, log.cwd = str(row["id"]), str(row["directory"])
                log.client = f"OpenCode {row['version']}"
            return
        data = row["data"] if isinstance(row["data"], dict) else json_object(row["data"])
        if row["table"] == "message":
            self._message(
                str(row["id"]), MAIN if row["session_id"] == log.session else row["session_id"], data
            )
        elif row["table"] == "part":
            self._part(row["message_id"], str(row["id"]), data)

    def close(self) -> Log:
        """OpenCode stores a reply before it asks for it, so one that never came is left out."""
        self.log.messages = [
            reply for reply in self.replies.values() if reply.output_known or reply.id in self.has_content
        ]
        return self.log

    def _message(self, message_id: str, thread: str, data: Json) -> None:
        log, began = self.log, data["time"]["created"] / 1000
        ended = (data["time"].get("completed") or data["time"]["created"]) / 1000
        if data["role"] == "user":
            self.prompted[message_id] = str(thread)
        else:
            usage = _usage(data.get("tokens") or {})
            reply = Message(message_id, str(thread), str(data["modelID"]), began, usage, usage != Usage())
            # A fork copies its original's messages under new ids.
            reply.fingerprint = f"opencode-{began}-{ended}-{usage.context}-{usage.output}"
            self.replies[message_id] = reply
        if thread == MAIN:
            log.ending = _ending(data)
            if data["role"] == "user" or not log.spans:
                log.spans.append([began, began])
            log.spans[-1][1] = max(log.spans[-1][1], ended)

    def _part(self, message_id: str, part_id: str, part: Json) -> None:
        reply = self.replies.get(message_id)
        if reply is None:
            if part["type"] == "text" and not part.get("synthetic"):
                self.log.prompts.setdefault(self.prompted[message_id], str(part["text"]))
        elif part["type"] == "step-finish":
            # A message has only the tokens of its last request, and each request has such a part.
            earlier = [reply.usage] if message_id in self.counted else []
            reply.usage = Usage.total([*earlier, _usage(part["tokens"])])
            self.counted.add(message_id)
            self.has_content.add(message_id)
        elif part["type"] == "text":
            reply.text = "\n\n".join(filter(None, (reply.text, part["text"])))
            self.has_content.add(message_id)
        elif part["type"] == "tool":
            self.log.calls.append(self._call(reply, part_id, part))
            self.has_content.add(message_id)

    def _call(self, reply: Message, part_id: str, part: Json) -> Call:
        """It is named after its part, because a local model may use one id for many calls."""
        state, tool = part["state"], str(part["tool"])
        times, details = state.get("time", {}), state.get("metadata") or {}
        if tool not in TOOLS and (found := _SERVER_TOOL.fullmatch(tool)):
            tool = f"mcp__{found[1]}__{found[2]}"
        arguments = dict(state.get("input") or {})
        if tool in TOOLS and "filePath" in arguments:
            arguments["file_path"] = arguments.pop("filePath")
        at = times["start"] / 1000 if "start" in times else reply.at
        call = new_call(part_id, reply.thread, TOOLS.get(tool, tool), arguments, at)
        call.message_id = reply.id
        if call.kind == "subagent" and "sessionId" in details:
            self.log.parents[details["sessionId"]] = call.id
        if state["status"] in ("completed", "error"):
            seen = str(state.get("output") or state.get("error") or "")
            set_result(call, seen, state["status"] == "error" or bool(details.get("exit")), self.reader)
            call.duration_s = (times["end"] - times["start"]) / 1000 if "end" in times else None
            # A read or a search is also "truncated" when it only stops at the limit that it was given.
            call.is_cut = "outputPath" in details
            if call.server:
                call.sent_chars = _size_before_cut(seen) if call.is_cut else len(seen)
        return call


def _usage(tokens: Json) -> Usage:
    """OpenCode leaves reasoning out of its output."""
    sent, written, reasoning = token_counts(tokens, "input", "output", "reasoning")
    return Usage(sent, written + reasoning, *token_counts(tokens.get("cache") or {}, "read", "write"))


def _ending(message: Json) -> tuple[str, str | None]:
    error, reason = message.get("error"), message.get("finish")
    if error and error["name"] != "MessageAbortedError":
        return "error", str(error.get("data", {}).get("message") or error["name"])[:300]
    if reason == "length":
        return "capped", "a reply reached the model's limit on output"
    if reason == "stop":
        return "ok", None
    if reason in (None, "tool-calls"):
        return "incomplete", "the log ends before the answer"
    return "error", f'the last reply ended as "{reason}", so it may have been cut off'


def _size_before_cut(seen: str) -> int | None:
    """Unknown where OpenCode says only how many lines it cut."""
    cut = _CUT.search(seen)
    return cut.start() + int(cut[1]) if cut and cut[2] == "bytes" else None
