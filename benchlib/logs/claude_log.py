"""Reads one Claude Code log, a stream or a session, from client 1.0 on."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Raw, json

from benchlib.logs.call_kinds import as_in_tools, kind_of, split_tool
from benchlib.logs.claude_records import (
    ApiUsage,
    Attachment,
    Block,
    Body,
    ModelUsage,
    Part,
    Problem,
    Record,
    decode_records,
    subagent_record,
    subagent_started,
    text_of,
    texts_in,
    value_of,
)
from benchlib.logs.events import ANSWERED, INSTRUCTIONS, MAIN, WORKING, Call, Log, Message, Result, Usage
from benchlib.matching.envelope import read_sections

_DEFINING_ATTACHMENTS = ("deferred_tools_delta", "prompt_snapshot", "mcp_instructions_delta")
# All that a server offers until the user has signed in to it.
_SIGN_IN_TOOLS = ("authenticate", "complete_authentication")
MAX_PROBLEMS = 1000
# A file that shows no record by here is given up, so that a large one of another kind is refused quickly.
MAX_PREAMBLE_BYTES = 8 * 2**20

_FAR_FUTURE = 1e11
_NOTIFICATION = "<task-notification>"
# How a command for the client or the shell, and its output, are logged.
_COMMAND = ("<command-", "<local-command-", "<bash-")
# The two things that the client shows the model in place of a result that is too large.
_PREVIEW, _TOO_LARGE = "<persisted-output>", "exceeds maximum allowed tokens"
_ALLOWED_BY_A_PERSON = re.compile(rb'"source"\s*:\s*"user')
_REFUSED_BY_A_PERSON = "The user doesn't want to proceed"
_FILE_TOOLS = frozenset({"Read", "Edit", "MultiEdit", "Write", "NotebookEdit"})
_SLOWEST_FILE_TOOL_S = 5
# Their result is a person's answer.
_ASKING_TOOLS = frozenset({"AskUserQuestion", "ExitPlanMode"})
# The starts of user messages that the client wrote itself.
_NOT_TYPED = (_NOTIFICATION, "<local-command-", "<bash-std", "This session is being continued from")


def parse_log(file: str, blocks: Iterable[bytes], keep_text: bool = False) -> Log:
    """`blocks` are whole lines of UTF-8."""
    parser = LogParser(Log(file), keep_text)
    log = parser.log
    first_line, size, previous = 1, 0, b""
    for block in blocks:
        if size > MAX_PREAMBLE_BYTES and not log.recognised:
            break
        first_line += previous.count(b"\n")
        parser.take(decode_records(block, first_line, log.problems))
        log.has_content = log.has_content or bool(block and not block.isspace())
        size, previous = size + len(block), block
        if len(log.problems) > MAX_PROBLEMS:
            log.problems[MAX_PROBLEMS:] = [
                Problem(None, f"only the first {MAX_PROBLEMS} skipped lines are listed")
            ]
    return parser.finish()


class LogParser:
    """Takes a log's records in order, any number at a time."""

    def __init__(self, log: Log, keep_text: bool) -> None:
        self.log = log
        self.keep_text = keep_text
        self.messages: dict[str, Message] = {}
        self.calls: dict[str | None, Call] = {}
        self.early_results: list[tuple[Block, Record, float | None]] = []
        # Most lines repeat the usage of the line before.
        self.last_message: Message | None = None
        self.last_usage: ApiUsage | None = None
        # A subagent's thread: by its records' uuids (client 1.0), or by the call that started it (streams).
        self.threads: dict[str | None, str] = {}
        self.prompted_at: float | None = None
        self.previous_at = 0.0
        self.progress: LogParser | None = None
        # In a resumed stream, the earlier invocations' tokens and cost, with which its totals begin.
        self.inherited: tuple[dict[str, Usage], float] = ({}, 0)

    def take(self, records: list[Record]) -> None:
        log, spans = self.log, self.log.spans
        for record in records:
            kind, body = record.type, record.message
            if (kind == "assistant" or kind == "user") and isinstance(body, Body):
                if record.session != log.session or log.client is None or not log.recognised:
                    self._identify(record)
                thread = self._thread(record) if record.is_sidechain or record.parent_tool_use_id else MAIN
                at = record.timestamp.timestamp() if record.timestamp else None
                if at is not None and not 0 < at < _FAR_FUTURE:
                    at = None
                if kind == "assistant":
                    is_work = self._assistant(record, body, thread, at)
                else:
                    is_work = self._user(record, body, thread, at)
                self.previous_at = at or self.previous_at
                if not is_work or thread != MAIN or at is None:
                    continue
                # A prompt begins a stretch of work, and anything later lengthens it.
                if self.prompted_at is not None or not spans:
                    spans.append([min(at, self.prompted_at or at), at])
                    self.prompted_at = None
                elif at > spans[-1][1]:
                    spans[-1][1] = at
            else:
                self._other(record)

    def finish(self) -> Log:
        for block, record, at in self.early_results:
            if call := self.calls.get(block.tool_use_id):
                self._answer(call, block, record, at)
        self.log.messages = list(self.messages.values())
        self.log.calls = list(self.calls.values())
        self.log.progress = self.progress.finish() if self.progress else None
        return self.log

    def _identify(self, record: Record) -> None:
        log = self.log
        log.recognised = True
        # The last id is the file's own: a resumed session begins with another's records.
        log.session = record.session or record.stream_session or log.session
        log.cwd = log.cwd or record.cwd
        log.client = log.client or record.version or record.claude_code_version
        if record.stream_session and not record.session:
            log.is_stream = True

    def _thread(self, record: Record) -> str:
        if record.parent_tool_use_id:
            thread = self.threads.get(record.parent_tool_use_id, record.parent_tool_use_id)
            self.log.parents[thread] = record.parent_tool_use_id
            return thread
        if not record.is_sidechain:
            return MAIN
        if record.agent:
            return record.agent
        thread = self.threads.get(record.parent) or record.uuid or "subagent"
        if record.uuid:
            self.threads[record.uuid] = thread
        return thread

    def _assistant(self, record: Record, body: Body, thread: str, at: float | None) -> bool:
        """Like `_user`, it returns whether the record is part of the agent's work."""
        if body.model == "<synthetic>":
            if record.is_api_error and thread == MAIN:
                self.log.ending = ("error", text_of(body)[:300] or "the API failed")
            return bool(record.is_api_error)
        message_id = body.id or record.uuid or f"{self.log.file}:{len(self.messages)}"
        ending, written, usage = ANSWERED, 0, body.usage
        for block in body.content if isinstance(body.content, list) else ():
            written += len(block.text) + len(block.input)
            if block.type == "tool_use":
                self._call(block, record, thread, message_id, at)
                ending = WORKING
        if thread == MAIN:
            self.log.ending = ending
        if body.model == "<replay>":
            return True
        message = self.messages.get(message_id)
        is_repeated = message is self.last_message and usage == self.last_usage
        if message is None:
            is_repeated, known = False, usage is not None and not self.log.is_stream
            message = Message(message_id, thread, body.model, at, _usage(usage), known)
            self.messages[message_id] = message
            self.log.client_totals = None
            if usage and (usage.input_tokens is None or usage.output_tokens is None):
                doubt = f"message {message_id} lacks a token count, so tokens and cost may be too low"
                self.log.problems.append(Problem(None, doubt))
        elif not is_repeated:
            message.usage.raise_to(_usage(usage))
        self.last_message, self.last_usage = message, usage
        if usage and not is_repeated and (usage.iterations or usage.speed == "fast"):
            self._usage_details(message, usage)
        message.written_bytes += written
        if self.keep_text and (text := text_of(body)) not in message.text:
            message.text = f"{message.text}\n\n{text}" if message.text else text
        return True

    def _usage_details(self, message: Message, usage: ApiUsage) -> None:
        """The request of an advisor or a compaction is not in these counts, so it becomes a message."""
        if usage.speed == "fast":
            message.tier = "fast"
        requests = usage.iterations or ()
        if len(requests) == 1 and requests[0].type == "message":
            return
        for number, request in enumerate(requests):
            counts = _usage(request)
            if request.type in (None, "message", "fallback_message"):
                message.final_context = counts.context + counts.output
            else:
                key, thread = f"{message.id}:{number}", str(request.type).removesuffix("_message")
                self.messages[key] = Message(key, thread, request.model or message.model, message.at, counts)

    def _call(self, block: Block, record: Record, thread: str, message_id: str, at: float | None) -> None:
        call_id = block.id or f"{message_id}:{len(self.calls)}"
        if call_id in self.calls:
            return
        tool = block.name or ""
        kind = kind_of(tool, block.input)
        server = split_tool(tool)[0] if kind == "server" else None
        call = Call(call_id, thread, message_id, tool, server, kind, at, record.question)
        self.calls[call_id] = call
        if self.keep_text and isinstance(arguments := value_of(block.input), dict):
            call.input = arguments

    def _user(self, record: Record, body: Body, thread: str, at: float | None) -> bool:
        has_results = False
        for block in body.content if isinstance(body.content, list) else ():
            if block.type == "tool_result":
                has_results = True
                if call := self.calls.get(block.tool_use_id):
                    self._answer(call, block, record, at)
                else:
                    self.early_results.append((block, record, at))
        if not has_results and not record.is_meta:
            if self.keep_text and self._awaits_prompt(thread):
                self.log.prompts[thread] = text_of(body)
            elif self.keep_text and thread == MAIN and not text_of(body).startswith(_NOT_TYPED):
                before = next((m.id for m in reversed(self.messages.values()) if m.thread == MAIN), "")
                self.log.later_prompts.append((before, text_of(body)))
            if thread == MAIN and not (
                isinstance(body.content, str) and body.content.startswith(_NOTIFICATION)
            ):
                self.prompted_at = at
        return has_results

    def _awaits_prompt(self, thread: str) -> bool:
        """A command such as `/clear` is the prompt only if the model replies to it."""
        first = self.log.prompts.get(thread)
        return first is None or (not self.messages and first.startswith(_COMMAND))

    def _answer(self, call: Call, block: Block, record: Record, at: float | None) -> None:
        if isinstance(text := block.content, str):
            call.result_chars = len(text)
        else:
            texts = list(texts_in(block.content))
            text, call.result_chars = "\n".join(texts), sum(map(len, texts))
            if call.tool == "ToolSearch" and isinstance(block.content, list):
                call.loaded_tools = tuple(
                    p.tool_name for p in block.content if isinstance(p, Part) and p.tool_name
                )
        call.is_error = block.is_error or False
        if record.call_ms is not None:
            call.duration_s = record.call_ms / 1000
        elif at is not None and call.at is not None and at >= call.at:
            call.duration_s = at - call.at
        # Most calls are quick and allowed by a rule, and need no closer look.
        may_have_waited = record.permission or call.is_error or call.tool in _ASKING_TOOLS
        if at and call.at and (may_have_waited or at - call.at > _SLOWEST_FILE_TOOL_S):
            self._note_wait(call, record, text, call.at, at)
        call.is_cut = text.startswith(_PREVIEW)
        if call.server and not call.is_error and _TOO_LARGE in text[:300]:
            # Source may hold those words too.
            call.is_cut |= not read_sections(text)
        if self.keep_text:
            call.result = text
        if call.kind == "subagent" and (subagent := subagent_started(record)):
            self.log.parents[subagent] = call.id

    def _note_wait(self, call: Call, record: Record, text: str, began: float, ended: float) -> None:
        # Until the record before this one, the model was still writing or another call was running.
        since = max(began, self.previous_at)
        if call.tool in _ASKING_TOOLS:
            self.log.waits_for_a_person.append((since, ended))
        elif _waited_for_permission(call, record, text, ended - since):
            self.log.waits_for_a_person.append((since, ended))
            # How long the tool itself took is not logged.
            call.duration_s = None

    def _other(self, record: Record) -> None:
        log = self.log
        # Any record may be a link in the chain by which client 1.0 tells its subagents apart.
        is_main = not (record.is_sidechain or record.parent_tool_use_id) or self._thread(record) == MAIN
        if record.attachment:
            if record.attachment.type == "max_turns_reached" and is_main:
                log.ending = ("capped", "ran out of turns")
            elif record.attachment.type in _DEFINING_ATTACHMENTS:
                _note_definitions(log, record.attachment)
        elif record.type == "result" and (record.stream_session or record.model_usage or record.usage):
            self._result(record)
        elif record.type == "progress":
            if repeated := subagent_record(record):
                self.progress = self.progress or LogParser(Log(log.file), self.keep_text)
                self.progress.take([repeated])
        elif record.type == "cost-state":
            log.client_totals = Usage.total(_by_model(record.model_usage or {}).values())
        elif record.type != "system":
            return
        elif record.subtype == "compact_boundary":
            at = record.timestamp.timestamp() if record.timestamp else None
            log.compactions.append((record.uuid or f"{log.file}:compaction", at))
        elif record.subtype == "init":
            self._identify(record)
            log.is_stream = True
            log.servers, log.lists_servers = record.mcp_servers or [], True
            log.subscription = record.key_source == "none" if record.key_source else None
        elif record.subtype == "task_started" and record.task_id and record.tool_use_id:
            self.threads[record.tool_use_id] = record.task_id
        elif is_main:
            log.waited_s += (record.retry_delay_ms or record.retry_in_ms or 0) / 1000

    def _result(self, record: Record) -> None:
        self._identify(record)
        models = record.model_usage or {}
        usage = _by_model(models)
        if not record.result_index:
            self.inherited = _inherited(record)
        earlier, earlier_usd = self.inherited
        usage = {model: counts.minus(earlier.get(model, Usage())) for model, counts in usage.items()}
        if not usage and _usage(record.usage) != Usage():
            usage = {"": _usage(record.usage)}
        text = value_of(record.result)
        since = list(self.messages.values())[self.log.reported :]
        result = Result(
            subtype=record.subtype,
            is_error=bool(record.is_error),
            text=text if isinstance(text, str) else None,
            index=record.result_index,
            duration_s=None if record.duration_ms is None else record.duration_ms / 1000,
            cost_usd=None if record.total_cost_usd is None else max(record.total_cost_usd - earlier_usd, 0),
            usage=usage,
            guessed=[model for model, used in models.items() if used.cost_basis == "unknown"],
            session=self.log.session,
            own_context=max(_usage(record.usage).context, sum(message.usage.context for message in since)),
            excludes_earlier=record.model_usage_since_last_result is not None,
        )
        is_trailer = result.is_error and not usage and self.log.reported == len(self.messages)
        if not (is_trailer and self.log.results):
            self.log.results.append(result)
        self.log.is_stream = True
        self.log.reported = len(self.messages)


def _usage(given: ApiUsage | None) -> Usage:
    if given is None:
        return Usage()
    for_an_hour = (given.cache_creation and given.cache_creation.ephemeral_1h_input_tokens) or 0
    return Usage(
        given.input_tokens or 0,
        given.output_tokens or 0,
        given.cache_read_input_tokens or 0,
        given.cache_creation_input_tokens or for_an_hour,
        for_an_hour,
    )


def _by_model(models: dict[str, ModelUsage]) -> dict[str, Usage]:
    return {
        model: Usage(
            used.input_tokens,
            used.output_tokens,
            used.cache_read_input_tokens,
            used.cache_creation_input_tokens,
            used.for_an_hour,
        )
        for model, used in models.items()
    }


def _inherited(first_result: Record) -> tuple[dict[str, Usage], float]:
    """What a process's first result reports beyond that process's own work, where the client says so."""
    totals, own = first_result.model_usage or {}, first_result.model_usage_since_last_result
    if own is None:
        return {}, 0
    own_usage = _by_model(own)
    usage = {
        model: counts.minus(own_usage.get(model, Usage())) for model, counts in _by_model(totals).items()
    }
    return usage, sum(used.cost_usd for used in totals.values()) - sum(used.cost_usd for used in own.values())


def _waited_for_permission(call: Call, record: Record, text: str, seconds: float) -> bool:
    """Recent clients log who allowed a call. In older logs only a refusal or a slow file tool shows it."""
    if record.permission:
        return _ALLOWED_BY_A_PERSON.search(record.permission) is not None
    is_slow = seconds > _SLOWEST_FILE_TOOL_S and record.call_ms is None
    return (is_slow and call.tool in _FILE_TOOLS) or text.startswith(_REFUSED_BY_A_PERSON)


def _note_definitions(log: Log, attachment: Attachment) -> None:
    """Adds to `log.definitions`. Of a deferred tool, requests carry only the name until it is loaded."""
    names = [name for name in _list(attachment.added_names) if isinstance(name, str)]
    if attachment.type == "mcp_instructions_delta":
        for name, text in zip(names, _list(attachment.added_blocks), strict=False):
            log.definitions.setdefault(as_in_tools(name), {})[INSTRUCTIONS] = len(str(text))
        return
    log.lists_servers |= bool(names or attachment.tools)
    sizes = {name: len(name) for name in names}
    # Most snapshots have no server's tool, and are not worth decoding.
    for tool in _list(attachment.tools) if b"mcp__" in bytes(attachment.tools) else ():
        if isinstance(tool, dict):
            sizes[str(tool.get("name"))] = len(json.encode(tool.get("schema", tool)))
    for name, size in sizes.items():
        server, tool = split_tool(name)
        if server and tool not in _SIGN_IN_TOOLS:
            log.definitions.setdefault(server, {})[tool] = size


def _list(raw: Raw) -> list[Any]:
    value = value_of(raw)
    return value if isinstance(value, list) else []
