"""The `headless` runner: `claude -p`, whose stream is the transcript."""

import json
import subprocess
import threading
import time
from contextlib import suppress
from typing import IO

from benchlib.agents.claude_code.live_logs import scrubbed
from benchlib.agents.claude_code.login import PROGRAM, describe_key
from benchlib.agents.claude_code.session import POLL_S, START_TIMEOUT_S, Session
from benchlib.logs.claude_records import decode_records
from benchlib.runners.protocol import Check
from benchlib.study.run_folder import TRANSCRIPT
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import last_lines
from benchlib.system.processes import Children

# With a stream for input, the question can wait until the client has started and connected.
_FLAGS = ("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json")


class Headless(Session):
    runner = "headless"
    _is_connecting = True
    _write_error: OSError | None = None

    @classmethod
    def doctor(cls) -> list[Check]:
        return [Check.of("Claude Code", PROGRAM.describe), Check.of("Claude Code's key", describe_key)]

    def drive(self, command: list[str], children: Children) -> None:
        self._stderr, pipe = self.private.folder / "stderr.txt", subprocess.PIPE
        with self._stderr.open("wb") as stderr:
            self._process = process = children.spawn(
                [*command, *_FLAGS], cwd=self.tree, env=self.job.env, stdin=pipe, stdout=pipe, stderr=stderr
            )
        assert process.stdin
        self._input: IO[bytes] = process.stdin
        reader = threading.Thread(target=self._keep_stream, args=[process.stdout], daemon=True)
        reader.start()
        try:
            with children.ended_with_benchlib(process):
                self._ask()
                self._wait_for_end()
        finally:
            self._close_input()
            reader.join(timeout=10)

    def _ask(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while self._is_connecting or not self.has_tools:
            self._require_start(deadline, "connected to its servers")
            self._send(
                {"type": "control_request", "request_id": "ready", "request": {"subtype": "mcp_status"}}
            )
            time.sleep(POLL_S * 2)
        self._send({"type": "user", "message": {"role": "user", "content": self.job.prompt}})
        self._close_input()
        while self.started_at is None and not self.must_stop():
            self._require_start(deadline, "began to work")
            time.sleep(POLL_S)

    def _wait_for_end(self) -> None:
        while self._process.poll() is None and not self.must_stop():
            if self._write_error:
                raise self._write_error
            time.sleep(POLL_S)
        if not self.must_stop() and self.hooks.ended_at is None:
            self.limits.halt("error", f"Claude Code ended without an answer{self._end_of_stderr()}")

    def _require_start(self, deadline: float, what: str) -> None:
        if self._process.poll() is not None and self.started_at is None:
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

    def _keep_stream(self, stream: IO[bytes]) -> None:
        try:
            with stream, (self.folder / TRANSCRIPT).open("ab", buffering=0) as file:
                for line in stream:
                    if any(record.type == "control_response" for record in decode_records(line, 1, [])):
                        servers = json.loads(line)["response"].get("response", {}).get("mcpServers", [])
                        self._is_connecting = any(server["status"] == "pending" for server in servers)
                    else:
                        file.write(scrubbed(line))
        except OSError as error:
            self._write_error = error
