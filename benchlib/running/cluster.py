"""Blocks on a Dask cluster, whose workers share no disk: files go out with a block and come back."""

import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from distributed import Client, Event, Queue
from distributed.comm.addressing import get_address_host_port

from benchlib.running import remote
from benchlib.running.bench import charge
from benchlib.running.blocks import Job, run_notebook
from benchlib.running.journal import Journal
from benchlib.running.pins import pin_target
from benchlib.running.plan import agents_at_once
from benchlib.study.records import FileList, Reservation, TreeRecord
from benchlib.study.run_folder import FINISHED, MANIFEST, Run
from benchlib.system.errors import BenchlibError
from benchlib.system.files import write_atomically
from benchlib.system.kernels import KernelDied
from benchlib.system.processes import end_children_of
from benchlib.system.withholding import referred_to

_CONNECT_TIMEOUT_S = 20
_STOP_TIMEOUT_S = 20


class ClusterWorkers:
    def __init__(self, run: Run, scheduler: str) -> None:
        self._run = run
        try:
            # A client that fails on its address hangs, and prints a traceback, when it is collected.
            get_address_host_port(scheduler)
        except ValueError:
            raise BenchlibError(f'--scheduler should be like tcp://HOST:8786, not "{scheduler}"') from None
        try:
            self._client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BenchlibError(f"no Dask scheduler answers at {scheduler}: {error}") from error
        try:
            self._check_workers(scheduler)
        except BaseException:
            self._client.close()
            raise
        self._stop = Event(f"benchlib-stop-{uuid.uuid4().hex}", self._client)
        self._closing = threading.Event()
        self._threads: set[threading.Thread] = set()
        self._pool = ThreadPoolExecutor(max_workers=1024)
        self._submitted: list[Future[None]] = []

    @property
    def capacity(self) -> int:
        """One block for each worker's thread, so that its timings are its own."""
        threads = max(1, sum(self._client.nthreads().values()))
        is_limited = self._run.study.workers or self._run.study.traits.workers > 1
        return min(threads, agents_at_once(self._run.study)) if is_limited else threads

    def submit(self, job: Job) -> "Future[None]":
        self._submitted.append(self._pool.submit(self._follow, job))
        return self._submitted[-1]

    def close(self) -> None:
        with suppress(OSError):
            self._stop.set()
        end_children_of(list(self._threads))
        # Workers get a moment to send back what their agents had spent.
        deadline = threading.Timer(_STOP_TIMEOUT_S, self._closing.set)
        deadline.start()
        self._pool.shutdown()
        deadline.cancel()
        with suppress(OSError):
            manifest = self._run.manifest.model_dump_json()
            self._client.run(remote.clear_up, manifest, on_error="ignore")
        self._client.close()

    def _check_workers(self, scheduler: str) -> None:
        try:
            self._client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_S)
        except TimeoutError:
            raise BenchlibError(f"the Dask scheduler at {scheduler} has no workers") from None
        ours = version("benchlib")
        for worker, theirs in self._client.run(version, "benchlib", on_error="return").items():
            if theirs != ours:
                found = f"benchlib {theirs}" if isinstance(theirs, str) else "no benchlib"
                raise BenchlibError(f"the worker {worker} has {found}; install benchlib {ours} there")

    def _follow(self, job: Job) -> None:
        run, block, ticket = self._run, job.block, uuid.uuid4().hex
        self._threads.add(threading.current_thread())
        tree = pin_target(run, block.target)
        held = Reservation(
            id=ticket, target=block.target, repeat=block.repeat, tasks=block.tasks, usd=job.allowance_usd or 0
        )
        if held.usd:
            run.save(held)
        returns = Queue(remote.returns_name(ticket), self._client)
        files = self._outgoing(job, tree)
        values = referred_to(run.manifest.model_dump_json())
        job = replace(job, withheld={name: value for name, value in values.items() if value})
        task = self._client.submit(remote.work, job, files, ticket, self._stop.name, key=f"block-{ticket}")
        try:
            while not self._closing.is_set():
                ended = task.done()
                with suppress(TimeoutError):
                    while True:
                        self._receive(returns.get(timeout=0.2), held)
                if ended:
                    break
            if task.status != "finished":
                cause = task.exception() if task.status == "error" else task.status
                raise KernelDied(f"its worker was lost ({cause})")
            failure = task.result()
        finally:
            task.cancel()
            returns.close()
        if not isinstance(failure, remote.WorkerLost):
            # All that it spent has come back in transcripts.
            run.forget(held)
        if failure:
            raise failure

    def _outgoing(self, job: Job, tree: TreeRecord) -> remote.Files:
        root, block = self._run.folder, job.block
        patterns = [
            MANIFEST,
            "data/**/*",
            "builds/*.json",
            f"{TreeRecord.folder}/{block.target}.json",
            f"{FileList.folder}/{tree.digest}.json",
            f"*/{block.target}/*.json",
            *(f"trials/{block.target}/{task}/*/{block.repeat}.*/**/*" for task in block.tasks or ["*"]),
        ]
        paths = (path for pattern in patterns for path in root.glob(pattern) if path.is_file())
        files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        # Only their names matter: a block that is taken up again numbers its notebooks after them.
        files |= {path.relative_to(root).as_posix(): b"" for path in root.glob(f"notebooks/{block.target}/*")}
        return files | {remote.NOTEBOOK: run_notebook(self._run).read_bytes()}

    def _receive(self, files: remote.Files, held: Reservation) -> None:
        run = self._run
        # The mark of a finished trial goes last, as it does on one machine.
        for name in sorted(files, key=lambda name: Path(name).name == FINISHED):
            path = (run.folder / name).resolve()
            if path.is_relative_to(run.folder) and not path.exists():
                write_atomically(path, files[name])
        finished = [
            Path(name).parent for name in files if name.startswith("trials/") and Path(name).name == FINISHED
        ]
        for record in filter(None, (run.trial(path.relative_to("trials").as_posix()) for path in finished)):
            Journal(run).add(record.trial)
            if held.usd:
                held.usd = max(0.0, held.usd - charge(run, record))
                run.save(held)
