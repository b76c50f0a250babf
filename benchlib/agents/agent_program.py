"""One trial with an agent's own program, such as Codex, whose model and server benchlib both relays."""

import re
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, ClassVar

from benchlib.agents.bypass_guard import BypassGuard
from benchlib.agents.loopback import serve, serve_bytes
from benchlib.agents.model_proxy import ModelProxy
from benchlib.agents.private_home import private_home, version_of
from benchlib.agents.providers import Provider
from benchlib.agents.relay import Relay
from benchlib.logs.call_kinds import SHELL, split_tool
from benchlib.logs.events import Call
from benchlib.logs.finding import find_logs
from benchlib.logs.prices import load_prices
from benchlib.logs.timeline import SESSION_FOLDER, Timeline, read_timeline
from benchlib.logs.totals import ending_of
from benchlib.runners.limits import Halt, not_made
from benchlib.runners.protocol import Assignment, Check
from benchlib.study.records import Outcome
from benchlib.study.runner_table import FILE_TOOLS, WRITING_TOOLS
from benchlib.study.schema import Arm, Study
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.execute import last_lines
from benchlib.system.files import read_text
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


class AgentProgram:
    """A subclass says how to configure one program. An instance plays one trial."""

    title: ClassVar[str]
    program: ClassVar[str]
    npm_package: ClassVar[str]
    tested_version: ClassVar[str]

    @staticmethod
    def provider(arm: Arm) -> Provider:
        raise NotImplementedError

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
    def find(cls) -> str:
        if found := shutil.which(cls.program):
            return str(Path(found).absolute())
        raise BenchlibError(
            f"{cls.program} is not on PATH; install it with `npm install -g {cls.npm_package}`"
        )

    @classmethod
    def check_arms(cls, study: Study) -> None:
        cls.find()
        known = (*FILE_TOOLS, *(WRITING_TOOLS if study.writes else [SHELL]), "Agent")
        for name, arm in study.arms_played_by(cls.program).items():
            cls.provider(arm).check()
            for tool in set(arm.tools or ()).difference(known):
                raise BenchlibError(f"arm {name}: {cls.title} cannot be given {tool}; {suggest(tool, known)}")
            if arm.subagent or not arm.caching:
                raise BenchlibError(f"arm {name}: subagent and caching cannot be set for {cls.title}")

    @classmethod
    def doctor(cls) -> list[Check]:
        def program() -> str:
            version = version_of(cls.find(), cls.title, {})
            found = f"{version} at {cls.find()}"
            return found if cls.tested_version in version else f"{found}; tested with {cls.tested_version}"

        key = cls.provider(Arm(model="gpt")).check
        return [Check.of(cls.title, program), Check.of(f"{cls.title}'s key", key)]

    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.arm = assignment, assignment.arm
        self.tree, self.server = assignment.workspace.tree, assignment.workspace.server
        self.sandbox = assignment.workspace.sandbox
        self.tools = set(self.arm.tools or ())
        self.model = load_prices(assignment.run.folder).resolve(self.arm.model)
        self.guard = BypassGuard.of_trial(assignment.run, assignment.workspace)
        self.logs = assignment.folder / SESSION_FOLDER
        self._proxy = ModelProxy(assignment, self.provider(self.arm), self._before_request)
        self._relay: Relay | None = None
        self._limits = self._proxy.limits
        # The tools for which calls have reached the relay.
        self._served_tools: set[str] = set()

    @property
    def instructions(self) -> str:
        """What the arm adds to the system prompt."""
        files = (
            [self.tree / "CLAUDE.md", self.tree / ".claude" / "CLAUDE.md"] if self.arm.keep_claude_md else []
        )
        kept = [file for file in files if file.is_file() and file.resolve().is_relative_to(self.guard.tree)]
        return "\n\n".join(filter(None, [self.arm.instructions, *map(read_text, kept)]))

    def play(self) -> Outcome:
        """The server is warm before the program starts. Afterwards no process and no private file is left."""
        self.logs.mkdir()
        with ExitStack() as stack:
            self.stack = stack
            self.private = stack.enter_context(private_home())
            self.private.block(self.guard.programs - {self.program})
            self.env = self.private.environment(self.tree, {})
            self.env["PATH"] = f"{self.private.commands}:{self.env.get('PATH', '')}"
            model_url = stack.enter_context(serve_bytes(stack.enter_context(closing(self._proxy)).answer))
            server_url = None
            if self.server:
                connection = stack.enter_context(self.server.connect(self.assignment.folder / "server.log"))
                self._relay = Relay(self.server.name, connection, self.arm.server_tools, self._limits.halt)
                server_url = stack.enter_context(serve(self._serve))
            command = [self.find(), *self.configure(model_url, server_url)]
            stack.callback(self.keep_log)
            stopped_at = self._run(command)
        return self._outcome(stopped_at)

    def _run(self, command: list[str]) -> float | None:
        """Returns when the program was stopped, if it did not end by itself."""
        question, errors = self.private.folder / "question.txt", self.private.folder / "errors.txt"
        question.write_bytes(self.assignment.prompt.encode(errors="replace"))
        with question.open("rb") as stdin, errors.open("wb") as stderr, Children() as children:
            process = children.spawn(
                command, cwd=self.tree, env=self.env, stdin=stdin, stdout=subprocess.DEVNULL, stderr=stderr
            )
            with children.ended_with_benchlib(process):
                stopped_at = self._wait(process, children)
        if self._proxy.started_at is None:
            said = last_lines(errors.read_text(errors="replace"))
            self._limits.halt("error", f"{self.title} never asked the model{said}")
        return stopped_at

    def _wait(self, process: "subprocess.Popen[bytes]", children: Children) -> float | None:
        proxy, began = self._proxy, time.monotonic()
        last_unhalted = began
        while process.poll() is None:
            now = time.monotonic()
            last_unhalted = last_unhalted if self._limits.halted else now
            if proxy.working_s(now) > self.arm.max_seconds:
                self._limits.run_out_of_time()
                return now
            if now - last_unhalted > _EXIT_S or (proxy.started_at is None and now - began > START_TIMEOUT_S):
                return last_unhalted
            time.sleep(_POLL_S)
        return None

    def _before_request(self, text: str) -> str:
        if self._relay and not self._relay.listed.is_set():
            self._limits.halt("error", f"{self.title} asked the model without the server's tools")
        if self.sandbox and not self.is_confined():
            self._limits.halt("error", f"{self.title} did not take up its sandbox; use {self.tested_version}")
        # So that a run which is killed has kept what its trials cost.
        self.keep_log()
        if self.arm.max_calls:
            self._limits.logged_calls = len(self._timeline().calls)
        return self.edit_request(text)

    def _serve(self, request: Json) -> Json | None:
        assert self._relay
        if request.get("method") == "tools/call":
            self._served_tools.add(_plain(request["params"]["name"]))
            if refusal := self._limits.refusal("mcp__"):
                result = {"content": [{"type": "text", "text": not_made(refusal)}], "isError": True}
                return {"jsonrpc": "2.0", "id": request["id"], "result": result}
            self._limits.count_call(uuid.uuid4().hex, "mcp__")
        return self._relay.answer(request)

    def _timeline(self) -> Timeline:
        return read_timeline(find_logs(self.logs))

    def _outcome(self, stopped_at: float | None) -> Outcome:
        proxy, timeline = self._proxy, self._timeline()
        if proxy.stops_run:
            raise proxy.stops_run
        status, reason = next(self._faults(timeline), ("ok", None))
        until = stopped_at or proxy.replied_at or time.monotonic()
        return Outcome(
            status=status,
            reason=reason,
            duration_s=proxy.working_s(until) if proxy.started_at else None,
            waited_s=proxy.waited_s(until),
            client=next((log.client for log in timeline.logs), None),
        )

    def _faults(self, timeline: Timeline) -> Iterator[Halt]:
        """The gravest first."""
        proxy = self._proxy
        for breach in filter(None, map(self._breach, timeline.calls)):
            yield Halt("invalid", breach)
        offered = {_plain(tool["name"]) for tool in self._relay.tools} if self._relay else set()
        for call in timeline.calls:
            is_unserved = _plain(split_tool(call.tool)[1]) in offered - self._served_tools
            if call.server and call.is_error and is_unserved:
                yield Halt("error", f"{self.title} did not let {call.tool} reach the server: {call.result}")
        if self._limits.halted:
            yield self._limits.halted
        status, reason = ending_of(timeline)
        if status != "ok":
            yield Halt("capped" if status == "capped" else "error", f"{self.title} gave no answer: {reason}")
        if len(timeline.messages) < proxy.replies:
            lacking = proxy.replies - len(timeline.messages)
            yield Halt(
                "error", f"the log lacks {lacking} of {proxy.replies} replies, so its tokens are too low"
            )
        if capped := self._limits.ending:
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
