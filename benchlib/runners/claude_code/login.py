"""Finding Claude Code, and the key, token or login that pays for it."""

import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchlib.setup.commands import run_command
from benchlib.setup.environment import MODEL_KEYS, child_environment, expand
from benchlib.study.errors import BenchlibError
from benchlib.study.files import read_text, user_path
from benchlib.study.schema import ClaudeCode

INSTALL = "install it with `npm install -g @anthropic-ai/claude-code`, or set claude.program in the study"
GET_A_KEY = (
    "set ANTHROPIC_API_KEY; or, to use a subscription, run `claude setup-token` and set "
    "CLAUDE_CODE_OAUTH_TOKEN to what it prints; or use your own login with claude.user_config = true"
)
QUIET = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}

# What a login is made of. The rest of the user's configuration would change what the agent does.
_LOGIN_STATE = ("oauthAccount", "primaryApiKey")
_LOGIN_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh")
_PROVIDER_VARIABLE = re.compile(r"CLAUDE_CODE_(USE|SKIP)_(BEDROCK|VERTEX|FOUNDRY)\w*|(?!CLAUDE|ANTHROPIC_).*")

Json = dict[str, Any]


@dataclass(frozen=True)
class Login:
    env: dict[str, str] = field(repr=False)
    is_subscription: bool
    # For the private `.claude.json` and `settings.json`.
    state: Json = field(default_factory=dict, repr=False)
    settings: Json = field(default_factory=dict, repr=False)
    hooks: Json = field(default_factory=dict, repr=False)
    servers: Json = field(default_factory=dict, repr=False)


def find_program(client: ClaudeCode) -> str:
    found = shutil.which(user_path(client.program))
    if found is None:
        raise BenchlibError(f"Claude Code ({client.program}) was not found; {INSTALL}")
    return str(Path(found).absolute())


def program_version(client: ClaudeCode) -> str:
    with tempfile.TemporaryDirectory() as home:
        command, env = [find_program(client), "--version"], child_environment(Path(home)) | QUIET
        printed = run_command(command, what="starting Claude Code", env=env, timeout_s=60).stdout
    return printed.strip().partition(" ")[0]


def find_login(client: ClaudeCode, base_url: str | None) -> Login:
    url = expand(base_url) if base_url else os.environ.get("ANTHROPIC_BASE_URL", "").strip()
    endpoint = {"ANTHROPIC_BASE_URL": url} if url else {}
    if client.user_config:
        return _users_login(client, endpoint)
    if client.user_hooks or client.user_servers:
        raise BenchlibError("claude.user_hooks and claude.user_servers need claude.user_config = true")
    for name in MODEL_KEYS:
        if secret := os.environ.get(name, "").strip():
            return Login({name: secret, **endpoint}, is_subscription=name == "CLAUDE_CODE_OAUTH_TOKEN")
    if url and "api.anthropic.com" not in url:
        return Login({"ANTHROPIC_API_KEY": "no-key", **endpoint}, is_subscription=False)
    raise BenchlibError(f"Claude Code has no key to work with: {GET_A_KEY}")


def _users_login(client: ClaudeCode, endpoint: dict[str, str]) -> Login:
    """The client works in a private configuration as ever, and reads only its credentials in the user's."""
    moved = os.environ.get("CLAUDE_CONFIG_DIR", "") and str(Path(os.environ["CLAUDE_CONFIG_DIR"]).absolute())
    folder = Path(moved or Path.home() / ".claude")
    state = _read_json(Path(moved or Path.home()) / ".claude.json")
    settings = _read_json(folder / "settings.json")
    if not (state or settings or (folder / ".credentials.json").exists()):
        raise BenchlibError(f"claude.user_config is set, but {folder} has no login; run `claude` and log in")
    # The user's hooks, servers and cloud provider expect the user's variables.
    env = {name: value for name, value in os.environ.items() if _PROVIDER_VARIABLE.fullmatch(name)}
    for name, value in settings.get("env", {}).items():
        if _PROVIDER_VARIABLE.fullmatch(name) or name in (*MODEL_KEYS, "ANTHROPIC_BASE_URL"):
            env[name] = str(value)
    # Empty means the default place, which on macOS is an entry in the keychain.
    env |= {"CLAUDE_SECURESTORAGE_CONFIG_DIR": moved, **endpoint}
    pays_by_key = "primaryApiKey" in state or "apiKeyHelper" in settings or "ANTHROPIC_API_KEY" in env
    return Login(
        env,
        is_subscription=not pays_by_key
        and ("oauthAccount" in state or (folder / ".credentials.json").exists()),
        state={name: state[name] for name in _LOGIN_STATE if name in state},
        settings={name: settings[name] for name in _LOGIN_SETTINGS if name in settings},
        hooks=settings.get("hooks", {}) if client.user_hooks else {},
        servers=state.get("mcpServers", {}) if client.user_servers else {},
    )


def _read_json(path: Path) -> Json:
    try:
        content = json.loads(read_text(path).strip() or "{}") if path.is_file() else {}
    except (ValueError, RecursionError) as error:
        raise BenchlibError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise BenchlibError(f"{path}: should hold a JSON object")
    for name in ("env", "hooks", "mcpServers"):
        if not isinstance(content.get(name, {}), dict):
            raise BenchlibError(f"{path}: {name} should be a JSON object")
    return content
