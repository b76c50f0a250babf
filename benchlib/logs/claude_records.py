"""The lines of a Claude Code log, decoded. Only the fields that benchlib uses are built."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct, field

MAX_LINE_BYTES = 64 * 2**20
MAX_NESTING = 200

# The bounds keep a damaged figure from overflowing a column.
Count = Annotated[int, Meta(ge=0, le=10**12)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]


class Problem(NamedTuple):
    line: int | None
    message: str


class CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: Count | None = None


class ApiUsage(Struct, gc=False):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: CacheWrites | None = None
    speed: str | None = None
    # One entry for each request that the API made for the message. Only entries have the last two fields.
    iterations: "list[ApiUsage] | None" = None
    type: str | None = None
    model: str | None = None


class ModelUsage(Struct, gc=False, rename="camel"):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_input_tokens: Count = 0
    cache_creation_input_tokens: Count = 0
    cost_basis: str | None = None
    cost_usd: Amount = field(default=0, name="costUSD")
    for_an_hour: Count = field(default=0, name="cacheCreationEphemeral1hInputTokens")


class Part(Struct, gc=False):
    """A part of a tool's result. An image has no text."""

    text: str | None = None
    tool_name: str | None = None


class Block(Struct, gc=False):
    type: str | None = None
    text: Raw = Raw()
    id: str | None = None
    name: str | None = None
    input: Raw = Raw()
    tool_use_id: str | None = None
    content: str | list[Part | str] | Part | None = None
    is_error: bool | None = None


class Body(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: str | list[Block] | None = None
    stop_reason: str | None = None
    usage: ApiUsage | None = None


class Attachment(Struct, gc=False):
    type: str | None = None
    pending_servers: Raw = field(default=Raw(), name="pendingMcpServers")
    added_names: Raw = field(default=Raw(), name="addedNames")
    added_blocks: Raw = field(default=Raw(), name="addedBlocks")
    tools: Raw = Raw()


class ServerState(Struct, gc=False):
    name: str = ""
    status: str = ""


class Record(Struct, gc=False):
    # msgspec finds keys fastest when the fields are in a session's own order.
    parent: str | None = field(default=None, name="parentUuid")
    is_sidechain: bool | None = field(default=None, name="isSidechain")
    agent: str | None = field(default=None, name="agentId")
    attachment: Attachment | None = None
    message: Body | str | None = None
    type: str | None = None
    uuid: str | None = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    result_details: Raw = field(default=Raw(), name="toolUseResult")
    cwd: str | None = None
    session: str | None = field(default=None, name="sessionId")
    version: str | None = None
    subtype: str | None = None
    is_meta: bool | None = field(default=None, name="isMeta")
    is_api_error: bool | None = field(default=None, name="isApiErrorMessage")
    retry_in_ms: Amount | None = field(default=None, name="retryInMs")
    permission: Raw = field(default=Raw(), name="permissionDecision")
    progress: Raw = field(default=Raw(), name="data")
    # In a stream.
    stream_session: str | None = field(default=None, name="session_id")
    parent_tool_use_id: str | None = None
    claude_code_version: str | None = None
    key_source: str | None = field(default=None, name="apiKeySource")
    mcp_servers: list[ServerState] | None = None
    task_id: str | None = None
    tool_use_id: str | None = None
    retry_delay_ms: Amount | None = None
    # In a stream's result.
    is_error: bool | None = None
    result: Raw = Raw()
    result_index: Count | None = None
    duration_ms: Amount | None = None
    total_cost_usd: Amount | None = None
    usage: ApiUsage | None = None
    model_usage: dict[str, ModelUsage] | None = field(default=None, name="modelUsage")
    model_usage_since_last_result: dict[str, ModelUsage] | None = None
    # In benchlib's own transcripts.
    call_ms: Amount | None = field(default=None, name="durationMs")
    question: str | None = None


class Progress(Struct, gc=False):
    """The `data` of a `progress` record. For a subagent it holds a copy of one of that subagent's records."""

    type: str | None = None
    agent: str | None = field(default=None, name="agentId")
    message: Record | None = None


class _ShellInput(Struct, gc=False):
    command: str


class _Started(Struct, gc=False):
    agent: str | None = field(default=None, name="agentId")


_COMMAND_DECODER = msgspec.json.Decoder(_ShellInput)
_STARTED_DECODER = msgspec.json.Decoder(_Started)
_PROGRESS_DECODER = msgspec.json.Decoder(Progress)
_DECODER = msgspec.json.Decoder(Record)
# Takes 5.0 and "5" for 5, as other programs may have rewritten it.
_LENIENT_DECODER = msgspec.json.Decoder(Record, strict=False)
_UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError)
_USED_TYPES = ("assistant", "user", "result")
_RECORD_START = re.compile(r'\{\s*"(?:type|parentUuid|isSidechain|sessionId|duration_api_ms)"')
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode_records(block: bytes, first_line: int, problems: list[Problem]) -> list[Record]:
    """The records in some whole lines of UTF-8. A line that holds none is added to `problems`."""
    if len(block) <= MAX_LINE_BYTES:
        try:
            return _DECODER.decode_lines(block)
        except _UNDECODABLE:
            pass
    lines = block.splitlines()
    if first_line == 1 and lines and lines[0].strip() == b"[":
        # `--output-format json` gives one array, which someone may have indented.
        lines = [block]
    records = []
    for number, line in enumerate(lines, first_line):
        try:
            records += _decode_line(line)
        except ValueError as error:
            problems.append(Problem(number, str(error)))
            records += _salvage(line)
    return records


def value_of(raw: Raw) -> Any:
    """A field that was left undecoded, or None if it is absent or nested too deeply."""
    if not (data := bytes(raw)):
        return None
    if data.count(b"[") + data.count(b"{") <= MAX_NESTING:
        with suppress(*_UNDECODABLE):
            return msgspec.json.decode(data)
    try:
        # The slow way mends broken characters and limits the nesting.
        return _without_surrogates(json.loads(data.decode(errors="replace")), MAX_NESTING)
    except _UNDECODABLE:
        return None


def command_of(arguments: Raw) -> str:
    """The command in a Bash call's input."""
    try:
        return _COMMAND_DECODER.decode(arguments).command
    except _UNDECODABLE:
        given = value_of(arguments)
        return given["command"] if isinstance(given, dict) and isinstance(given.get("command"), str) else ""


def subagent_started(record: Record) -> str | None:
    """The id of the subagent whose result the record holds."""
    try:
        return _STARTED_DECODER.decode(record.result_details).agent
    except _UNDECODABLE:
        return None


def subagent_record(record: Record) -> Record | None:
    """The subagent's record that a `progress` record repeats, if it repeats one."""
    try:
        progress = _PROGRESS_DECODER.decode(record.progress)
    except _UNDECODABLE:
        return None
    if progress.type != "agent_progress" or progress.message is None:
        return None
    return msgspec.structs.replace(
        progress.message,
        is_sidechain=True,
        agent=progress.agent or "subagent",
        timestamp=progress.message.timestamp or record.timestamp,
    )


def text_of(body: Body) -> str:
    if not isinstance(body.content, list):
        return body.content or ""
    texts = (value_of(block.text) for block in body.content if block.type == "text")
    return "\n\n".join(text for text in texts if isinstance(text, str))


def _decode_line(line: bytes) -> list[Record]:
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"skipped: longer than the limit of {MAX_LINE_BYTES // 2**20} MiB for a line")
    try:
        return [_DECODER.decode(line)]
    except _UNDECODABLE:
        return _decode_text(line.decode(errors="replace").strip().lstrip("\ufeff"))


def _decode_text(text: str) -> list[Record]:
    """The slow way, for what msgspec refuses: lone surrogates, arrays, odd records of unknown types."""
    if not text:
        return []
    try:
        value = _without_surrogates(json.loads(text.removesuffix(",")), MAX_NESTING)
    except RecursionError:
        raise ValueError(f"skipped: nested more than {MAX_NESTING} deep") from None
    except ValueError:
        value = None
    entries = value if isinstance(value, list) else [value]
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        if text.startswith("{"):
            raise ValueError("skipped: a cut or damaged record")
        raise ValueError(f"skipped: not a record: {text[:60]!r}")
    records = []
    for entry in entries:
        entry["timestamp"] = _moment(entry.get("timestamp"))
        try:
            records.append(_LENIENT_DECODER.decode(msgspec.json.encode(entry)))
        except (*_UNDECODABLE, OverflowError) as error:
            if entry.get("type") in _USED_TYPES:
                raise ValueError(f"skipped: a damaged {entry['type']} record: {error}") from None
    return records


def _moment(timestamp: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(timestamp))
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _salvage(line: bytes) -> list[Record]:
    """Finds a whole record at the end of a line that starts with a cut record or with other output."""
    if len(line) > MAX_LINE_BYTES:
        return []
    text = line.decode(errors="replace")
    for start in islice(_RECORD_START.finditer(text, 1), 20):
        try:
            return [
                found
                for found in _decode_text(text[start.start() :])
                if found.session or found.stream_session
            ]
        except ValueError:
            continue
    return []


def _without_surrogates(value: Any, room: int) -> Any:
    """Replaces each lone surrogate, which no file or frame can hold. `room` limits the nesting."""
    if room < 0:
        raise RecursionError
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        return [_without_surrogates(item, room - 1) for item in value]
    if isinstance(value, dict):
        return {
            _without_surrogates(key, room): _without_surrogates(item, room - 1) for key, item in value.items()
        }
    return value


def texts_in(content: str | list[Part | str] | Part | None) -> Iterator[str]:
    for part in content if isinstance(content, list) else [content]:
        text = part.text if isinstance(part, Part) else part
        if text:
            yield text
