"""The runner with no model: it makes the calls that the study and the preset spell out."""

import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from benchlib.matching.line_index import LineIndex, index_of
from benchlib.matching.reader import read_response
from benchlib.runners.file_tools import FileTools
from benchlib.runners.protocol import Assignment
from benchlib.runners.tool import Tool, ToolError
from benchlib.runners.transcript import REPLAY_MODEL, Transcript
from benchlib.servers.connection import Connection, ServerFailure, ToolResult
from benchlib.servers.readiness import call_when_ready
from benchlib.servers.server import Server
from benchlib.servers.sharing import SharedConnection, holds_back
from benchlib.study.presets import Preset
from benchlib.study.probe_rules import NOT_OFFERED, Probing, probing_of
from benchlib.study.questions import Question, Task, ToolCall
from benchlib.study.records import DIAGNOSTIC, Outcome
from benchlib.study.run_folder import Run
from benchlib.system.environment import fill
from benchlib.system.errors import BenchlibError, suggest
from benchlib.tasks.task_kind import kind_of
from benchlib.trees.pinned import pinned_tree

SERVER_LOG = "server.log"


_shared: ContextVar[SharedConnection | None] = ContextVar("shared connection", default=None)


@contextmanager
def sharing_connections() -> Iterator[SharedConnection]:
    """Inside, trials that leave no state behind share a server process. Others still get a fresh one."""
    shared = SharedConnection()
    token = _shared.set(shared)
    try:
        yield shared
    finally:
        _shared.reset(token)
        shared.close()


def check(run: Run) -> None:
    """Each arm must be able to take all written questions, and those of one target that draws them."""
    targets = run.study.targets
    drawing = {name for name, target in targets.items() if target.drawn_from}
    for arm in run.study.arms:
        lacks = {name: why_unasked(run, arm, name) for name in targets}
        for name, reason in lacks.items():
            if reason and (name not in drawing or all(lacks[each] for each in drawing)):
                raise BenchlibError(f"replay cannot ask arm {arm} about {name}: {reason}")


def why_unasked(run: Run, arm: str, target: str) -> str | None:
    """Why none of a target's questions can be put to the arm. An agent can be asked anything."""
    preset, settings = run.manifest.presets.get(arm), run.study.targets[target]
    if run.study.uses_model or (preset and preset.choose_query):
        return None
    return kind_of(settings).lacks(settings, preset, probing_of(preset, run.folder))


def offered_questions(run: Run, arm: str, task: Task) -> list[Question]:
    """Those that the arm has a way to answer. A task with none is recorded as not offered."""
    preset = run.manifest.presets.get(arm)
    probing = probing_of(preset, run.folder)
    return [
        each
        for each in task.questions
        if run.study.uses_model or kind_of(each).is_offered(each, preset, probing)
    ]


def play(assignment: Assignment) -> Outcome:
    server = assignment.workspace.server
    preset = server.preset if server else None
    probing = probing_of(preset, assignment.run.folder)
    transcript = Transcript(assignment.folder, assignment.workspace.tree)
    offered = offered_questions(assignment.run, assignment.workspace.arm, assignment.task)
    if not offered:
        transcript.user(assignment.prompt)
        return Outcome(status="ok", reason=NOT_OFFERED)
    may_share = preset is not None and (
        preset.serve.reuse_connection or all(kind_of(each).leaves_no_state(each, preset) for each in offered)
    )
    seconds = 0.0
    with _tools_of(assignment, may_share) as tools:
        transcript.user(assignment.prompt)
        for question in offered:
            tree = str(assignment.workspace.tree)
            caller = _Caller(question, tools, transcript, assignment, preset, probing, tree)
            kind_of(question).replay(question, caller)
            seconds += caller.seconds
        if isinstance(tools, _ServerTools) and caller.last_lookup:
            tools.check_sharing(*caller.last_lookup, caller.index())
    return Outcome(status="ok", duration_s=seconds)


@dataclass(frozen=True)
class _ServerTools:
    server: Server
    connection: Connection

    def name(self, call: ToolCall) -> str:
        return f"mcp__{self.server.name}__{call.tool}"

    def arguments(self, call: ToolCall, values: Mapping[str, object]) -> dict[str, Any]:
        return self.server.fill(call, **values)

    def call(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        return call_when_ready(self.server, self.connection, tool, arguments)

    def listed(self) -> list[str]:
        return [tool["name"] for tool in self.connection.tools]

    def check_sharing(self, tool: str, arguments: dict[str, Any], text: str, index: LineIndex) -> None:
        """Repeats one answered call, since any one build may start to hold back what it has sent."""
        shared, root = _shared.get(), str(self.server.tree)
        if not shared or shared.connection is not self.connection or shared.repeats_itself is not None:
            return
        if (first := read_response(text, index, root, arguments)).is_empty:
            return
        try:
            again = read_response(self.call(tool, arguments).text, index, root, arguments)
            shared.repeats_itself = not holds_back(first, again)
        except ServerFailure:
            shared.repeats_itself = False
        if not shared.repeats_itself:
            shared.close()


@dataclass(frozen=True)
class _BuiltInTools:
    """Grep, Glob and Read, for the grep-and-read baseline and for follow-up reads."""

    tools: dict[str, Tool]

    @classmethod
    def of(cls, tree: Path) -> Self:
        return cls({tool.name: tool for tool in FileTools(tree).tools()})

    def name(self, call: ToolCall) -> str:
        return call.tool

    def arguments(self, call: ToolCall, values: Mapping[str, object]) -> dict[str, Any]:
        return {
            key: fill(value, values, secrets=False) if isinstance(value, str) else value
            for key, value in call.arguments.items()
        }

    def call(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        started = time.perf_counter()
        try:
            if tool not in self.tools:
                raise ToolError(f"There is no tool {tool}.")
            return ToolResult(self.tools[tool].call(arguments), False, time.perf_counter() - started)
        except ToolError as error:
            return ToolResult(str(error), True, time.perf_counter() - started)

    def listed(self) -> list[str]:
        return list(self.tools)


@contextmanager
def _tools_of(assignment: Assignment, may_share: bool) -> Iterator[_ServerTools | _BuiltInTools]:
    server, shared = assignment.workspace.server, _shared.get()
    if server is None:
        yield _BuiltInTools.of(assignment.workspace.tree)
    elif shared and may_share and shared.repeats_itself is not False:
        try:
            yield _ServerTools(server, shared.connection_to(server))
        except ServerFailure:
            # The next question gets a new server, so that one crash costs one trial.
            shared.close()
            raise
    else:
        if shared:
            # Two servers on one index could get in each other's way.
            shared.close()
        wanted = server.preset.diagnostic.env if server.preset.diagnostic else {}
        env = {name: fill(value, {"file": assignment.folder / DIAGNOSTIC}) for name, value in wanted.items()}
        with server.connect(assignment.folder / SERVER_LOG, env) as connection:
            yield _ServerTools(server, connection)


@dataclass
class _Caller:
    """A `tasks.task_kind.Caller`."""

    question: Question
    tools: _ServerTools | _BuiltInTools
    transcript: Transcript
    assignment: Assignment
    preset: Preset | None
    probing: Probing
    tree: str
    # The arm's own tools' time, without the time that it takes to record them.
    seconds: float = 0
    # The last answered call of the preset's own: its tool, its arguments and the response.
    last_lookup: tuple[str, dict[str, Any], str] | None = None

    def index(self) -> LineIndex:
        return index_of(self._pinned_tree())

    def arguments(self, call: ToolCall, values: Mapping[str, object]) -> dict[str, Any]:
        return self.tools.arguments(call, values)

    def send(self, call: ToolCall, values: Mapping[str, object], is_presets: bool = True) -> str:
        arguments = self.arguments(call, values)
        result = self._record(self.tools, call, arguments)
        if is_presets and not result.is_error:
            self.last_lookup = call.tool, arguments, result.text
        self.seconds += result.seconds
        # A preset that names a missing tool must not pass for a server that finds nothing.
        if is_presets and result.is_error and call.tool not in (listed := self.tools.listed()):
            raise BenchlibError(
                f"the preset calls {call.tool}, which the server does not list ({result.text[:200]}); "
                f"{suggest(call.tool, listed)}"
            )
        return "" if result.is_error else result.text

    def read(self, call: ToolCall) -> str:
        return self._record(_BuiltInTools.of(self._pinned_tree()), call, call.arguments).text

    def refuse(self, call: ToolCall, why: str) -> None:
        self._record(self.tools, call, {}, refusal=why)

    def _pinned_tree(self) -> Path:
        return pinned_tree(self.assignment.run, self.assignment.workspace.target)

    def _record(
        self,
        tools: _ServerTools | _BuiltInTools,
        call: ToolCall,
        arguments: dict[str, Any],
        refusal: str | None = None,
    ) -> ToolResult:
        unique = uuid.uuid4().hex[:16]
        use = {"type": "tool_use", "id": f"call_{unique}", "name": tools.name(call), "input": arguments}
        message = {"id": f"replay_{unique}", "model": REPLAY_MODEL, "content": [use]}
        self.transcript.assistant(message, question=self.question.id)
        result = ToolResult(refusal, True, 0) if refusal else tools.call(call.tool, arguments)
        self.transcript.tool_result(f"call_{unique}", result.text, result.is_error, result.seconds)
        return result
