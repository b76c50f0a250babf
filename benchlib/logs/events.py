"""What one log file says happened, and the tokens that it took."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import astuple

from benchlib.logs.claude_records import Problem, ServerState
from benchlib.matching.readings import Delivery, Reading


class Usage(Struct, gc=False):
    """The tokens of one request, or of several."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    # The part of `cache_write` that is kept for an hour, which costs more.
    cache_write_1h: int = 0

    @property
    def context(self) -> int:
        """All that the model was sent."""
        return self.input + self.cache_read + self.cache_write

    def raise_to(self, other: "Usage") -> None:
        """Keeps the larger of each count. A message's lines each give its usage so far."""
        if other != self:
            counts = map(max, astuple(self), astuple(other))
            self.input, self.output, self.cache_read, self.cache_write, self.cache_write_1h = counts

    def minus(self, other: "Usage") -> "Usage":
        """No count goes below zero."""
        return Usage(
            *(max(mine - theirs, 0) for mine, theirs in zip(astuple(self), astuple(other), strict=True))
        )

    @classmethod
    def from_api(cls, usage: Mapping[str, Any]) -> Self:
        """From a message's `usage`, as the Messages API sends it."""
        return cls(
            usage.get("input_tokens") or 0,
            usage.get("output_tokens") or 0,
            usage.get("cache_read_input_tokens") or 0,
            usage.get("cache_creation_input_tokens") or 0,
            (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
        )

    @classmethod
    def total(cls, parts: Iterable["Usage"]) -> Self:
        return cls(*map(sum, zip(*map(astuple, parts), strict=True)))


MAIN = "main"
# Stands for a server's instructions among the names of its tools.
INSTRUCTIONS = ""

# A trial's status, and the reason for it.
Outcome = tuple[str, str | None]
ANSWERED: Outcome = ("ok", None)
WORKING: Outcome = ("incomplete", "the log ends before the answer")


class Message(Struct, gc=False):
    """One API message, from all the lines that it spans."""

    id: str
    thread: str
    model: str | None
    # Times are seconds since 1970.
    at: float | None
    usage: Usage
    # False in a stream, whose output counts are placeholders.
    output_known: bool = True
    # The size of its text and its calls' inputs, against which the output count is checked.
    written_bytes: int = 0
    # Only where texts are kept.
    text: str = ""
    # What its copies in forked sessions share with it, where they do not share its id.
    fingerprint: str | None = None
    # A tier of service with prices of its own, such as `fast`.
    tier: str | None = None
    # The context at its end, if it took several requests, whose sum `usage` then is.
    final_context: int | None = None


class Call(Struct, gc=False):
    """One tool call and its result."""

    id: str
    thread: str
    message_id: str
    tool: str
    server: str | None
    kind: str
    at: float | None
    question: str | None = None
    # None while no result is logged.
    duration_s: float | None = None
    is_error: bool | None = None
    result_chars: int | None = None
    # The size of the server's whole response, where the log shows it apart from what the model saw.
    sent_chars: int | None = None
    # From matched lines if the response has a `reading`, and otherwise from what it claims. See `Timeline`.
    sections: tuple[Delivery, ...] = ()
    reading: Reading | None = None
    # The result was too large, so the model saw a preview or a notice in its place.
    is_cut: bool = False
    # Only where texts are kept. `subagent` is the thread that the call started.
    input: dict[str, Any] = {}
    result: str | None = None
    subagent: str | None = None
    # For a tool search: the tools whose definitions it added to the context.
    loaded_tools: tuple[str, ...] = ()


class Result(Struct):
    """A stream's `result` line."""

    subtype: str | None
    is_error: bool
    text: str | None
    # It rises within one process, whose figures are then cumulative.
    index: int | None
    duration_s: float | None
    cost_usd: float | None
    # By model. Old clients give only the main thread's, under the name "".
    usage: dict[str, Usage]
    # The models for which the client had no price, and made one up.
    guessed: list[str]
    session: str | None
    # The tokens that the models were sent since the result before, as far as the stream shows them.
    own_context: int
    # Whether its totals are known to leave out those of the invocations that it resumed.
    excludes_earlier: bool = False


class Log(Struct):
    """One file: a stream, a session, or a subagent of one."""

    file: str
    session: str | None = None
    # The runner that writes such logs; None for Claude Code, which has two.
    runner: str | None = None
    # Where a file holds one thread: its id, when it began, and the thread whose history it starts with.
    thread_id: str | None = None
    created_at: float | None = None
    copied_from: str | None = None
    is_stream: bool = False
    has_content: bool = False
    # Whether it has any record of a kind that only an agent's log has.
    recognised: bool = False
    cwd: str | None = None
    client: str | None = None
    subscription: bool | None = None
    messages: list[Message] = []
    calls: list[Call] = []
    results: list[Result] = []
    # How many of `messages` came before the last result, which therefore covers them.
    reported: int = 0
    # The main thread's stretches of work, as [start, end]. Between them the client waited for a person.
    spans: list[list[float]] = []
    waited_s: float = 0
    # From a call until a person allowed or answered it, as (start, end).
    waits_for_a_person: list[tuple[float, float]] = []
    # What `progress` records repeat of its subagents' work.
    progress: "Log | None" = None
    # The id and time of each compaction, and the totals that the client wrote after its last message.
    compactions: list[tuple[str, float | None]] = []
    client_totals: Usage | None = None
    # The status and reason of a session that ended here; None if the main thread is absent.
    ending: Outcome | None = None
    servers: list[ServerState] = []
    # By thread: its first prompt (only where texts are kept), and the call that started it.
    prompts: dict[str, str] = {}
    parents: dict[str, str] = {}
    # Only where texts are kept: the user's later prompts, each with the id of the message before it.
    later_prompts: list[tuple[str, str]] = []
    # Whether it would show a server that was connected and never called. Older sessions do not.
    lists_servers: bool = False
    # By server and tool, the characters of each definition that every request carries.
    definitions: dict[str, dict[str, int]] = {}
    problems: list[Problem] = []
