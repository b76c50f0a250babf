"""Playing one replayed trial again, outside its run, to see a miss first-hand."""

import json
import shutil
import tempfile
from pathlib import Path

from benchlib.frames.expected import Marker
from benchlib.frames.verification import store_readings
from benchlib.logs.timeline import trial_timeline
from benchlib.pages.text import printable
from benchlib.runners import replay
from benchlib.runners.protocol import Assignment
from benchlib.servers.workspace import prepare, release
from benchlib.study.records import BuildRecord, TreeRecord, TrialRecord
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError


def reproduce(run: Run, trial: str) -> str:
    """Each call with its response, and for mined questions which known answers came back."""
    record = _record(run, trial)
    task = next(task for task in run.tasks(record.target) if task.id == record.task)
    with tempfile.TemporaryDirectory() as folder:
        copy = _empty_copy(run, record, Path(folder))
        try:
            workspace = prepare(copy, record.target, record.arm)
            record = record.model_copy(update={"tree_path": str(workspace.tree)})
            arm = copy.study.arms[record.arm]
            outcome = replay.play(Assignment(copy, arm, task, "", workspace, copy.begin_trial(record)))
        finally:
            release(copy, record.target)
        store_readings(copy, record)
        timeline = trial_timeline(copy, record)
        _, places = Marker(copy).mark(record.model_copy(update=dict(outcome)), timeline, task)
    parts = [question.text for question in task.questions] + ([outcome.reason] if outcome.reason else [])
    parts += [
        f"> {call.tool} {json.dumps(call.input, ensure_ascii=False)}\n\n{call.result}"
        for call in timeline.calls
    ]
    marks = [
        f"{'found ' if place['found'] else 'MISSED'}  {place['path']}:{place['line']}  "
        + (place.get("symbol") or "")
        for place in places
    ]
    return printable("\n\n".join(filter(None, [*parts, "\n".join(marks)])))


def _record(run: Run, trial: str) -> TrialRecord:
    if run.study.uses_model or run.manifest.imported:
        raise BenchlibError(f"{run.folder} was played by agents, whose calls cannot be made again one by one")
    known = run.trial_ids()
    record = run.trial(trial) if trial in known else None
    if record is None:
        example = f"; an id looks like {min(known)}" if known else ""
        raise BenchlibError(f'{run.folder} has no trial "{trial}"{example}')
    return record


def _empty_copy(run: Run, record: TrialRecord, folder: Path) -> Run:
    """A run with the same study, tree and build, but its own index, so the original can go on."""
    copy = Run.create(folder, run.manifest)
    for pinned in (run.find(TreeRecord, record.target), run.find(BuildRecord, record.arm)):
        if pinned:
            copy.save(pinned)
    if (run.folder / "data").is_dir():
        shutil.copytree(run.folder / "data", folder / "data")
    return copy
