"""The answering window: a trial between the agent's BENCH_START and BENCH_END markers."""

from benchlib.logs.answers import END_MARKER, START_MARKER
from benchlib.logs.call_kinds import LOOKUPS
from benchlib.logs.timeline import Timeline


def window_columns(timeline: Timeline) -> dict[str, float | None]:
    """The columns of `trials` for the whole messages, of all threads, from one marker to the other.

    Each request sends its thread's initial context again, so that is taken off each of them.
    """
    messages = timeline.messages
    start = next((index for index, each in enumerate(messages) if START_MARKER.search(each.text)), None)
    if start is None:
        return {}
    # A main thread may quote its subagent's markers afterwards, which is no part of the subagent's window.
    ends = [
        index
        for index, each in enumerate(messages[start:], start)
        if each.thread == messages[start].thread and END_MARKER.search(each.text)
    ]
    if not ends:
        return {}
    # Models often write the start marker late. The work on the questions began with the first lookup.
    looking = {call.message_id for call in timeline.calls if call.kind in LOOKUPS}
    start = next((index for index in range(start) if messages[index].id in looking), start)
    inside = messages[start : ends[-1] + 1]
    ids, began, ended = {each.id for each in inside}, inside[0].at, inside[-1].at
    columns: dict[str, float | None] = {"window_calls": sum(c.message_id in ids for c in timeline.calls)}
    # Both markers in one message leave nothing to time, and so do times that run backwards.
    if len(inside) > 1 and began and ended and ended >= began:
        columns["window_s"] = round(ended - began, 6)
    if all(each.output_known for each in inside):
        initial = {each.thread: each.usage.context for each in reversed(messages)}
        columns["window_tokens"] = sum(
            max(each.usage.context - initial[each.thread], 0) + each.usage.output for each in inside
        )
    return columns
