"""Reading an `mcpServers` file, as Claude Code, Cursor and VS Code write it."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from benchlib.study.errors import BenchlibError
from benchlib.study.files import read_text
from benchlib.study.presets import Location, Variables
from benchlib.study.settings import Settings, validate

SUFFIXES = (".json", ".jsonc", ".json5")
# The parser takes seconds for each megabyte.
_MAX_BYTES = 2**20
_PROJECT_VARIABLES = ("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR")
_REFERENCE = re.compile(r"\$\{(?:env:|input:)?(?P<name>[\w-]+)(?::-(?P<default>[^}]*))?\}")


class ConfiguredServer(Settings):
    """One entry. Clients have keys of their own, which are ignored."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)
    type: str = ""
    command: str | None = None
    args: list[str] = []
    env: Variables = {}
    envFile: str | None = None
    cwd: str | None = None
    url: Location | None = None
    headers: Variables = {}


def server_names(path: Path) -> list[str]:
    return list(_entries(path))


def read_server(path: Path, name: str) -> ConfiguredServer:
    """With each client's variables rewritten as benchlib's `{tree}` and `${NAME}`."""
    try:
        server = validate(ConfiguredServer, _rewritten(_entries(path)[name]), None)
        if server.type.lower() in ("sse", "ws"):
            raise BenchlibError(f"benchlib speaks stdio and streamable HTTP, not {server.type}")
        if server.envFile:
            raise BenchlibError('envFile is not read; list its variables under "env", as "${NAME}"')
        if not (server.command or server.url):
            raise BenchlibError('it has no "command" and no "url"')
    except BenchlibError as error:
        raise BenchlibError(f'{path}: server "{name}": {error}') from None
    return server


def project_of(path: Path) -> Path:
    """The folder that the file's relative paths start from."""
    return path.parent.parent if path.parent.name in (".vscode", ".cursor") else path.parent


def _entries(path: Path) -> dict[str, dict[str, Any]]:
    import json5

    try:
        document = json5.loads(read_text(path, _MAX_BYTES), allow_duplicate_keys=False)
    except (ValueError, RecursionError) as error:
        raise BenchlibError(f"{path}: not valid JSON: {str(error).replace('<string>:', 'line ')}") from None
    # VS Code's settings.json has "mcp" around "servers", and a plugin's file lists its servers bare.
    for key in ("mcp", "mcpServers", "servers"):
        if isinstance(document, dict) and isinstance(document.get(key), dict):
            document = document[key]
    listed = document.items() if isinstance(document, dict) else ()
    entries = {name: entry for name, entry in listed if isinstance(entry, dict) and not entry.get("disabled")}
    if not any(entry.keys() & {"command", "url"} for entry in entries.values()):
        raise BenchlibError(
            f'{path} lists no server; it should look like {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}'
        )
    return entries


def _rewritten(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rewritten(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [_rewritten(inner) for inner in value]
    return _REFERENCE.sub(_reference, value) if isinstance(value, str) else value


def _reference(found: re.Match[str]) -> str:
    if found["name"] in _PROJECT_VARIABLES:
        return "{tree}"
    name = "HOME" if found["name"] == "userHome" else found["name"]
    if found[0].startswith("${input:"):
        # VS Code would ask for the value; here it comes from a variable of the same name.
        name = name.upper().replace("-", "_")
    is_unset = found["default"] is not None and not os.environ.get(name)
    return found["default"] if is_unset else f"${{{name}}}"
