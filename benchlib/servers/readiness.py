"""Waiting for a server that indexes in the background, and says so in its responses."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchlib.system.execute import last_lines

if TYPE_CHECKING:
    from benchlib.servers.connection import Connection, ToolResult
    from benchlib.servers.server import Server

_WORK = r"(re-?)?(indexing|scanning|building (the |an? )?(\w+ )?(index|graph))"
_NOTICE = re.compile(
    r"(?<!no )\b((re-?)?index(ing)?|scan|graph)\b((?!\bnot?\b)[\w ]){0,30}?\b"
    r"(in progress|under ?way|started in|being (built|created|rebuilt|loaded)"
    r"|(is|still) (running|building|loading|initiali[sz]ing|warming))\b"
    rf"|\b(still|currently|is|busy) ({_WORK}|being indexed)\b|\b{_WORK}( in the background|\.\.\.)"
    r'|\b(status|state)"?: ?"?(indexing|scanning)\b|"(is_?)?indexing(_?in_?progress)?": ?true',
    re.IGNORECASE,
)
# A notice stands before the results or after them.
_EDGE_CHARS = 400
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.1, 2.0
_GAVE_UP = "never-ready"


def call_when_ready(
    server: "Server", connection: "Connection", tool: str, arguments: dict[str, Any]
) -> "ToolResult":
    """Makes a lookup, and makes it again for as long as the response says that indexing is under way."""
    patience_s, gave_up = server.preset.serve.call_timeout_s, server.state / _GAVE_UP
    started = progressed = time.monotonic()
    result, wait_s = connection.call(tool, arguments), _FIRST_WAIT_S
    while says_it_is_indexing(result.content, arguments, server.tree):
        now = time.monotonic()
        if gave_up.exists() or now - progressed > patience_s or now - started > server.preset.index.timeout_s:
            # Otherwise every question would wait as long again.
            gave_up.touch()
            raise connection.failure(
                "did not finish indexing, so its response was not scored; if it needs longer, "
                f"raise serve.call_timeout_s in its preset{last_lines(result.content[:_EDGE_CHARS])}"
            )
        time.sleep(wait_s)
        earlier, result, wait_s = result, connection.call(tool, arguments), min(2 * wait_s, _LONGEST_WAIT_S)
        connection.was_indexing = True
        if result.content != earlier.content:
            progressed = time.monotonic()
    return result


def says_it_is_indexing(text: str, arguments: dict[str, Any], tree: Path) -> bool:
    """Such words are no notice where they are quoted from the question or from the tree."""
    for phrase in {found[0] for found in _NOTICE.finditer(f"{text[:_EDGE_CHARS]}\n{text[-_EDGE_CHARS:]}")}:
        rest = text
        asked = [value for value in _strings(arguments) if phrase in value]
        for quoted in (*asked, *_lines_with(phrase, tree)):
            rest = rest.replace(quoted, "").replace(json.dumps(quoted)[1:-1], "")
        if phrase in rest:
            return True
    return False


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
    else:
        yield str(value)


@lru_cache(maxsize=64)
def _lines_with(phrase: str, tree: Path) -> list[str]:
    lines: set[str] = set()
    for path in tree.rglob("*"):
        # Hidden folders hold indexes and their logs.
        if path.is_file() and not path.relative_to(tree).parts[0].startswith("."):
            with suppress(OSError, UnicodeDecodeError):
                lines.update(line.strip() for line in path.read_text().splitlines() if phrase in line)
    return sorted(lines, key=len, reverse=True)
