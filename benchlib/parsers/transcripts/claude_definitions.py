"""Which MCP servers a Claude Code session had, from what the client logs about the tools that it offered."""

from typing import Any

from msgspec import Raw, json

from benchlib.parsers.transcripts.claude_records import Attachment, value_of
from benchlib.parsers.transcripts.events import INSTRUCTIONS, Log
from benchlib.parsers.transcripts.tools import as_in_tools, split_tool

ATTACHMENTS = ("deferred_tools_delta", "prompt_snapshot", "mcp_instructions_delta")
# All that a server offers until the user has signed in to it.
_SIGN_IN_TOOLS = ("authenticate", "complete_authentication")


def note_definitions(log: Log, attachment: Attachment) -> None:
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
