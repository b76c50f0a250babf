"""The rows of logs that benchlib did not make: one trial for each session."""

import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from benchlib.frames.rows import Row, Rows, server_rows
from benchlib.logs.events import Log
from benchlib.logs.finding import SUBAGENTS, read_logs
from benchlib.logs.prices import Prices
from benchlib.logs.sessions import identity, sessions_in
from benchlib.logs.timeline import Timeline
from benchlib.logs.totals import ending_of, times_of
from benchlib.system import resources

if TYPE_CHECKING:
    from benchlib.frames.verification import UsersTree
    from benchlib.study.probe_rules import Reader


class Request(Struct):
    """What `load` was asked for."""

    root: str
    answer: list[str]
    generated: list[str]
    prices: Prices
    # The servers' presets, by name.
    presets: dict[str, Path] = field(default_factory=lambda: resources.available("servers"))
    # The source to match responses against. Its index is this process's own, so no worker is started.
    tree: "UsersTree | None" = None

    def reader_of(self, server: str) -> "Reader | None":
        preset = self.presets.get(server)
        return _reader(preset, preset.stat().st_mtime_ns) if preset else None


class Part(Struct):
    """The rows of a group of files that were read together."""

    rows: Rows
    # By trial.
    files: dict[str, list[str]]
    # Of its sessions and messages. Two parts that share one must be read again, as one group.
    identities: list[str]


def read_groups(groups: list[list[str]], request: Request) -> list[Part]:
    parts = []
    for files in groups:
        logs = read_logs(files, keep_text=request.tree is not None)
        # Reading is quicker without the texts, which only a session that called a server needs.
        if request.tree is None and any(call.server for log in logs for call in log.calls):
            logs = read_logs(files, keep_text=True)
        part = Part(Rows(), {}, [])
        for trial, timeline in sessions_in(logs, request.root).items():
            part.files[trial] = [log.file for log in timeline.logs]
            part.identities += [trial, *map(identity, timeline.messages)]
            if request.tree:
                request.tree.verify(timeline)
            timeline.take_claims(request.reader_of)
            is_replay = bool(timeline.calls and not timeline.messages)
            row = part.rows.add(trial, timeline, request.prices, replayed=is_replay)
            row |= _outcome(timeline)
            part.rows.extend("servers", server_rows(trial, timeline, {}))
            if row["server_calls"]:
                part.rows.add_envelope(row, timeline, {}, request.answer, request.generated)
                if not is_replay:
                    part.rows.add_steps(row, timeline, {})
            if request.tree and (lines := request.tree.mark(timeline, request.answer)):
                found = sum(line["found"] for line in lines)
                row |= {"found": found, "recall": found / len(lines)}
                part.rows.extend("expected", ({"trial": trial, **line} for line in lines))
        part.rows.doubt_wrong_source()
        for log in logs:
            part.identities += filter(None, (log.thread_id, log.copied_from))
            if not log.recognised and (why := why_no_log(log)):
                part.rows.problem(log.file, f"skipped: {why}")
        parts.append(part)
    return parts


@cache
def _reader(preset: Path, _changed_at: int) -> "Reader | None":
    # Imported late, because it brings pydantic, which most logs are read without.
    from benchlib.study.loading import read_preset

    return read_preset(str(preset)).envelope


def why_no_log(log: Log) -> str | None:
    """Why a file is not a log; None for those that the client routinely leaves, such as an empty session."""
    if log.problems and log.problems[0].line is None:
        return log.problems[0].message
    is_routine = not log.has_content or (SUBAGENTS in Path(log.file).parts and not log.problems)
    return None if is_routine else "it has no message of an agent's stream or session"


def _outcome(timeline: Timeline) -> Row:
    """The columns that a run would take from its record of the trial."""
    status, reason = ending_of(timeline)
    start, seconds, waited = times_of(timeline)
    streams = [log for log in timeline.logs if log.is_stream]
    return {
        "target": timeline.tree and re.split(r"[/\\]", timeline.tree.rstrip("/\\"))[-1],
        "repeat": 1,
        "attempt": 1,
        "counted": status in ("ok", "capped"),
        "status": status,
        "reason": reason,
        "runner": timeline.logs[0].runner or ("headless" if streams else "session"),
        "started_at": None if start is None else datetime.fromtimestamp(start, UTC),
        "duration_s": seconds,
        "waited_s": waited,
        "notional_cost": streams[0].subscription if streams else None,
    }
