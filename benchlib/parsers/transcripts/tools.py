"""What kind of work a tool call does."""

import re

from msgspec import Raw

from benchlib.parsers.transcripts.claude_records import command_of
from benchlib.parsers.transcripts.shell import shell_kind

SHELL = "Bash"
# The kinds of call by which an agent learns about the code.
LOOKUPS = ("server", "read", "search")

_KINDS = {
    "Read": "read",
    "NotebookRead": "read",
    "Grep": "search",
    "Glob": "search",
    "Edit": "edit",
    "MultiEdit": "edit",
    "NotebookEdit": "edit",
    "Write": "edit",
    "Agent": "subagent",
    "Task": "subagent",
}


def split_tool(tool: str) -> tuple[str | None, str]:
    """The server, if any, and the tool's own name, from `mcp__<server>__<name>`."""
    if not tool.startswith("mcp__"):
        return None, tool
    server, _, name = tool.removeprefix("mcp__").partition("__")
    return server, name or tool


def as_in_tools(server: str) -> str:
    """A server's name as its tools' names spell it: `plugin:x:graph` is `plugin_x_graph`."""
    return re.sub(r"[^\w-]", "_", server)


def kind_of(tool: str, arguments: Raw) -> str:
    if tool == SHELL:
        return shell_kind(command_of(arguments))
    return _KINDS.get(tool) or ("server" if tool.startswith("mcp__") else "other")
