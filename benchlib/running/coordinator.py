"""The one owner of a run's order and budget: it hands blocks to workers until none is left."""

import math
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from benchlib.runners.replay import offered_questions
from benchlib.running.bench import SETTLED, pending_tasks
from benchlib.running.blocks import Job
from benchlib.running.budget import Budget
from benchlib.running.language_block import retries_due
from benchlib.running.order import TASKS_PER_BLOCK, Block, blocks_of
from benchlib.running.plan import Plan, task_count
from benchlib.running.progress import Progress
from benchlib.running.workers import Workers
from benchlib.servers.workspace import release
from benchlib.study.records import TreeRecord
from benchlib.study.run_folder import Run
from benchlib.system import cache
from benchlib.system.errors import BenchlibError, RunStopped
from benchlib.system.kernels import KernelDied

_MAX_LOSSES = 3
# Grading is a part, which the core finds by name.
_GRADING = "benchlib.grading.graders:Grading"


class Coordinator:
    def __init__(self, run: Run, plan: Plan, workers: Workers, budget: Budget, progress: Progress) -> None:
        self.run, self.plan, self.workers, self.budget, self.progress = run, plan, workers, budget, progress
        self._waiting: list[Block] = []
        self._running: dict[Future[None], Job] = {}
        self._losses: Counter[Block] = Counter()
        # Of blocks in hand that have all that they can cost: how many of their trials had a result before.
        self._settled_before: dict[Block, int] = {}
        # Trials of completed blocks that have no result.
        self.unsettled = 0
        # Why a study with `until_decided` needs no more blocks.
        self._decision: str | None = None
        self._pairs_since_look = 0
        most = plan.most_cost()
        is_short = budget.limit_usd is not None and most is not None and budget.limit_usd < most
        self._owes_outlook = is_short or (run.study.until_decided and budget.limit_usd is not None)

    def play(self) -> list[Block]:
        """Plays every round, or up to a decision. Returns the blocks that the budget did not reach."""
        # An earlier sitting may have begun more rounds than the user has agreed to pay for in this one.
        last = 1 if self.plan.index_only else min(self.run.manifest.rounds, self.plan.most_rounds)
        rounds = range(1, last + 1)
        if self.run.trial_ids():
            self._look()
        while True:
            blocks = [
                block for repeat in rounds for block in blocks_of(self.run, self.plan.study.targets, repeat)
            ]
            self._waiting = self._half_pairs_first([block for block in blocks if not self._is_done(block)])
            self.progress.expect(sum(map(self._to_ask, self._waiting)))
            self._drain()
            self._grade_known_answers()
            if self._decision:
                self.progress.say(self._decision)
                return []
            if self._waiting or not self._needs_another_round():
                return self._waiting
            self.run.manifest.rounds += 1
            self.run.save_manifest()
            rounds = range(self.run.manifest.rounds, self.run.manifest.rounds + 1)
            self.progress.say(f"The bars are not decided yet; adding round {rounds.start}")

    def _half_pairs_first(self, blocks: list[Block]) -> list[Block]:
        """So that a resumed run gives its trials their partners before it can leave any more without."""
        first, rest = [], []
        for block in blocks:
            trials = block.trials(self.run) if block.tasks else []
            played = Counter(each.task for each in trials if each.status in SETTLED)
            halves = tuple(task for task in block.tasks if 0 < played[task] < len(block.arms))
            others = tuple(task for task in block.tasks if task not in halves)
            first += [replace(block, tasks=halves)] if halves else []
            rest += [replace(block, tasks=others)] if others or not halves else []
        return first + rest

    def _drain(self) -> None:
        while True:
            while len(self._running) < self.workers.capacity and (job := self._next_job()):
                self._waiting.remove(job.block)
                self._running[self.workers.submit(job)] = job
            if not self._running:
                return
            ended, _ = wait(self._running, timeout=0.25, return_when=FIRST_COMPLETED)
            self.progress.update()
            for future in ended:
                self._end(self._running.pop(future), future.exception())
            if self._pairs_since_look >= TASKS_PER_BLOCK:
                self._look()

    def _look(self) -> None:
        """Reads the results so far: to say once what the budget buys, and to see whether they decide."""
        self._pairs_since_look = 0
        if not (self.plan.uses_model and (self._owes_outlook or self.run.study.until_decided)):
            return
        from benchlib.frames.load import load
        from benchlib.gating.outlook import outlook
        from benchlib.gating.sequential import reason_to_stop

        self._grade_known_answers()
        results = load(self.run.folder)
        left_usd = (self.budget.limit_usd or 0) - float(results.trials["cost_usd"].sum())
        if self._owes_outlook and (said := outlook(results, left_usd)):
            self._owes_outlook = False
            self.progress.say(said)
        if self.run.study.until_decided:
            self._decision = reason_to_stop(results)

    def _next_job(self) -> Job | None:
        if self._decision or not self._waiting:
            return None
        self._divide_first()
        block = self._waiting[0]
        wanted = self._most_cost(block)
        allowance = self.budget.offer(wanted)
        if allowance is None:
            return None
        self.budget.reserve(block, allowance)
        is_limited = self.budget.limit_usd is not None and allowance > 0
        if is_limited and allowance == wanted:
            self._settled_before[block] = self._settled(block)
        return Job(block, allowance if is_limited else None, self.plan.index_only)

    def _divide_first(self) -> None:
        """A block reserves its trials' caps, so one with many tasks could leave other workers no money."""
        block, limit_usd = self._waiting[0], self.budget.limit_usd
        pair_usd = sum(map(self.plan.slot_cap, block.arms))
        if limit_usd is None or not pair_usd or self.workers.capacity == 1:
            return
        size = max(1, int((limit_usd - self.budget.spent_usd) / self.workers.capacity / pair_usd))
        if size < len(block.tasks):
            self._waiting[:1] = (
                replace(block, tasks=tasks) for tasks in (block.tasks[:size], block.tasks[size:])
            )

    def _end(self, job: Job, error: BaseException | None) -> None:
        block = job.block
        spent, settled_before = self.budget.settle(block), self._settled_before.pop(block, None)
        if isinstance(error, KernelDied):
            self._losses[block] += 1
            if self._losses[block] == _MAX_LOSSES:
                raise BenchlibError(f"{block} was lost {_MAX_LOSSES} times: {error}")
            self.progress.say(f"{block}: {error}\nTaking it up again")
            self._waiting[:0] = self._half_pairs_first([block])
        elif error is not None:
            # One language that cannot be had leaves the others worth having.
            tree = self.run.find(TreeRecord, block.target)
            if isinstance(error, RunStopped) or not (tree and tree.error):
                raise error
            self.progress.say(str(error))
        elif spent >= (job.allowance_usd or math.inf) and self._deserves_more(block, settled_before):
            self._waiting[:0] = self._half_pairs_first([block])
        else:
            self._complete(block)

    def _complete(self, block: Block) -> None:
        if not self.plan.index_only:
            self._marker(block).parent.mkdir(exist_ok=True)
            self._marker(block).touch()
        self.unsettled += sum(self._pending(block).values())
        self.progress.finished(block)
        self._pairs_since_look += len(block.tasks) or task_count(self.run.study, block.target)
        to_come = [*self._waiting, *(job.block for job in self._running.values())]
        if self.run.study.repeats != "auto" and all(other.target != block.target for other in to_come):
            release(self.run, block.target)

    def _deserves_more(self, block: Block, settled_before: int | None) -> bool:
        """Whether to queue a block again after it used up its allowance. Not if it only made errors."""
        return self._has_work(block) and self._settled(block) != settled_before

    def _settled(self, block: Block) -> int:
        return sum(each.status in SETTLED for each in block.trials(self.run))

    def _has_work(self, block: Block) -> bool:
        if any(self._pending(block).values()):
            return True
        return self.run.study.traits.retries_weak_answers and any(
            retries_due(self.run, block.target, arm, block.repeat) for arm in block.arms
        )

    def _is_done(self, block: Block) -> bool:
        return self._marker(block).exists() and not self._has_work(block)

    def _marker(self, block: Block) -> Path:
        return self.run.scratch / "blocks" / cache.fingerprint(block.target, block.repeat, *block.tasks)

    def _pending(self, block: Block) -> dict[str, int]:
        if self.plan.index_only:
            return {}
        if not self.run.tasks(block.target):
            return dict.fromkeys(block.arms, task_count(self.run.study, block.target))
        return {
            arm: len(pending_tasks(self.run, block.target, arm, block.repeat, block.tasks))
            for arm in block.arms
        }

    def _to_ask(self, block: Block) -> int:
        """The pending trials, less those that will only be recorded as not offered."""
        if self.plan.index_only or not self.run.tasks(block.target):
            return sum(self._pending(block).values())
        return sum(
            bool(offered_questions(self.run, arm, task))
            for arm in block.arms
            for task in pending_tasks(self.run, block.target, arm, block.repeat, block.tasks)
        )

    def _most_cost(self, block: Block) -> float:
        if self.run.study.traits.retries_weak_answers:
            return task_count(self.run.study, block.target) * sum(map(self.plan.slot_cap, block.arms))
        return sum(tasks * self.plan.slot_cap(arm) for arm, tasks in self._pending(block).items())

    def _grade_known_answers(self) -> None:
        """Grading these is free, and lets a bar on `score` decide whether another round is needed."""
        questions = (each for target in self.plan.study.targets for each in self.run.questions(target))
        if self.plan.uses_model and any(question.has_known_answer for question in questions):
            try:
                resolve_name(_GRADING)(self.run, only_known=True).store()
            except BenchlibError as error:
                self.progress.say(f"The answers are not graded: {error}")

    def _needs_another_round(self) -> bool:
        if self.plan.index_only or self.run.manifest.rounds >= self.plan.most_rounds:
            return False
        from benchlib.frames.load import load
        from benchlib.gating.sequential import needs_another_round

        return needs_another_round(load(self.run.folder))
