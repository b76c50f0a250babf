"""Work that a session's logs do not record as messages: recovering it, or saying that it is missing."""

from collections.abc import Iterator

from benchlib.logs.events import MAIN, Call, Log, Message, Usage

COMPACTION = "compaction"


def recovered_work(logs: list[Log]) -> list[Log]:
    """Further logs, for subagents whose own files are absent and for compaction's requests."""
    if not any(log.progress or log.compactions for log in logs):
        return []
    messages = {message.id: message for log in reversed(logs) for message in log.messages}
    recovered = []
    for log in logs:
        if log.progress:
            logged = {message.thread for message in log.progress.messages if message.id in messages}
            only_here = [message for message in log.progress.messages if message.thread not in logged]
            calls = [call for call in log.progress.calls if call.thread not in logged]
            recovered.append(Log(log.file, messages=only_here, calls=calls))
            messages |= {message.id: message for message in only_here}
    compacted = next((log for log in logs if log.compactions and log.client_totals), None)
    if compacted and compacted.client_totals and not any(log.results for log in logs):
        # The client counts these requests only in the totals that it writes when it exits.
        rest = compacted.client_totals.minus(Usage.total(message.usage for message in messages.values()))
        key, at = compacted.compactions[-1]
        model = next((each.model for each in compacted.messages if each.thread == MAIN), None)
        if rest.context:
            recovered.append(Log(compacted.file, messages=[Message(key, COMPACTION, model, at, rest)]))
    return recovered


def missing_work(logs: list[Log], messages: list[Message], calls: list[Call]) -> Iterator[str]:
    """A sentence for each known reason why the tokens of `messages` are too low."""
    if any(log.results for log in logs):
        return
    if any(log.compactions for log in logs) and all(message.thread != COMPACTION for message in messages):
        yield "the session was compacted, and the log lacks those tokens, so tokens and cost are too low"
    if started := {thread: call for log in logs for thread, call in log.parents.items()}:
        logged = {message.thread for log in logs for message in log.messages}
        own_calls = {call.id for call in calls}
        for thread, call in started.items():
            if thread not in logged and call in own_calls:
                yield f"the log of subagent {thread} is absent, so its calls and tokens may be too low"
