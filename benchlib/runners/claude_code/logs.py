"""Following a live session's logs: each new line is copied into the trial's folder, and noted."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from benchlib.parsers.transcripts.events import MAIN
from benchlib.parsers.transcripts.prices import Prices
from benchlib.parsers.transcripts.usage import Usage
from benchlib.setup.environment import scrub

Record = dict[str, Any]


@dataclass
class Call:
    name: str
    result: str = ""


@dataclass(frozen=True)
class Retry:
    """A request that failed, from its sending to the moment of the next try, in seconds of the epoch."""

    status: int | None
    start: float
    end: float


class SessionLogs:
    """Safe to use from several threads. The client writes its logs up to a tenth of a second late."""

    def __init__(self, projects: Path, copy: Path) -> None:
        self._projects = projects
        self._copy = copy
        self._lock = threading.RLock()
        self._copied: dict[Path, int] = defaultdict(int)
        # By thread, the request that has had no reply yet.
        self._unanswered: dict[str, Record] = {}
        self._replies: dict[str, dict[str, tuple[str, Usage]]] = defaultdict(dict)
        self.calls: dict[str, Call] = {}
        self.retries: list[Retry] = []
        # The messages with which the client gave up on a request, or the model ran out of room.
        self.failures: list[Record] = []
        # What the first request offered the model, where the client logs it.
        self.offered_tools: list[str] | None = None
        self.pending_servers: list[str] = []
        # Background subagents whose end the main thread has not been told of.
        self.unreported: set[str] = set()
        self.version: str | None = None

    def replies(self, thread: str | None = None) -> int:
        with self._lock:
            return len(self._replies[thread]) if thread else sum(map(len, self._replies.values()))

    def costs(self, prices: Prices) -> list[tuple[str, float | None]]:
        """The model and the price of each reply."""
        with self._lock:
            replies = [reply for thread in self._replies.values() for reply in thread.values()]
        return [(model, prices.cost(model, usage)) for model, usage in replies]

    def wait_until(self, is_logged: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.follow()
        while not is_logged() and time.monotonic() < deadline:
            time.sleep(0.01)
            self.follow()

    def follow(self) -> None:
        with self._lock:
            for project in self._projects.glob("*/"):
                for path in sorted([*project.glob("*.jsonl"), *project.glob("*/subagents/**/*.json*")]):
                    self._follow_file(path, self._copy / path.relative_to(project))

    def _follow_file(self, path: Path, copy: Path) -> None:
        if path.suffix not in (".json", ".jsonl") or path.stat().st_size == self._copied[path]:
            return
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
        thread = (
            path.stem.removeprefix("agent-") if "subagents" in copy.parts[len(self._copy.parts) :] else MAIN
        )
        for line in added.splitlines():
            if record := read_record(line):
                self._note(thread, record)

    def _note(self, thread: str, record: Record) -> None:
        self.version = self.version or record.get("version")
        kind = record.get("type")
        if kind == "assistant":
            self._note_reply(thread, record)
        elif kind == "user":
            self._note_results(record)
        elif kind == "api-request":
            self._note_request(thread, record)
        elif kind == "api-request-shape" and thread == MAIN and self.offered_tools is None:
            self.offered_tools = [tool["name"] for tool in record["shape"].get("tools") or []]
        elif kind == "attachment":
            self.pending_servers += record["attachment"].get("pendingMcpServers") or []
        elif record.get("subtype") == "api_error":
            failed_at = _time(record)
            sent_at = _time(self._unanswered.get(thread, record))
            status = (record.get("error") or {}).get("status")
            self.retries.append(Retry(status, sent_at, failed_at + (record.get("retryInMs") or 0) / 1000))
        if self.unreported and thread == MAIN and kind in ("user", "attachment"):
            text = json.dumps(record)
            self.unreported = {agent for agent in self.unreported if f"<task-id>{agent}<" not in text}

    def _note_request(self, thread: str, record: Record) -> None:
        # A subagent's log has no record of an error: the request just comes again.
        earlier = self._unanswered.get(thread)
        if earlier and earlier.get("querySource") == record.get("querySource"):
            self.retries.append(Retry(None, _time(earlier), _time(record)))
        self._unanswered[thread] = record

    def _note_reply(self, thread: str, record: Record) -> None:
        self._unanswered.pop(thread, None)
        message = record["message"]
        # After a reply that was too long the client asks again, and no hook comes between.
        if record.get("isApiErrorMessage") or message.get("stop_reason") == "max_tokens":
            self.failures.append(record)
        if message["model"] != "<synthetic>":
            self._replies[thread][message["id"]] = (message["model"], Usage.from_api(message["usage"]))
            for block in message["content"]:
                if block["type"] == "tool_use":
                    self.calls.setdefault(block["id"], Call(block["name"]))

    def _note_results(self, record: Record) -> None:
        content = record["message"]["content"]
        for block in content if isinstance(content, list) else []:
            if call := self.calls.get(block.get("tool_use_id")):
                call.result = text_of(block.get("content"))
        details = record.get("toolUseResult")
        if isinstance(details, dict) and details.get("status") == "async_launched":
            self.unreported.add(details.get("agentId", ""))


def scrubbed(data: bytes) -> bytes:
    return scrub(data.decode(errors="replace")).encode()


def read_record(line: bytes) -> Record:
    """Empty for a line that is no record."""
    try:
        record = json.loads(line)
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def text_of(content: str | list[Record] | None) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content or [] if block.get("type") == "text")


def _time(record: Record) -> float:
    return datetime.fromisoformat(record["timestamp"]).timestamp()
