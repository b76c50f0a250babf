"""Asking the judge's model about a tree: within a budget, and never twice."""

import hashlib
import json
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from benchlib.agents.api_runner import ApiAgent
from benchlib.agents.claude_code.headless import Headless
from benchlib.grading.judge.verdicts import MalformedVerdict
from benchlib.logs.finding import find_logs
from benchlib.logs.prices import load_prices, no_price
from benchlib.logs.timeline import read_timeline
from benchlib.logs.totals import spending_of
from benchlib.runners.limits import allowance_for
from benchlib.runners.protocol import Assignment
from benchlib.servers.workspace import Workspace
from benchlib.study.grade_records import VerdictRecord
from benchlib.study.questions import Task
from benchlib.study.records import Outcome
from benchlib.study.run_folder import Run
from benchlib.study.schema import FILE_TOOLS, Agent, Arm, Judge
from benchlib.system.errors import BenchlibError, RunStopped

DEFAULT_WORKERS = 4
MAX_ERRORS_IN_A_ROW = 4


class _ApiJudge(ApiAgent):
    def system_prompt(self, has_tools: bool) -> str:
        return self.arm.instructions


@dataclass(frozen=True)
class JudgeRequest:
    system: str
    prompt: str
    # A pinned tree, whose folder is named by its digest.
    tree: Path
    # Raises `MalformedVerdict` for a reply that should not be cached.
    check: Callable[[str], object] = field(compare=False)


class JudgeModel:
    """`ask_all` fills the cache, and `reply` reads it. What went wrong is in `failures`."""

    def __init__(self, run: Run, settings: Judge, max_cost_usd: float | None = None) -> None:
        self.run = run
        self.settings = settings
        self.spent_usd = self._spent_before_usd = 0.0
        self.has_replied = False
        self.failures: dict[JudgeRequest, str] = {}
        self._prices = load_prices(run.folder)
        self.model = self._prices.resolve(settings.model)
        self._is_priced = self._prices.price(self.model) is not None
        self._runner = _ApiJudge if settings.runner == "api" else Headless
        shared = settings.model_dump(include=Agent.model_fields.keys() - {"model"})
        self._arm = Arm(**shared, model=self.model, tools=list(FILE_TOOLS))
        self._max_cost_usd = max_cost_usd
        self._reserved: list[float] = []
        self._errors_in_a_row = 0
        self._stopped = False
        self._change = threading.Condition()

    def reply(self, request: JudgeRequest) -> str | None:
        kept = self.run.find(VerdictRecord, self._digest(request))
        return kept.text if kept else None

    def unanswered(self, requests: Sequence[JudgeRequest]) -> list[JudgeRequest]:
        return [request for request in dict.fromkeys(requests) if self.reply(request) is None]

    def preview(self, requests: Sequence[JudgeRequest]) -> str:
        """What a user needs to know before agreeing to pay for these."""
        waiting = len(self.unanswered(requests))
        kept = len(set(requests)) - waiting
        lines = [
            f"Judge: {self.model} ({self.settings.runner}); verdicts kept: {kept:,}, to ask for: {waiting:,}."
        ]
        if not waiting:
            return lines[0]
        host = self._runner.destination(self._arm)
        lines.append(f"Answers, and source that the judge reads, are sent to: {host}")
        if not self._is_priced:
            return "\n".join([*lines, f"Most it can cost: unknown, because {self.model} has no price"])
        most = waiting * self.settings.max_cost_usd
        most = most if self._max_cost_usd is None else min(most, max(self._max_cost_usd - self.spent_usd, 0))
        lines.append(f"Most it can cost: ${most:,.2f} (each running verdict can pass its cap by one request)")
        earlier = [each.cost_usd for each in self.run.all(VerdictRecord) if each.model == self.model]
        if costs := [cost for cost in earlier if cost is not None]:
            lines.append(f"Estimate: ${waiting * fmean(costs):,.2f}, from {len(costs):,} earlier verdicts")
        return "\n".join(lines)

    def ceiling(self, count: int) -> str:
        """The most that `count` further verdicts, which cannot be listed yet, can cost."""
        if not self._is_priced:
            return f"at most {count:,} more verdicts, at an unknown cost."
        within = "" if self._max_cost_usd is None else ", and within --max-cost"
        most = count * self.settings.max_cost_usd
        return f"at most {count:,} more verdicts, for at most ${most:,.2f}{within}."

    def account(self, asked: Sequence[JudgeRequest]) -> str:
        """A summary of the last `ask_all`: its verdicts, its cost and its failures."""
        missing = len(self.unanswered(asked))
        cost = f"${self.spent_usd - self._spent_before_usd:,.2f}" if self._is_priced else "an unknown cost"
        lines = [f"The judge gave {len(asked) - missing:,} of {len(asked):,} verdicts, for {cost}."]
        failures = Counter(self.failures[request] for request in asked if request in self.failures)
        lines += [f"{count:,} × {failure}" for failure, count in failures.most_common(5)]
        if missing > failures.total():
            lines.append(f"--max-cost was reached before {missing - failures.total():,} of them.")
        if missing:
            lines.append("The same command asks for the missing ones again.")
        return "\n".join(lines)

    def check(self) -> None:
        """Raises if the judge cannot be reached, or the budget cannot hold. Spends nothing."""
        if self._max_cost_usd is not None and not self._is_priced:
            raise BenchlibError(no_price(self.model))
        self._runner.check_arm(self.run, self._arm)

    def ask_all(self, requests: Sequence[JudgeRequest], on_done: Callable[[], object] = lambda: None) -> None:
        """Asks for each verdict that is not cached. One that the budget leaves out is not a failure."""
        waiting = self.unanswered(requests)
        self._spent_before_usd = self.spent_usd
        if waiting:
            self.check()
        with ThreadPoolExecutor(self.run.study.workers or DEFAULT_WORKERS) as pool:
            try:
                for _ in pool.map(self._ask, waiting):
                    on_done()
            finally:
                self._stopped = True
        self._stopped = False

    def _ask(self, request: JudgeRequest) -> None:
        with self._allowance() as allowance_usd:
            if self._stopped or (allowance_usd is not None and allowance_usd <= 0):
                return
            try:
                ending = self._converse(request, allowance_usd)
                with self._change:
                    self._keep(request, *ending)
            except BaseException:
                self._stopped = True
                raise

    def _keep(self, request: JudgeRequest, outcome: Outcome, text: str, cost_usd: float | None) -> None:
        self.spent_usd += self.settings.max_cost_usd if cost_usd is None else cost_usd
        if outcome.status == "incomplete":
            return
        self._errors_in_a_row = self._errors_in_a_row + 1 if outcome.status == "error" else 0
        if self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
            raise RunStopped(f"the judge failed {MAX_ERRORS_IN_A_ROW} times in a row: {outcome.reason}")
        if outcome.status not in ("ok", "capped"):
            self.failures[request] = f"The judge failed: {outcome.reason}"
            return
        self.has_replied = True
        try:
            request.check(text)
        except MalformedVerdict as error:
            limit = f" ({outcome.reason})" if outcome.reason else ""
            self.failures[request] = f"The judge's verdict is malformed: {error}{limit}"
            return
        self.run.save(
            VerdictRecord(digest=self._digest(request), model=self.model, text=text, cost_usd=cost_usd)
        )

    def _converse(
        self, request: JudgeRequest, allowance_usd: float | None
    ) -> tuple[Outcome, str, float | None]:
        """Also gives the judge's last message, and its cost if that is known."""
        folder = self.run.folder / "judge" / self._digest(request) / uuid.uuid4().hex[:8]
        folder.mkdir(parents=True)
        arm = self._arm.model_copy(update={"instructions": request.system})
        task, workspace = Task("judge", ()), Workspace("judge", "judge", request.tree, None)
        outcome = self._runner.play(
            Assignment(self.run, arm, task, request.prompt, workspace, folder, allowance_usd)
        )
        timeline = read_timeline(find_logs(folder))
        spent = spending_of(timeline, self._prices)
        # A local server may answer under another name than the one that has the price.
        cost = self._prices.cost(self.model, spent.usage) if spent.unpriced else spent.cost_usd
        return outcome, timeline.final_text, cost

    @contextmanager
    def _allowance(self) -> Iterator[float | None]:
        """Reserves a verdict's cost cap. With less than that left, verdicts run one at a time."""
        if self._max_cost_usd is None:
            yield None
            return
        budget = self._max_cost_usd

        def offer() -> float:
            return allowance_for(self.settings.max_cost_usd, budget - self.spent_usd, self._reserved) or 0

        with self._change:
            self._change.wait_for(lambda: offer() or not self._reserved)
            self._reserved.append(allowance := offer())
        try:
            yield allowance
        finally:
            with self._change:
                self._reserved.remove(allowance)
                self._change.notify_all()

    def _digest(self, request: JudgeRequest) -> str:
        parts = [self.model, self.settings.effort, request.system, request.prompt, request.tree.parent.name]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]
