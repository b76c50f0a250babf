"""From timelines to the rows of the frames. Plain data, so that a worker can send it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from string import ascii_lowercase
from typing import Any

import msgspec
from msgspec import Struct, field

from benchlib.frames.fallbacks import fallback_columns, steps_after_responses
from benchlib.frames.sections import envelope_columns, section_rows
from benchlib.frames.trial_problems import servers_of
from benchlib.logs.call_kinds import LOOKUPS, SHELL, as_in_tools
from benchlib.logs.events import INSTRUCTIONS, MAIN, Call, Log, Message
from benchlib.logs.hidden_work import missing_work
from benchlib.logs.prices import PRICES, Prices
from benchlib.logs.timeline import Timeline
from benchlib.logs.totals import main_model, spending_of

Row = dict[str, Any]
_ENCODER = msgspec.json.Encoder()
_EVENT_COLUMNS = (
    "thread", "message_id", "started_at", "model", "input_tokens", "output_tokens",
    "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens", "loaded_tools",
    "call_id", "tool", "server", "kind", "duration_s", "is_error",
    "result_chars", "question", "sent_chars", "delivered_lines", "wrong_lines", "places",
    "budget_chars", "source_chars",
)  # fmt: skip
# Spelt out, the keys would be a third of each line's size, and of the time to write and read it.
SHORT_KEYS = dict(zip(_EVENT_COLUMNS, ascii_lowercase, strict=False))


class _MessageRow(Struct, gc=False, rename=SHORT_KEYS):
    thread: str
    message_id: str
    model: str | None
    started_at: float | None
    input_tokens: int
    output_tokens: int | None
    cache_read_tokens: int
    cache_write_tokens: int
    cache_write_1h_tokens: int


class _CallRow(Struct, gc=False, rename=SHORT_KEYS, omit_defaults=True):
    thread: str
    call_id: str
    message_id: str
    tool: str
    kind: str
    started_at: float | None
    duration_s: float | None
    is_error: bool | None
    result_chars: int | None
    server: str | None = None
    question: str | None = None
    sent_chars: int | None = None
    loaded_tools: str | None = None
    delivered_lines: int | None = None
    wrong_lines: int | None = None
    places: int | None = None
    budget_chars: int | None = None
    source_chars: int | None = None


class Events(Struct):
    """Messages or calls. They are many, so they wait as lines of JSON, which polars reads at once."""

    lines: bytearray = bytearray()
    # How many of the lines, in order, are each trial's.
    counts: list[tuple[str, int]] = []

    def add(self, trial: str, rows: list[_MessageRow] | list[_CallRow]) -> None:
        if rows:
            self.lines += _ENCODER.encode_lines(rows)
            self.counts.append((trial, len(rows)))


class Rows(Struct):
    """Gathered trial by trial, and made into frames by `frames.build`. It keeps no timeline."""

    by_frame: dict[str, list[Row]] = {}
    messages: Events = field(default_factory=Events)
    calls: Events = field(default_factory=Events)

    def extend(self, frame: str, rows: Iterable[Row]) -> None:
        self.by_frame.setdefault(frame, []).extend(rows)

    def problem(self, file: str | None, message: str, line: int | None = None) -> None:
        self.extend("problems", [{"file": file, "line": line, "message": message}])

    def add(self, trial: str, timeline: Timeline, prices: Prices, replayed: bool = False) -> Row:
        """Adds its messages, calls and problems. Returns its row of `trials`, for the caller to complete."""
        row: Row = {"trial": trial}
        self.extend("trials", [row])
        self.messages.add(trial, _message_rows(timeline.messages))
        self.calls.add(trial, _call_rows(timeline.calls))
        for log in timeline.logs:
            for line, message in log.problems:
                self.problem(log.file, message, line)
            self._doubt_servers(log, timeline)
        if any(log.recognised for log in timeline.logs):
            row |= _call_columns(timeline.calls, replayed) | {"verified": timeline.verified}
            self._add_readings(trial, timeline)
            if not replayed:
                row |= self._token_columns(timeline, prices)
        return row

    def add_envelope(
        self,
        row: Row,
        timeline: Timeline,
        file_lines: Mapping[str, int | None],
        answer: Sequence[str],
        generated: Sequence[str],
    ) -> None:
        sections = list(section_rows(timeline, file_lines, answer, generated))
        self.extend("sections", ({"trial": row["trial"], **section} for section in sections))
        row |= envelope_columns(timeline, sections, answer)

    def add_steps(self, row: Row, timeline: Timeline, file_lines: Mapping[str, int | None]) -> None:
        """What the agent did after each server response. It needs a timeline with texts."""
        steps = steps_after_responses(timeline, file_lines)
        self.extend("steps", ({"trial": row["trial"], **step._asdict()} for step in steps))
        row |= fallback_columns(timeline, steps)

    def doubt_wrong_source(self) -> None:
        """One problem for each arm that sent wrong source, with its largest case as the example."""
        arms = {row["trial"]: row.get("arm") for row in self.by_frame.get("trials", [])}
        by_arm: dict[str | None, list[Row]] = {}
        for row in self.by_frame.get("wrong_source", []):
            by_arm.setdefault(arms[row["trial"]], []).append(row)
        for arm, rows in by_arm.items():
            worst = max(rows, key=lambda row: row["lines"])
            self.problem(
                None,
                f"{f'arm {arm}' if arm else 'a server'} sent {sum(row['lines'] for row in rows):,} lines of "
                f"source that differ from the tree, such as {describe_wrong(worst)} (trial {worst['trial']})",
            )

    def _add_readings(self, trial: str, timeline: Timeline) -> None:
        for call in timeline.calls:
            if (reading := call.reading) is None:
                continue
            about = {"trial": trial, "call_id": call.id}
            self.extend(
                "spans",
                (about | {"path": s.path, "first_line": s.first, "last_line": s.last} for s in reading.spans),
            )
            if call.server:
                self.extend("places", (about | msgspec.structs.asdict(each) for each in reading.places))
                self.extend("wrong_source", (about | msgspec.structs.asdict(each) for each in reading.wrong))
            if reading.refused:
                self.problem(
                    timeline.logs[0].file, f"the response to {call.id} was not read: {reading.refused}"
                )

    def _token_columns(self, timeline: Timeline, prices: Prices) -> Row:
        spending = spending_of(timeline, prices)
        usage, file = spending.usage, timeline.logs[0].file
        for model in sorted(spending.unpriced):
            self.problem(
                file, f'the model "{model}" has no price, so the cost is unknown; add it to {PRICES}'
            )
        if spending.is_lower_bound and spending.output_known:
            self.problem(file, "some output counts are placeholders: output tokens and cost are lower bounds")
        if spending.may_include_earlier:
            self.problem(
                file,
                "the stream's totals exceed its own messages': if it resumed a session, they include that "
                "session's tokens and cost; load the two together",
            )
        if cut := [call.id for call in timeline.calls if call.is_cut and call.server]:
            more = f" (and {len(cut) - 1} more)" if len(cut) > 1 else ""
            doubt = f"the response to {cut[0]}{more} was too large for the client"
            self.problem(file, f"{doubt}, so the model saw at most a preview")
        for doubt in missing_work(timeline.logs, timeline.messages, timeline.calls):
            self.problem(file, doubt)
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
            "context_tokens": last and _context_after(last),
            "cost_usd": spending.cost_usd,
            "turns": len(timeline.messages),
        }

    def _doubt_servers(self, log: Log, timeline: Timeline) -> None:
        for server in log.servers:
            # A server that is pending at the start may connect later.
            if server.status in ("failed", "pending") and as_in_tools(server.name) not in (
                call.server for call in timeline.calls
            ):
                self.problem(
                    log.file, f'the server "{server.name}" was {server.status}, and was never called'
                )


def describe_wrong(row: Mapping[str, Any]) -> str:
    """A row of `wrong_source` in words."""
    if row["kind"] == "empty":
        return f"an empty fence for {row['path']}"
    if row["kind"] == "no path":
        return f"numbered lines of {row['path']} with no file's name"
    place = f"{row['path']}:{row['line']}" if row["line"] else row["path"]
    real = "no such line" if row["real"] is None else repr(row["real"])
    return f"{row['kind']} at {place}, where it sent {row['sent']!r} and the tree has {real}"


def _context_after(message: Message) -> int:
    return message.final_context or message.usage.context + (
        message.usage.output if message.output_known else 0
    )


def _message_rows(messages: list[Message]) -> list[_MessageRow]:
    return [
        _MessageRow(
            message.thread, message.id, message.model, message.at,
            message.usage.input, message.usage.output if message.output_known else None,
            message.usage.cache_read, message.usage.cache_write, message.usage.cache_write_1h,
        )
        for message in messages
    ]  # fmt: skip


def _call_rows(calls: list[Call]) -> list[_CallRow]:
    rows = []
    for call in calls:
        row = _CallRow(
            call.thread, call.id, call.message_id, call.tool, call.kind, call.at, call.duration_s,
            call.is_error, call.result_chars, call.server, call.question, call.sent_chars,
        )  # fmt: skip
        if call.loaded_tools:
            row.loaded_tools = " ".join(call.loaded_tools)
        if (reading := call.reading) and not reading.refused:
            row.delivered_lines, row.places = reading.delivered_lines, len(reading.places)
            row.budget_chars, row.source_chars = reading.chars, sum(s.code_chars for s in reading.sections)
            row.wrong_lines = reading.wrong_lines if call.server else None
        rows.append(row)
    return rows


def _call_columns(calls: list[Call], replayed: bool) -> Row:
    kinds = Counter([call.kind for call in calls])
    columns: Row = {"calls": len(calls), "server_calls": kinds["server"]}
    columns["response_chars"] = sum([call.result_chars or 0 for call in calls if call.kind in LOOKUPS])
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
        "cut_results": sum([call.is_cut for call in calls]),
        "first_tool": first and first.tool,
        "led_with_server": first and first.kind == "server",
    }


def server_rows(trial: str, timeline: Timeline, given: dict[str, int | None]) -> list[dict[str, Any]]:
    """`given` has the server that a run gave the trial, with the size of its definitions."""
    logged: dict[str, dict[str, int]] = {}
    for log in timeline.logs:
        for server, sizes in log.definitions.items():
            logged.setdefault(server, {}).update(sizes)
    chars = dict.fromkeys([*sorted(servers_of(timeline)), *logged], None) | given
    chars |= {server: sum(sizes.values()) for server, sizes in logged.items() if set(sizes) != {INSTRUCTIONS}}
    listed = bool(given) or any(log.lists_servers or log.servers for log in timeline.logs)
    return [
        {"trial": trial, "server": server, "listed": listed, "definition_chars": size}
        for server, size in chars.items()
    ]
