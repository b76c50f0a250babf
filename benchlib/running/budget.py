"""Keeping a run within `--max-cost`, across workers and resumes."""

from benchlib.frames.spending import trial_cost
from benchlib.runners.limits import allowance_for
from benchlib.running.bench import charge
from benchlib.running.blocks import block_spending
from benchlib.running.order import Block
from benchlib.study.records import Reservation
from benchlib.study.run_folder import Run


class Budget:
    """Shares out the budget, so that the running blocks together cannot spend more than is left."""

    def __init__(self, run: Run, limit_usd: float | None) -> None:
        self._run, self.limit_usd = run, limit_usd
        self._in_hand: dict[Block, tuple[float, float]] = {}
        self._trials_usd = 0.0 if not run.study.uses_model else sum(charge(run, t) for t in run.trials())
        self._lost = {reservation.id: reservation for reservation in run.all(Reservation)}

    @property
    def spent_usd(self) -> float:
        """What finished blocks have spent, plus what blocks on lost workers may have spent."""
        return self._trials_usd + sum(reservation.usd for reservation in self._lost.values())

    @property
    def assumed_usd(self) -> float:
        """The part of `spent_usd` that no transcript shows."""
        seen = sum(trial_cost(self._run, trial) or 0 for trial in self._run.trials())
        return round(self.spent_usd - seen, 2)

    def offer(self, wanted_usd: float) -> float | None:
        """What a block that can cost `wanted_usd` may have now; None if it must wait, or nothing is left."""
        if self.limit_usd is None or wanted_usd == 0:
            return wanted_usd
        reserved = [allowance for allowance, _ in self._in_hand.values()]
        return allowance_for(wanted_usd, self.limit_usd - self.spent_usd, reserved)

    def reserve(self, block: Block, allowance_usd: float) -> None:
        self._in_hand[block] = (allowance_usd, block_spending(self._run, block))

    def settle(self, block: Block) -> float:
        """Returns what the block spent."""
        _, spent_before = self._in_hand.pop(block)
        spent = block_spending(self._run, block) - spent_before
        self._trials_usd += spent
        for reservation in self._run.all(Reservation):
            if (reservation.target, reservation.repeat, reservation.tasks) == (
                block.target,
                block.repeat,
                block.tasks,
            ):
                self._lost[reservation.id] = reservation
        return spent
