"""Finding Claude Code and the key, token or login that pays for it. Nothing here reaches a model."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchlib.agents.installed import Program
from benchlib.study.schema import ClaudeCode
from benchlib.system.environment import MODEL_KEYS, expand
from benchlib.system.errors import BenchlibError
from benchlib.system.files import read_text

GET_A_KEY = (
    "set ANTHROPIC_API_KEY; or, to use a subscription, run `claude setup-token` and set "
    "CLAUDE_CODE_OAUTH_TOKEN to what it prints; or use your own login with claude.user_config = true"
)
QUIET = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
PROGRAM = Program("Claude Code", "claude", "@anthropic-ai/claude-code", "2.1.358", QUIET)

# The parts of the user's configuration that make up a login. The rest would change what the agent does.
_LOGIN_STATE = ("oauthAccount", "primaryApiKey")
_LOGIN_SETTINGS = (
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "modelOverrides",
)
# Headers and a client certificate, which any login may need to reach its server.
_CONNECTION = re.compile(
    r"ANTHROPIC_CUSTOM_HEADERS|CLAUDE_CODE_(CLIENT_(CERT|KEY|KEY_PASSPHRASE)|CERT_STORE)"
)
_CLOUDS = "(BEDROCK|MANTLE|VERTEX|FOUNDRY|(ANTHROPIC_)?(AWS|GOOGLE_CLOUD))"
_CLOUD_SETTING = re.compile(rf"(CLAUDE_CODE_(USE|SKIP)|ANTHROPIC)_{_CLOUDS}\w*")
# The client's variables. Many have no prefix, such as MAX_THINKING_TOKENS and DISABLE_PROMPT_CACHING.
_CLIENT_SETTING = re.compile(
    r"CLAUDE\w*|MCP_(TOOL_)?TIMEOUT"
    r"|(ANTHROPIC|DISABLE|ENABLE|FORCE|MAX|FALLBACK|(BASH|TASK)_(MAX|DEFAULT)|USE_BUILTIN|EMBEDDED_SEARCH)_\w+"
)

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
    return PROGRAM._replace(command=client.program).find()


def find_login(client: ClaudeCode, base_url: str | None) -> Login:
    url = expand(base_url) if base_url else os.environ.get("ANTHROPIC_BASE_URL", "").strip()
    endpoint = {"ANTHROPIC_BASE_URL": url} if url else {}
    if client.user_config:
        return _users_login(client, endpoint)
    if client.user_hooks or client.user_servers:
        raise BenchlibError("claude.user_hooks and claude.user_servers need claude.user_config = true")
    connection = {name: value for name, value in os.environ.items() if _CONNECTION.fullmatch(name)} | endpoint
    for name in MODEL_KEYS:
        if secret := os.environ.get(name, "").strip():
            return Login({name: secret, **connection}, is_subscription=name == "CLAUDE_CODE_OAUTH_TOKEN")
    if url and "api.anthropic.com" not in url:
        return Login({"ANTHROPIC_API_KEY": "no-key", **connection}, is_subscription=False)
    raise BenchlibError(f"Claude Code has no key to work with: {GET_A_KEY}")


def _users_login(client: ClaudeCode, endpoint: dict[str, str]) -> Login:
    """The client still gets a private configuration. Only the credentials come from the user's."""
    moved = os.environ.get("CLAUDE_CONFIG_DIR", "") and str(Path(os.environ["CLAUDE_CONFIG_DIR"]).absolute())
    folder = Path(moved or Path.home() / ".claude")
    state = _read_json(Path(moved or Path.home()) / ".claude.json")
    settings = _read_json(folder / "settings.json")
    env = {name: value for name, value in os.environ.items() if _is_passed_on(name)}
    for name, value in settings.get("env", {}).items():
        if _is_passed_on(name) or name in (*MODEL_KEYS, "ANTHROPIC_BASE_URL"):
            env[name] = str(value)
    uses_cloud = any(
        name.startswith("CLAUDE_CODE_USE_") and env[name] not in ("", "0", "false") for name in env
    )
    if not (uses_cloud or state or settings or (folder / ".credentials.json").exists()):
        raise BenchlibError(f"claude.user_config is set, but {folder} has no login; run `claude` and log in")
    # Empty means the default place, which on macOS is an entry in the keychain.
    env |= {"CLAUDE_SECURESTORAGE_CONFIG_DIR": moved, **endpoint}
    pays_by_key = "primaryApiKey" in state or "apiKeyHelper" in settings or "ANTHROPIC_API_KEY" in env
    return Login(
        env,
        is_subscription=not (pays_by_key or uses_cloud)
        and ("oauthAccount" in state or (folder / ".credentials.json").exists()),
        state={name: state[name] for name in _LOGIN_STATE if name in state},
        settings={name: settings[name] for name in _LOGIN_SETTINGS if name in settings},
        hooks=settings.get("hooks", {}) if client.user_hooks else {},
        servers=state.get("mcpServers", {}) if client.user_servers else {},
    )


def _is_passed_on(variable: str) -> bool:
    """The user's hooks, servers and cloud need the user's variables, but none that changes the agent."""
    is_for_access = _CONNECTION.fullmatch(variable) or _CLOUD_SETTING.fullmatch(variable)
    return bool(is_for_access) or not _CLIENT_SETTING.fullmatch(variable)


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


def describe_key() -> str:
    name = next((name for name in MODEL_KEYS if os.environ.get(name, "").strip()), None)
    if name is None:
        raise BenchlibError(GET_A_KEY)
    if name == "CLAUDE_CODE_OAUTH_TOKEN":
        return f"{name} is set: a subscription pays, and the dollars in reports are notional"
    return (
        f"{name} is set; to use a subscription, set only CLAUDE_CODE_OAUTH_TOKEN, from `claude setup-token`"
    )
