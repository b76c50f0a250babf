"""Reading a large folder of logs in several processes.

They are plain children: forking is unsafe in a notebook, and `multiprocessing` would rerun a user's script.
"""

import gc
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryFile

import msgspec

import benchlib
from benchlib.analysis.log_files import read_log
from benchlib.parsers.log_events import Log

# Reading this much takes about as long as starting a worker.
MIN_BYTES_PER_PROCESS = 20 * 2**20
MAX_PROCESSES = 8


def read_logs(files: list[str]) -> list[Log]:
    """In the order of `files`. This process reads a share too."""
    own, *others = _shares(files)
    with ExitStack() as stack:
        workers = [stack.enter_context(_worker(share)) for share in others]
        by_file = {file: read_log(file) for file in own}
        # It is needed next, and loads while the workers are still busy.
        import polars  # noqa: F401

        for share, logs in zip(others, workers, strict=True):
            by_file.update(zip(share, logs(), strict=True))
    return [by_file[file] for file in files]


def _shares(files: list[str]) -> list[list[str]]:
    sizes = dict.fromkeys(files, 0)
    for file in files:
        with suppress(OSError):
            sizes[file] = os.stat(file).st_size  # noqa: PTH116 (a Path for each file would double the time)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = max(1, min(cores, MAX_PROCESSES, len(files), sum(sizes.values()) // MIN_BYTES_PER_PROCESS))
    shares: list[list[str]] = [[] for _ in range(count)]
    loads = [0 if "polars" in sys.modules else MIN_BYTES_PER_PROCESS] + [0] * (count - 1)
    for file in sorted(files, key=sizes.__getitem__, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(file)
        loads[lightest] += sizes[file]
    return shares


@contextmanager
def _worker(files: list[str]) -> Iterator[Callable[[], list[Log]]]:
    """Gives a function that waits for the logs. If the worker fails, they are read here."""

    def read_here() -> list[Log]:
        return [read_log(file) for file in files]

    def wait() -> list[Log]:
        try:
            return msgspec.msgpack.decode(child.communicate()[0], type=list[Log])
        except msgspec.DecodeError:
            return read_here()

    try:
        child = _start(files)
    except OSError:
        yield read_here
        return
    with child:
        try:
            yield wait
        finally:
            child.kill()


def _start(files: list[str]) -> "subprocess.Popen[bytes]":
    # -P keeps the working folder, which may be anyone's repository, off the child's path.
    command = [sys.executable, "-P", "-m", __name__]
    paths = [*filter(None, sys.path), *(os.path.dirname(folder) for folder in benchlib.__path__)]  # noqa: PTH120
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    with TemporaryFile() as names:
        names.write(b"\0".join(map(os.fsencode, files)))
        names.seek(0)
        return subprocess.Popen(
            command, stdin=names, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
        )


if __name__ == "__main__":
    asked = filter(None, sys.stdin.buffer.read().split(b"\0"))
    gc.disable()
    read = [read_log(os.fsdecode(name)) for name in asked]
    sys.stdout.buffer.write(msgspec.msgpack.encode(read))
    sys.stdout.buffer.flush()
    # The parent is waiting, and freeing all that was read would keep it.
    os._exit(0)
