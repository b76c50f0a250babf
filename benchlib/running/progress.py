"""Showing how far a run is, in a terminal, a log or a notebook cell."""

from collections import Counter
from typing import Self

from rich import progress as bars
from rich.console import Console

from benchlib.runners.throttle import Throttle
from benchlib.running.journal import Journal
from benchlib.running.order import Block
from benchlib.study.concealing import concealed
from benchlib.study.probe_rules import NOT_OFFERED
from benchlib.study.records import COUNTED_STATUSES, IndexRecord
from benchlib.study.run_folder import Run

_LONG_PAUSE_S = 30


class Progress:
    def __init__(self, run: Run, quiet: bool = False) -> None:
        self._run, self._journal = run, Journal(run)
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        self._bar = bars.Progress(
            bars.TextColumn("Trials"),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            disable=quiet or not (self._console.is_terminal or self._console.is_jupyter),
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("trials", total=None)
        self._expected = self._done = 0
        self._statuses: dict[tuple[str, int], Counter[str]] = {}
        self._reasons: set[str | None] = set()
        self._paused = False

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def expect(self, trials: int) -> None:
        self._expected += trials
        self._bar.update(self._task, total=self._expected or None)

    def update(self) -> None:
        for record in filter(None, map(self._run.trial, self._journal.news())):
            if record.reason == NOT_OFFERED:
                continue
            self._done += record.retry_of is None
            self._statuses.setdefault((record.target, record.repeat), Counter())[
                "kept" if record.kept else record.status
            ] += 1
            if record.status not in COUNTED_STATUSES and record.reason not in self._reasons:
                self._reasons.add(record.reason)
                asked = self._run.questions(record.target) if record.is_replay else []
                held_back = {each.id: each.text for each in asked if each.is_held_back}
                self.say(concealed(f"{record.trial}: {record.status}: {record.reason}", held_back))
        self._bar.update(self._task, completed=self._done)
        pause_s = Throttle(self._run.scratch).remaining()
        if pause_s > _LONG_PAUSE_S and not self._paused:
            self.say(f"Paused by a rate limit or a spent quota; going on in {pause_s / 60:.0f} min")
        self._paused = pause_s > _LONG_PAUSE_S

    def finished(self, block: Block) -> None:
        self.update()
        statuses = self._statuses.pop((block.target, block.repeat), Counter())
        indexes = [self._run.find(IndexRecord, block.target, arm) for arm in block.arms]
        parts = [f"{count} {status}" for status, count in statuses.items()]
        parts += [index.error for index in indexes if index and index.error]
        position = f"[{self._done}/{self._expected}] " if self._expected else ""
        self.say(f"{position}{block}: {', '.join(parts) or 'done'}")
