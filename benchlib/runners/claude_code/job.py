"""What one session of Claude Code is to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from benchlib.parsers.transcripts.prices import Prices, load_prices
from benchlib.runners.bypass_guard import BypassGuard
from benchlib.runners.protocol import Assignment
from benchlib.runners.throttle import Throttle
from benchlib.setup.server import Server
from benchlib.study.schema import FILE_TOOLS, Agent, ClaudeCode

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
