"""Replaying agents' server calls on every arm's build, so that a report can say why an agent fell back."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from benchlib.frames.fallbacks import fallback_columns, steps_after_responses
from benchlib.logs.call_kinds import split_tool
from benchlib.logs.events import Call
from benchlib.logs.timeline import trial_timeline
from benchlib.matching.line_index import LineIndex, index_of
from benchlib.matching.reader import read_response
from benchlib.servers.readiness import call_when_ready
from benchlib.servers.server import Server
from benchlib.servers.tool_safety import may_repeat, moved
from benchlib.servers.workspace import borrowed
from benchlib.study.records import (
    COUNTED_STATUSES,
    DIAGNOSTIC,
    IndexRecord,
    ReplayedCall,
    ReplayRecord,
    TrialRecord,
)
from benchlib.study.run_folder import Run
from benchlib.system import cache
from benchlib.system.environment import fill, scrub
from benchlib.system.errors import BenchlibError
from benchlib.system.files import read_text
from benchlib.trees.pinned import pinned_tree

_MAX_ATTEMPTS = 2


def store_replays(run: Run, target: str, tasks: Sequence[str] = ()) -> None:
    """Stores the replays that the target's finished trials still lack. A failure is stored, never raised."""
    if not run.study.uses_model:
        return
    with cache.lock("replays", run.manifest.id, target):
        for trial in run.trial_ids(target, tasks=tasks):
            # The trials are paid for, and an explanation is not worth losing them.
            with suppress(BenchlibError, OSError):
                record = run.trial(trial)
                if record and record.status in COUNTED_STATUSES and record.arm in run.manifest.presets:
                    _store(run, record)


def _store(run: Run, record: TrialRecord) -> None:
    presets = run.manifest.presets
    builds = [arm for arm, preset in presets.items() if preset.name == presets[record.arm].name]
    earlier = {arm: run.find(ReplayRecord, record.trial, arm) for arm in builds}
    attempts = {
        arm: stored.attempts + 1 if stored else 1
        for arm, stored in earlier.items()
        if stored is None or (stored.error and stored.attempts < _MAX_ATTEMPTS)
    }
    if not attempts:
        return
    timeline = trial_timeline(run, record)
    steps = steps_after_responses(timeline, run.file_lines(record.target))
    calls = _safe_calls(run, record, timeline.calls)
    if not calls or (len(builds) == 1 and not fallback_columns(timeline, steps)["fallbacks"]):
        return
    for arm, attempt in attempts.items():
        replay = ReplayRecord(trial=record.trial, arm=arm, attempts=attempt)
        try:
            # Another round of this target may be under way, with its own server on the first index.
            with borrowed(run, record.target, arm) as workspace:
                if workspace.server:
                    _replay(
                        workspace.server, record, calls, replay, index_of(pinned_tree(run, record.target))
                    )
        except Exception as error:
            replay.error = scrub(str(error)) or type(error).__name__
        run.save(replay)


def _safe_calls(run: Run, record: TrialRecord, calls: list[Call]) -> list[Call]:
    """The calls of read-only tools. Any other call could change an index that later rounds use."""
    preset, index = run.manifest.presets[record.arm], run.find(IndexRecord, record.target, record.arm)
    answered = [call for call in calls if call.server == preset.name and call.is_error is not None]
    return [call for call in answered if may_repeat(_tool(call), preset, index)]


def _replay(
    server: Server, record: TrialRecord, calls: list[Call], replay: ReplayRecord, index: LineIndex
) -> None:
    """Makes the calls in order on a new connection, since a server may omit what it sent before."""
    replay.tree_path = str(server.tree)
    with tempfile.TemporaryDirectory() as folder:
        diagnostic = Path(folder) / DIAGNOSTIC
        wanted = server.preset.diagnostic.env if server.preset.diagnostic else {}
        with server.connect(
            None, {name: fill(value, {"file": diagnostic}) for name, value in wanted.items()}
        ) as connection:
            for call in calls:
                arguments = moved(call.input, record.tree_path, replay.tree_path)
                result = call_when_ready(server, connection, _tool(call), arguments)
                text = scrub(result.text).encode(errors="replace").decode()
                reading = read_response("" if result.is_error else text, index, replay.tree_path, arguments)
                replay.calls.append(
                    ReplayedCall(
                        call_id=call.id,
                        tool=_tool(call),
                        arguments=call.input,
                        text=text,
                        is_error=result.is_error,
                        reading=msgspec.to_builtins(reading),
                    )
                )
        if diagnostic.is_file():
            replay.diagnostic = scrub(read_text(diagnostic))


def _tool(call: Call) -> str:
    return split_tool(call.tool)[1]
