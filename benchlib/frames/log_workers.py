"""Reading a folder of logs session by session, in several processes if it is large.

They are plain children: forking is unsafe in a notebook, `multiprocessing` would rerun a user's script, and
loky's processes import modules from the working folder, which may be anyone's repository.
"""

import math
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from importlib import import_module
from itertools import chain
from pathlib import Path
from subprocess import DEVNULL, Popen
from tempfile import TemporaryFile
from typing import IO

from benchlib.frames import log_batches
from benchlib.frames.log_batches import Finished, finished_in, work
from benchlib.frames.log_rows import Part, Request, read_groups
from benchlib.logs.finding import by_session, find_logs, walk_logs

# Reading this much takes about as long as starting a worker.
MIN_BYTES_PER_PROCESS = 20 * 2**20
MAX_PROCESSES = 8
# A batch's number is one byte, so that no two processes can each read a part of it.
_MAX_BATCHES = 256

Group = list[str]


def read_all(path: Path, request: Request) -> list[Part]:
    """Reads the logs at a path in groups, so that no two groups share a session or a message."""
    with _Workers(request) as workers:
        files = sorted(workers.start_for(walk_logs(path))) if path.is_dir() else find_logs(path)
        groups = by_session(files)
        parts = workers.read(groups)
    related = _related(parts)
    if not related:
        return parts
    # A fork and its original, or a stream and its session, can be counted only side by side.
    joined = [[file for place in places for file in groups[place]] for places in related]
    replaced = {place for places in related for place in places}
    kept = [part for place, part in enumerate(parts) if place not in replaced]
    with _Workers(request) as workers:
        workers.start_for(chain.from_iterable(joined))
        return kept + workers.read(joined)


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


class _Workers(ExitStack):
    """Every process, this one too, takes the next batch's number from a pipe until it is empty."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request = request
        self._children: list[tuple[Popen[bytes], IO[bytes]]] = []
        self._queue, filling = os.pipe()
        self.callback(os.close, self._queue)
        self._filling = self.enter_context(os.fdopen(filling, "wb"))
        self._job: IO[bytes] | None = None

    def start_for(self, files: Iterable[str]) -> list[str]:
        """Lists the files. Workers start as their size comes to need them, and get ready meanwhile."""
        most = 0 if self._request.tree else _most_processes() - 1
        files, listed, size, started = iter(files), [], 0, 0
        while started < most and (file := next(files, None)):
            listed.append(file)
            # A worker that cannot start leaves its share to the others.
            with suppress(OSError):
                size += os.path.getsize(file)  # noqa: PTH202 (a Path would take longer than the call)
                if size >= (started + 2) * MIN_BYTES_PER_PROCESS:
                    started += 1
                    self._start()
        return [*listed, *files]

    def read(self, groups: list[Group]) -> list[Part]:
        """The rows of each group of files, in order."""
        if self._job is None:
            return read_groups(groups, self._request)
        size = math.ceil(len(groups) / _MAX_BATCHES)
        batches = [groups[start : start + size] for start in range(0, len(groups), size)]
        pickle.dump((batches, self._request), self._job)
        self._job.flush()
        with self._filling:
            self._filling.write(bytes(range(len(batches))))
        # It is needed next, and loads polars while the workers are busy.
        import_module("benchlib.frames.results")
        done = dict(chain(work(self._queue, batches, self._request), self._childrens_work()))
        # What a worker took and failed at is read here, where an error reaches the user.
        return [
            part
            for number, batch in enumerate(batches)
            for part in done.get(number) or read_groups(batch, self._request)
        ]

    def _start(self) -> None:
        # -P keeps the working folder off the child's path.
        command = [sys.executable, "-P", "-m", log_batches.__name__, str(self._queue)]
        paths, ours = [*filter(None, sys.path)], str(Path(__file__).parents[2])
        env = os.environ | {"PYTHONPATH": os.pathsep.join(paths if ours in paths else [ours, *paths])}
        # Unlike a pipe, a file never makes its writer wait.
        self._job = self._job or self.enter_context(TemporaryFile())  # noqa: SIM115
        output = self.enter_context(TemporaryFile())  # noqa: SIM115
        child = Popen(
            command, stdin=self._job, stdout=output, stderr=DEVNULL, env=env, pass_fds=[self._queue]
        )
        self.enter_context(child)
        self.callback(child.kill)
        self._children.append((child, output))

    def _childrens_work(self) -> Iterator[Finished]:
        for child, output in self._children:
            child.wait()
            output.seek(0)
            yield from finished_in(output)


def _most_processes() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_PROCESSES)
