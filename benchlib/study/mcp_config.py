"""Reading the servers in an agent's settings file: Claude Code's, Codex's, OpenCode's or an editor's."""

import functools
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import AliasChoices, ConfigDict, Field

from benchlib.study.settings import MAX_SETTINGS_BYTES, Settings, map_strings, read_toml, validate
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.files import is_file, read_text, user_path

# The parser for JSON with comments takes seconds for each megabyte.
_MAX_COMMENTED_CHARS = 2**18
_SETTINGS_FOLDERS = (".vscode", ".cursor", ".codex", ".opencode", ".gemini", ".claude-plugin")
_PROJECT_VARIABLES = ("workspaceFolder", "workspaceRoot", "cwd", "PWD", "CLAUDE_PROJECT_DIR")
_REFERENCE = re.compile(r"\$\{(?P<name>[^}]+?)(?::-(?P<default>[^}]*))?\}|\{(?P<bare>(env|file):[^}]+)\}")


class ConfiguredServer(Settings):
    """One entry. Clients have keys of their own, which are ignored."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)
    type: str = ""
    command: str | list[str] = ""
    args: list[str] = []
    env: dict[str, str] = Field({}, validation_alias=AliasChoices("env", "environment"))
    envFile: str | None = None
    cwd: str | None = None
    url: str | None = Field(None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = Field({}, validation_alias=AliasChoices("headers", "http_headers"))
    # Codex names variables where other clients refer to them.
    env_vars: list[str] = []
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str | None = None


class Entry(NamedTuple):
    name: str
    table: dict[str, Any]
    # The folder that its relative paths start from.
    project: Path


def entries_named(server: str, folder: Path) -> tuple[Path, list[Entry]] | None:
    """The file and the entries that `FILE` or `FILE#NAME` means. None if `server` is something else."""
    found = re.fullmatch(r"(.+?\.(?i:json[c5]?|(toml)))(?:#(.+))?", server)
    if not found or re.match(r"https?://", server):
        return None
    path, is_toml, name = folder / user_path(found[1]), found[2], found[3]
    if not is_file(path):
        # A preset, or a command whose last word is a file, as in `acme --config acme.json`.
        if is_toml or " " in found[1]:
            return None
        raise BenchlibError(f"{path}: no such file")
    path = path.resolve()
    document = read_toml(path) if is_toml else _read_json(path, read_text(path, MAX_SETTINGS_BYTES))
    if is_toml and "mcp_servers" not in document and path.parent.name != ".codex":
        return None
    entries = _entries(document, path, folder.resolve(), name)
    if not entries:
        raise BenchlibError(
            f'{path} lists no server; it should look like {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}'
        )
    if name and name not in entries:
        raise BenchlibError(f'{path} has no server "{name}"; {suggest(name, entries)}')
    return path, [entries[name]] if name else list(entries.values())


def read_server(path: Path, entry: Entry) -> ConfiguredServer:
    """With each client's variables rewritten as benchlib's `{tree}` and `${NAME}`."""
    try:
        rewrite = functools.partial(_REFERENCE.sub, lambda found: _meaning(found, entry.project))
        server = validate(ConfiguredServer, map_strings(entry.table, rewrite), None)
        if server.type.lower() in ("sse", "ws"):
            raise BenchlibError(f"benchlib speaks stdio and streamable HTTP, not {server.type}")
        if server.envFile:
            raise BenchlibError('envFile is not read; list its variables under "env", as "${NAME}"')
        if not (server.command or server.url):
            raise BenchlibError('it has no "command" and no "url"')
    except BenchlibError as error:
        # The schema quotes a value of the wrong type, which may hold a secret.
        problem = re.sub(r""", not ['"].*""", "", str(error))
        raise BenchlibError(f'{path}: server "{entry.name}": {problem}') from None
    server.env |= {name: f"${{{name}}}" for name in server.env_vars if os.environ.get(name)}
    server.headers |= {header: f"${{{name}}}" for header, name in server.env_http_headers.items()}
    if server.bearer_token_env_var:
        server.headers["Authorization"] = f"Bearer ${{{server.bearer_token_env_var}}}"
    return server


@functools.lru_cache(maxsize=4)
def _read_json(path: Path, text: str) -> Any:
    import json5

    try:
        is_long = len(text) > _MAX_COMMENTED_CHARS
        return json.loads(text) if is_long else json5.loads(text, allow_duplicate_keys=False)
    except (ValueError, RecursionError) as error:
        raise BenchlibError(f"{path}: not valid JSON: {str(error).replace('<string>:', 'line ')}") from None


def _entries(document: Any, path: Path, here: Path, wanted: str | None) -> dict[str, Entry]:
    """Claude Code's own file also has servers for each project, which replace those of the same name."""
    shared = _listed(document, path.parent.parent if path.parent.name in _SETTINGS_FOLDERS else path.parent)
    projects = {Path(name): _listed(own, Path(name)) for name, own in _tables(document, "projects").items()}
    if around := [project for project in projects if here.is_relative_to(project.resolve())]:
        shared |= projects[max(around)]
    if wanted in shared or (shared and not wanted):
        return shared
    others = [project for project, listed in projects.items() if (wanted in listed if wanted else listed)]
    if len(others) > 1:
        raise BenchlibError(
            f"{path} has servers for {others[0]} and {others[1]}; run benchlib in one of them"
        )
    return projects[others[0]] if others else shared


def _listed(document: Any, project: Path) -> dict[str, Entry]:
    # VS Code's settings.json has "mcp" around "servers", and a plugin's file lists its servers bare.
    for key in ("mcp", "mcpServers", "mcp_servers", "servers"):
        document = _tables(document, key) or document
    enabled = {
        name: Entry(name, table, project)
        for name, table in (document.items() if isinstance(document, dict) else ())
        if isinstance(table, dict) and table.get("enabled", True) and not table.get("disabled")
    }
    has_server = any(e.table.keys() & {"command", "url", "serverUrl", "httpUrl"} for e in enabled.values())
    return enabled if has_server else {}


def _tables(document: Any, key: str) -> dict[str, Any]:
    found = document.get(key) if isinstance(document, dict) else None
    return found if isinstance(found, dict) and any(isinstance(each, dict) for each in found.values()) else {}


def _meaning(found: re.Match[str], project: Path) -> str:
    kind, _, name = (found["name"] or found["bare"]).rpartition(":")
    own = {
        **dict.fromkeys(_PROJECT_VARIABLES, "{tree}"),
        **dict.fromkeys(("pathSeparator", "/"), os.sep),
        "workspaceFolderBasename": project.name,
        "userHome": "${HOME}",
        "CLAUDE_PLUGIN_ROOT": str(project),
        "CLAUDE_PLUGIN_DATA": "{data}",
    }
    if kind == "workspaceFolder" or (kind in ("", "env") and name in own):
        return own.get(kind) or own[name]
    if kind == "file":
        return read_text(project / user_path(name)).strip()
    if kind == "input":
        # VS Code would ask for the value; here it comes from a variable of the same name.
        name = re.sub(r"\W", "_", name.upper())
    elif kind in ("config", "command") or (not kind and re.fullmatch(r"[a-z]+([A-Z][a-z]+)+|file", name)):
        raise BenchlibError(f"only the editor knows {found[0]}; write its value, or use ${{env:NAME}}")
    elif kind not in ("", "env") or not re.fullmatch(r"\w+", name):
        # A shell script's own syntax.
        return found[0]
    return found["default"] if found["default"] is not None and not os.environ.get(name) else f"${{{name}}}"
