"""Where blocks run: the interface, and the pool of kernels on this machine."""

import queue
import resource
import threading
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from typing import Protocol

from benchlib.running.blocks import Job, execute, run_notebook
from benchlib.running.kept import stages
from benchlib.running.pins import pin_target
from benchlib.running.plan import agents_at_once
from benchlib.study.run_folder import Run
from benchlib.system.kernels import Kernel, KernelDied
from benchlib.system.processes import end_children_of, end_orphans

# With 9 agents, 13 kernels: while some fetch and index, the rest keep every agent's place filled.
_KERNELS_PER_AGENT = 13 / 9
# A kernel's sockets take about 30 files, and macOS allows a process 256 until it asks for more.
_FILES_PER_KERNEL, _OTHER_FILES = 64, 256


class Workers(Protocol):
    @property
    def capacity(self) -> int:
        """How many blocks may run at once."""

    def submit(self, job: Job) -> "Future[None]":
        """Fails with `KernelDied` if the block was lost through no fault of its own."""

    def close(self) -> None:
        """Ends work in progress and every process."""


class LocalWorkers:
    """Each thread keeps one kernel from block to block, since starting one costs seconds."""

    def __init__(self, run: Run) -> None:
        agents = agents_at_once(run.study)
        overlaps_setup = run.study.traits.fetches_lazily and run.study.uses_model
        self.capacity = round(agents * _KERNELS_PER_AGENT) if overlaps_setup else agents
        _allow_open_files(_OTHER_FILES + _FILES_PER_KERNEL * self.capacity)
        self._run = run
        self._jobs: queue.SimpleQueue[tuple[Job, Future[None]] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._futures: list[Future[None]] = []
        self._closing = threading.Event()

    def submit(self, job: Job) -> "Future[None]":
        self._futures = [*(future for future in self._futures if not future.done()), Future()]
        if len(self._threads) < len(self._futures):
            self._threads.append(threading.Thread(target=self._serve, daemon=True))
            self._threads[-1].start()
        self._jobs.put((job, self._futures[-1]))
        return self._futures[-1]

    def close(self) -> None:
        self._closing.set()
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            while thread.is_alive():
                if not all(future.done() for future in self._futures):
                    end_children_of(self._threads)
                thread.join(0.2)
        end_orphans()

    def _serve(self) -> None:
        kernel = None
        with ExitStack() as stack:
            while (item := self._jobs.get()) and not self._closing.is_set():
                job, future = item
                try:
                    pin_target(self._run, job.block.target)
                    if kernel is None:
                        kernel = stack.enter_context(Kernel(with_keys=True))
                    for stage in stages(self._run, job.block):
                        execute(self._run, replace(job, block=stage), run_notebook(self._run), kernel)
                except BaseException as error:
                    if isinstance(error, KernelDied):
                        stack.close()
                        end_orphans()
                        kernel = None
                    future.set_exception(error)
                else:
                    future.set_result(None)


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (count if hard == resource.RLIM_INFINITY else min(count, hard), hard)
        )
