"""The `api` runner: benchlib's own agent, on the Messages API."""

from functools import partial
from typing import Any

from benchlib.agents.agent_loop import CLIENT, AgentLoop
from benchlib.agents.agent_trial import AgentTrial
from benchlib.agents.server_tools import ServerTool, fit_tools
from benchlib.runners.file_tools import FileTools
from benchlib.runners.prompts import render
from benchlib.runners.protocol import Check
from benchlib.runners.tool import Tool, ToolError
from benchlib.runners.writing_tools import WritingTools
from benchlib.study.records import Outcome
from benchlib.study.run_folder import Run
from benchlib.study.runner_table import FILE_TOOLS, WRITING_TOOLS
from benchlib.study.schema import Arm
from benchlib.system.environment import scrub
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.files import write_atomically

# Claude Code shows the two ends of a longer error.
MAX_ERROR_CHARS = 10_000


class ApiAgent(AgentTrial):
    runner = "api"

    @classmethod
    def check_arm(cls, run: Run, arm: Arm) -> None:
        cls.provider(arm).check()
        known = (*FILE_TOOLS, *(WRITING_TOOLS if run.study.writes else ()))
        # A study that was written for Claude Code runs here without subagents.
        for tool in set(arm.tools or ()).difference(known, ["Agent"]):
            raise BenchlibError(f"the api runner has no tool {tool}; {suggest(tool, known)}")

    @classmethod
    def doctor(cls) -> list[Check]:
        return [Check.of("api runner", cls.provider(Arm()).check)]

    def work(self) -> Outcome:
        server, given = self.server, self.arm.tools or ()
        file_tools = FileTools(self.tree, server.private_paths if server else ())
        built_in = file_tools.tools()
        if self.sandbox:
            self.private.block(self.guard.programs)
            built_in += WritingTools(self.private.inside(self.sandbox), file_tools, self.time_left).tools()
        tools = [tool for tool in built_in if tool.name in given]
        if server:
            offered, self.warnings = fit_tools(server.name, self.connection.tools, self.arm.server_tools)
            tools += [
                Tool(tool.name, tool.description, tool.input_schema, partial(self._call, tool, file_tools))
                for tool in offered
            ]
        system = self.system_prompt(has_tools=bool(tools))
        write_atomically(self.folder / "system.txt", scrub(system))
        forbidden = [tool.name for tool in built_in if tool.name not in given]
        ended_at = AgentLoop(self, system, tools, forbidden, file_tools.saved_results).run()
        return self.outcome(ended_at, self.limits.ending, f"{CLIENT} with {file_tools.engine.name}")

    def system_prompt(self, has_tools: bool) -> str:
        return render(
            "api-system",
            self.assignment.run.folder,
            tree=self.tree,
            has_tools=has_tools,
            writes=self.sandbox is not None,
            server=self.server.name if self.server else None,
            server_instructions=self.connection.instructions if self.server else None,
            claude_md=self.claude_md,
            instructions=self.arm.instructions,
        )

    def _call(self, tool: ServerTool, file_tools: FileTools, arguments: dict[str, Any]) -> str:
        result = self.connection.call(tool.own_name, arguments)
        text, half = result.text, MAX_ERROR_CHARS // 2
        if not result.is_error:
            return file_tools.cut_to(tool.max_result_chars, text)
        raise ToolError(text if len(text) <= MAX_ERROR_CHARS else f"{text[:half]}\n[...]\n{text[-half:]}")
