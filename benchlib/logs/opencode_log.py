"""Reads one of OpenCode's sessions, with its subagents, from the rows of its database."""

import re

from msgspec import Raw

from benchlib.logs.claude_records import Problem, value_of
from benchlib.logs.events import ANSWERED, MAIN, WORKING, Call, Log, Message, Outcome, Usage
from benchlib.logs.hidden_work import COMPACTION
from benchlib.logs.json_rows import Json, json_object, new_call, token_counts

# OpenCode's tools, by the names that Claude Code gives them.
TOOLS = {
    "read": "Read", "grep": "Grep", "glob": "Glob", "list": "Glob", "bash": "Bash", "task": "Agent",
    "edit": "Edit", "write": "Write", "apply_patch": "Edit", "webfetch": "WebFetch", "websearch": "WebSearch",
}  # fmt: skip
_TOOLS_OF_ANY_VERSION = TOOLS | {"shell": "Bash", "subagent": "Agent", "patch": "Edit"}
# A server's tool is logged as `<server>_<tool>`, and these few of OpenCode's own look the same.
_SERVER_TOOL = re.compile(r"(?!plan_(?:enter|exit)$|(?:list|read)_mcp_resource)([^_]+)_(.+)")
_SHARED_OUTPUT = Problem(
    None, "a script made several calls, and the log has only its output, which counts as one call's result"
)
_JSON_STRING = re.compile(r'"(?>(?:[^"\\\n]|\\.)*)"')
_FIRST_ROW = re.compile(rb'\s*\{\s*"table"\s*:\s*"session"')
_SAVED = "full output saved to"
_CUT = re.compile(r"\n\n\.\.\.(\d+) (bytes|lines) truncated\.\.\.\n\n")


def is_export(head: bytes) -> bool:
    return _FIRST_ROW.match(head) is not None


class SessionParser:
    def __init__(self, file: str) -> None:
        self.log = Log(file, runner="opencode")
        # By message: a reply, or the thread of a prompt.
        self.replies: dict[str, Message] = {}
        self.prompted: dict[str, str] = {}
        self.has_content: set[str] = set()
        self.counted: set[str] = set()
        # The id of each message in version 1's tables, and its thread, role and time. Version 2 copies them.
        self.migrated: set[str | tuple[str, str, float]] = set()

    def take(self, row: Json) -> None:
        log = self.log
        if row["table"] == "session":
            if log.session is None:
                log.session, log.cwd = str(row["id"]), str(row["directory"])
                log.client = f"OpenCode {row['version']}"
            return
        data = row["data"] if isinstance(row["data"], dict) else json_object(row["data"])
        if row["table"] == "part":
            self._part(row["message_id"], str(row["id"]), data)
            return
        message_id, thread = str(row["id"]), MAIN if row["session_id"] == log.session else row["session_id"]
        if row["table"] == "message":
            self._message(message_id, thread, data)
            self.migrated |= {message_id, (thread, data["role"], data["time"]["created"])}
        elif self.migrated.isdisjoint({message_id, (thread, row["type"], data["time"]["created"])}):
            self._whole_message(message_id, thread, row["type"], data)

    def close(self) -> None:
        """OpenCode stores a reply before it asks for it, so one that never came is left out."""
        self.log.messages = [
            reply for reply in self.replies.values() if reply.output_known or reply.id in self.has_content
        ]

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

    def _whole_message(self, message_id: str, thread: str, kind: str, data: Json) -> None:
        """Version 2 keeps a message's parts inside it."""
        if kind == "compaction":
            self.log.compactions.append((message_id, data["time"]["created"] / 1000))
            if not data.get("tokens"):
                return
            kind, thread = "assistant", COMPACTION
        if kind not in ("user", "assistant"):
            return
        self._message(message_id, thread, data | {"role": kind, "modelID": data.get("model", {}).get("id")})
        parts = (
            [{"type": "text", "text": data.get("text", "")}] if kind == "user" else data.get("content", [])
        )
        for number, part in enumerate(parts):
            tools = _tool_parts(part) if part["type"] == "tool" else [part]
            for place, each in enumerate(tools):
                self._part(message_id, f"{message_id}:{number}.{place}", each)
            if len(tools) > 1 and _SHARED_OUTPUT not in self.log.problems:
                self.log.problems.append(_SHARED_OUTPUT)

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
        arguments = dict(state.get("input") or {})
        if tool in _TOOLS_OF_ANY_VERSION:
            tool = _TOOLS_OF_ANY_VERSION[tool]
            for key in arguments.keys() & {"filePath", "path"} if tool in ("Read", "Edit", "Write") else ():
                arguments["file_path"] = arguments.pop(key)
        elif not tool.startswith("mcp__") and (found := _SERVER_TOOL.fullmatch(tool)):
            tool = f"mcp__{found[1]}__{found[2]}"
        at = times["start"] / 1000 if "start" in times else reply.at
        call = new_call(part_id, reply.thread, tool, arguments, at)
        call.message_id = reply.id
        if call.kind == "subagent" and (child := details.get("sessionId") or details.get("sessionID")):
            self.log.parents[child] = call.id
        if state["status"] in ("completed", "error"):
            seen = str(state.get("output") or state.get("error") or "")
            call.result, call.result_chars = seen, len(seen)
            call.is_error = state["status"] == "error" or bool(details.get("exit"))
            call.duration_s = (times["end"] - times["start"]) / 1000 if "end" in times else None
            # A read or a search is also "truncated" when it only stops at the limit that it was given.
            call.is_cut = "outputPath" in details or (
                bool(details.get("truncated")) and _SAVED in seen[-500:]
            )
            if call.server and "toolCalls" not in details:
                call.sent_chars = _size_before_cut(seen) if call.is_cut else len(seen)
        return call


def _tool_parts(item: Json) -> list[Json]:
    """One of version 2's calls, as version 1's parts. A script gives way to its calls of servers."""
    state, times = item["state"], item.get("time", {})
    details = state.get("metadata") or {}
    printed = [part.get("text", "") for part in state.get("content", [])]
    own = {
        "status": state["status"],
        # It is text while it is being written.
        "input": state["input"] if isinstance(state["input"], dict) else {},
        "output": "\n".join(printed) or state.get("error", {}).get("message"),
        "metadata": details,
        "time": {"start": times.get("ran") or times["created"]},
    }
    if "completed" in times:
        own["time"]["end"] = times["completed"]
    # The scripts' other namespace holds OpenCode's own tools.
    made = [call for call in details.get("toolCalls", []) if re.match(r"(?!opencode\.).+\.", call["tool"])]
    if not made:
        return [{"type": "tool", "tool": item["name"], "state": own}]
    # The output goes to the first call that worked, and the others that worked have no known result.
    first = next((call for call in made if call["status"] == "completed"), made[0])
    parts = []
    for call in made:
        if call is first:
            its = own | {"status": call["status"], "output": _readable(own["output"] or "")}
        else:
            its = {"status": "error" if call["status"] == "error" else "unknown"}
        tool = "mcp__" + call["tool"].replace(".", "__", 1)
        parts.append({"type": "tool", "tool": tool, "state": its | {"input": call.get("input")}})
    return parts


def _readable(printed: str) -> str:
    """A script's value is shown as JSON unless it is text. The responses are then the strings in it."""
    if not printed.startswith(("[\n", "{\n")):
        return printed
    return "\n".join(str(value_of(Raw(text))) for text in _JSON_STRING.findall(printed))


def _usage(tokens: Json) -> Usage:
    """OpenCode leaves reasoning out of its output."""
    sent, written, reasoning = token_counts(tokens, "input", "output", "reasoning")
    return Usage(sent, written + reasoning, *token_counts(tokens.get("cache") or {}, "read", "write"))


def _ending(message: Json) -> Outcome:
    error, reason = message.get("error"), message.get("finish")
    # Version 1 gives an error a name and data, and version 2 a type.
    if error and (name := error.get("name") or error["type"]) not in ("MessageAbortedError", "aborted"):
        return "error", str(error.get("data", error).get("message") or name)[:300]
    if reason == "length":
        return "capped", "a reply reached the model's limit on output"
    if reason == "stop":
        return ANSWERED
    if error or reason in (None, "tool-calls"):
        return WORKING
    return "error", f'the last reply ended as "{reason}", so it may have been cut off'


def _size_before_cut(seen: str) -> int | None:
    """Unknown where OpenCode says only how many lines it cut."""
    cut = _CUT.search(seen)
    return cut.start() + int(cut[1]) if cut and cut[2] == "bytes" else None
