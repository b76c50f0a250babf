"""Running one command to its end, with its time, its memory and a clear error."""

import os
import shlex
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchlib.system.environment import scrub, unfilled
from benchlib.system.errors import BenchlibError, RunStopped
from benchlib.system.processes import Children

_SAMPLE_EVERY_S = 0.1
_TAIL_LINES = 12

# It is shown a command's processes at each sample, and returns any others that work for them.
Look = Callable[[list[psutil.Process]], list[psutil.Process]]


@dataclass(frozen=True)
class Finished:
    stdout: str
    stderr: str
    seconds: float
    peak_memory_bytes: int | None


@dataclass
class Watch:
    """Samples the peak memory of a process and its descendants; None if they ended too soon."""

    peak_memory_bytes: int | None = None
    timed_out: bool = False


@contextmanager
def watching(children: Children, timeout_s: float | None = None, look: Look | None = None) -> Iterator[Watch]:
    watch, done, started = Watch(), threading.Event(), time.monotonic()

    def sample() -> None:
        while not done.wait(_SAMPLE_EVERY_S):
            family = children.refresh()
            if held := sum(map(_resident_bytes, family + (look(family) if look else []))):
                watch.peak_memory_bytes = max(held, watch.peak_memory_bytes or 0)
            if timeout_s is not None and time.monotonic() - started > timeout_s:
                watch.timed_out = True
                children.stop()

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield watch
    finally:
        done.set()
        sampler.join()


def run_command(
    command: Sequence[str],
    *,
    what: str,
    env: Mapping[str, str],
    cwd: Path | None = None,
    timeout_s: float = 1800,
    prints_paths: bool = False,
    look: Look | None = None,
) -> Finished:
    """Runs it and ends its descendants. `what` begins an error message, as in "building arm new"."""
    # Files, not pipes: a daemon that inherits a pipe would keep it open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        with Children() as children, watching(children, timeout_s, look) as watch:
            started = time.perf_counter()
            try:
                process = children.spawn(command, cwd=cwd, env=env, stdout=out, stderr=err)
            except BenchlibError as error:
                raise BenchlibError(f"{what} failed: {error}") from None
            code = process.wait()
            seconds = time.perf_counter() - started
            # Marks the session as having just ended, so that its stragglers are found.
            children.adopt(process.pid)
        out.seek(0)
        err.seek(0)
        stdout = os.fsdecode(out.read()) if prints_paths else out.read().decode(errors="replace")
        stderr = err.read().decode(errors="replace")
    if code or watch.timed_out:
        ending = f"did not end in {timeout_s:g} s" if watch.timed_out else _ending(code)
        kind = RunStopped if "No space left on device" in stderr or "ENOSPC" in stderr else BenchlibError
        shown = shlex.join(map(unfilled, command))
        raise kind(scrub(f"{what} failed: `{shown}` {ending}{last_lines(stderr or stdout)}"))
    return Finished(stdout, stderr, seconds, watch.peak_memory_bytes)


def last_lines(output: str) -> str:
    """The end of a child's output, to close an error message with."""
    lines = [line[:400] for line in scrub(output).splitlines() if line.strip()][-_TAIL_LINES:]
    return "".join(f"\n  | {line}" for line in lines)


def _ending(code: int) -> str:
    return f"was ended by signal {-code}" if code < 0 else f"exited with {code}"


def _resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0
