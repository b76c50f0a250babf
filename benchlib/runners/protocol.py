"""What every runner is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from benchlib.setup.workspace import Workspace
from benchlib.study.questions import Task
from benchlib.study.records import Outcome
from benchlib.study.run import Run
from benchlib.study.schema import Arm


@dataclass(frozen=True)
class Assignment:
    """One trial to play."""

    run: Run
    arm: Arm
    task: Task
    prompt: str
    workspace: Workspace
    # The runner writes `TRANSCRIPT` here as things happen, and whatever else it keeps.
    folder: Path
    # What is left of the run's budget. A trial that this cuts short, not its arm's own cap, is `incomplete`.
    allowance_usd: float | None = None


class Runner(Protocol):
    """A module of this package, named after the study's `runner`."""

    def check(self, run: Run) -> None:
        """Raise `BenchlibError` if a key or a program is missing. Starts no trial and spends nothing."""

    def play(self, assignment: Assignment) -> Outcome:
        """A `BenchlibError` makes the trial an `error`; a `RunStopped` also ends the run."""
