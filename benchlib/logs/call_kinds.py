"""What kind of work a tool call does, and whether a shell command reads or searches files."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Literal

from msgspec import Raw

from benchlib.logs.claude_records import command_of

ShellKind = Literal["read", "search", "shell"]

_READERS = {"cat", "head", "tail", "sed", "awk", "nl", "less", "more", "bat", "tac"}
_GREPS = {"grep", "egrep", "fgrep", "rg", "ag", "ack", "ugrep"}
_FINDERS = {"find", "fd", "fdfind", "ast-grep"}
_KEYWORDS = {"do", "then", "else", "if", "{", "!"}
_PREFIXES = _KEYWORDS | {"sudo", "env", "time", "timeout", "nice", "command", "xargs"}
_LOOKERS = _READERS | _GREPS | _FINDERS | {"ls-files", "show"}
_NO_SEARCH = {"--version", "--help", "-delete"}
_SHELLS = {"sh", "bash", "zsh"}
# Options whose value is the next word, which is therefore no file.
_VALUE_OPTIONS = {
    "head": {"-n", "-c"},
    "tail": {"-n", "-c"},
    "sed": {"-e", "-f"},
    "awk": {"-F", "-v", "-f"},
    "nl": {"-b", "-v", "-w", "-s", "-n"},
    "bat": {"-r", "-l", "--line-range"},
    "git": {"-C", "-c"},
}

# shlex is some twenty times slower, and logs hold many thousands of commands.
_TOKEN = re.compile(
    r"""\#.*|\|\||&&|\d?>&\d?-?|&>>?|\d?>>?|<<?<?|[|;&()`\n]"""
    r"""|(?>(?:[^\s|;&()<>`'"\\]+|'[^']*'|"(?>(?:[^"\\]+|\\.)*)"|\\.)+)""",
)
_HERE_DOCUMENT = re.compile(r"""<<-?\s*['"]?(\w+)['"]?([^\n]*)(?s:.*?)(?:\n\s*\1(?=\n|$)|\Z)""")
# Blanks all that no program's name has. It is several times quicker than finding words by a pattern.
_ONLY_WORDS = bytes(byte if byte in b"abcdefghijklmnopqrstuvwxyz-" else ord(" ") for byte in range(256))
_QUOTING = re.compile(r"""'([^']*)'|"([^"]*)"|\\(.)""")
_SEPARATORS = {"||", "&&", "|", ";", "&", "(", ")", "`", "\n"}
_REDIRECTION = re.compile(r"\d?>>?|&>>?|<<<?")
_IN_PLACE = re.compile(r"-[nErsuz]*i|--in-place")
_SETTING = re.compile(r"\w+=|-|\d|\{\}")


def shell_kind(command: str) -> ShellKind:
    """What the first part of `command` that reads or searches does. A filter after a pipe does neither."""
    if _LOOKERS.isdisjoint(command.encode(errors="replace").translate(_ONLY_WORDS).decode().split()):
        return "shell"
    return next((kind for kind, _ in _looks(command)), "shell")


def files_read(command: str) -> list[str]:
    """The files that `command` prints, as it names them, after any `cd` in it."""
    return [path for kind, paths in _looks(command) if kind == "read" for path in paths]


def programs_run(command: str) -> list[str]:
    """Their names, without folders."""
    return [program for program, *_ in _invocations(command)]


def _invocations(command: str) -> Iterator[tuple[str, list[str], bool, bool]]:
    """As `simple_commands`, with the program's name first, and without prefixes such as `sudo` or `A=b`."""
    for words, piped, writes in simple_commands(command):
        while words and (words[0] in _PREFIXES or _SETTING.match(words[0])):
            if words[:2] == ["command", "-v"]:  # It only asks where a program is.
                break
            piped &= words.pop(0) != "xargs"
        if words:
            yield words[0].rpartition("/")[2], words, piped, writes


def _looks(command: str, nested: bool = False) -> Iterator[tuple[ShellKind, list[str]]]:
    folder = ""
    invocations = chain(_invocations(command), [("", [""], False, False)])
    for (program, words, piped, writes), (following, _, is_fed, _) in pairwise(invocations):
        if program in _FINDERS or (program in _GREPS and not piped):
            if words[-1] not in _NO_SEARCH:
                yield "search", []
        elif program in _READERS and not writes:
            paths = _printed(program, words)
            if paths and following in _GREPS and is_fed:
                yield "search", []
            elif paths:
                yield "read", [_inside(folder, path) for path in paths]
        elif program == "git":
            action, *arguments = _operands(program, words) or [""]
            if action in ("grep", "ls-files"):
                yield "search", []
            elif action == "show" and arguments and ":" in arguments[0]:
                yield "read", [arguments[0].partition(":")[2]]
        elif program == "cd" and len(words) > 1:
            folder = _inside(folder, _unquoted(words[1]))
        elif program in _SHELLS and len(words) > 2 and words[1].endswith("c") and not nested:
            yield from _looks(_unquoted(words[2]), nested=True)


def simple_commands(command: str) -> Iterator[tuple[list[str], bool, bool]]:
    """Each one's words, whether a pipe feeds it, and whether its output goes to a file."""
    if "<<" in command:
        command = _HERE_DOCUMENT.sub(r"\2", command)
    words: list[str] = []
    piped = writes = False
    tokens = iter(_TOKEN.findall(command.replace("\\\n", " ")))
    for token in tokens:
        if token in _SEPARATORS:
            if words:
                yield words, piped, writes
            if words or token != "\n":
                words, piped, writes = [], token == "|", False
        elif token[-1] in "<>" and _REDIRECTION.fullmatch(token):
            writes |= token[0] in ">1&"
            next(tokens, None)
        elif token[0] != "#" and token != "<" and ">&" not in token[:3]:
            words.append(token)
    yield words, piped, writes


def _printed(program: str, words: list[str]) -> list[str]:
    if program == "sed" and any(_IN_PLACE.match(word) for word in words):
        return []
    operands = _operands(program, words)
    starts_with_script = program in ("sed", "awk") and "-e" not in words and "-f" not in words
    return operands[1:] if starts_with_script else operands


def _operands(program: str, words: list[str]) -> list[str]:
    takes_value = _VALUE_OPTIONS.get(program, ())
    return [
        _unquoted(word)
        for before, word in pairwise(words)
        if word[0] not in "-+" and before not in takes_value
    ]


def _inside(folder: str, path: str) -> str:
    return f"{folder}/{path}" if folder and not path.startswith(("/", "~", "$")) else path


def _unquoted(word: str) -> str:
    return _QUOTING.sub(lambda found: found[1] or found[2] or found[3] or "", word)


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
