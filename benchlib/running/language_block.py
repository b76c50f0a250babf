"""One language of the language benchmark: its index, and the retry after weak answers."""

from typing import NamedTuple

from benchlib.logs.answers import answers_in, tally
from benchlib.logs.timeline import trial_timeline
from benchlib.running.bench import SETTLED, pending_tasks
from benchlib.servers.workspace import IndexFailure, prepare
from benchlib.study.languages import SourceCounts, Tally, count_source
from benchlib.study.questions import Task
from benchlib.study.records import COUNTED_STATUSES
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError, suggest
from benchlib.trees.pinned import pinned_tree


class Retry(NamedTuple):
    """The arguments of `Bench.play` for a second attempt."""

    task: Task
    retry_of: int
    weak: Tally


def measure(run: Run, target: str) -> SourceCounts:
    """Counts the language's source while its tree is at hand, and stores the counts."""
    if target not in run.study.targets:
        raise BenchlibError(f'the run has no target "{target}"; {suggest(target, run.study.targets)}')
    counts = run.find(SourceCounts, target)
    if counts is None:
        counts = count_source(run, target, pinned_tree(run, target))
        run.save(counts)
    return counts


def index(run: Run, target: str, arms: list[str]) -> list[str]:
    """Builds each server's cold index, and returns the arms that can play. The run records a failure.

    When no server has an index there is nothing to compare, so the Explorer's trial is not paid for either.
    """
    with_server = [arm for arm in arms if arm in run.manifest.presets]
    failed = []
    for arm in with_server:
        try:
            prepare(run, target, arm)
        except IndexFailure:
            failed.append(arm)
    return [] if failed and failed == with_server else [arm for arm in arms if arm not in failed]


def retries_due(run: Run, target: str, arm: str, repeat: int) -> list[Retry]:
    """The tasks to attempt once more, if the arm's first answers, taken together, were weak.

    An `invalid` trial has no answers to judge, and gets no second chance.
    """
    if not run.study.traits.retries_weak_answers or pending_tasks(run, target, arm, repeat):
        return []
    records = run.trials(target, arm, repeat)
    firsts = {r.task: r for r in records if r.retry_of is None and r.status in COUNTED_STATUSES}
    retried = {r.task for r in records if r.retry_of is not None and r.status in SETTLED}
    tasks = [task for task in run.tasks(target) if task.id in firsts]
    answers = []
    for task in tasks:
        final_text = trial_timeline(run, firsts[task.id]).final_text
        answers += answers_in(final_text, [question.id for question in task.questions], rated=True).answers
    found = tally(answers, sum(len(task.questions) for task in tasks))
    if not found.is_weak:
        return []
    return [Retry(task, firsts[task.id].attempt, found) for task in tasks if task.id not in retried]
