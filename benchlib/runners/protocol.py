"""What every runner is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple, Protocol, Self, cast

from benchlib.servers.workspace import Workspace
from benchlib.study.questions import Task
from benchlib.study.records import Outcome
from benchlib.study.run_folder import Run
from benchlib.study.runner_table import RUNNERS
from benchlib.study.schema import Arm
from benchlib.system.errors import BenchlibError
from benchlib.system.sandbox import check_sandbox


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


class Check(NamedTuple):
    """A line of `benchlib doctor`."""

    name: str
    ok: bool
    text: str

    @classmethod
    def of(cls, name: str, look: Callable[[], str]) -> Self:
        """`look` says what it found, or raises `BenchlibError` to say what is missing."""
        try:
            return cls(name, True, look())
        except BenchlibError as error:
            return cls(name, False, str(error))


class Runner(Protocol):
    """A module or class that `study.runner_table.RUNNERS` names."""

    def check(self, run: Run) -> None:
        """Raise `BenchlibError` if this runner's arms lack a key or a program. Spends nothing."""

    def play(self, assignment: Assignment) -> Outcome:
        """A `BenchlibError` makes the trial an `error`; a `RunStopped` also ends the run."""


class AgentRunner(Runner, Protocol):
    """A runner that uses a model, as all but replay do."""

    def destination(self, arm: Arm) -> str:
        """Where the source that the agent reads is sent. It is shown to the user, so it has no password."""

    def doctor(self) -> list[Check]:
        """What this machine has of what the runner needs. Contacts no model."""


def runner_named(name: str) -> AgentRunner:
    """Imported only when it is needed, because an SDK is slow to load."""
    return cast(AgentRunner, resolve_name(f"benchlib.{RUNNERS[name].module}"))


def check_runners(run: Run) -> None:
    for name in run.study.runners:
        runner_named(name).check(run)
    for wrapper in {tuple(target.sandbox or ()) for target in run.study.targets.values() if target.test}:
        check_sandbox(wrapper)
    for arm, preset in run.manifest.presets.items() if run.study.writes else ():
        if preset.serve.url and not (preset.index.commands or preset.index.calls):
            raise BenchlibError(
                f"arm {arm}: a running server's index may already hold the change that is asked for; give "
                "the server as a command, or say how it indexes each trial's {tree} with index_calls"
            )
