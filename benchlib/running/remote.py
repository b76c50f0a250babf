"""A Dask worker plays a block in a folder of its own, and sends back each trial as it ends."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from distributed import Event, Queue

from benchlib.runners.protocol import check_runners
from benchlib.running.blocks import Job, execute
from benchlib.running.journal import Journal
from benchlib.servers.workspace import prepare, release
from benchlib.study.run_folder import Manifest, Run
from benchlib.system import cache
from benchlib.system.environment import scrub_folder
from benchlib.system.errors import BenchlibError
from benchlib.system.files import write_atomically
from benchlib.system.kernels import Kernel, KernelDied
from benchlib.system.processes import end_children_of, end_orphans

# By path within the run.
Files = dict[str, bytes]
NOTEBOOK = ".state/run.ipynb"


class WorkerLost(KernelDied):
    """The worker that was playing a block has gone, and the block's unfinished work is lost."""


def returns_name(ticket: str) -> str:
    return f"benchlib-returns-{ticket}"


def work(job: Job, files: Files, ticket: str, stop_name: str) -> BenchlibError | None:
    """Returns a failure instead of raising it, so that Dask's own failures can be told apart."""
    begun = Event(f"benchlib-begun-{ticket}")
    if begun.is_set():
        # Dask is retrying, with files and an allowance that no longer tell the truth.
        return WorkerLost("its worker was lost")
    begun.set()
    os.environ.update(job.withheld)
    end_orphans()
    with cache.in_use(), cache.staging("block", ticket) as folder:
        for name, content in files.items():
            write_atomically(folder / name, content, durable=False)
        try:
            _play_and_return(Run.open(folder), job, set(files), Queue(returns_name(ticket)), Event(stop_name))
        except BenchlibError as error:
            return error
        except OSError as error:
            return BenchlibError(f"on a worker: {error}")
    return None


def clear_up(manifest: str) -> None:
    run = Run(Path(), Manifest.model_validate_json(manifest))
    for target in run.study.targets:
        release(run, target)
    end_orphans()


def _play_and_return(run: Run, job: Job, sent: set[str], returns: Queue, stop: Event) -> None:
    def send(folder: Path) -> None:
        paths = {
            path.relative_to(run.folder).as_posix(): path for path in folder.rglob("*") if path.is_file()
        }
        fresh = [
            name for name in paths.keys() - sent if not name.startswith(".") and not name.endswith(".part")
        ]
        if fresh:
            returns.put({name: paths[name].read_bytes() for name in fresh})
            sent.update(fresh)

    journal = Journal(run)
    with ThreadPoolExecutor(max_workers=1) as pool:
        player = pool.submit(threading.current_thread).result()
        playing = pool.submit(_play, run, job)
        while True:
            ended, _ = wait([playing], timeout=0.25)
            for trial in journal.news():
                send(run.folder / "indexes")
                send(run.trial_folder(trial))
            if ended:
                break
            if stop.is_set():
                end_children_of([player])
    end_orphans()
    scrub_folder(run.folder / "trials")
    send(run.folder)
    playing.result()


def _play(run: Run, job: Job) -> None:
    if not job.index_only:
        check_runners(run)
    for arm in () if run.study.traits.fetches_lazily else job.block.arms:
        prepare(run, job.block.target, arm)
    with Kernel(with_keys=True) as kernel:
        execute(run, job, run.folder / NOTEBOOK, kernel)
    if run.manifest.rounds == 1 and not job.block.tasks:
        release(run, job.block.target)
