"""The answering window: a trial between the agent's BENCH_START and BENCH_END markers."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from benchlib.logs.answers import END_MARKER, START_MARKER


class Turn(NamedTuple):
    """One API message. `text` is what the model wrote, without its thinking or its tool calls."""

    thread: str
    text: str
    context_tokens: int | None
    output_tokens: int | None
    calls: int
    at: datetime | None
    # How many of its calls went to the server, read a file or searched.
    lookups: int = 0


class Window(NamedTuple):
    """Named as the columns of `trials`."""

    window_tokens: int | None = None
    window_s: float | None = None
    window_calls: int | None = None


def answering_window(turns: Sequence[Turn]) -> Window:
    """The figures of the whole messages from one marker to the other. `turns` has all threads, in order.

    Each request sends its thread's initial context again, so that is taken off each of them.
    """
    starts = [index for index, turn in enumerate(turns) if START_MARKER.search(turn.text)]
    if not starts:
        return Window()
    first = turns[starts[0]]
    # A main thread may quote its subagent's markers afterwards, which is no part of the subagent's window.
    ends = [
        index
        for index, turn in enumerate(turns)
        if index >= starts[0] and turn.thread == first.thread and END_MARKER.search(turn.text)
    ]
    if not ends:
        return Window()
    # Models often write the start marker late. The work on the questions began with the first lookup.
    start = next((index for index in range(starts[0]) if turns[index].lookups), starts[0])
    inside = turns[start : ends[-1] + 1]
    first, last = inside[0], inside[-1]
    seconds = None
    # Both markers in one message leave nothing to time, and so do times that run backwards.
    if len(inside) > 1 and first.at and last.at and last.at >= first.at:
        seconds = (last.at - first.at).total_seconds()
    return Window(_tokens(inside, turns), seconds, sum(turn.calls for turn in inside))


def _tokens(inside: Sequence[Turn], turns: Sequence[Turn]) -> int | None:
    initial = {turn.thread: turn.context_tokens for turn in reversed(turns)}
    total = 0
    for turn in inside:
        given = initial[turn.thread]
        if turn.context_tokens is None or turn.output_tokens is None or given is None:
            return None
        total += max(turn.context_tokens - given, 0) + turn.output_tokens
    return total
