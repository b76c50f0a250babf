"""Following a live session's logs: each new line is copied into the trial's folder, and parsed."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchlib.logs.claude_log import LogParser
from benchlib.logs.claude_records import Body, Record, decode_records, text_of, value_of
from benchlib.logs.events import MAIN, Call, Log, Message
from benchlib.logs.finding import SUBAGENTS
from benchlib.logs.json_rows import json_object
from benchlib.system.environment import scrub


class Retry(NamedTuple):
    """A request that failed, from its sending until the next try, on the monotonic clock."""

    start: float
    end: float
    status: int | None = None
    error: str = ""


class Failure(NamedTuple):
    """A message with which the client gave up on a request, or a reply that the output limit cut."""

    text: str
    is_cut: bool
    # The whole record, which says why.
    fields: dict[str, Any]


class SessionLogs:
    """Safe to use from several threads. The client writes its logs up to a tenth of a second late."""

    def __init__(self, projects: Path, copy: Path) -> None:
        self._projects = projects
        self._copy = copy
        self._lock = threading.RLock()
        self._copied: dict[Path, int] = defaultdict(int)
        self._parser = LogParser(Log(str(copy)), keep_text=True)
        # By thread, the purpose and time of the request that has had no reply yet.
        self._unanswered: dict[str, tuple[object, float]] = {}
        self.retries: list[Retry] = []
        self.failures: list[Failure] = []
        # The tools that the first request offered the model, if the client logs them.
        self.offered_tools: list[str] | None = None
        self.pending_servers: list[str] = []
        # Background subagents whose end the main thread has not been told of.
        self.unreported: set[str] = set()

    @property
    def version(self) -> str | None:
        return self._parser.log.client

    def messages(self) -> list[Message]:
        with self._lock:
            return list(self._parser.messages.values())

    def calls(self) -> list[Call]:
        with self._lock:
            return list(self._parser.calls.values())

    def replies(self, thread: str) -> int:
        return sum(message.thread == thread for message in self.messages())

    def saved_result(self, path: str) -> Path | None:
        """The file at `path`, if that is where this client saves a result that is too large to show."""
        file = Path(os.path.normpath(path))
        return file if file.is_relative_to(self._projects) and file.parent.name == "tool-results" else None

    def wait_until(self, is_logged: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.follow()
        while not is_logged() and time.monotonic() < deadline:
            time.sleep(0.01)
            self.follow()

    def follow(self) -> None:
        with self._lock:
            for project in self._projects.glob("*/"):
                for path in sorted([*project.glob("*.jsonl"), *project.glob(f"*/{SUBAGENTS}/**/*.json*")]):
                    self._follow_file(path, path.relative_to(project))

    def _follow_file(self, path: Path, name: Path) -> None:
        if path.suffix not in (".json", ".jsonl") or path.stat().st_size == self._copied[path]:
            return
        copy = self._copy / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".json":
            whole = path.read_bytes()
            copy.write_bytes(scrubbed(whole))
            self._copied[path] = len(whole)
            return
        with path.open("rb") as file:
            file.seek(self._copied[path])
            added = file.read()
        added = added[: added.rfind(b"\n") + 1]
        with copy.open("ab") as file:
            file.write(scrubbed(added))
        self._copied[path] += len(added)
        thread = path.stem.removeprefix("agent-") if SUBAGENTS in name.parts else MAIN
        for line in added.splitlines():
            records = decode_records(line, 1, [])
            self._parser.take(records)
            for record in records:
                self._note(thread, record, line)

    def _note(self, thread: str, record: Record, line: bytes) -> None:
        """Keeps what matters only while the session runs, and so is not the parser's concern."""
        if record.type == "assistant" and isinstance(record.message, Body):
            self._unanswered.pop(thread, None)
            # After a reply that was too long the client asks again, and no hook comes between.
            if (is_cut := record.message.stop_reason == "max_tokens") or record.is_api_error:
                self.failures.append(Failure(text_of(record.message), is_cut, json_object(line)))
        elif record.type == "api-request":
            # A subagent's log has no record of an error: the request just comes again.
            earlier, purpose = self._unanswered.get(thread), json_object(line).get("querySource")
            if earlier and earlier[0] == purpose:
                self.retries.append(Retry(earlier[1], _time(record)))
            self._unanswered[thread] = purpose, _time(record)
        elif record.type == "api-request-shape" and thread == MAIN and self.offered_tools is None:
            self.offered_tools = [tool["name"] for tool in json_object(line)["shape"].get("tools") or []]
        elif record.subtype == "api_error":
            error = json_object(line).get("error") or {}
            _, sent_at = self._unanswered.get(thread, (None, _time(record)))
            next_try = _time(record) + (record.retry_in_ms or 0) / 1000
            self.retries.append(Retry(sent_at, next_try, error.get("status"), str(error.get("message"))))
        elif record.attachment:
            self.pending_servers += value_of(record.attachment.pending_servers) or []
        details = value_of(record.result_details)
        if isinstance(details, dict) and details.get("status") == "async_launched":
            self.unreported.add(details.get("agentId", ""))
        if thread == MAIN and record.type in ("user", "attachment"):
            self.unreported = {
                agent for agent in self.unreported if f"<task-id>{agent}<".encode() not in line
            }


def scrubbed(data: bytes) -> bytes:
    return scrub(data.decode(errors="replace")).encode()


def _time(record: Record) -> float:
    """On the monotonic clock. A record is read as it is written, so no sleep of the machine lies between."""
    return time.monotonic() - (time.time() - record.timestamp.timestamp() if record.timestamp else 0)
