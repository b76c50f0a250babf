"""Child processes, recorded by identity so that even a killed benchlib's can be ended later.

A record is an empty file named after a process id. The process was alive when the file was written, so one
that has the id now and is older than the file is that same process, and a younger one is a stranger.
"""

import os
import shutil
import signal
import socket
import subprocess
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from benchlib.system.cache import cache_root
from benchlib.system.errors import BenchlibError

_OWNER = "owner-"
_CLOCK_SLACK_S = 1.0
_GRACE_S = 2.0


class Children:
    """Processes that end, with all their descendants, when the `with` block does."""

    def __init__(self) -> None:
        self.folder = _registry() / f"{_OWNER}{os.getpid()}-{threading.get_ident()}-{uuid.uuid4().hex[:8]}"
        self.folder.mkdir(parents=True)
        (self.folder / f"{_OWNER}{os.getpid()}").touch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def wrap(self, command: Sequence[str]) -> list[str]:
        """Wraps a command so that it records its own process id before it starts."""
        return ["/bin/sh", "-c", ': > "$0/$$" && exec "$@"', str(self.folder), *command]

    def spawn(self, command: Sequence[str], **options: Any) -> "subprocess.Popen[Any]":
        """Like `Popen`, in a session of its own."""
        require_program(command[0], options.get("env"), options.get("cwd"))
        options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.Popen(self.wrap(command), start_new_session=True, **options)

    @contextmanager
    def ended_with_benchlib(self, process: "subprocess.Popen[Any]") -> Iterator[None]:
        """Ends an agent at once if benchlib is killed, and ends all the children when the block does."""
        # Its input closes when this process dies.
        watchdog = ["/bin/sh", "-c", 'read -r line; kill -s TERM -- "-$0"', str(process.pid)]
        with self.spawn(watchdog, stdin=subprocess.PIPE, env={}):
            try:
                yield
            finally:
                self.stop()
                process.wait()

    def adopt(self, pid: int) -> None:
        """Record a running process that was started another way, such as a tmux server."""
        with suppress(FileNotFoundError):
            (self.folder / str(pid)).touch()

    def refresh(self) -> list[psutil.Process]:
        """Records the current descendants, since a daemon outlives its parent. Returns the live ones."""
        family = _with_descendants(_recorded(self.folder))
        for process in family:
            if not (self.folder / str(process.pid)).exists():
                self.adopt(process.pid)
        return family

    def stop(self) -> None:
        _end(self.folder)


def require_program(program: str, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> None:
    wanted = str(Path(cwd or ".") / program) if "/" in program else program
    if not shutil.which(wanted, path=(env or os.environ).get("PATH")):
        problem = "does not exist or is not executable" if "/" in program else "is not on PATH; install it"
        raise BenchlibError(f"the program {program} {problem}")


def end_children_of(threads: Iterable[threading.Thread]) -> None:
    """End what these threads have started, which also frees them from waiting on it."""
    for thread in threads:
        for folder in _registry().glob(f"{_OWNER}{os.getpid()}-{thread.ident}-*"):
            _end(folder)


def end_orphans() -> None:
    """End what benchlib processes that have died left running."""
    while orphaned := [folder for folder in _registry().glob(f"{_OWNER}*") if _is_orphaned(folder)]:
        # Ending a kernel orphans its servers in turn.
        for folder in orphaned:
            _end(folder)
        if any(folder.exists() for folder in orphaned):
            return


def _registry() -> Path:
    return cache_root() / "processes" / socket.gethostname()


def _is_orphaned(folder: Path) -> bool:
    pid = folder.name.split("-")[1]
    marker = folder / f"{_OWNER}{pid}"
    # An owner that has only just made its folder has no marker yet.
    return _identify(int(pid), marker if marker.exists() else folder) is None


def _identify(pid: int, record: Path) -> psutil.Process | None:
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        if process.create_time() <= record.stat().st_mtime + _CLOCK_SLACK_S and _is_alive(process):
            return process
    return None


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _records(folder: Path) -> list[Path]:
    with suppress(FileNotFoundError):
        return [record for record in folder.iterdir() if record.name.isdigit()]
    return []


def _recorded(folder: Path) -> list[psutil.Process]:
    return list(filter(None, (_identify(int(record.name), record) for record in _records(folder))))


def _with_descendants(processes: list[psutil.Process]) -> list[psutil.Process]:
    family: dict[int, psutil.Process] = {}
    for process in sorted(processes, key=lambda process: process.pid):
        if process.pid not in family:
            with suppress(psutil.Error):
                family |= {member.pid: member for member in (process, *process.children(recursive=True))}
    return list(family.values())


def _left_in_sessions(folder: Path) -> list[psutil.Process]:
    """Processes whose recorded session leader has just ended, as after `server &` in a script."""
    # An id is not reused while its session has members; the age limit covers a session that ended long ago.
    recent = set()
    for record in _records(folder):
        with suppress(OSError):
            if not psutil.pid_exists(int(record.name)) and time.time() - record.stat().st_mtime < 60:
                recent.add(int(record.name))
    members = []
    for pid in psutil.pids() if recent else ():
        with suppress(psutil.Error, OSError):
            if os.getsid(pid) in recent:
                members.append(psutil.Process(pid))
    return members


def _end(folder: Path) -> None:
    processes = _with_descendants(_recorded(folder) + _left_in_sessions(folder))
    for ending in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(ending)
        deadline = time.monotonic() + _GRACE_S
        while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
            time.sleep(0.01)
        processes = _with_descendants(processes)
    shutil.rmtree(folder, ignore_errors=True)
