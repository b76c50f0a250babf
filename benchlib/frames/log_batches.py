"""Taking batches of logs from a shared queue. Run as a module, it is a worker, so it imports little."""

import gc
import os
import pickle
import selectors
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import msgspec

from benchlib.frames.log_rows import Part, Request, read_groups

_LENGTH_BYTES = 4

# Each batch is some groups of files.
Batches = list[list[list[str]]]
Finished = tuple[int, list[Part]]


def work(queue: int, batches: Batches, request: Request) -> Iterator[Finished]:
    """`queue` is a pipe that holds the number of each batch that no process has taken, as one byte."""
    while taken := os.read(queue, 1):
        yield taken[0], read_groups(batches[taken[0]], request)


def finished_in(output: IO[bytes]) -> Iterator[Finished]:
    """The complete results in a worker's output."""
    decoder = msgspec.msgpack.Decoder(Finished)
    with suppress(msgspec.DecodeError):
        while length := int.from_bytes(output.read(_LENGTH_BYTES)):
            yield decoder.decode(output.read(length))


if __name__ == "__main__":
    gc.disable()
    queue = int(sys.argv[1])
    # The job is on standard input by the time that the queue is filled. All workers read the one file.
    with selectors.DefaultSelector() as waiting:
        waiting.register(queue, selectors.EVENT_READ)
        waiting.select()
    for finished in work(queue, *pickle.loads(os.pread(0, os.fstat(0).st_size, 0))):
        message = msgspec.msgpack.encode(finished)
        sys.stdout.buffer.writelines([len(message).to_bytes(_LENGTH_BYTES), message])
    sys.stdout.buffer.flush()
    # The parent is waiting, and tidying up would keep it.
    os._exit(0)
