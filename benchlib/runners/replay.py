"""The runner with no model: it makes the calls that the study and the preset spell out."""

import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from benchlib.runners.follow_up import follow_up_reads
from benchlib.runners.probing import ask
from benchlib.runners.protocol import Assignment
from benchlib.runners.tools.file_tools import FileTools
from benchlib.runners.tools.tool import Tool, ToolError
from benchlib.runners.transcript import REPLAY_MODEL, Transcript
from benchlib.setup.connection import Connection, ServerFailure, ToolResult
from benchlib.setup.environment import fill
from benchlib.setup.readiness import call_when_ready
from benchlib.setup.server import Server
from benchlib.setup.trees import pinned_tree
from benchlib.source.line_index import index_of
from benchlib.source.reading import read_response
from benchlib.study.answers import HISTORY, HISTORY_BUDGET
from benchlib.study.errors import BenchlibError, suggest
from benchlib.study.loading import MINED
from benchlib.study.presets import Preset
from benchlib.study.probing import NOT_OFFERED, Probing, mined_kind, probing_of
from benchlib.study.questions import Question, ToolCall
from benchlib.study.records import Outcome
from benchlib.study.replays import DIAGNOSTIC
from benchlib.study.run import Run

SERVER_LOG = "server.log"
_NO_DEFINITION = "benchlib could not fill in {found_...}: the definition probe did not find the symbol."


@dataclass
class _Shared:
    """The one connection that consecutive trials of an arm may share."""

    closer: ExitStack = field(default_factory=ExitStack)
    server: Server | None = None
    connection: Connection | None = None

    def connection_to(self, server: Server) -> Connection:
        if self.connection is None or self.server != server:
            self.close()
            connecting = server.connect(extra_env=server.preset.serve.reuse_env)
            self.server, self.connection = server, self.closer.enter_context(connecting)
        return self.connection

    def close(self) -> None:
        self.connection = None
        self.closer.close()


_shared: ContextVar[_Shared | None] = ContextVar("shared connection", default=None)


@contextmanager
def sharing_connections() -> Iterator[None]:
    """Inside, trials that leave no state behind share a server process. Others still get a fresh one."""
    shared = _Shared()
    token = _shared.set(shared)
    try:
        yield
    finally:
        _shared.reset(token)
        shared.close()


def check(run: Run) -> None:
    """Each arm must be able to take all written questions, and some of those that are mined."""
    targets = run.study.targets
    for arm in run.study.arms:
        preset = run.manifest.presets.get(arm)
        if preset and preset.choose_query:
            continue
        for name in (name for name, target in targets.items() if isinstance(target.questions, list)):
            written = [each for each in run.questions(name) if not mined_kind(each)]
            if written and (preset is None or any(map(_queries, written))):
                _require_query(arm, preset, name)
        from_history = [name for name, target in targets.items() if target.questions == HISTORY]
        kinds = [kind for each in targets.values() if each.questions == MINED for kind in each.mining.kinds]
        if probing_of(preset, run.folder).probe.keys() & set(kinds):
            continue
        if from_history:
            _require_query(arm, preset, from_history[0])
        elif kinds:
            raise BenchlibError(
                f"arm {arm}: its preset has no [probe] table for {' or '.join(dict.fromkeys(kinds))}; "
                "docs/probe.md shows how to write one"
            )


def _require_query(arm: str, preset: Preset | None, target: str) -> None:
    if preset is None:
        raise BenchlibError(
            f"arm {arm} has no server, so replay has nothing to send {target}'s questions to; "
            'choose an agent with --runner, give it server = "bm25", or use questions = "mined"'
        )
    if preset.query is None:
        raise BenchlibError(
            f"arm {arm}: the preset {preset.name} has no `query`, so replay cannot send {target}'s "
            "questions; add one, or give each question `calls`"
        )


def play(assignment: Assignment) -> Outcome:
    server = assignment.workspace.server
    preset = server.preset if server else None
    probing = probing_of(preset, assignment.run.folder)
    transcript = Transcript(assignment.folder, assignment.workspace.tree)
    offered = [each for each in assignment.task.questions if _is_offered(each, preset, probing)]
    if not offered:
        transcript.user(assignment.prompt)
        return Outcome(status="ok", reason=NOT_OFFERED)
    may_share = preset is not None and all(_leaves_no_state(each, preset) for each in offered)
    with _tools_of(assignment, may_share) as tools:
        transcript.user(assignment.prompt)
        player = _Player(tools, transcript, probing, assignment)
        for question in offered:
            player.put(question)
    return Outcome(status="ok", duration_s=player.seconds)


def _is_offered(question: Question, preset: Preset | None, probing: Probing) -> bool:
    if question.kind == HISTORY:
        return bool(preset and preset.query)
    return mined_kind(question) in (None, *probing.probe)


def _leaves_no_state(question: Question, preset: Preset) -> bool:
    if preset.serve.reuse_connection or (question.kind == HISTORY and preset.serve.reuse_env):
        return True
    kind = mined_kind(question)
    return kind is not None and preset.probe[kind].reuse_connection


def _queries(question: Question) -> list[str]:
    return question.queries if question.queries or question.calls else [question.text]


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
    elif shared and may_share:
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
class _Player:
    tools: _ServerTools | _BuiltInTools
    transcript: Transcript
    probing: Probing
    assignment: Assignment
    # The arm's own tools' time, without the time that it takes to record them.
    seconds: float = 0

    def put(self, question: Question) -> None:
        send = partial(self._send_for_preset, question)
        if (kind := mined_kind(question)) and question.subject:
            refuse = partial(self._record, self.tools, question, arguments={}, refusal=_NO_DEFINITION)
            tree = str(self.assignment.workspace.tree)
            index = index_of(pinned_tree(self.assignment.run, self.assignment.workspace.target))
            ask(self.probing, kind, question.subject, send, tree, index=index, cannot_fill=refuse)
            return
        query_call = self.tools.server.preset.query if isinstance(self.tools, _ServerTools) else None
        for query in _queries(question):
            if query_call is None:
                raise BenchlibError(
                    f"question {question.id} has queries, and the arm has no `query` for them"
                )
            response = send(query_call, {"query": query})
            if question.kind == HISTORY:
                self._follow_up(question, response, self.tools.arguments(query_call, {"query": query}))
        for call in question.calls:
            self._send(question, call, {})

    def _follow_up(self, question: Question, response: str, arguments: dict[str, Any]) -> None:
        workspace = self.assignment.workspace
        tree = pinned_tree(self.assignment.run, workspace.target)
        reading = read_response(response, index_of(tree), str(workspace.tree), arguments)
        spent = reading.chars
        for call in follow_up_reads(reading):
            if spent >= HISTORY_BUDGET:
                break
            spent += len(self._record(_BuiltInTools.of(tree), question, call, call.arguments).text)

    def _send_for_preset(self, question: Question, call: ToolCall, values: Mapping[str, object]) -> str:
        """A preset that names a missing tool must not pass for a server that finds nothing."""
        result = self._send(question, call, values)
        if result.is_error and call.tool not in (listed := self.tools.listed()):
            raise BenchlibError(
                f"the preset calls {call.tool}, which the server does not list ({result.text[:200]}); "
                f"{suggest(call.tool, listed)}"
            )
        return "" if result.is_error else result.text

    def _send(self, question: Question, call: ToolCall, values: Mapping[str, object]) -> ToolResult:
        result = self._record(self.tools, question, call, self.tools.arguments(call, values))
        self.seconds += result.seconds
        return result

    def _record(
        self,
        tools: _ServerTools | _BuiltInTools,
        question: Question,
        call: ToolCall,
        arguments: dict[str, Any],
        refusal: str | None = None,
    ) -> ToolResult:
        unique = uuid.uuid4().hex[:16]
        use = {"type": "tool_use", "id": f"call_{unique}", "name": tools.name(call), "input": arguments}
        message = {"id": f"replay_{unique}", "model": REPLAY_MODEL, "content": [use]}
        self.transcript.assistant(message, question=question.id)
        result = ToolResult(refusal, True, 0) if refusal else tools.call(call.tool, arguments)
        self.transcript.tool_result(f"call_{unique}", result.text, result.is_error, result.seconds)
        return result
