"""The `api` runner: benchlib's own agent, on the Messages API."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchlib.agents.agent_loop import AgentLoop
from benchlib.agents.bypass_guard import BypassGuard
from benchlib.agents.private_home import private_home
from benchlib.agents.providers import Provider
from benchlib.agents.server_tools import ServerTool, fit_tools
from benchlib.logs.prices import load_prices
from benchlib.runners.file_tools import FileTools
from benchlib.runners.prompts import render
from benchlib.runners.protocol import Assignment, Check
from benchlib.runners.throttle import Throttle
from benchlib.runners.tool import Tool, ToolError
from benchlib.runners.transcript import Transcript
from benchlib.runners.writing_tools import WritingTools
from benchlib.study.records import Outcome
from benchlib.study.run_folder import Run
from benchlib.study.runner_table import FILE_TOOLS, WRITING_TOOLS
from benchlib.study.schema import Arm
from benchlib.system.environment import scrub
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.files import read_text, write_atomically

if TYPE_CHECKING:
    from benchlib.servers.connection import Connection

# Claude Code shows the two ends of a longer error.
MAX_ERROR_CHARS = 10_000
MAX_CLAUDE_MD_BYTES = 2**20


def check(run: Run) -> None:
    known = (*FILE_TOOLS, *(WRITING_TOOLS if run.study.writes else ()))
    for name, arm in run.study.arms_played_by("api").items():
        Provider.of("anthropic", arm.base_url).check()
        for tool in arm.tools or ():
            # A study that was written for Claude Code runs here without subagents.
            if tool not in (*known, "Agent"):
                raise BenchlibError(f"arm {name}: the api runner has no tool {tool}; {suggest(tool, known)}")


def destination(arm: Arm) -> str:
    return Provider.of("anthropic", arm.base_url).shown


def doctor() -> list[Check]:
    return [Check.of("api runner", Provider.of("anthropic", None).check)]


def play(assignment: Assignment) -> Outcome:
    run, arm, folder = assignment.run, assignment.arm, assignment.folder
    tree, server = assignment.workspace.tree, assignment.workspace.server
    given = arm.tools or ()
    file_tools = FileTools(tree, server.private_paths if server else ())

    with ExitStack() as stack:
        connection = stack.enter_context(server.connect(folder / "server.log")) if server else None
        built_in = file_tools.tools()
        if sandbox := assignment.workspace.sandbox:
            private = stack.enter_context(private_home())
            private.block(BypassGuard.of_trial(run, assignment.workspace).programs)
            built_in += WritingTools(private.inside(sandbox), file_tools, lambda: loop.time_left()).tools()
        tools = [tool for tool in built_in if tool.name in given]
        warnings: list[str] = []
        if server and connection:
            offered, warnings = fit_tools(server.name, connection.tools, arm.server_tools)
            tools += [_callable(tool, connection, file_tools) for tool in offered]
        system = render(
            "api-system",
            run.folder,
            tree=tree,
            has_tools=bool(tools),
            writes=sandbox is not None,
            server=server.name if server else None,
            server_instructions=connection.instructions if connection else None,
            claude_md=_claude_md(tree) if arm.keep_claude_md else {},
            instructions=arm.instructions,
        )
        write_atomically(folder / "system.txt", scrub(system))
        loop: AgentLoop = AgentLoop(
            arm,
            system,
            tools,
            Transcript(folder, tree),
            Throttle(run.scratch),
            load_prices(run.folder),
            forbidden=[tool.name for tool in built_in if tool.name not in given],
            allowance_usd=assignment.allowance_usd,
            saved_results=file_tools.saved_results,
        )
        outcome = loop.run(assignment.prompt).outcome
    outcome.client = f"{outcome.client} with {file_tools.engine.name}"
    outcome.warnings = warnings
    return outcome


def _callable(tool: ServerTool, connection: "Connection", file_tools: FileTools) -> Tool:
    def call(arguments: dict[str, Any]) -> str:
        result = connection.call(tool.own_name, arguments)
        text, half = result.text, MAX_ERROR_CHARS // 2
        if not result.is_error:
            return file_tools.cut_to(tool.max_result_chars, text)
        raise ToolError(text if len(text) <= MAX_ERROR_CHARS else f"{text[:half]}\n[...]\n{text[-half:]}")

    return Tool(tool.name, tool.description, tool.input_schema, call)


def _claude_md(tree: Path) -> dict[str, str]:
    """CLAUDE.md and the files that it imports with `@path`, as far as they lie in the tree."""
    root = tree.resolve()
    texts: dict[str, str] = {}
    waiting = [root / "CLAUDE.md", root / ".claude" / "CLAUDE.md"]
    while waiting:
        path = waiting.pop(0)
        if not (path.is_file() and path.resolve().is_relative_to(root)):
            continue
        name = path.resolve().relative_to(root).as_posix()
        if name not in texts:
            texts[name] = read_text(path, MAX_CLAUDE_MD_BYTES).strip()
            waiting += [
                path.parent / found for found in re.findall(r"(?<!\S)@([\w./-]{0,200}\w)", texts[name])
            ]
    return texts
