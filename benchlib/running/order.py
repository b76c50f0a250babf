"""The order of a run's trials. Wherever it is cut short, the arms have played the same tasks."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from benchlib.study.records import TrialRecord
from benchlib.study.run_folder import Run

# More would delay a stop and hold back money from other workers; fewer would execute more notebooks.
TASKS_PER_BLOCK = 4


@dataclass(frozen=True)
class Block:
    """Some tasks of one round of one target, for all arms, on one worker. With no `tasks`, all of them."""

    target: str
    repeat: int
    arms: tuple[str, ...]
    tasks: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.target}, round {self.repeat}"

    def trials(self, run: Run) -> list[TrialRecord]:
        return run.trials(self.target, repeat=self.repeat, tasks=self.tasks)


def blocks_of(run: Run, targets: Iterable[str], repeat: int) -> list[Block]:
    """One round. The targets alternate, so that a small budget reaches them all."""
    by_target = [
        [Block(target, repeat, _shuffled(run, run.study.arms, target, repeat), tasks) for tasks in batches]
        for target in targets
        for batches in [_batches(run, target)]
    ]
    return list(filter(None, chain.from_iterable(zip_longest(*by_target))))


def turns(
    run: Run, target: str, repeat: int, arms: Sequence[str], tasks: Sequence[str] = ()
) -> list[tuple[str, Sequence[str]]]:
    """Which arm plays which tasks, in order. Agents play each task back to back, in random order.

    A replay goes arm by arm, so that an arm's calls can share one server process.
    """
    if not run.study.uses_model:
        return [(arm, tasks) for arm in arms]
    return [
        (arm, [task])
        for task in tasks or [task.id for task in run.tasks(target)]
        for arm in _shuffled(run, sorted(arms), target, repeat, task)
    ]


def _batches(run: Run, target: str) -> list[tuple[str, ...]]:
    is_divided = run.study.uses_model and not run.study.traits.block_notebook
    tasks = tuple(task.id for task in run.tasks(target)) if is_divided else ()
    return [tasks[first : first + TASKS_PER_BLOCK] for first in range(0, len(tasks), TASKS_PER_BLOCK)] or [()]


def _shuffled(run: Run, arms: Iterable[str], *place: object) -> tuple[str, ...]:
    order = list(arms)
    random.Random("/".join(map(str, (run.study.seed, *place)))).shuffle(order)
    return tuple(order)
