"""The `headless` runner: `claude -p`, whose stream is the transcript."""

import json
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from benchlib.agents.claude_code.job import Job
from benchlib.agents.claude_code.live_logs import scrubbed
from benchlib.agents.claude_code.login import client_checks
from benchlib.agents.claude_code.session import POLL_S, START_TIMEOUT_S, Session, check_study, open_session
from benchlib.agents.providers import Provider
from benchlib.logs.claude_records import decode_records
from benchlib.runners.protocol import Assignment, Check
from benchlib.study.records import Outcome
from benchlib.study.run_folder import TRANSCRIPT, Run
from benchlib.study.schema import Arm
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import last_lines

# With a stream for input, the question can wait until the client has started and connected.
_FLAGS = ("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json")


def check(run: Run) -> None:
    check_study(run)


def destination(arm: Arm) -> str:
    return Provider.of("anthropic", arm.base_url).shown


def doctor() -> list[Check]:
    return client_checks()


def play(assignment: Assignment) -> Outcome:
    with open_session(Job.of_trial(assignment)) as session:
        client = _Client(session)
        try:
            with session.children.ended_with_benchlib(client.process):
                client.ask()
                client.wait_for_end()
        finally:
            client.close()
        return session.outcome()


class _Client:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._stderr = session.private / "stderr.txt"
        self._is_connecting = True
        self._write_error: OSError | None = None
        with self._stderr.open("wb") as stderr:
            self.process = session.children.spawn(
                [*session.command, *_FLAGS],
                cwd=session.job.tree,
                env=session.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        assert self.process.stdin and self.process.stdout
        self._input: IO[bytes] = self.process.stdin
        self._reader = threading.Thread(
            target=self._keep_stream,
            args=(self.process.stdout, session.job.folder / TRANSCRIPT),
            daemon=True,
        )
        self._reader.start()

    def ask(self) -> None:
        session, deadline = self._session, time.monotonic() + START_TIMEOUT_S
        while self._is_connecting or not session.has_tools:
            self._require_start(deadline, "connected to its servers")
            self._send(
                {"type": "control_request", "request_id": "ready", "request": {"subtype": "mcp_status"}}
            )
            time.sleep(POLL_S * 2)
        self._send({"type": "user", "message": {"role": "user", "content": session.job.prompt}})
        self._close_input()
        while session.hooks.started_at is None and not session.must_stop():
            self._require_start(deadline, "began to work")
            time.sleep(POLL_S)

    def wait_for_end(self) -> None:
        session = self._session
        while self.process.poll() is None and not session.must_stop():
            if self._write_error:
                raise self._write_error
            time.sleep(POLL_S)
        if not session.must_stop() and session.hooks.ended_at is None:
            session.limits.halt("error", f"Claude Code ended without an answer{self._end_of_stderr()}")

    def close(self) -> None:
        self._close_input()
        self._reader.join(timeout=10)

    def _require_start(self, deadline: float, what: str) -> None:
        if self.process.poll() is not None and self._session.hooks.started_at is None:
            raise BenchlibError(f"Claude Code exited before it {what}{self._end_of_stderr()}")
        if time.monotonic() > deadline:
            raise BenchlibError(f"Claude Code never {what} in {START_TIMEOUT_S:g} s{self._end_of_stderr()}")

    def _end_of_stderr(self) -> str:
        return last_lines(self._stderr.read_text(errors="replace"))

    def _send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # The caller notices the client's exit, and reports it.
            self._input.write(json.dumps(message).encode() + b"\n")
            self._input.flush()

    def _close_input(self) -> None:
        with suppress(BrokenPipeError):
            self._input.close()

    def _keep_stream(self, stream: IO[bytes], transcript: Path) -> None:
        try:
            with stream, transcript.open("ab", buffering=0) as file:
                for line in stream:
                    if any(record.type == "control_response" for record in decode_records(line, 1, [])):
                        servers = json.loads(line)["response"].get("response", {}).get("mcpServers", [])
                        self._is_connecting = any(server["status"] == "pending" for server in servers)
                    else:
                        file.write(scrubbed(line))
        except OSError as error:
            self._write_error = error
