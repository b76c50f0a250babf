"""Reading a large folder of logs in several processes.

They are plain children: forking is unsafe in a notebook, and `multiprocessing` would rerun a user's script.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from benchlib.analysis.log_files import read_log
from benchlib.parsers.log_events import Log

# Less than this takes a worker longer to start than to read.
MIN_BYTES_PER_WORKER = 24 * 2**20
MAX_WORKERS = 8


def start_reading(files: list[str]) -> Callable[[], list[Log]]:
    """Begins at once. The function that it returns waits for the logs, which are in the order of `files`."""
    shares = _shares(files)
    if len(shares) < 2:
        return lambda: [read_log(file) for file in files]

    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(len(shares))
    pending = [pool.submit(_read_in_child, share) for share in shares]
    pool.shutdown(wait=False)

    def logs() -> list[Log]:
        by_file = {}
        for share, future in zip(shares, pending, strict=True):
            by_file.update(zip(share, future.result(), strict=True))
        return [by_file[file] for file in files]

    return logs


def _shares(files: list[str]) -> list[list[str]]:
    sizes = dict.fromkeys(files, 0)
    for file in files:
        with suppress(OSError):
            sizes[file] = os.stat(file).st_size  # noqa: PTH116
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = max(1, min(cores, MAX_WORKERS, len(files), sum(sizes.values()) // MIN_BYTES_PER_WORKER))
    shares: list[list[str]] = [[] for _ in range(count)]
    loads = [0] * count
    for file in sorted(files, key=sizes.__getitem__, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(file)
        loads[lightest] += sizes[file]
    return shares


def _read_in_child(files: list[str]) -> list[Log]:
    import subprocess

    # -P keeps the working folder, which may be anyone's repository, off the child's path.
    command = [sys.executable, "-P", "-m", __name__]
    package_root = str(Path(__file__).parents[2])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*filter(None, sys.path), package_root])}
    names = b"\0".join(map(os.fsencode, files))
    try:
        child = subprocess.run(command, input=names, capture_output=True, env=environment, check=True)
        return msgspec.msgpack.decode(child.stdout, type=list[Log])
    except (OSError, subprocess.CalledProcessError, msgspec.DecodeError):
        return [read_log(file) for file in files]


if __name__ == "__main__":
    asked = sys.stdin.buffer.read().split(b"\0")
    sys.stdout.buffer.write(msgspec.msgpack.encode([read_log(os.fsdecode(name)) for name in asked]))
