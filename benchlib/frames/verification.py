"""Matching a trial's responses against its tree, and storing the result so that analysis needs no tree."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from benchlib.logs.call_kinds import LOOKUPS
from benchlib.logs.timeline import Timeline, trial_timeline
from benchlib.matching.line_index import LineIndex, index_of
from benchlib.matching.reader import as_budgeted, read_response
from benchlib.matching.readings import Reading, save_readings
from benchlib.study.answer_keys import composed
from benchlib.study.blank_lines import BlankLines, as_bits
from benchlib.study.records import TrialRecord
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError
from benchlib.system.files import user_path
from benchlib.tasks.written import mark_lines
from benchlib.trees import git
from benchlib.trees.pinned import pinned_digest, task_tree


def read_calls(timeline: Timeline, index: LineIndex) -> dict[str, Reading]:
    """For each answered server call, read and search, by its id. An error delivers nothing."""
    readings = {}
    for call in timeline.calls:
        if call.kind not in LOOKUPS or call.result is None:
            continue
        if call.is_error:
            readings[call.id] = Reading(len(as_budgeted(call.result, timeline.tree)))
            continue
        readings[call.id] = read_response(call.result, index, timeline.tree, call.input)
        if call.is_cut or (call.sent_chars or 0) > len(call.result):
            # The agent showed its model only a part, and the lines that it broke are not the server's fault.
            readings[call.id] = replace(readings[call.id], wrong=[])
    return readings


def store_readings(run: Run, record: TrialRecord, commit: str | None = None) -> None:
    """Call it when the trial's transcript is complete, and before the trial is marked as finished.

    A task with its own `commit` has its own tree, which must still exist.
    """
    tree = task_tree(run, record.target, commit)
    index = index_of(tree)
    readings = read_calls(trial_timeline(run, record), index)
    if commit and record.tree_path:
        own = Path(record.tree_path)
        for reading in readings.values():
            reading.wrong = [
                each for each in reading.wrong if _is_untouched(own / each.path, tree / each.path)
            ]
    save_readings(run.trial_folder(record.trial), readings, durable=not record.is_replay)
    if commit is None and not run.has(BlankLines, digest := pinned_digest(run, record.target)):
        run.save(blank_lines(index, digest))


def _is_untouched(copy: Path, original: Path) -> bool:
    """By the time of its last change, since a server may have sent an edit that was undone later."""
    with suppress(OSError, ValueError):
        return copy.stat().st_mtime_ns == original.stat().st_mtime_ns
    return False


def blank_lines(index: LineIndex, digest: str = "") -> BlankLines:
    filled = {
        composed(path): as_bits(index.numbers[positions.start : positions.stop])
        for path, positions in index.positions.items()
    }
    return BlankLines(digest=digest, filled=filled)


class UsersTree:
    """A user's own folder of source as it is now, without the files that git ignores."""

    def __init__(self, tree: str | os.PathLike[str]) -> None:
        folder = user_path(tree).resolve()
        if not folder.is_dir():
            raise BenchlibError(f"{tree}: no such folder; the tree is the source that the agent worked in")
        self._index = LineIndex(folder, sorted(git.working_files(folder, folder)))

    @cached_property
    def blanks(self) -> BlankLines:
        return blank_lines(self._index)

    def verify(self, timeline: Timeline) -> None:
        """What a run stored stands, since it was matched against the very tree that was used."""
        if not timeline.verified:
            timeline.take_readings(read_calls(timeline, self._index))

    def mark(self, timeline: Timeline, answer: Sequence[str]) -> list[dict[str, Any]]:
        """A log's rows of `expected`."""
        return mark_lines(timeline, answer, lambda: self.blanks)
