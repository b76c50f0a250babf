"""Playing one arm's trials of one round, each stored as it happens. This is what the run notebooks drive."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from benchlib.frames.spending import trial_cost
from benchlib.frames.verification import store_readings
from benchlib.runners.prompts import build_prompt
from benchlib.runners.protocol import Assignment
from benchlib.runners.replay import sharing_connections
from benchlib.running.journal import Journal
from benchlib.running.plan import agents_at_once
from benchlib.running.tour import take_tour, tour_is_due
from benchlib.running.writing import play_trial
from benchlib.servers.workspace import Workspace, borrowed, for_one_trial
from benchlib.study.languages import Tally
from benchlib.study.questions import Task
from benchlib.study.records import Outcome, Slot, TrialRecord
from benchlib.study.run_folder import Run
from benchlib.system import cache
from benchlib.system.environment import scrub, scrub_folder
from benchlib.system.errors import BenchlibError, QuotaSpent, RunStopped, suggest
from benchlib.tasks.task_kind import kind_of

# The others, `error` and `incomplete`, say nothing of the arm, so a resumed run attempts them again.
SETTLED = ("ok", "capped", "invalid")


def pending_tasks(run: Run, target: str, arm: str, repeat: int, among: Sequence[str] = ()) -> list[Task]:
    settled = {record.task for record in run.trials(target, arm, repeat, among) if record.status in SETTLED}
    return [task for task in run.tasks(target) if task.id not in settled and (not among or task.id in among)]


def charge(run: Run, record: TrialRecord) -> float:
    """What a trial takes from the budget. One whose cost is unknown is charged its cap."""
    if record.is_replay:
        return 0.0
    cost = trial_cost(run, record)
    return run.study.arms[record.arm].max_cost_usd if cost is None else cost


class Bench:
    """One arm, set up on one target for one round. Use it in a `with` block.

    It plays `tasks`, or else all. Its trials together spend no more than `allowance_usd`, and one request;
    None is no limit.
    """

    def __init__(
        self,
        run: Run | Path | str,
        target: str,
        arm: str,
        repeat: int,
        allowance_usd: float | None,
        tasks: Sequence[str] = (),
    ):
        self.run = run if isinstance(run, Run) else Run.open(run)
        study = self.run.study
        for what, name, known in (("target", target, list(study.targets)), ("arm", arm, list(study.arms))):
            if name not in known:
                raise BenchlibError(f'the run has no {what} "{name}"; {suggest(name, known)}')
        if not 1 <= repeat <= self.run.manifest.rounds:
            raise BenchlibError(f"the run has no round {repeat}; `benchlib run --repeats` adds rounds")
        self.target, self.arm, self.repeat, self.allowance_usd = target, arm, repeat, allowance_usd
        self.tasks = tasks
        # Every attempt so far, by task.
        self.attempts: dict[str, list[TrialRecord]] = defaultdict(list)
        self._stack = ExitStack()
        self._workspace: Workspace | None = None

    def __enter__(self) -> Self:
        name = cache.fingerprint(self.target, self.arm, self.repeat, *self.tasks)
        self._stack.enter_context(FileLock(self.run.scratch / "benches" / name))
        self.attempts.clear()
        for record in self.run.trials(self.target, self.arm, self.repeat, self.tasks):
            self.attempts[record.task].append(record)
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        workspace, self._workspace = self._workspace, None
        with self._stack:
            is_replayed = not (error or self.run.study.uses_model)
            if workspace and is_replayed and tour_is_due(self.run, self.target, self.arm):
                take_tour(self.run, workspace, self._shared)

    @property
    def can_spend(self) -> bool:
        return self.allowance_usd is None or self.allowance_usd > 0 or not self.run.study.uses_model

    def pending(self) -> Iterator[Task]:
        """The tasks that have no result yet, for as long as the allowance lasts."""
        for task in pending_tasks(self.run, self.target, self.arm, self.repeat, self.tasks):
            if self.can_spend:
                yield task

    def play(self, task: Task, retry_of: int | None = None, weak: Tally | None = None) -> TrialRecord:
        """One attempt. A retry names the attempt whose answers were weak, and says how weak."""
        run, arm, is_replay = self.run, self.run.study.arms[self.arm], not self.run.study.uses_model
        with self._workspace_for(task) as workspace, _agent_slot(run):
            prompt = "" if is_replay else build_prompt(run, self.target, self.arm, task, weak)
            record = TrialRecord(
                target=self.target,
                task=task.id,
                arm=self.arm,
                repeat=self.repeat,
                attempt=max((earlier.attempt for earlier in self.attempts[task.id]), default=0) + 1,
                retry_of=retry_of,
                runner=arm.runner,
                model=None if is_replay else arm.model,
                prompt=prompt or None,
                started_at=datetime.now(UTC),
                tree_path=str(workspace.tree),
            )
            folder = run.begin_trial(record)
            try:
                assignment = Assignment(run, arm, task, prompt, workspace, folder, self.allowance_usd)
                outcome = play_trial(assignment)
            except BenchlibError as error:
                record = self._finish(record, task, Outcome(status="error", reason=str(error)))
                if isinstance(error, RunStopped):
                    raise
                if not (isinstance(error, QuotaSpent) and self.can_spend):
                    return record
            else:
                return self._finish(record, task, outcome)
        return self.play(task, retry_of, weak)

    def _workspace_for(self, task: Task) -> AbstractContextManager[Workspace]:
        if kind_of(task.questions[0]).writes:
            return for_one_trial(self.run, Slot(self.target, task.id, self.arm, self.repeat))
        if self._workspace is None:
            self._workspace = self._stack.enter_context(borrowed(self.run, self.target, self.arm))
            self._shared = self._stack.enter_context(sharing_connections())
        return nullcontext(self._workspace)

    def _finish(self, record: TrialRecord, task: Task, outcome: Outcome) -> TrialRecord:
        reason = outcome.reason and scrub(outcome.reason)
        record = record.model_copy(update={**dict(outcome), "reason": reason})
        scrub_folder(self.run.trial_folder(record.trial))
        try:
            store_readings(self.run, record, task.questions[0].commit)
        except Exception:
            # An unverified trial is better than losing one that was paid for.
            logging.getLogger(__name__).exception("%s could not be matched against its tree", record.trial)
        self.run.finish_trial(record)
        Journal(self.run).add(record.trial)
        self.attempts[record.task].append(record)
        if self.allowance_usd is not None:
            self.allowance_usd -= charge(self.run, record)
        return record


@contextmanager
def _agent_slot(run: Run) -> Iterator[None]:
    """Waits for a free place. There may be more kernels than agents, so that some set up meanwhile."""
    if not (run.study.traits.fetches_lazily and run.study.uses_model):
        yield
        return
    slots = [FileLock(run.scratch / "agents" / str(number)) for number in range(agents_at_once(run.study))]
    # Waiting behind one lock spares the others the polling.
    with FileLock(run.scratch / "agents" / "queue"):
        while not (slot := next(filter(_take, slots), None)):
            time.sleep(0.05)
    try:
        yield
    finally:
        slot.release()


def _take(slot: FileLock) -> bool:
    with suppress(Timeout):
        slot.acquire(blocking=False)
    return slot.is_locked
