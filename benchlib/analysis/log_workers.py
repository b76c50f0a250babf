"""Reading a folder of logs session by session, in several processes if it is large.

They are plain children: forking is unsafe in a notebook, and `multiprocessing` would rerun a user's script.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import msgspec

from benchlib.analysis.log_files import by_session
from benchlib.analysis.logs import Part, Request, read_groups

# Reading this much takes about as long as starting a worker.
MIN_BYTES_PER_PROCESS = 20 * 2**20
MAX_PROCESSES = 8

Group = list[str]


def read_all(files: list[str], request: Request) -> list[Part]:
    """No two of the parts share a session or a message."""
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
    """The places of parts that share an identity, directly or through others."""
    owners: dict[str, int] = {}
    families: dict[int, set[int]] = {}
    for place, part in enumerate(parts):
        for other in {owners[identity] for identity in owners.keys() & part.identities}:
            family = families.get(other, {other}) | families.get(place, {place})
            families |= dict.fromkeys(family, family)
        owners |= dict.fromkeys(part.identities, place)
    return [sorted(family) for place, family in families.items() if place == min(family)]


def _read(groups: list[Group], request: Request) -> list[Part]:
    """A part for each group, in order. This process reads a share too."""
    own, *others = _shares(groups)
    with ExitStack() as stack:
        children = [
            stack.enter_context(_worker([groups[place] for place in share], request)) for share in others
        ]
        parts = dict(zip(own, read_groups([groups[place] for place in own], request), strict=True))
        # It is needed next, and loads while the workers are still busy.
        import polars  # noqa: F401

        for share, child in zip(others, children, strict=True):
            read = _parts_from(child) or read_groups([groups[place] for place in share], request)
            parts.update(zip(share, read, strict=True))
    return [parts[place] for place in range(len(groups))]


def _shares(groups: list[Group]) -> list[list[int]]:
    sizes = [0] * len(groups)
    for place, files in enumerate(groups):
        with suppress(OSError):
            sizes[place] = sum(map(os.path.getsize, files))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = max(1, min(cores, MAX_PROCESSES, len(groups), sum(sizes) // MIN_BYTES_PER_PROCESS))
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [0 if "polars" in sys.modules else MIN_BYTES_PER_PROCESS] + [0] * (count - 1)
    for place in sorted(range(len(groups)), key=sizes.__getitem__, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(place)
        loads[lightest] += sizes[place]
    return shares


@contextmanager
def _worker(groups: list[Group], request: Request) -> Iterator["subprocess.Popen[bytes] | None"]:
    # -P keeps the working folder, which may be anyone's repository, off the child's path.
    command = [sys.executable, "-P", "-m", __name__]
    paths = [*filter(None, sys.path), str(Path(__file__).parents[2])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    try:
        with TemporaryFile() as job:
            pickle.dump((groups, request), job)
            job.seek(0)
            child = subprocess.Popen(
                command, stdin=job, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
            )
    except OSError:
        yield None
        return
    with child:
        try:
            yield child
        finally:
            child.kill()


def _parts_from(child: "subprocess.Popen[bytes] | None") -> list[Part] | None:
    """None if it failed. The parent then reads its share, and meets any error itself."""
    try:
        return msgspec.msgpack.decode(child.communicate()[0], type=list[Part]) if child else None
    except msgspec.DecodeError:
        return None


if __name__ == "__main__":
    gc.disable()
    finished = read_groups(*pickle.load(sys.stdin.buffer))
    sys.stdout.buffer.write(msgspec.msgpack.encode(finished))
    sys.stdout.buffer.flush()
    # The parent is waiting, and freeing all that was read would keep it.
    os._exit(0)
