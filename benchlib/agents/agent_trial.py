"""What every agent's trial has: its limits, its clock, its server and a private home."""

import re
import threading
import time
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from benchlib.agents.bypass_guard import BypassGuard
from benchlib.agents.private_home import PrivateHome, private_home
from benchlib.agents.providers import Provider
from benchlib.logs.events import Usage
from benchlib.logs.prices import load_prices
from benchlib.logs.totals import seconds_in
from benchlib.runners.limits import Halt, Limits
from benchlib.runners.protocol import Assignment
from benchlib.runners.throttle import Throttle
from benchlib.study.records import Outcome
from benchlib.study.run_folder import Run
from benchlib.study.schema import Arm
from benchlib.system.environment import scrub
from benchlib.system.errors import BenchlibError
from benchlib.system.files import read_text

if TYPE_CHECKING:
    from benchlib.servers.connection import Connection

MAX_CLAUDE_MD_BYTES = 2**20
_SHORTEST_SLEEP_S = 2.0


class AgentTrial:
    """A subclass is a `runners.protocol.AgentRunner`. An instance plays one trial, on the monotonic clock."""

    runner: ClassVar[str]

    @staticmethod
    def provider(arm: Arm) -> Provider:
        return Provider.of("anthropic", arm.base_url)

    @classmethod
    def check_arm(cls, run: Run, arm: Arm) -> None:
        """Raises `BenchlibError` if the arm lacks a key, a program or a tool."""
        raise NotImplementedError

    def work(self) -> Outcome:
        """Plays the trial. What it enters on `stack` is closed afterwards."""
        raise NotImplementedError

    @classmethod
    def check(cls, run: Run) -> None:
        for name, arm in run.study.arms_played_by(cls.runner).items():
            try:
                cls.check_arm(run, arm)
            except BenchlibError as error:
                raise BenchlibError(f"arm {name}: {error}") from None

    @classmethod
    def destination(cls, arm: Arm) -> str:
        return cls.provider(arm).shown

    @classmethod
    def play(cls, assignment: Assignment) -> Outcome:
        """Afterwards no process and no private file is left."""
        trial = cls(assignment)
        with trial.stack:
            return trial.work()

    def __init__(self, assignment: Assignment) -> None:
        run, workspace = assignment.run, assignment.workspace
        self.assignment, self.arm, self.folder = assignment, assignment.arm, assignment.folder
        self.tree, self.server, self.sandbox = workspace.tree, workspace.server, workspace.sandbox
        self.prices = load_prices(run.folder)
        self.model = self.prices.resolve(self.arm.model)
        self.limits = Limits(self.arm, assignment.allowance_usd, self.prices)
        self.throttle = Throttle(run.scratch)
        self.guard = BypassGuard.of_trial(run, workspace)
        self.stack = ExitStack()
        self.warnings: list[str] = []
        # What each reply cost, where requests go through benchlib.
        self.costs_usd: list[float] = []
        # Set once the agent has been ended. It releases the threads that hold the agent's requests back.
        self.closed = threading.Event()
        self.started_at: float | None = None
        # Stretches lost to rate limits and retries, and those in which benchlib itself held the agent up.
        self.waits: list[tuple[float, float]] = []
        self.holds: list[tuple[float, float]] = []

    @cached_property
    def private(self) -> PrivateHome:
        return self.stack.enter_context(private_home())

    @cached_property
    def connection(self) -> "Connection":
        """To the arm's server, which is warm when this returns."""
        assert self.server
        return self.stack.enter_context(self.server.connect(self.folder / "server.log"))

    @property
    def claude_md(self) -> dict[str, str]:
        """If the arm keeps it: CLAUDE.md and the files that it imports with `@path` from inside the tree."""
        root = self.guard.tree
        texts: dict[str, str] = {}
        waiting = [root / "CLAUDE.md", root / ".claude" / "CLAUDE.md"] if self.arm.keep_claude_md else []
        while waiting:
            path = waiting.pop(0)
            if not (path.is_file() and path.resolve().is_relative_to(root)):
                continue
            name = path.resolve().relative_to(root).as_posix()
            if name not in texts:
                texts[name] = read_text(path, MAX_CLAUDE_MD_BYTES).strip()
                imported = re.findall(r"(?<!\S)@([\w./-]{0,200}\w)", texts[name])
                waiting += [path.parent / each for each in imported]
        return texts

    @property
    def is_over(self) -> bool:
        return bool(self.limits.halted) or self.closed.is_set()

    def charge(self, model: str | None, usage: Usage) -> None:
        self.costs_usd.append(self.prices.cost(model, usage) or self.prices.cost(self.model, usage) or 0)

    def start_clock(self) -> None:
        if self.started_at is None:
            self.started_at, self._started_by_wall = time.monotonic(), time.time()

    def working_s(self, until: float) -> float:
        start = self.started_at or until
        return until - start - seconds_in([*self.waits, *self.holds], start, until)

    def time_left(self) -> float:
        return self.arm.max_seconds - self.working_s(time.monotonic())

    def observe_pause(self) -> None:
        """Waits for as long as the whole run is paused."""
        while not self.is_over and (seconds := self.throttle.next_wait()):
            self.waits.append((time.monotonic(), time.monotonic() + seconds))
            self.closed.wait(seconds)

    def outcome(self, until: float, fault: Halt | None, client: str | None) -> Outcome:
        outcome = Outcome(status="ok", client=client, warnings=self.warnings)
        if fault:
            outcome.status, outcome.reason = fault.status, scrub(fault.reason)
        if self.started_at:
            # The monotonic clock stands still while the machine sleeps, and the wall clock does not.
            slept = (time.time() - self._started_by_wall) - (time.monotonic() - self.started_at)
            outcome.duration_s = self.working_s(until)
            outcome.waited_s = seconds_in(self.waits, self.started_at, until)
            outcome.waited_s += slept if slept > _SHORTEST_SLEEP_S else 0
        return outcome
