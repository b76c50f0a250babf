"""One trial with an agent's own program, such as Codex, whose model and server benchlib both relays."""

import re
import subprocess
import time
import uuid
from collections.abc import Iterator
from typing import Any, ClassVar

from benchlib.agents.agent_trial import AgentTrial
from benchlib.agents.installed import Program
from benchlib.agents.loopback import serve, serve_bytes
from benchlib.agents.model_proxy import ModelProxy
from benchlib.agents.relay import Relay
from benchlib.logs.call_kinds import SHELL, split_tool
from benchlib.logs.events import Call
from benchlib.logs.finding import find_logs
from benchlib.logs.timeline import SESSION_FOLDER, Timeline, read_timeline
from benchlib.logs.totals import ending_of
from benchlib.runners.limits import Halt, not_made
from benchlib.runners.protocol import Assignment, Check
from benchlib.study.records import Outcome
from benchlib.study.run_folder import Run
from benchlib.study.runner_table import FILE_TOOLS, WRITING_TOOLS
from benchlib.study.schema import Arm
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.execute import last_lines
from benchlib.system.processes import Children

START_TIMEOUT_S = 120.0
# How long a program whose requests are refused has to finish its log.
_EXIT_S = 20.0
_POLL_S = 0.05
# The tools of an arm that allow each kind of call.
_ALLOWED_BY = {"read": {"Read"}, "search": {"Grep", "Glob"}, "subagent": {"Agent"}, "edit": {"Edit", "Write"}}
_NO_SUCH_TOOL = re.compile("unsupported call|Model tried to call unavailable tool")
_BLOCKED = re.compile("Permission denied|Operation not permitted|is not available here")

Json = dict[str, Any]


class AgentProgram(AgentTrial):
    """A subclass says how to configure one program."""

    program: ClassVar[Program]

    def configure(self, model_url: str, server_url: str | None) -> list[str]:
        """Writes the settings, adds to `env` and returns the arguments. The question is standard input."""
        raise NotImplementedError

    def keep_log(self) -> None:
        """Brings the log in `logs` up to date, if the program does not write it there itself."""

    def is_confined(self) -> bool:
        """Whether the program has taken up the settings that keep it in the trial's sandbox."""
        raise NotImplementedError

    def edit_request(self, text: str) -> str:
        """Takes out of a request what no setting can keep out."""
        return text

    @classmethod
    def check_arm(cls, run: Run, arm: Arm) -> None:
        cls.program.find()
        cls.provider(arm).check()
        known = (*FILE_TOOLS, *(WRITING_TOOLS if run.study.writes else [SHELL]), "Agent")
        for tool in set(arm.tools or ()).difference(known):
            raise BenchlibError(f"{cls.program.title} cannot be given {tool}; {suggest(tool, known)}")
        if arm.subagent or not arm.caching:
            raise BenchlibError(f"subagent and caching cannot be set for {cls.program.title}")

    @classmethod
    def doctor(cls) -> list[Check]:
        title, key = cls.program.title, cls.provider(Arm(model="gpt")).check
        return [Check.of(title, cls.program.describe), Check.of(f"{title}'s key", key)]

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self.title, self.tools = self.program.title, set(self.arm.tools or ())
        # What the arm adds to the system prompt.
        self.instructions = "\n\n".join(filter(None, [self.arm.instructions, *self.claude_md.values()]))
        self.logs = self.folder / SESSION_FOLDER
        self._relay: Relay | None = None
        # The tools for which calls have reached the relay.
        self._served_tools: set[str] = set()

    def work(self) -> Outcome:
        self.logs.mkdir()
        self.private.block(self.guard.programs - {self.program.command})
        self.env = self.private.environment(self.tree, {})
        self.env["PATH"] = f"{self.private.commands}:{self.env.get('PATH', '')}"
        self._proxy = ModelProxy(self, self._before_request)
        model_url, server_url = self.stack.enter_context(serve_bytes(self._proxy.answer)), None
        if self.server:
            self._relay = Relay(self, self.server.name, self.arm.server_tools)
            server_url = self.stack.enter_context(serve(self._serve))
        command = [self.program.find(), *self.configure(model_url, server_url)]
        try:
            stopped_at = self._run(command)
        finally:
            self.closed.set()
            self.keep_log()
        if self._proxy.stops_run:
            raise self._proxy.stops_run
        timeline = self._timeline()
        until = stopped_at or max(self._proxy.replied_at, default=time.monotonic())
        client = next((log.client for log in timeline.logs), None)
        return self.outcome(until, next(self._faults(timeline), None), client)

    def _run(self, command: list[str]) -> float | None:
        """Returns when the program was stopped, if it did not end by itself."""
        question, errors = self.private.folder / "question.txt", self.private.folder / "errors.txt"
        question.write_bytes(self.assignment.prompt.encode(errors="replace"))
        with question.open("rb") as stdin, errors.open("wb") as stderr, Children() as children:
            process = children.spawn(
                command, cwd=self.tree, env=self.env, stdin=stdin, stdout=subprocess.DEVNULL, stderr=stderr
            )
            with children.ended_with_benchlib(process):
                stopped_at = self._wait(process)
        if self.started_at is None:
            said = last_lines(errors.read_text(errors="replace"))
            self.limits.halt("error", f"{self.title} never asked the model{said}")
        return stopped_at

    def _wait(self, process: "subprocess.Popen[bytes]") -> float | None:
        began = last_unhalted = time.monotonic()
        while process.poll() is None:
            now = time.monotonic()
            last_unhalted = last_unhalted if self.limits.halted else now
            if self.time_left() < 0:
                self.limits.run_out_of_time()
                return now
            if now - last_unhalted > _EXIT_S or (self.started_at is None and now - began > START_TIMEOUT_S):
                return last_unhalted
            time.sleep(_POLL_S)
        return None

    def _before_request(self, text: str) -> str:
        if self._relay and not self._relay.listed.is_set():
            self.limits.halt("error", f"{self.title} asked the model without the server's tools")
        if self.sandbox and not self.is_confined():
            advice = f"use {self.program.tested_version}"
            self.limits.halt("error", f"{self.title} did not take up its sandbox; {advice}")
        # So that a run which is killed has kept what its trials cost.
        self.keep_log()
        if self.arm.max_calls:
            self.limits.logged_calls = len(self._timeline().calls)
        return self.edit_request(text)

    def _serve(self, request: Json) -> Json | None:
        assert self._relay
        if request.get("method") == "tools/call":
            self._served_tools.add(_plain(request["params"]["name"]))
            if refusal := self.limits.refusal("mcp__"):
                result = {"content": [{"type": "text", "text": not_made(refusal)}], "isError": True}
                return {"jsonrpc": "2.0", "id": request["id"], "result": result}
            self.limits.count_call(uuid.uuid4().hex, "mcp__")
        return self._relay.answer(request)

    def _timeline(self) -> Timeline:
        return read_timeline(find_logs(self.logs))

    def _faults(self, timeline: Timeline) -> Iterator[Halt]:
        """The gravest first."""
        replies = len(self._proxy.replied_at)
        for breach in filter(None, map(self._breach, timeline.calls)):
            yield Halt("invalid", breach)
        offered = {_plain(tool["name"]) for tool in self._relay.tools} if self._relay else set()
        for call in timeline.calls:
            is_unserved = _plain(split_tool(call.tool)[1]) in offered - self._served_tools
            if call.server and call.is_error and is_unserved:
                yield Halt("error", f"{self.title} did not let {call.tool} reach the server: {call.result}")
        if self.limits.halted:
            yield self.limits.halted
        status, reason = ending_of(timeline)
        if status != "ok":
            yield Halt("capped" if status == "capped" else "error", f"{self.title} gave no answer: {reason}")
        if (lacking := replies - len(timeline.messages)) > 0:
            yield Halt("error", f"the log lacks {lacking} of {replies} replies, so its tokens are too low")
        if capped := self.limits.ending:
            yield capped

    def _breach(self, call: Call) -> str | None:
        """What a call got that its arm does not allow. One that was blocked got nothing."""
        result = call.result or ""
        # A shell command that fails may have run all the same, unless there was no shell.
        if call.server or (call.is_error and (call.tool != SHELL or _NO_SUCH_TOOL.match(result))):
            return None
        allowed_by = _ALLOWED_BY.get(call.kind)
        has_shell = call.tool == SHELL and SHELL in self.tools
        if allowed_by is not None and self.tools.isdisjoint(allowed_by) and not has_shell:
            return f"the agent made a call of the kind {call.kind}, which its arm does not allow"
        if not _BLOCKED.search(result) and (way := self.guard.tried_by(call.tool, call.input, self.tree)):
            return f"the agent reached {way} through {call.tool}"
        # OpenCode's search puts a file's lines below its name.
        seen = self.guard.seen_in(_without_refusals(result).replace(":\n", ": "))
        return seen and f"the agent read the server's {seen} through {call.tool}"


def _without_refusals(output: str) -> str:
    return "\n".join(line for line in output.splitlines() if not _BLOCKED.search(line))


def _plain(tool: str) -> str:
    """Each agent replaces other characters in a tool's name."""
    return re.sub(r"[^A-Za-z0-9]", "_", tool)
