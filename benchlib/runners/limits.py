"""A trial's limits on calls, turns, cost and time. Every runner that uses a model applies these."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from benchlib.logs.events import MAIN
from benchlib.logs.prices import Prices, no_price
from benchlib.study.records import Status
from benchlib.study.schema import Agent
from benchlib.system.environment import scrub
from benchlib.system.errors import RunStopped

ANSWER_NOW = (
    "No budget is left for tools. Answer now, in the form that was asked for, from what you have seen."
)
# An agent that goes on calling tools after ANSWER_NOW is told once more, and then stopped.
MAX_ANSWER_NOTICES = 2


class Halt(NamedTuple):
    """Why a trial ends early, and the status that it gets."""

    status: Status
    reason: str


def context_full(said: str) -> Halt:
    return Halt("capped", f"the model's context is full: {said}")


class Limits:
    """A runner asks it before each call and each request, and sends no request once it is `halted`.

    `allowance_usd` is what is left of the run's `--max-cost`.
    """

    def __init__(self, agent: Agent, allowance_usd: float | None, prices: Prices) -> None:
        if allowance_usd is not None and prices.price(agent.model) is None:
            raise RunStopped(no_price(prices.resolve(agent.model)))
        self._agent, self._allowance_usd, self._prices = agent, allowance_usd, prices
        self._tool_by_call: dict[str, str] = {}
        # By thread, how often it was told to answer now.
        self._notices: Counter[str] = Counter()
        # The first limit on turns or calls that has bound the agent.
        self._capped_by: str | None = None
        self.halted: Halt | None = None
        # For a runner that sees only some calls as they are made: how many the agent's log has.
        self.logged_calls = 0

    @property
    def ending(self) -> Halt | None:
        """None if no limit has bound the agent, and nothing has halted it."""
        return self.halted or (Halt("capped", self._capped_by) if self._capped_by else None)

    def halt(self, status: Status, reason: str) -> None:
        """The first reason stands."""
        self.halted = self.halted or Halt(status, scrub(reason))

    def run_out_of_time(self) -> None:
        self.halt("capped", f"max_seconds ({self._agent.max_seconds:g}) was reached")

    def check_cost(self, spent_usd: float, models: Iterable[str] = ()) -> None:
        """Halts if the money is spent, or if one of `models`, which the agent chose, has no price."""
        allowance, cap = self._allowance_usd, self._agent.max_cost_usd
        for model in models:
            if allowance is not None and self._prices.price(model) is None:
                self.halt("error", no_price(model))
        if spent_usd >= cap:
            self.halt("capped", f"max_cost_usd ({cap:g}) was reached")
        if allowance is not None and spent_usd >= allowance:
            self.halt("incomplete", "--max-cost was reached")

    def must_answer(self, turns: int, only_server_tools: bool, thread: str = MAIN) -> bool:
        """Whether the next request is to carry `ANSWER_NOW`. It halts an agent that has ignored that."""
        limit = self._agent.max_turns
        reached = f"max_turns ({limit}) was reached" if turns >= limit else None
        if not (reached := reached or self._calls_reached(only_server_tools)):
            return False
        self._capped_by = self._capped_by or reached
        self._notices[thread] += 1
        if self._notices[thread] > MAX_ANSWER_NOTICES:
            self.halt("capped", f"{self._capped_by}, and the agent would not answer")
        return True

    def refusal(self, tool: str, thread: str = MAIN) -> str | None:
        """Why a call may not be made, if it may not."""
        if self.halted:
            return "the session is ending"
        if self._notices[thread]:
            return self._capped_by
        reached = self._calls_reached(server_tool=tool.startswith("mcp__"))
        self._capped_by = self._capped_by or reached
        return reached

    def count_call(self, call_id: str, tool: str) -> None:
        """A call that is reported twice counts once."""
        self._tool_by_call[call_id] = tool

    def _calls_reached(self, server_tool: bool) -> str | None:
        """`server_tool` says whether the next call would go to the server, which has a limit of its own."""
        agent, tools = self._agent, list(self._tool_by_call.values())
        if agent.max_calls is not None and max(len(tools), self.logged_calls) >= agent.max_calls:
            return f"max_calls ({agent.max_calls}) was reached"
        server_calls = sum(tool.startswith("mcp__") for tool in tools)
        if server_tool and agent.max_server_calls is not None and server_calls >= agent.max_server_calls:
            return f"max_server_calls ({agent.max_server_calls}) was reached"
        return None


def not_made(refusal: str) -> str:
    """What the model is told in place of a refused call's result."""
    return f"This call was not made: {refusal}."


def allowance_for(wanted_usd: float, unspent_usd: float, reserved: Collection[float]) -> float | None:
    """What to reserve for work that can cost `wanted_usd`; None if it must wait, or nothing is left.

    Work seldom spends all that it reserved, so a smaller share is given only when nothing else is running.
    """
    free = unspent_usd - sum(reserved)
    if free >= wanted_usd:
        return wanted_usd
    return free if free > 0 and not reserved else None
