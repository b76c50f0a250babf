"""How many more rounds or questions would decide an undecided comparison."""

from typing import NamedTuple

from benchlib.analysis.numbers import plural
from benchlib.analysis.samples import Change, Sample
from benchlib.analysis.statistics import FIRST_LOOK, size_to_resolve

MAX_ROUNDS = 1000
MAX_QUESTIONS = 100_000


class Shortfall(NamedTuple):
    # Such as "4 more rounds".
    step: str
    runs_per_arm: int


def shortfall(sample: Sample, change: Change, distance: float, alpha: float) -> Shortfall | None:
    """The extra runs that would narrow the interval to `distance` on each side; None if far too many.

    With no interval yet, they are the runs that would give one.
    """
    tasks, rounds = len(sample.pairs), max(len(task.new) for task in sample.pairs)
    is_mined = change.method == "sampled questions"
    size, limit = (tasks, MAX_QUESTIONS) if is_mined else (rounds, MAX_ROUNDS)
    if change.estimate is None:
        enough: int | None = max(FIRST_LOOK, size + 1)
    else:
        enough = size_to_resolve(change.estimate, distance, size, limit, alpha)
    if enough is None:
        return None
    more = enough - size
    if is_mined:
        return Shortfall(plural(more, "more mined question"), more * rounds)
    return Shortfall(plural(more, "more round"), more * tasks)
