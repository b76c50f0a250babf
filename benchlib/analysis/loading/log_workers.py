"""Reading a folder of logs session by session, in several processes if it is large.

They are plain children: forking is unsafe in a notebook, and `multiprocessing` would rerun a user's script.
"""

import math
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from subprocess import DEVNULL, Popen
from tempfile import TemporaryFile
from typing import IO

from benchlib.analysis.loading import log_batches
from benchlib.analysis.loading.log_batches import Batches, Finished, finished_in, work
from benchlib.analysis.loading.logs import Part, Request, read_groups
from benchlib.parsers.transcripts.files import by_session

# Reading this much takes about as long as starting a worker.
MIN_BYTES_PER_PROCESS = 20 * 2**20
MAX_PROCESSES = 8
# A batch's number is one byte, so that no two processes can each read a part of it.
_MAX_BATCHES = 256

Group = list[str]


def read_all(files: list[str], request: Request) -> list[Part]:
    """Reads the logs in groups, so that no two groups share a session or a message."""
    groups = by_session(files)
    parts = _read(groups, request)
    related = _related(parts)
    if not related:
        return parts
    # A fork and its original, or a stream and its session, can be counted only side by side.
    joined = [[file for place in places for file in groups[place]] for places in related]
    replaced = {place for places in related for place in places}
    return [part for place, part in enumerate(parts) if place not in replaced] + _read(joined, request)


def _related(parts: list[Part]) -> list[list[int]]:
    """Indices of the log groups that share a session or message id, directly or through others."""
    owners: dict[str, int] = {}
    families: dict[int, set[int]] = {}
    for place, part in enumerate(parts):
        for other in {owners[identity] for identity in owners.keys() & part.identities}:
            family = families.get(other, {other}) | families.get(place, {place})
            families |= dict.fromkeys(family, family)
        owners |= dict.fromkeys(part.identities, place)
    return [sorted(family) for place, family in families.items() if place == min(family)]


def _read(groups: list[Group], request: Request) -> list[Part]:
    """The rows of each group of files, in order."""
    workers = _processes_for(groups) - 1
    if not workers or request.tree:
        return read_groups(groups, request)
    size = math.ceil(len(groups) / _MAX_BATCHES)
    batches = [groups[start : start + size] for start in range(0, len(groups), size)]
    with ExitStack() as stack:
        # Every process, this one too, takes the next batch's number from the pipe until it is empty.
        queue, filling = os.pipe()
        stack.callback(os.close, queue)
        os.write(filling, bytes(range(len(batches))))
        os.close(filling)
        children = [stack.enter_context(_worker(queue, batches, request)) for _ in range(workers)]
        # With polars, they are needed next, and load while the workers are busy.
        from benchlib.analysis import results  # noqa: F401
        from benchlib.analysis.loading import frames  # noqa: F401

        done = dict(chain(work(queue, batches, request), *children))
    # What a worker took and failed at is read here, where an error reaches the user.
    return [
        part
        for number, batch in enumerate(batches)
        for part in done.get(number) or read_groups(batch, request)
    ]


def _processes_for(groups: list[Group]) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    most, size = min(cores, MAX_PROCESSES, len(groups)), 0
    for files in groups:
        with suppress(OSError):
            size += sum(map(os.path.getsize, files))
        if size >= most * MIN_BYTES_PER_PROCESS:
            break
    return max(1, min(most, size // MIN_BYTES_PER_PROCESS))


@contextmanager
def _worker(queue: int, batches: Batches, request: Request) -> Iterator[Iterator[Finished]]:
    """Starts a worker, and gives an iterator over its results. It is empty if the worker cannot start."""
    # -P keeps the working folder, which may be anyone's repository, off the child's path.
    command = [sys.executable, "-P", "-m", log_batches.__name__]
    paths, ours = [*filter(None, sys.path)], str(Path(__file__).parents[3])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths if ours in paths else [ours, *paths])}
    with ExitStack() as stack:
        try:
            # Unlike a pipe, a file never makes the worker wait.
            job, output = (stack.enter_context(TemporaryFile()) for _ in range(2))
            pickle.dump((queue, batches, request), job)
            job.seek(0)
            child = Popen(
                command, stdin=job, stdout=output, stderr=DEVNULL, env=environment, pass_fds=[queue]
            )
        except OSError:
            yield iter(())
            return
        stack.enter_context(child)
        stack.callback(child.kill)
        yield _work_of(child, output)


def _work_of(child: "Popen[bytes]", output: IO[bytes]) -> Iterator[Finished]:
    child.wait()
    output.seek(0)
    yield from finished_in(output)
