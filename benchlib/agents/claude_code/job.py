"""What one session of Claude Code is to do, and the private configuration that gives it just that."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from benchlib.agents.bypass_guard import BypassGuard
from benchlib.agents.claude_code.login import QUIET, Login, find_program
from benchlib.agents.private_home import ONLY_IN_SANDBOX, PrivateHome
from benchlib.logs.prices import Prices, load_prices
from benchlib.runners.protocol import Assignment
from benchlib.runners.throttle import Throttle
from benchlib.servers.server import Server
from benchlib.study.schema import FILE_TOOLS, Agent, ClaudeCode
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


@dataclass(frozen=True)
class Job:
    """A trial, or any other question about a folder, such as a judge's."""

    task: str
    # `instructions` are added to the system prompt; with `tools` unset, it has Grep, Glob and Read.
    agent: Agent
    client: ClaudeCode
    tree: Path
    # Where the logs are kept.
    folder: Path
    throttle: Throttle
    prices: Prices
    allowance_usd: float | None
    server: Server | None
    guard: BypassGuard

    @classmethod
    def of_trial(cls, assignment: Assignment) -> Self:
        run, workspace = assignment.run, assignment.workspace
        return cls(
            assignment.prompt,
            assignment.arm,
            run.study.claude,
            workspace.tree,
            assignment.folder,
            Throttle(run.scratch),
            load_prices(run.folder),
            assignment.allowance_usd,
            workspace.server,
            BypassGuard.of_trial(run, workspace),
        )

    @property
    def prompt(self) -> str:
        """What the main thread is sent."""
        task = self.task.encode(errors="replace").decode().strip()
        if self.agent.subagent:
            return _DELEGATION.format(subagent=self.agent.subagent, task=task)
        # At the start of a message, these would make it a command for the client or for the shell.
        return f"Question: {task}" if task.startswith(("/", "!", "#", "&")) else task

    @property
    def tool_rules(self) -> Sequence[str]:
        """The built-in tools, each perhaps narrowed as in `Bash(git log *)`."""
        rules = list(FILE_TOOLS if self.agent.tools is None else self.agent.tools)
        if self.agent.subagent:
            rules.append(SUBAGENT_TOOL)
        if self.client.tool_search:
            rules.append("ToolSearch")
        return rules

    @property
    def tools(self) -> list[str]:
        return list(dict.fromkeys(tool_name(rule) for rule in self.tool_rules))

    def denies(self, tool: str) -> bool:
        return tool_name(tool) in BUILT_IN_TOOLS and tool_name(tool) not in self.tools


def tool_name(rule: str) -> str:
    name = rule.partition("(")[0].strip()
    return SUBAGENT_TOOL if name == "Task" else name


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


class Setup:
    def __init__(self, job: Job, login: Login, home: PrivateHome) -> None:
        self._job, self._login, self._home = job, login, home
        self.private = home.folder
        self.config = home.folder / "config"
        self._shell_settings: dict[str, str] = {}

    def write(self, hook_url: str, server_url: str | None) -> list[str]:
        """Writes the configuration, and returns the command that starts the client with it."""
        job = self._job
        self.config.mkdir()
        servers = self._servers(server_url)
        (self.config / ".claude.json").write_text(json.dumps(self._answered_dialogs()))
        (self.config / "settings.json").write_text(json.dumps(self._settings(hook_url, list(servers))))
        (self.private / "servers.json").write_text(json.dumps({"mcpServers": servers}))
        self._write_shell_profile()
        command = [
            find_program(job.client),
            *("--model", job.prices.resolve(job.agent.model)),
            *("--tools", ",".join(job.tools)),
            *("--mcp-config", str(self.private / "servers.json"), "--strict-mcp-config"),
            # The "user" is the private configuration; the tree's settings and hooks are not read.
            *("--setting-sources", "user", "--disable-slash-commands", "--permission-mode", "dontAsk"),
        ]
        if self._users_servers:
            command += ["--debug-file", str(self.private / "debug.log")]
        if job.agent.effort:
            command += ["--effort", job.agent.effort]
        if job.agent.instructions:
            (self.private / "instructions.txt").write_text(job.agent.instructions, encoding="utf-8")
            command += ["--append-system-prompt-file", str(self.private / "instructions.txt")]
        if job.agent.keep_claude_md:
            # Imported from the private CLAUDE.md. Read as the project's, it would bring its parents' too.
            places = (job.tree / "CLAUDE.md", job.tree / ".claude" / "CLAUDE.md")
            imports = [f"@{path}\n".replace(" ", r"\ ") for path in places if path.is_file()]
            (self.config / "CLAUDE.md").write_text("".join(imports), encoding="utf-8")
        return command

    @property
    def env(self) -> dict[str, str]:
        agent, client = self._job.agent, self._job.client
        env = self._home.environment(self._job.tree, self._login.env)
        env |= QUIET | _NOTHING_AMBIENT | _NO_OTHER_MODEL | _NO_SIDE_REQUESTS | self._shell_settings
        env |= {
            "CLAUDE_CONFIG_DIR": str(self.config),
            "CLAUDE_ENV_FILE": str(self.private / "profile.sh"),
            # Otherwise the agent may choose a subagent's model, and Explore never gets one above Opus.
            "CLAUDE_CODE_SUBAGENT_MODEL": self._job.prices.resolve(agent.model),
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
        log = self.private / "debug.log"
        text = log.read_text(errors="replace") if log.exists() else ""
        outcome = "(Connection established|Connection failed)"
        return not all(re.search(f'"{re.escape(name)}":? {outcome}', text) for name in self._users_servers)

    @property
    def _users_servers(self) -> Json:
        # The user's own copy of a server under test would reach the arms that must not have it.
        under_test = self._job.guard.programs
        return {name: entry for name, entry in self._login.servers.items() if name not in under_test}

    def _servers(self, server_url: str | None) -> Json:
        job, servers = self._job, self._users_servers
        if job.server:
            servers[job.server.name] = {
                "type": "http",
                "url": server_url,
                "alwaysLoad": not job.client.tool_search,
                # Longer than the preset's limit, so that a hung server is reported as that.
                "timeout": round((job.server.preset.serve.call_timeout_s + 30) * 1000),
            }
        return servers

    def _answered_dialogs(self) -> Json:
        key = self._login.env.get("ANTHROPIC_API_KEY") or self._login.state.get("primaryApiKey")
        return self._login.state | {
            "hasCompletedOnboarding": True,
            "projects": {str(self._job.tree.resolve()): {"hasTrustDialogAccepted": True}},
            "customApiKeyResponses": {"approved": [key[-20:]] if key else []},
        }

    def _settings(self, hook_url: str, servers: list[str]) -> Json:
        hooks = dict(self._login.hooks)
        ours = {"hooks": [{"type": "http", "url": hook_url, "timeout": _HOOK_TIMEOUT_S}]}
        for event in HOOK_EVENTS:
            hooks[event] = [ours, *hooks.get(event, [])]
        # With no rule of their own, the file tools work in the tree and nowhere else.
        allowed = [rule for rule in self._job.tool_rules if tool_name(rule) not in FILE_TOOLS]
        allowed = [_kept_in_tree(rule) for rule in allowed] + [f"mcp__{name}" for name in servers]
        index = [path.relative_to(self._job.guard.tree) for path in self._job.guard.index_files]
        denied = [f"Read(./{path}{below})" for path in index for below in ("", "/**")]
        return self._login.settings | {"hooks": hooks, "permissions": {"allow": allowed, "deny": denied}}

    def _write_shell_profile(self) -> None:
        """The agent's shell gets no key, and finds a stub that fails in place of each server's program."""
        self._home.block(self._job.guard.programs)
        secret = [
            *MODEL_KEYS,
            *(name for name in self._login.env if name.startswith(("ANTHROPIC_", "CLAUDE_CODE_"))),
        ]
        profile = f'unset {shlex.join(secret)}\nexport PATH={shlex.quote(str(self._home.commands))}:"$PATH"\n'
        if sandbox := self._job.guard.sandbox:
            profile += f"{ONLY_IN_SANDBOX}\n"
            self._shell_settings = {
                "CLAUDE_CODE_SHELL_PREFIX": str(self._home.sandboxed_shell(sandbox, _PASS_ON_FOLDER)),
                # The client runs git outside the sandbox, and must not find a repository that the agent made.
                "GIT_DIR": str(sandbox.tree / ".git"),
            }
        (self.private / "profile.sh").write_text(profile)


def _kept_in_tree(rule: str) -> str:
    return "Edit(./**)" if rule in ("Edit", "Write", "NotebookEdit") else rule
