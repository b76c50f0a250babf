"""Keeping a replayed baseline's trials and index in the cache, so that the next gate need not ask it again.

Kept times are never reported, since machines drift. They only decide whether to measure the baseline again.
"""

import random
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from benchlib.frames.metrics import metric_named
from benchlib.logs.timeline import trial_timeline
from benchlib.running.bench import Bench, pending_tasks
from benchlib.running.journal import Journal
from benchlib.running.order import Block
from benchlib.running.tour import foreseen, tour_is_due
from benchlib.servers import workspace
from benchlib.servers.builds import outside_inputs, own_code
from benchlib.study.questions import Task
from benchlib.study.records import BuildRecord, IndexRecord, TourRecord, TreeRecord, TrialRecord
from benchlib.study.run_folder import FINISHED, Run
from benchlib.system import cache
from benchlib.system.environment import expand
from benchlib.system.errors import BenchlibError, RunStopped
from benchlib.system.files import write_atomically
from benchlib.trees.pinned import pinned_digest

ASKED_AGAIN = 4
UNUSED_DAYS = 14
# A judged arm looks slower at this many times the kept seconds, if it also takes this many seconds more.
# All are below what fails a gate, so that any slowdown that could fail one is measured side by side.
SLOWER_ON_AVERAGE, SLOWER_ONCE, SLOWER_INDEX = (1.5, 0.2), (2, 1), (1.5, 2)
SLOWER_IN_A_TOUR = (1.5, 0.6)

# In a kept folder. The maker is the id of the run that built the index, and is written last.
_INDEX, _MAKER, _WORKSPACE = "index.json", "maker", "workspace"


def stages(run: Run, block: Block) -> Iterator[Block]:
    """The parts of a block that must be played. Kept arms come last, as the others' times decide on them."""
    kept = {arm: each for arm in block.arms if (each := Kept.of(run, block.target, arm))}
    last = [arm for arm in kept if kept[arm].exists]
    foreseen(run).save_changed(filter(None, (kept[arm].tour() for arm in last)))
    for arms in ([arm for arm in block.arms if arm not in last], last):
        to_play = [arm for arm in arms if not (arm in last and kept[arm].restore())]
        with ExitStack() as stack:
            for arm in kept.keys() & to_play:
                stack.enter_context(kept[arm].keeping())
            if to_play:
                yield replace(block, arms=tuple(to_play))


@dataclass(frozen=True)
class Kept:
    """What the cache holds of one arm on one target: a trial for each task, and the indexed workspace."""

    run: Run
    target: str
    arm: str
    folder: Path

    @staticmethod
    def of(run: Run, target: str, arm: str) -> "Kept | None":
        """None if the arm must be asked afresh: it is judged or timed, or its code could change unseen."""
        study, preset, build = run.study, run.manifest.presets.get(arm), run.find(BuildRecord, arm)
        is_timed = any(metric_named(bar.metric).kind == "time" for bar in study.bars)
        is_wanted = study.keep_baseline and not (study.uses_model or is_timed or run.manifest.rounds > 1)
        if not (is_wanted and preset and build and build.is_identified) or study.is_judged(arm):
            return None
        if (inputs := outside_inputs(preset)) is None:
            return None
        key = cache.fingerprint(
            (build.hash, inputs, expand(preset.model_dump_json())),
            (arm, study.arms[arm].model_dump(exclude={"checkout", "ref"})),
            (target, pinned_digest(run, target), sorted(workspace.index_files(run))),
            own_code(),
        )
        return Kept(run, target, arm, cache.cache_root() / "kept" / key)

    @property
    def exists(self) -> bool:
        return (self.folder / _MAKER).is_file()

    def restore(self) -> bool:
        """Copies the kept trials into the run, if they still hold. True if nothing is left to play."""
        with cache.lock("kept", self.folder.name):
            pending = pending_tasks(self.run, self.target, self.arm, 1)
            trials = {task.id: trial for task in pending if self.exists and (trial := self._trial(task))}
            if not trials:
                return False
            tasks = [task for task in pending if task.id in trials]
            index = IndexRecord.model_validate_json((self.folder / _INDEX).read_bytes())
            if not self._holds(tasks, trials, index):
                _discard(self.folder)
                return False
            if not self.run.has(IndexRecord, self.target, self.arm):
                self.run.save(index.model_copy(update={"index_ms": None, "kept": True}))
            if tour := self.tour():
                calls = [call.model_copy(update={"seconds": None}) for call in tour.calls]
                self.run.save(tour.model_copy(update={"calls": calls, "server_s": 0}))
            for task in tasks:
                record = trials[task.id].model_copy(update={"duration_s": None, "kept": True})
                folder = self.run.trial_folder(record.trial)
                cache.remove(folder)
                shutil.copytree(self._folder_of(task), folder, ignore=shutil.ignore_patterns(FINISHED))
                self.run.finish_trial(record)
                Journal(self.run).add(record.trial)
            (self.folder / _MAKER).touch()
        has_tours = not any(tour_is_due(self.run, self.target, arm) for arm in self.run.study.arms)
        return tasks == pending and has_tours

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Keeps the index as it is before the arm is asked, and then the trials that were played."""
        with cache.lock("kept", self.folder.name):
            if not self.exists:
                _discard(self.folder)
                # A failed index is for the trials to report, and one that holds a socket cannot be copied.
                with suppress(workspace.IndexFailure, shutil.Error):
                    index = workspace.save_copy(self.run, self.target, self.arm, self.folder / _WORKSPACE)
                    write_atomically(self.folder / _INDEX, index.model_dump_json())
                    write_atomically(self.folder / _MAKER, self.run.manifest.id)
        yield
        played = {each.task: each for each in self.run.trials(self.target, self.arm) if each.status == "ok"}
        with cache.lock("kept", self.folder.name):
            for task in self.run.tasks(self.target) if self.exists else ():
                record, folder = played.get(task.id), self._folder_of(task)
                if record and not record.kept and not folder.exists():
                    draft = self.folder / "draft"
                    cache.remove(draft)
                    shutil.copytree(self.run.trial_folder(record.trial), draft).rename(folder)
            tour = self.run.find(TourRecord, self.target, self.arm)
            if self.exists and tour and all(call.seconds is not None for call in tour.calls):
                write_atomically(self._tour_path, tour.model_dump_json())
        _discard_unused()

    @property
    def _tour_path(self) -> Path:
        study = self.run.study
        return self.folder / cache.fingerprint("tour", study.seed, self.target == next(iter(study.targets)))

    def tour(self) -> TourRecord | None:
        path = self._tour_path
        return TourRecord.model_validate_json(path.read_bytes()) if path.is_file() else None

    def _holds(self, tasks: list[Task], trials: dict[str, TrialRecord], index: IndexRecord) -> bool:
        """Asks a few tasks again, other ones in each run, of the index that gave the kept responses."""
        sample = random.Random(self.run.manifest.id).sample(tasks, min(ASKED_AGAIN, len(tasks)))
        maker = self.run.manifest.model_copy(update={"id": (self.folder / _MAKER).read_text()})
        with tempfile.TemporaryDirectory(dir=self.run.scratch) as folder:
            again = Run(Path(folder), maker)
            records = self.run.find(TreeRecord, self.target), self.run.find(BuildRecord, self.arm)
            again.save_changed(filter(None, records))
            try:
                with (
                    workspace.put_back(again, self.target, self.arm, self.folder / _WORKSPACE),
                    Bench(again, self.target, self.arm, 1, None) as bench,
                ):
                    fresh = [bench.play(task) for task in sample]
            except RunStopped:
                raise
            except BenchlibError:
                return False
            for task, record in zip(sample, fresh, strict=True):
                now = record.status == "ok" and _found(again, record)
                cache.remove(again.trial_folder(record.trial))
                shutil.copytree(self._folder_of(task), again.trial_folder(record.trial))
                if now != _found(again, record):
                    return False
        then_s, now_s = _seconds([trials[task.id] for task in sample]), _seconds(fresh)
        # Times that were kept on a busy machine would hide a slowdown.
        pace = min(1, now_s / then_s) if then_s else 1
        judged = [arm for arm in self.run.study.arms if self.run.study.baseline_of(arm) == self.arm]
        return not any(
            self._is_slower(arm, trials, index, pace) for arm in judged if self.run.study.is_judged(arm)
        )

    def _is_slower(self, arm: str, trials: dict[str, TrialRecord], index: IndexRecord, pace: float) -> bool:
        def exceeds(new_s: float, kept_s: float, limit: tuple[float, float]) -> bool:
            return new_s > max(limit[0] * kept_s * pace, kept_s * pace + limit[1])

        new = [each for each in self.run.trials(self.target, arm) if each.task in trials]
        old = [trials[each.task] for each in new]
        new_index = self.run.find(IndexRecord, self.target, arm) or index
        new_calls = _call_seconds(self.run.find(TourRecord, self.target, arm))
        kept_calls = _call_seconds(self.tour())
        toured = [(new_calls[call], kept_calls[call]) for call in new_calls if call in kept_calls]
        return (
            exceeds((new_index.index_ms or 0) / 1000, (index.index_ms or 0) / 1000, SLOWER_INDEX)
            or any(exceeds(new_s, kept_s, SLOWER_IN_A_TOUR) for new_s, kept_s in toured)
            or exceeds(_seconds(new), _seconds(old), SLOWER_ON_AVERAGE)
            or any(exceeds(_seconds([a]), _seconds([b]), SLOWER_ONCE) for a, b in zip(new, old, strict=True))
        )

    def _trial(self, task: Task) -> TrialRecord | None:
        path = self._folder_of(task) / FINISHED
        if not path.is_file():
            return None
        return TrialRecord.model_validate_json(path.read_bytes()).model_copy(update={"attempt": 1})

    def _folder_of(self, task: Task) -> Path:
        return self.folder / cache.fingerprint(task.id, [each.model_dump() for each in task.questions])


def _seconds(trials: list[TrialRecord]) -> float:
    """The mean."""
    return sum(trial.duration_s or 0 for trial in trials) / max(len(trials), 1)


def _call_seconds(tour: TourRecord | None) -> dict[str, float]:
    return {call.call_id: call.seconds or 0 for call in tour.calls} if tour else {}


def _found(run: Run, record: TrialRecord) -> list[object]:
    """What a trial's calls gave. Not their text, which may hold a time or advice based on earlier calls."""
    found: list[object] = []
    for call in trial_timeline(run, record).calls:
        found.append((call.tool, call.is_error, bool(call.result)))
        if reading := call.reading:
            found += [(span.path, span.first, span.last) for span in reading.spans]
            found += [(place.path, place.line, place.end_line) for place in reading.places]
            found += reading.wrong
    return found


def _discard(folder: Path) -> None:
    (folder / _MAKER).unlink(missing_ok=True)
    cache.remove(folder)


def _discard_unused() -> None:
    for maker in (cache.cache_root() / "kept").glob(f"*/{_MAKER}"):
        with suppress(FileNotFoundError):
            if time.time() - maker.stat().st_mtime > UNUSED_DAYS * 24 * 3600:
                with cache.lock("kept", maker.parent.name):
                    _discard(maker.parent)
