"""A timeline's totals: tokens, cost, time, and how it ended."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

from msgspec import Struct, field

from benchlib.logs.events import MAIN, Log, Message, Result, Usage
from benchlib.logs.prices import Prices
from benchlib.logs.timeline import Timeline

# Real text has 3 to 5 bytes a token, so a count far below that is the placeholder that some clients log.
_MOST_BYTES_PER_TOKEN = 12
_SHORT_MESSAGE_BYTES = 150
# With no record for longer than this, beyond the time to write the next reply, the machine was asleep or
# the client was waiting for a person. The client itself gives up on a command or a request after 10 minutes.
_LONGEST_SILENCE_S = 15 * 60
_SLOWEST_TOKENS_PER_S = 10
_CAPS = {"error_max_turns": "ran out of turns", "error_max_budget_usd": "ran out of money"}


class Spending(Struct):
    usage: Usage = field(default_factory=Usage)
    # Of all that has a price.
    priced_usd: float = 0
    unpriced: set[str] = field(default_factory=set)
    # False when a stream has nothing but placeholders.
    output_known: bool = True
    is_lower_bound: bool = False
    # Its totals are larger than its messages explain, as those of a resumed session are.
    may_include_earlier: bool = False

    @property
    def cost_usd(self) -> float | None:
        return self.priced_usd if self.output_known and not self.unpriced else None

    def charge(self, model: str | None, usage: Usage, cost: float | None) -> None:
        if cost is not None:
            self.priced_usd += cost
        elif usage != Usage():
            self.unpriced.add(model or "(unnamed)")


def cost_of_messages(messages: list[Message], prices: Prices) -> Spending:
    spending = Spending()
    by_model: dict[str | None, list[Usage]] = {}
    for message in messages:
        model = (
            prices.in_tier(message.model, message.tier) if message.tier and message.model else message.model
        )
        by_model.setdefault(model, []).append(message.usage)
    for model, requests in by_model.items():
        total = Usage.total(requests)
        if prices.is_flat(model):
            cost = prices.cost(model, total)
        else:
            cost = sum(prices.cost(model, usage) or 0 for usage in requests)
        spending.charge(model, total, cost)
        spending.usage = Usage.total([spending.usage, total])
    return spending


def spending_of(timeline: Timeline, prices: Prices) -> Spending:
    """The client's own totals where a stream has them, and the price table's for messages beyond those."""
    processes = _processes(timeline.logs)
    results = [last for *_, last in processes if not any(_includes(other, last) for other in processes)]
    messages = _unreported(timeline) if results else timeline.messages
    spending = cost_of_messages(messages, prices)
    parts = [spending.usage]
    for result in results:
        parts += result.usage.values()
        if result.cost_usd is not None and not result.guessed:
            spending.priced_usd += result.cost_usd
            continue
        for model, usage in result.usage.items():
            named = model or main_model(timeline)
            spending.charge(named, usage, prices.cost(named, usage, one_request=False))
    doubtful = [message for message in messages if has_placeholder(message)]
    if any("" in result.usage for result in results):
        # An old client's result leaves its subagents' tokens out, though not their cost.
        counted = {message.id for message in messages}
        left_out = [m for m in timeline.messages if m.thread != MAIN and m.id not in counted]
        parts += [message.usage for message in left_out]
        doubtful += left_out
    spending.usage = Usage.total(parts)
    spending.is_lower_bound = bool(doubtful)
    spending.may_include_earlier = len(processes) == 1 and _has_unexplained_totals(processes[0], timeline)
    spending.output_known = bool(results) or not messages or any(m.output_known for m in messages)
    return spending


def ending_of(timeline: Timeline) -> tuple[str, str | None]:
    """The status and its reason, as far as the logs show them."""
    streams = [log for log in timeline.logs if log.is_stream]
    if not streams:
        endings = [log.ending for log in timeline.logs if log.ending]
        return endings[-1] if endings else ("incomplete", "the main thread never got a reply")
    stream = streams[-1]
    if not stream.results or any(m.thread == MAIN for m in stream.messages[stream.reported :]):
        return "incomplete", "the stream ends without a result"
    result = stream.results[-1]
    if result.subtype in _CAPS:
        return "capped", _CAPS[result.subtype]
    if result.is_error or (result.subtype or "").startswith("error"):
        return "error", (result.text or result.subtype or "the client failed")[:300]
    return "ok", None


def times_of(timeline: Timeline) -> tuple[float | None, float | None, float]:
    """The start, the seconds of work, and the seconds spent waiting to retry, which are not work."""
    logs = [log for log in timeline.logs if log.spans]
    start = min((log.spans[0][0] for log in logs), default=None)
    if start is None and timeline.messages:
        start = timeline.messages[0].at
    worked = max((sum(end - begin for begin, end in log.spans) for log in logs), default=None)
    processes = _processes(timeline.logs)
    reported = [
        result.duration_s for results in processes for result in results if result.duration_s is not None
    ]
    if reported:
        # Between one process's results it was waiting for a background subagent, which they leave out.
        has_gaps = len(processes) < len(reported)
        worked = max(sum(reported), worked or 0) if has_gaps else sum(reported)
    waited = max((log.waited_s for log in timeline.logs), default=0)
    idle = [wait for log in timeline.logs for wait in log.waits_for_a_person]
    if logs and (worked or 0) > _LONGEST_SILENCE_S:
        idle += _silences(timeline, max((log.spans for log in logs), key=len))
    return start, None if worked is None else round(max(worked - waited - seconds_in(idle), 0), 3), waited


def seconds_in(spans: Iterable[tuple[float, float]], since: float = 0, until: float = math.inf) -> float:
    """The seconds between `since` and `until` that lie in any of the spans. Overlaps count once."""
    total = 0.0
    for start, end in sorted(spans):
        total += max(0.0, min(end, until) - max(start, since))
        since = max(since, end)
    return total


def _silences(timeline: Timeline, spans: list[list[float]]) -> Iterator[tuple[float, float]]:
    """The stretches of work in which no thread did anything for longer than work can explain."""
    times = sorted([m.at for m in timeline.messages if m.at] + [moment for span in spans for moment in span])
    gaps = [(start, end) for start, end in pairwise(times) if end - start > _LONGEST_SILENCE_S]
    if not any(a <= start and end <= b for start, end in gaps for a, b in spans):
        return
    # Each moment, with the seconds that it may have taken to arrive.
    moments = [(m.at, m.usage.output / _SLOWEST_TOKENS_PER_S) for m in timeline.messages if m.at]
    moments += [(moment, 0) for span in spans for moment in span]
    writing_s = {message.id: message.usage.output / _SLOWEST_TOKENS_PER_S for message in timeline.messages}
    for call in timeline.calls:
        if call.at:
            # A subagent whose log is absent is silent for as long as it works.
            running_s = math.inf if call.kind == "subagent" else 0
            moments += [
                (call.at, writing_s.get(call.message_id, 0)),
                (call.at + (call.duration_s or 0), running_s),
            ]
    allowed = dict(sorted(moments))
    for start, end in pairwise(allowed):
        if end - start > _LONGEST_SILENCE_S + allowed[end] and any(a <= start and end <= b for a, b in spans):
            yield start, end


def main_model(timeline: Timeline) -> str | None:
    models = [m.model for m in timeline.messages if m.thread == MAIN] or [m.model for m in timeline.messages]
    return max(dict.fromkeys(models), key=models.count, default=None)


def _processes(logs: list[Log]) -> list[list[Result]]:
    """The results, by the process that wrote them. The last of each has that process's totals."""
    processes: list[list[Result]] = []
    seen: list[Result] = []
    for log in logs:
        for result in log.results:
            if result in seen:
                continue
            before = processes[-1][-1].index if processes else None
            if before is not None and result.index is not None and result.index > before:
                processes[-1].append(result)
            else:
                processes.append([result])
        # A second file may be a copy of the first.
        seen += log.results
    return processes


def _includes(process: list[Result], earlier: Result) -> bool:
    """Whether its totals began at `earlier`'s, as those of a resumed session do in recent clients."""
    last, own = process[-1], sum(result.own_context for result in process)
    # A client that is too old to number its results starts from zero.
    if last.index is None or last.excludes_earlier or last.session != earlier.session or not own:
        return False
    total, before = Usage.total(last.usage.values()), Usage.total(earlier.usage.values())
    return total.output >= before.output and total.context >= before.context + own


def _has_unexplained_totals(process: list[Result], timeline: Timeline) -> bool:
    last, own = process[-1], sum(result.own_context for result in process)
    if last.index is None or last.excludes_earlier or any(log.compactions for log in timeline.logs):
        return False
    reported = last.usage.get(main_model(timeline) or "", Usage()).context
    return 0 < own < reported and all(call.kind != "subagent" for call in timeline.calls)


def _unreported(timeline: Timeline) -> list[Message]:
    """The messages that no result covers, as when a client was stopped in its second invocation."""
    streams = [log for log in timeline.logs if log.is_stream]
    reported = {message.id for log in streams for message in log.messages[: log.reported]}
    was_cut = any(log.reported < len(log.messages) for log in streams)
    last = max((index for index, m in enumerate(timeline.messages) if m.id in reported), default=-1)
    unreported, is_covered = [], True
    for index, message in enumerate(timeline.messages):
        # A result also covers the subagents of its main thread, whose messages the stream may not show.
        if message.thread == MAIN:
            is_covered = message.id in reported
        if message.id not in reported and (not is_covered or (was_cut and index > last)):
            unreported.append(message)
    return unreported


def has_placeholder(message: Message) -> bool:
    most = _SHORT_MESSAGE_BYTES + message.usage.output * _MOST_BYTES_PER_TOKEN
    return not message.output_known or message.written_bytes > most
