"""A tool call written in one line, as options take it: `search query={query} limit=5`."""

import json
import re
import shlex
from typing import Any

from benchlib.study.questions import ToolCall


def parse_call(line: object) -> Any:
    """A line as a `ToolCall`'s table; a table passes through. The arguments may be one JSON object."""
    if not isinstance(line, str):
        return line
    tool, rest = [*line.split(None, 1), "", ""][:2]
    if not re.fullmatch(r"[\w./:-]+", tool):
        raise ValueError("a call should look like TOOL ARGUMENT=VALUE ...")
    if rest.startswith("{"):
        return {"tool": tool, "arguments": json.loads(rest)}
    arguments = {}
    for word in shlex.split(rest):
        name, equals, value = word.partition("=")
        if not equals:
            raise ValueError(f'"{word}" should look like ARGUMENT=VALUE; put a value with spaces in quotes')
        arguments[name] = _typed(value)
    return {"tool": tool, "arguments": arguments}


def call_line(call: ToolCall) -> str:
    """The line that `parse_call` reads as this call."""
    words = [call.tool]
    for name, value in call.arguments.items():
        is_plain = isinstance(value, str) and _typed(value) == value
        text = value if is_plain else json.dumps(value, ensure_ascii=False)
        words.append(f"{name}={text if re.fullmatch(r'[-+{}|./:@a-zA-Z0-9_]+', text) else shlex.quote(text)}")
    return " ".join(words)


def _typed(value: str) -> Any:
    """Numbers, booleans, lists and objects are written as in JSON. Anything else is text."""
    try:
        return json.loads(value, parse_constant=str)
    except (ValueError, RecursionError):
        return value
