"""The results of logs that benchlib did not make: one trial for each session."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from benchlib.analysis.frames import Frames
from benchlib.analysis.log_files import SUBAGENTS
from benchlib.analysis.prices import load_prices
from benchlib.analysis.results import Results
from benchlib.analysis.sessions import sessions_in
from benchlib.analysis.totals import ending_of, times_of
from benchlib.parsers.log_events import Log


def log_results(path: Path, logs: list[Log], answer: Sequence[str], generated: Sequence[str]) -> Results:
    frames = Frames(load_prices())
    files = {}
    for trial, timeline in sessions_in(logs, path if path.is_dir() else path.parent).items():
        files[trial] = [log.file for log in timeline.logs]
        status, reason = ending_of(timeline)
        start, seconds, waited = times_of(timeline)
        streams = [log for log in timeline.logs if log.is_stream]
        row = frames.add(trial, timeline, replayed=bool(timeline.calls and not timeline.messages))
        row |= {
            "target": timeline.tree and re.split(r"[/\\]", timeline.tree.rstrip("/\\"))[-1],
            "repeat": 1,
            "attempt": 1,
            "counted": status in ("ok", "capped"),
            "status": status,
            "reason": reason,
            "runner": "headless" if streams else "session",
            "started_at": None if start is None else datetime.fromtimestamp(start, UTC),
            "duration_s": seconds,
            "waited_s": waited,
            "notional_cost": streams[0].subscription if streams else None,
        }
        if row["server_calls"]:
            frames.add_envelope(row, timeline, {}, answer, generated)
    for log in logs:
        if not log.recognised and (why := why_no_log(log)):
            frames.problem(log.file, f"skipped: {why}")
    return replace(Results.of(path, frames.build()), files=files)


def why_no_log(log: Log) -> str | None:
    """None for a file that the client routinely leaves: an empty session, a workflow's journal."""
    if log.problems and log.problems[0].line is None:
        return log.problems[0].message
    is_routine = not log.has_content or SUBAGENTS in Path(log.file).parts
    return None if is_routine else "it has no message of a Claude Code stream or session"
