"""Sorting anyone's log files into sessions, with each message and call counted once."""

import os
from collections.abc import Iterable

from benchlib.logs.events import MAIN, Log, Message
from benchlib.logs.finding import SUBAGENTS
from benchlib.logs.timeline import Timeline

# The API's ids are longer than this and never repeat. A local server's or a stand-in's may.
_UNIQUE_ID_LENGTH = 20


def sessions_in(logs: Iterable[Log], root: str) -> dict[str, Timeline]:
    """By the session's id, or else its path from `root`; oldest first.

    A session's stream, log and subagents make one timeline.
    """
    logs = [log for log in logs if log.recognised]
    ids = {log.file.removesuffix(".jsonl"): log.session for log in logs}
    groups: dict[str, list[Log]] = {}
    for log in logs:
        folder, nested, _ = log.file.rpartition(f"{os.sep}{SUBAGENTS}{os.sep}")
        session = (nested and ids.get(folder)) or log.session
        session = session or os.path.relpath(folder if nested else log.file, root).removesuffix(".jsonl")
        groups.setdefault(session, []).append(log)
    timelines = {session: Timeline.of(_without_partial_streams(group)) for session, group in groups.items()}
    if len(timelines) < 2:
        return timelines
    oldest_first = dict(sorted(timelines.items(), key=lambda item: _period(item[1])))
    _drop_copied_history(oldest_first.values())
    return oldest_first


def identity(message: Message) -> str:
    """The same for a message and its copies."""
    if message.fingerprint:
        return message.fingerprint
    return message.id if len(message.id) >= _UNIQUE_ID_LENGTH else f"{message.id}@{message.at}"


def _without_partial_streams(logs: list[Log]) -> list[Log]:
    """Where the session's own log has more than its streams show, their totals and times are not its own."""
    if not any(log.results for log in logs):
        return logs
    streamed = {message.id for log in logs if log.is_stream for message in log.messages}
    logged = {message.id: message for log in logs if not log.is_stream for message in log.messages}
    if streamed <= logged.keys() and any(logged[key].thread == MAIN for key in logged.keys() - streamed):
        return [Log(log.file, problems=log.problems) if log.is_stream else log for log in logs]
    return logs


def _period(timeline: Timeline) -> tuple[float, float]:
    """A fork begins when its original does, and ends later."""
    messages = timeline.messages
    return (messages[0].at or 0, messages[-1].at or 0) if messages else (0, 0)


def _drop_copied_history(timelines: Iterable[Timeline]) -> None:
    """A resumed or forked session begins with a copy of an older one, to which that work belongs."""
    originals: dict[str, Message] = {}
    for timeline in timelines:
        messages = {identity(message): message for message in timeline.messages}
        # A stream has no history, and has its own totals.
        is_stream = any(log.is_stream for log in timeline.logs)
        copies = {key: messages.pop(key) for key in messages.keys() & originals.keys() if not is_stream}
        originals |= messages
        if not copies:
            continue
        for key, copy in copies.items():
            originals[key].usage.raise_to(copy.usage)
        copied = {copy.id for copy in copies.values()}
        timeline.messages = list(messages.values())
        timeline.calls = [call for call in timeline.calls if call.message_id not in copied]
        _drop_time_until(timeline, max(copy.at or 0 for copy in copies.values()), timeline.messages)


def _drop_time_until(timeline: Timeline, copied_until: float, own: list[Message]) -> None:
    first = own[0].at if own else None
    for log in timeline.logs:
        log.spans = [
            [begin if begin > copied_until else first, end]
            for begin, end in log.spans
            if first is not None and end >= first
        ]
