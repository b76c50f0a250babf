"""Executing one block's notebooks on a worker."""

from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from benchlib.running.bench import charge, pending_tasks
from benchlib.running.order import Block
from benchlib.running.replaying import store_replays
from benchlib.running.tour import take_due_tours
from benchlib.study.run_folder import Run
from benchlib.system import resources
from benchlib.system.errors import BenchlibError
from benchlib.system.files import read_text
from benchlib.system.kernels import Kernel


@dataclass(frozen=True)
class Job:
    """A block as it is handed to a worker."""

    block: Block
    allowance_usd: float | None
    index_only: bool = False
    # For a worker on another machine: the values that the run refers to and does not store.
    withheld: dict[str, str] = field(default_factory=dict, repr=False)


def run_notebook(run: Run) -> Path:
    name = run.study.traits.block_notebook or "run_arm"
    near = run.manifest.study_folder
    path = resources.find(f"notebooks/{name}.ipynb", Path(near) if near else None)
    # It would spend the whole budget on the first arm.
    if run.study.uses_model and name == "run_arm" and "turns" not in read_text(path):
        raise BenchlibError(
            f"{path} plays one arm only; copy benchlib's {path.name} again, which plays pairs"
        )
    return path


def block_spending(run: Run, block: Block) -> float:
    if not run.study.uses_model:
        return 0.0
    return sum(charge(run, record) for record in block.trials(run))


def execute(run: Run, job: Job, notebook: Path, kernel: Kernel) -> None:
    block = job.block
    common: dict[str, Any] = {"run": str(run.folder), "target": block.target, "repeat": block.repeat}
    common["allowance_usd"] = job.allowance_usd
    if run.study.traits.block_notebook:
        own = {"arms": list(block.arms), "index_only": job.index_only}
        kernel.execute(notebook, common | own, _output(run, block, "all"))
    elif block.tasks:
        kernel.execute(notebook, common | {"tasks": list(block.tasks)}, _output(run, block, block.tasks[0]))
        store_replays(run, block.target, block.tasks)
    else:
        for arm in block.arms:
            if pending_tasks(run, block.target, arm, block.repeat):
                kernel.execute(notebook, common | {"arm": arm}, _output(run, block, arm))
    take_due_tours(run, block.target)


def _output(run: Run, block: Block, part: str) -> Path:
    """A free path for the executed notebook, so that a resumed block keeps the earlier one."""
    stem = f"round-{block.repeat}-{part}"
    names = (f"{stem}.ipynb" if number == 1 else f"{stem}.{number}.ipynb" for number in count(1))
    return next(
        path for name in names if not (path := run.folder / "notebooks" / block.target / name).exists()
    )
