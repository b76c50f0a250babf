"""The runners that a study can name. A new one needs an entry here and its module under `agents/`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

FILE_TOOLS = ("Grep", "Glob", "Read")
# What an agent also gets by default for a task that is a code change.
WRITING_TOOLS = ("Edit", "Write", "Bash")


@dataclass(frozen=True)
class RunnerKind:
    # Under `benchlib`. It, or its class after a colon, has the functions of `runners.protocol.AgentRunner`.
    module: str
    # A sentence for a report's account of its method.
    description: str
    # The built-in tools of an arm that does not list its own.
    default_tools: tuple[str, ...] = FILE_TOOLS
    # What the runner cannot prevent, and checks in the log afterwards. It is shown before money is spent.
    caveat: str | None = None
    # What a sentence calls the agent.
    agent: str = "Claude Code's main agent"


RUNNERS = {
    "replay": RunnerKind(
        "runners.replay",
        "Fixed tool calls were replayed over MCP, with no model. The figures are exact, timings aside, "
        "and say what the server sends, not what an agent would make of it.",
    ),
    "api": RunnerKind(
        "agents.api_runner:ApiAgent",
        "An agent loop on the Messages API answered the questions.",
        agent="benchlib's own agent loop",
    ),
    "headless": RunnerKind(
        "agents.claude_code.headless:Headless",
        "Claude Code answered the questions, headless.",
        (*FILE_TOOLS, "Agent"),
    ),
    "interactive": RunnerKind(
        "agents.claude_code.interactive:Interactive",
        "Claude Code answered the questions, in its terminal interface.",
        (*FILE_TOOLS, "Agent"),
    ),
    "codex": RunnerKind(
        "agents.codex:Codex",
        "Codex answered the questions, through `codex exec`.",
        ("Bash", "Agent"),
        "Codex reads and searches through one shell. Its log is checked afterwards for a kind of call that "
        "the arm lacks, and for use of another arm's files. One reply can pass max_calls.",
        "Codex",
    ),
    "opencode": RunnerKind(
        "agents.opencode:OpenCode",
        "OpenCode answered the questions, through `opencode run`.",
        (*FILE_TOOLS, "Agent"),
        "OpenCode has a sandbox only for code changes. If an arm has Bash, its log is checked afterwards for "
        "use of the server's files. One reply can pass max_calls.",
        "OpenCode",
    ),
}

if TYPE_CHECKING:
    RunnerName = str
else:
    RunnerName = Literal[*RUNNERS]
