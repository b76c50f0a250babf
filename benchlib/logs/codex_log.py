"""Reads one of Codex's rollouts: the log of one thread, which is a session or a subagent."""

import json
import re
import shlex
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import Any

from benchlib.logs.call_kinds import SHELL
from benchlib.logs.claude_records import Problem
from benchlib.logs.events import ANSWERED, MAIN, WORKING, Call, Log, Message, Outcome, Usage
from benchlib.logs.json_rows import Json, json_object, new_call, token_counts
from benchlib.logs.log_bytes import is_json_lines, open_log

_TOOLS = {"apply_patch": "Edit", "spawn_agent": "Agent", "web_search": "WebSearch"}
_SHELLS = ("exec_command", "shell", "shell_command", "local_shell")
# In code mode the model writes JavaScript for `exec`, and collects the rest of a long run with `wait`.
_SCRIPTS = ("exec", "wait")
_COUNTS = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
# The price table's names for tiers of service. Any other tier keeps its own name.
_TIERS = {"priority": "fast", "default": None, "auto": None, "standard": None}
# In the `legacy` mode of history, these events stand for the items that `item_completed` holds otherwise.
_ITEM_OF_EVENT = {
    "mcp_tool_call_end": "McpToolCall",
    "exec_command_end": "CommandExecution",
    "patch_apply_end": "FileChange",
}
# What Codex puts before a result: a script's state, the time taken, an exit code.
_PREAMBLE = re.compile(r"\A(?:[^\n]{0,80}\n){0,3}Wall time[^\n]*\n(?:[^\n]{0,80}\n){0,3}?Output:\n?")
_FAILED = re.compile(r"^(Script failed|unsupported call|(Process exited with code|Exit code:) [1-9])", re.M)
_CUT = re.compile(r"…\d+ (?:chars|tokens) truncated…")
_CUT_IN_LOG = re.compile(r"\ATruncated tool output:\n(.*)…(\d+) chars truncated…(.*)", re.S)
_ESCAPE = re.compile(r'\\([nrt"\\])')


def is_rollout(head: bytes) -> bool:
    first_row = BytesIO(head.lstrip()).readline()
    return b"session_meta" in first_row and bool(re.search(rb'"type"\s*:\s*"session_meta"', first_row))


def subagent_files(rollout: Path) -> list[str]:
    """They lie beside it, or in the folder of a later day."""
    year, month, day = ("", "", "", *rollout.parent.parts)[-3:]
    is_dated = re.fullmatch(r"\d{8}", year + month + day)
    nearby = rollout.parents[3].glob("*/*/*/*") if is_dated else rollout.parent.glob("*")
    later = sorted(file for file in nearby if file.parent >= rollout.parent and is_json_lines(str(file)))
    ids = {file: _thread_and_parent(file) for file in later}
    family = {rollout: _thread_and_parent(rollout)[0]}
    while children := {
        file: thread
        for file, (thread, parent) in ids.items()
        if parent and parent in family.values() and file not in family
    }:
        family |= children
    return [str(file) for file in family if file != rollout]


def is_subagent(file: Path) -> bool:
    return _thread_and_parent(file)[1] is not None


def _thread_and_parent(file: Path) -> tuple[str | None, str | None]:
    try:
        with open_log(str(file)) as opened:
            meta = json_object(opened.readline(2**20).removeprefix(b"\xef\xbb\xbf"))["payload"]
        return meta["id"], _parent(meta)
    except (OSError, AttributeError, LookupError, TypeError, ValueError):
        return None, None


def _parent(meta: Json) -> str | None:
    """The thread that started this one as its subagent. Older versions name it only under `source`."""
    found: Any = meta
    for key in ("source", "subagent", "thread_spawn", "parent_thread_id"):
        found = found.get(key) if isinstance(found, dict) else None
    return _optional_text(meta.get("parent_thread_id") or found)


class RolloutParser:
    def __init__(self, file: str) -> None:
        self.log = Log(file, runner="codex")
        self.thread = MAIN
        self.model: object = None
        self.tier: str | None = None
        self.first_own_row = 0
        self.is_fork = False
        self.at: float | None = None
        # What the model has written since the last count of tokens, which closes a reply.
        self.texts: list[str] = []
        self.unassigned: list[Call] = []
        self.calls: dict[str, Call] = {}
        # The calls that have no result yet, by the id that the model gave them.
        self.awaited: dict[str | None, Call] = {}
        # The latest script, and the calls that scripts have made whose output is not yet logged.
        self.script: Call | None = None
        self.nested: list[Call] = []
        self.ended_scripts: list[Call] = []
        self.scripts_ran_commands = self.logs_commands = False
        # By call: the whole result, of which the model may have seen less.
        self.sent: dict[str, str] = {}
        self.has_usage_records = False
        # Versions of 2025 log a reply's tokens before its content. This reply still lacks the latter.
        self.counted_early: Message | None = None
        self.running_total: list[int] | None = None

    def take(self, row: Json) -> None:
        kind, payload = row["type"], row["payload"]
        self.at = datetime.fromisoformat(row["timestamp"]).timestamp() if "timestamp" in row else None
        if kind == "session_meta":
            if self.log.thread_id is None:
                self._identify(payload)
        elif row.get("ordinal", self.first_own_row) < self.first_own_row:
            return
        elif kind in ("turn_context", "compacted"):
            self.counted_early = None
            self._note_settings(payload)
        elif kind == "token_usage_record":
            self._usage_record(payload)
        elif kind == "response_item":
            self._model_item(payload)
            if self.counted_early:
                self._fill(self.counted_early)
        elif kind == "event_msg":
            self._event(payload)

    def close(self) -> None:
        if self.texts or self.unassigned:
            self._close_reply(f"{self.log.thread_id}:unfinished", None)
        if self.scripts_ran_commands and not self.logs_commands:
            doubt = "the rollout lacks the commands that scripts ran, so reads and searches may be too low"
            self.log.problems.append(Problem(None, doubt))
        self.log.calls = list(self.calls.values())

    def _identify(self, meta: Json) -> None:
        """Only the first such row is the thread's own. A fork goes on with a copy of its parent's."""
        log, parent = self.log, _parent(meta)
        log.thread_id, log.created_at = str(meta["id"]), self.at
        log.session = str((meta.get("session_id") or parent) if parent else meta["id"])
        log.cwd = _optional_text(meta.get("cwd"))
        log.client = f"Codex {meta.get('cli_version') or ''}".strip()
        self.thread = log.thread_id if parent else MAIN
        self.first_own_row = int(meta.get("subagent_history_start_ordinal") or 0)
        if not (self.first_own_row or meta.get("history_base")):
            log.copied_from = _optional_text(meta.get("forked_from_id"))
        self.is_fork = bool(meta.get("forked_from_id") or parent)

    def _note_settings(self, settings: Json) -> None:
        self.model = settings.get("model") or self.model
        if tier := _optional_text(settings.get("service_tier")):
            self.tier = _TIERS.get(tier, tier)

    def _usage_record(self, record: Json) -> None:
        if self.is_fork and not self.has_usage_records and not self.log.copied_from:
            # Any count before this was the parent's running total.
            self.log.messages.clear()
        self.has_usage_records = True
        self._note_settings(record)
        counts = token_counts(record["usage"], *_COUNTS)
        self._close_reply(self._unique(record.get("response_id")), counts)

    def _running_total(self, info: Json) -> None:
        """Older versions log only a running total, often twice. A fork's may start at its parent's."""
        total, before = token_counts(info["total_token_usage"], *_COUNTS), self.running_total
        counts = [now - then for now, then in zip(total, before or [0] * len(total), strict=True)]
        if min(counts) < 0 or (before is None and self.is_fork):
            counts = token_counts(info.get("last_token_usage") or info["total_token_usage"], *_COUNTS)
        self.running_total = total
        if any(counts):
            is_early = not (self.texts or self.unassigned)
            self._close_reply(f"{self.log.thread_id}:{'-'.join(map(str, total))}", counts)
            self.counted_early = self.log.messages[-1] if is_early else None

    def _close_reply(self, reply_id: str, counts: list[int] | None) -> None:
        # Codex counts cached tokens inside its input.
        sent, cached, cache_write, output = counts or (0, 0, 0, 0)
        usage = Usage(max(sent - cached - cache_write, 0), output, cached, cache_write)
        message = Message(reply_id, self.thread, _optional_text(self.model), self.at, usage, bool(counts))
        message.tier = self.tier
        self.log.messages.append(message)
        self._fill(message)
        self._note_work()

    def _fill(self, reply: Message) -> None:
        reply.text = "\n\n".join(filter(None, (reply.text, *self.texts)))
        for call in self.unassigned:
            call.message_id = reply.id
        self.texts, self.unassigned = [], []

    def _model_item(self, item: Json) -> None:
        kind = item["type"]
        if kind == "message" and item["role"] == "assistant":
            self.texts.append(_text(item["content"]))
            self._note_work(ANSWERED)
        elif kind == "agent_message" and self.thread != MAIN:
            self.log.prompts.setdefault(self.thread, _text(item["content"]))
        elif kind.endswith("_call"):
            call_id = item.get("call_id") or item.get("id")
            call = new_call(self._unique(call_id), self.thread, *_tool_and_arguments(item), self.at)
            self.calls[call.id] = self.awaited[call_id] = call
            self.unassigned.append(call)
            self.script = call if call.tool in _SCRIPTS else self.script
            self._note_work(WORKING)
        elif kind.endswith("_output") and item.get("call_id") in self.awaited:
            output = json.dumps(item["tools"]) if "tools" in item else _text(item.get("output"))
            self._output(self.awaited.pop(item.get("call_id")), output)
            self._note_work()

    def _event(self, event: Json) -> None:
        kind, item = event["type"], event.get("item") or {}
        if kind == "token_count" and event.get("info") and not self.has_usage_records:
            self._running_total(event["info"])
        elif kind == "task_started":
            # A turn that was interrupted leaves calls that will never get a result.
            self.awaited.clear()
        elif kind == "user_message" or item.get("type") == "UserMessage":
            self.log.prompts.setdefault(self.thread, _text(event.get("message") or item.get("content")))
            if self.thread == MAIN and self.at:
                self.log.spans.append([self.at, self.at])
            self._note_work(WORKING)
        elif kind == "item_completed":
            self._completed(item, event.get("started_at_ms"), event.get("completed_at_ms"))
        elif kind in _ITEM_OF_EVENT:
            took, ended_ms = event.get("duration") or {}, self.at and self.at * 1000
            took_ms = took.get("secs", 0) * 1000 + took.get("nanos", 0) / 1e6
            self._completed(_as_item(event), ended_ms and ended_ms - took_ms, ended_ms)
        elif kind == "thread_settings_applied":
            # These are all of the settings, so a tier that they lack has ended.
            self.tier = None
            self._note_settings(event["thread_settings"])
        elif kind == "task_complete" and event.get("error"):
            self._note_work(("error", str(event["error"]["message"])[:300]))

    def _completed(self, item: Json, began_ms: float | None, ended_ms: float | None) -> None:
        """Codex's own account of a call. For a call that a script made, there is no other."""
        direct = self.awaited.get(item.get("id"))
        if not direct and item.get("id") in self.calls:
            return
        if direct and direct.kind == "subagent":
            for child in item.get("receiver_thread_ids") or [item.get("agent_thread_id", "")]:
                self.log.parents[child] = direct.id
        if item["type"] == "McpToolCall":
            tool, arguments = f"mcp__{item['server']}__{item['tool']}", item.get("arguments") or {}
            # These are Codex's own tools, though it logs them as a server's.
            tool = item["tool"] if re.match("(list|read)_mcp_resource", item["tool"]) else tool
            sent = _text(
                (item.get("result") or {}).get("content") or (item.get("error") or {}).get("message")
            )
        elif item["type"] == "CommandExecution":
            tool, arguments = SHELL, {"command": _command(item["command"])}
            sent, self.logs_commands = _text(item.get("aggregated_output")), True
        elif item["type"] == "FileChange":
            tool, arguments, sent = "Edit", {}, ""
        else:
            return
        call = new_call(
            item["id"], self.thread, tool, dict(arguments), began_ms / 1000 if began_ms else self.at
        )
        if direct:
            # Only this row spells the server's name as it was configured.
            direct.tool, direct.server, call = call.tool, call.server, direct
        elif self.script and call.id.startswith("exec-"):
            self.calls[call.id], call.message_id = call, self.script.message_id
            self.nested.append(call)
            self.unassigned += [] if call.message_id else [call]
        self.sent[call.id], call.is_error = sent, item.get("status") != "completed"
        call.duration_s = (ended_ms - began_ms) / 1000 if began_ms and ended_ms else None
        if call.server:
            cut = _CUT_IN_LOG.match(sent)
            call.sent_chars = len(cut[1]) + int(cut[2]) + len(cut[3]) if cut else len(sent)

    def _output(self, call: Call, output: str) -> None:
        shown = _PREAMBLE.sub("", output)
        is_error = bool(_FAILED.search(output[: len(output) - len(shown)] or output[:20]))
        is_as_sent = self.sent.pop(call.id, None) == shown
        self._show(call, shown if is_as_sent or not call.server else _readable(shown), shown, is_error)
        if call.duration_s is None and self.at and call.at:
            call.duration_s = max(self.at - call.at, 0)
        if call.tool in _SCRIPTS:
            self.scripts_ran_commands |= not is_error and "tools.exec_command(" in str(call.input)
            self.ended_scripts.append(call)
            if not any(other.tool in _SCRIPTS for other in self.awaited.values()):
                self._replace_scripts()

    def _replace_scripts(self) -> None:
        """Counts the calls of a reply's scripts in their place. The log does not say which made which."""
        shown = "\n".join(script.result or "" for script in self.ended_scripts)
        printed, is_alone = _readable(shown), len(self.nested) == len(self.ended_scripts) == 1
        for call in self.nested:
            sent = self.sent.pop(call.id)
            seen = (
                sent if sent in shown or sent in printed else printed if is_alone else _among(sent, printed)
            )
            self._show(call, seen, shown if is_alone else seen, False)
            call.is_cut = seen != sent and bool(_CUT.search(shown))
        for script in self.ended_scripts[: len(self.nested)]:
            del self.calls[script.id]
        self.nested, self.ended_scripts = [], []

    def _show(self, call: Call, seen: str, as_shown: str, is_error: bool) -> None:
        """Codex's own account of whether the call failed comes first."""
        call.result, call.is_error = seen, is_error if call.is_error is None else call.is_error
        call.result_chars, call.is_cut = len(as_shown), bool(_CUT.search(as_shown))

    def _unique(self, given: object) -> str:
        """The API's ids are long and never repeat. A local server's may."""
        if isinstance(given, str) and len(given) >= 20:
            return given
        return f"{self.log.thread_id}:{len(self.log.messages)}.{len(self.calls)}-{given}"

    def _note_work(self, ending: Outcome | None = None) -> None:
        if self.thread != MAIN:
            return
        self.log.ending = ending or self.log.ending
        if self.log.spans and self.at:
            self.log.spans[-1][1] = max(self.log.spans[-1][1], self.at)


def _as_item(event: Json) -> Json:
    """An MCP call's result is `{"Ok": response}`, or `{"Err": text}` where the server gave none."""
    result = event.get("result") or {}
    response = result.get("Ok") or {}
    has_failed = "Err" in result or response.get("isError") or event.get("exit_code")
    return {
        **event,
        **event.get("invocation", {}),
        "type": _ITEM_OF_EVENT[event["type"]],
        "id": event["call_id"],
        "status": "failed" if has_failed or event.get("success") is False else "completed",
        "result": response,
        "error": {"message": result.get("Err")},
    }


def _tool_and_arguments(item: Json) -> tuple[str, Json]:
    name = str(item.get("name") or item["type"].removesuffix("_call"))
    given = item.get("arguments") or item.get("action") or {"input": item.get("input")}
    try:
        arguments = given if isinstance(given, dict) else json_object(given)
    except ValueError:
        arguments = {"input": given}
    if name in _SHELLS:
        return SHELL, {"command": _command(arguments.get("cmd") or arguments.get("command") or "")}
    if (namespace := item.get("namespace") or "").startswith("mcp__"):
        return f"{namespace.removesuffix('__')}__{name}", arguments
    return _TOOLS.get(name, name), arguments


def _command(command: str | list[str]) -> str:
    """Without the `bash -c` that Codex puts around it."""
    if isinstance(command, str):
        return command
    return command[2] if len(command) == 3 and command[1] in ("-c", "-lc") else shlex.join(command)


def _text(content: Any) -> str:
    if isinstance(content, list):
        texts = [str(part["text"]) for part in content if "text" in part]
        return "".join(text if text.endswith("\n") else f"{text}\n" for text in texts[:-1]) + "".join(
            texts[-1:]
        )
    return str(content or "")


def _optional_text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _readable(printed: str) -> str:
    """A result that was printed as JSON holds the same text, escaped. It may be cut, so it is not parsed."""

    def unescaped(line: re.Match[str]) -> str:
        opened = re.sub(r'"(text|output)":"', "\n", line[0])
        return _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), opened)

    return re.sub(r'^\[?\{".*', unescaped, printed, flags=re.M)


def _among(sent: str, printed: str) -> str:
    """The lines of one call's result that a script printed, when it made several calls."""
    lines = set(printed.splitlines())
    return "\n".join(line for line in sent.splitlines() if line in lines).strip("\n")
