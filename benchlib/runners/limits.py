"""A trial's limits on calls, turns, cost and time. Every runner that uses a model applies these."""

from collections.abc import Collection
from typing import NamedTuple

from benchlib.study.records import Status
from benchlib.study.schema import Agent

ANSWER_NOW = (
    "No budget is left for tools. Answer now, in the form that was asked for, from what you have seen."
)
# An agent that goes on calling tools after ANSWER_NOW is told once more, and then stopped.
MAX_ANSWER_NOTICES = 2


class Halt(NamedTuple):
    """Why a trial ends early, and the status that it gets."""

    status: Status
    reason: str


class Limits:
    """Each `..._reached` method names the limit that has been reached, or returns None.

    `allowance_usd` is what is left of the run's `--max-cost`.
    """

    def __init__(self, agent: Agent, allowance_usd: float | None) -> None:
        self._agent = agent
        self._allowance_usd = allowance_usd
        self._tool_by_call: dict[str, str] = {}

    def count_call(self, call_id: str, tool: str) -> None:
        """A call that is reported twice counts once."""
        self._tool_by_call[call_id] = tool

    def calls_reached(self, server_tool: bool) -> str | None:
        """`server_tool` says whether the next call would go to the server, which has a limit of its own."""
        agent, tools = self._agent, list(self._tool_by_call.values())
        if agent.max_calls is not None and len(tools) >= agent.max_calls:
            return f"max_calls ({agent.max_calls}) was reached"
        server_calls = sum(tool.startswith("mcp__") for tool in tools)
        if server_tool and agent.max_server_calls is not None and server_calls >= agent.max_server_calls:
            return f"max_server_calls ({agent.max_server_calls}) was reached"
        return None

    def turns_reached(self, turns: int) -> str | None:
        limit = self._agent.max_turns
        return f"max_turns ({limit}) was reached" if turns >= limit else None

    def cost_reached(self, spent_usd: float) -> Halt | None:
        if spent_usd >= self._agent.max_cost_usd:
            return Halt("capped", f"max_cost_usd ({self._agent.max_cost_usd:g}) was reached")
        if self._allowance_usd is not None and spent_usd >= self._allowance_usd:
            return Halt("incomplete", "--max-cost was reached")
        return None

    def out_of_time(self) -> Halt:
        return Halt("capped", f"max_seconds ({self._agent.max_seconds:g}) was reached")


def allowance_for(wanted_usd: float, unspent_usd: float, reserved: Collection[float]) -> float | None:
    """What to reserve for work that can cost `wanted_usd`; None if it must wait, or nothing is left.

    Work seldom spends all that it reserved, so a smaller share is given only when nothing else is running.
    """
    free = unspent_usd - sum(reserved)
    if free >= wanted_usd:
        return wanted_usd
    return free if free > 0 and not reserved else None
