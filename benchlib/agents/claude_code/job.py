"""What one session of Claude Code is to do, and the private configuration that gives it just that."""

import json
import re
import shlex
from typing import Any

from benchlib.agents.agent_trial import AgentTrial
from benchlib.agents.claude_code.login import QUIET, find_login, find_program
from benchlib.agents.private_home import ONLY_IN_SANDBOX
from benchlib.study.schema import FILE_TOOLS
from benchlib.system.environment import MODEL_KEYS

SUBAGENT_TOOL = "Agent"
# A call to one of these that the arm was not given makes the trial invalid. An invented name does not.
BUILT_IN_TOOLS = (
    *FILE_TOOLS, SUBAGENT_TOOL, "Bash", "Edit", "Write", "NotebookEdit", "WebFetch", "WebSearch",
    "Skill", "LSP", "Monitor", "Workflow",
)  # fmt: skip

_DELEGATION = """\
Use an {subagent} subagent for the task below: start one with the Agent tool, and call no other tool. \
It is handed the task word for word, so one line of your own is enough. \
Its report is kept as the answer, so when it has finished, just say so.

{task}"""

HOOK_EVENTS = (
    "UserPromptSubmit", "PreToolUse", "PostToolBatch", "SubagentStart", "SubagentStop", "Stop", "StopFailure",
)  # fmt: skip
# A paused run holds its agents back by not answering their hooks, so a hook must not time out.
_HOOK_TIMEOUT_S = 7 * 24 * 3600

_NOTHING_AMBIENT = {
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
    "CLAUDE_CODE_AUTO_CONNECT_IDE": "false",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
}
# After a refusal or an error, the client would go on with another model.
_NO_OTHER_MODEL = {
    "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_REFUSAL_RETRY": "1",
    "CLAUDE_CODE_DISABLE_MODEL_ACCESS_FALLBACK": "1",
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_ADVISOR_TOOL": "1",
}
# These features make requests of their own, whose cost is in no log.
_NO_SIDE_REQUESTS = {
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
    "CLAUDE_CODE_DISABLE_AGENT_PROGRESS_SUMMARIES": "1",
    "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
    "CLAUDE_CODE_ENABLE_AWAY_SUMMARY": "false",
}
# The client ends each command by noting its folder in a file, which the sandbox reaches as a descriptor.
_PASS_ON_FOLDER = """\
ending=' && pwd -P >| '
case $1 in *"$ending"*)
    eval "exec 3>| ${1##*"$ending"}"
    set -- "${1%"$ending"*} && { pwd -P >&3 || :; } 2>/dev/null"
esac
set -- -c "$1"
"""

Json = dict[str, Any]


class Job:
    def __init__(self, trial: AgentTrial) -> None:
        self._trial, self._arm = trial, trial.arm
        self.client = trial.assignment.run.study.claude
        self.login = find_login(self.client, self._arm.base_url)
        self._private, self.config = trial.private.folder, trial.private.folder / "config"
        # The built-in tools, each perhaps narrowed as in `Bash(git log *)`.
        self._tool_rules = list(FILE_TOOLS if self._arm.tools is None else self._arm.tools)
        self._tool_rules += [SUBAGENT_TOOL] if self._arm.subagent else []
        self._tool_rules += ["ToolSearch"] if self.client.tool_search else []
        self.tools = list(dict.fromkeys(map(tool_name, self._tool_rules)))
        self._shell_settings: dict[str, str] = {}

    @property
    def prompt(self) -> str:
        """What the main thread is sent."""
        task = self._trial.assignment.prompt.encode(errors="replace").decode().strip()
        if self._arm.subagent:
            return _DELEGATION.format(subagent=self._arm.subagent, task=task)
        # At the start of a message, these would make it a command for the client or for the shell.
        return f"Question: {task}" if task.startswith(("/", "!", "#", "&")) else task

    def denies(self, tool: str) -> bool:
        return tool_name(tool) in BUILT_IN_TOOLS and tool_name(tool) not in self.tools

    def write(self, hook_url: str, server_url: str | None) -> list[str]:
        """Writes the configuration, and returns the command that starts the client with it."""
        arm, tree = self._arm, self._trial.tree
        self.config.mkdir()
        servers = self._servers(server_url)
        (self.config / ".claude.json").write_text(json.dumps(self._answered_dialogs()))
        (self.config / "settings.json").write_text(json.dumps(self._settings(hook_url, list(servers))))
        (self._private / "servers.json").write_text(json.dumps({"mcpServers": servers}))
        self._write_shell_profile()
        command = [
            find_program(self.client),
            *("--model", self._trial.model),
            *("--tools", ",".join(self.tools)),
            *("--mcp-config", str(self._private / "servers.json"), "--strict-mcp-config"),
            # The "user" is the private configuration; the tree's settings and hooks are not read.
            *("--setting-sources", "user", "--disable-slash-commands", "--permission-mode", "dontAsk"),
        ]
        if self._users_servers:
            command += ["--debug-file", str(self._private / "debug.log")]
        if arm.effort:
            command += ["--effort", arm.effort]
        if arm.instructions:
            (self._private / "instructions.txt").write_text(arm.instructions, encoding="utf-8")
            command += ["--append-system-prompt-file", str(self._private / "instructions.txt")]
        if arm.keep_claude_md:
            # Imported from the private CLAUDE.md. Read as the project's, it would bring its parents' too.
            places = (tree / "CLAUDE.md", tree / ".claude" / "CLAUDE.md")
            imports = [f"@{path}\n".replace(" ", r"\ ") for path in places if path.is_file()]
            (self.config / "CLAUDE.md").write_text("".join(imports), encoding="utf-8")
        return command

    @property
    def env(self) -> dict[str, str]:
        agent, client = self._arm, self.client
        env = self._trial.private.environment(self._trial.tree, self.login.env)
        env |= QUIET | _NOTHING_AMBIENT | _NO_OTHER_MODEL | _NO_SIDE_REQUESTS | self._shell_settings
        env |= {
            "CLAUDE_CONFIG_DIR": str(self.config),
            "CLAUDE_ENV_FILE": str(self._private / "profile.sh"),
            # Otherwise the agent may choose a subagent's model, and Explore never gets one above Opus.
            "CLAUDE_CODE_SUBAGENT_MODEL": self._trial.model,
            "CLAUDE_CODE_SUBAGENT_MODEL_FORCE": "1",
            "CLAUDE_CODE_MAX_RETRIES": str(agent.retries),
            "CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS": "0",
            "ENABLE_TOOL_SEARCH": "true" if client.tool_search else "false",
        }
        switches = {
            "CLAUDE_CODE_DISABLE_CLAUDE_MDS": not agent.keep_claude_md,
            "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": not client.background_subagents,
            "DISABLE_PROMPT_CACHING": not agent.caching,
        }
        return env | {name: "1" for name, is_on in switches.items() if is_on}

    def is_connecting(self) -> bool:
        """Whether one of the user's own servers has yet to connect or fail. Only the debug log tells."""
        log = self._private / "debug.log"
        text = log.read_text(errors="replace") if log.exists() else ""
        outcome = "(Connection established|Connection failed)"
        return not all(re.search(f'"{re.escape(name)}":? {outcome}', text) for name in self._users_servers)

    @property
    def _users_servers(self) -> Json:
        # The user's own copy of a server under test would reach the arms that must not have it.
        under_test = self._trial.guard.programs
        return {name: entry for name, entry in self.login.servers.items() if name not in under_test}

    def _servers(self, server_url: str | None) -> Json:
        servers = self._users_servers
        if server := self._trial.server:
            servers[server.name] = {
                "type": "http",
                "url": server_url,
                "alwaysLoad": not self.client.tool_search,
                # Longer than the preset's limit, so that a hung server is reported as that.
                "timeout": round((server.preset.serve.call_timeout_s + 30) * 1000),
            }
        return servers

    def _answered_dialogs(self) -> Json:
        key = self.login.env.get("ANTHROPIC_API_KEY") or self.login.state.get("primaryApiKey")
        return self.login.state | {
            "hasCompletedOnboarding": True,
            "projects": {str(self._trial.tree.resolve()): {"hasTrustDialogAccepted": True}},
            "customApiKeyResponses": {"approved": [key[-20:]] if key else []},
        }

    def _settings(self, hook_url: str, servers: list[str]) -> Json:
        hooks = dict(self.login.hooks)
        ours = {"hooks": [{"type": "http", "url": hook_url, "timeout": _HOOK_TIMEOUT_S}]}
        for event in HOOK_EVENTS:
            hooks[event] = [ours, *hooks.get(event, [])]
        # With no rule of their own, the file tools work in the tree and nowhere else.
        allowed = [rule for rule in self._tool_rules if tool_name(rule) not in FILE_TOOLS]
        allowed = [_kept_in_tree(rule) for rule in allowed] + [f"mcp__{name}" for name in servers]
        index = [path.relative_to(self._trial.guard.tree) for path in self._trial.guard.index_files]
        denied = [f"Read(./{path}{below})" for path in index for below in ("", "/**")]
        return self.login.settings | {"hooks": hooks, "permissions": {"allow": allowed, "deny": denied}}

    def _write_shell_profile(self) -> None:
        """The agent's shell gets no key, and finds a stub that fails in place of each server's program."""
        home = self._trial.private
        home.block(self._trial.guard.programs)
        secret = [
            *MODEL_KEYS,
            *(name for name in self.login.env if name.startswith(("ANTHROPIC_", "CLAUDE_CODE_"))),
        ]
        profile = f'unset {shlex.join(secret)}\nexport PATH={shlex.quote(str(home.commands))}:"$PATH"\n'
        if sandbox := self._trial.guard.sandbox:
            profile += f"{ONLY_IN_SANDBOX}\n"
            self._shell_settings = {
                "CLAUDE_CODE_SHELL_PREFIX": str(home.sandboxed_shell(sandbox, _PASS_ON_FOLDER)),
                # The client runs git outside the sandbox, and must not find a repository that the agent made.
                "GIT_DIR": str(sandbox.tree / ".git"),
            }
        (self._private / "profile.sh").write_text(profile)


def tool_name(rule: str) -> str:
    name = rule.partition("(")[0].strip()
    return SUBAGENT_TOOL if name == "Task" else name


def _kept_in_tree(rule: str) -> str:
    return "Edit(./**)" if rule in ("Edit", "Write", "NotebookEdit") else rule
