"""What the readers of Codex's and OpenCode's logs share: rows of JSON, and calls in Claude Code's terms."""

from collections.abc import Iterable
from typing import Any, Protocol

import msgspec

from benchlib.logs.call_kinds import kind_of, split_tool
from benchlib.logs.claude_log import MAX_PROBLEMS
from benchlib.logs.claude_records import Problem, value_of
from benchlib.logs.events import Call, Log

Json = dict[str, Any]


class RowParser(Protocol):
    log: Log

    def take(self, row: Json) -> None: ...

    def close(self) -> None: ...


def read_rows(blocks: Iterable[bytes], parser: RowParser) -> Log:
    """Hands each line's object to the parser. Damage, and what would pass in silence, become problems."""
    log = parser.log
    log.recognised = log.has_content = True
    for number, line in enumerate((line for block in blocks for line in block.splitlines()), 1):
        try:
            if line.strip():
                parser.take(json_object(line))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            if len(log.problems) < MAX_PROBLEMS:
                log.problems.append(Problem(number, "skipped: it is cut off or damaged"))
    parser.close()
    for server in dict.fromkeys(call.server for call in log.calls if call.server):
        calls = [call for call in log.calls if call.server == server]
        if all(call.is_error for call in calls):
            said = " ".join((calls[0].result or "").split())[:200]
            log.problems.append(Problem(None, f'every call to the server "{server}" failed: {said}'))
    if not all(message.output_known for message in log.messages):
        log.problems.append(Problem(None, "a reply has no token count, so tokens and cost are too low"))
    return log


def json_object(text: str | bytes) -> Json:
    try:
        return msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        # The slower decoder mends broken characters, which an agent leaves where it cuts a long result.
        value = value_of(msgspec.Raw(text))
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    return value


def token_counts(counts: Json, *names: str) -> list[int]:
    """A count that is absent is 0."""
    found = [int(counts.get(name) or 0) for name in names]
    if not all(0 <= count < 2**48 for count in found):
        raise ValueError("not a count of tokens")
    return found


def new_call(call_id: str, thread: str, tool: str, arguments: Json, at: float | None) -> Call:
    """`tool` and `arguments` are as Claude Code would name them, so that one analysis serves every agent."""
    kind = kind_of(tool, msgspec.Raw(msgspec.json.encode(arguments)))
    return Call(str(call_id), thread, "", tool, split_tool(tool)[0], kind, at, input=arguments)
