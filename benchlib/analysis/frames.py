"""From timelines to the frames `trials`, `messages`, `calls`, `sections` and `problems`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import polars as pl

from benchlib.analysis import schema
from benchlib.analysis.prices import PRICES, Prices
from benchlib.analysis.sections import envelope_columns, section_rows
from benchlib.analysis.timeline import Timeline
from benchlib.analysis.totals import main_model, spending_of
from benchlib.parsers.log_events import MAIN, Call, Log, Message
from benchlib.parsers.tools import LOOKUPS, SHELL

Row = dict[str, Any]

# Each column, and the attribute that it is taken from.
_MESSAGE_COLUMNS = {
    "thread": "thread",
    "message_id": "id",
    "model": "model",
    "input_tokens": "usage.input",
    "output_tokens": "usage.output",
    "cache_read_tokens": "usage.cache_read",
    "cache_write_tokens": "usage.cache_write",
}
_CALL_COLUMNS = {
    "call_id": "id",
    **{name: name for name in ("thread", "message_id", "tool", "server", "kind", "duration_s")},
    **{name: name for name in ("is_error", "result_chars", "question")},
}


class Frames:
    """Gathers rows, trial by trial."""

    def __init__(self, prices: Prices) -> None:
        self.prices = prices
        self.rows: dict[str, list[Row]] = defaultdict(list)
        self._events: list[tuple[str, list[Message], list[Call]]] = []

    def problem(self, file: str | None, message: str, line: int | None = None) -> None:
        self.rows["problems"].append({"file": file, "line": line, "message": message})

    def add(self, trial: str, timeline: Timeline, replayed: bool = False) -> Row:
        """Adds its messages, calls and problems. Returns its row of `trials`, for the caller to complete."""
        row: Row = {"trial": trial}
        self.rows["trials"].append(row)
        self._events.append((trial, timeline.messages, timeline.calls))
        for log in timeline.logs:
            for line, message in log.problems:
                self.problem(log.file, message, line)
            self._doubt_servers(log, timeline)
        if any(log.recognised for log in timeline.logs):
            row |= _call_columns(timeline.calls, replayed)
            if not replayed:
                row |= self._token_columns(timeline)
        return row

    def add_envelope(
        self,
        row: Row,
        timeline: Timeline,
        file_lines: Mapping[str, int | None],
        answer: Sequence[str],
        generated: Sequence[str],
    ) -> None:
        sections = section_rows(timeline, file_lines, answer, generated)
        self.rows["sections"] += [{"trial": row["trial"], **section} for section in sections]
        row |= envelope_columns(sections, answer)

    def build(self) -> dict[str, pl.DataFrame]:
        frames = {name: schema.frame(name, self.rows[name]) for name in schema.FRAMES}
        messages = self._table(
            "messages", [(trial, each) for trial, each, _ in self._events], _MESSAGE_COLUMNS
        )
        known = pl.Series([m.output_known for _, each, _ in self._events for m in each], dtype=pl.Boolean)
        context = pl.col("input_tokens") + pl.col("cache_read_tokens") + pl.col("cache_write_tokens")
        frames["messages"] = messages.with_columns(
            output_tokens=pl.when(known).then("output_tokens"), context_tokens=context
        )
        calls = self._table("calls", [(trial, each) for trial, _, each in self._events], _CALL_COLUMNS)
        frames["calls"] = calls.with_columns(pl.col("duration_s").round(6))
        return frames

    @staticmethod
    def _table(
        name: str, trials: Sequence[tuple[str, Sequence[object]]], taken: dict[str, str]
    ) -> pl.DataFrame:
        """Built a column at a time, which is several times faster than from rows."""
        events = [event for _, each in trials for event in each]
        dtypes = schema.dtypes(name)
        values: dict[str, list[Any]] = {"trial": [], "seq": []}
        for trial, each in trials:
            values["trial"] += [trial] * len(each)
            values["seq"] += range(1, len(each) + 1)
        columns = [pl.Series(column, each, dtypes[column]) for column, each in values.items()]
        columns += [
            pl.Series(column, list(map(attrgetter(attribute), events)), dtypes[column])
            for column, attribute in taken.items()
        ]
        seconds = pl.Series("started_at", list(map(attrgetter("at"), events)), pl.Float64)
        return schema.conform(name, pl.DataFrame([*columns, (seconds * 1e6).round().cast(pl.Int64)]))

    def _token_columns(self, timeline: Timeline) -> Row:
        spending = spending_of(timeline, self.prices)
        usage, file = spending.usage, timeline.logs[0].file
        for model in sorted(spending.unpriced):
            self.problem(
                file, f'the model "{model}" has no price, so the cost is unknown; add it to {PRICES}'
            )
        if spending.is_lower_bound and spending.output_known:
            self.problem(file, "some output counts are placeholders: output tokens and cost are lower bounds")
        last = next((message for message in reversed(timeline.messages) if message.thread == MAIN), None)
        return {
            "model": main_model(timeline),
            "client": next((log.client for log in timeline.logs if log.client), None),
            "input_tokens": usage.input,
            "output_tokens": usage.output if spending.output_known else None,
            "cache_read_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
            "tokens": usage.context + usage.output if spending.output_known else None,
            "output_is_lower_bound": spending.is_lower_bound,
            "context_tokens": last and last.usage.context + (last.usage.output if last.output_known else 0),
            "cost_usd": spending.cost_usd,
            "turns": len(timeline.messages),
        }

    def _doubt_servers(self, log: Log, timeline: Timeline) -> None:
        for server in log.servers:
            # A server that is pending at the start may connect later.
            if server.status in ("failed", "pending") and all(
                c.server != server.name for c in timeline.calls
            ):
                self.problem(
                    log.file, f'the server "{server.name}" was {server.status}, and was never called'
                )


def _call_columns(calls: list[Call], replayed: bool) -> Row:
    kinds = Counter([call.kind for call in calls])
    columns: Row = {"calls": len(calls), "server_calls": kinds["server"]}
    if replayed:
        return columns
    through_shell = [call.kind for call in calls if call.tool == SHELL]
    first = next((call for call in calls if call.kind in LOOKUPS), None)
    return columns | {
        "subagent_calls": sum([call.thread != MAIN for call in calls]),
        "reads": kinds["read"],
        "searches": kinds["search"],
        "bash_reads": through_shell.count("read"),
        "bash_searches": through_shell.count("search"),
        "first_tool": first and first.tool,
        "led_with_server": first and first.kind == "server",
    }
