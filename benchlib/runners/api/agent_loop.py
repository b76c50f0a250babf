"""An agent: ask the model, make its calls, and again, until it answers or reaches a limit."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from benchlib.parsers.transcripts.prices import Prices, no_price
from benchlib.parsers.transcripts.usage import Usage
from benchlib.runners.api.messages_api import CLIENT, ContextFull, MessagesApi
from benchlib.runners.throttle import Throttle
from benchlib.runners.tools.tool import Tool, ToolError
from benchlib.runners.transcript import Transcript
from benchlib.study.errors import BenchlibError, RunStopped
from benchlib.study.records import Outcome, Status
from benchlib.study.schema import Agent

FIRST_BACKOFF_S, MAX_BACKOFF_S = 0.5, 60.0
MAX_RETRY_AFTER_S = 3600
ANSWER_NOW = (
    "Your budget is spent, and you can call no more tools. "
    "Give your final answer now, from what you have found, in the form that was asked for."
)

Json = dict[str, Any]


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    # The model's last words.
    text: str
    # None if the model has no price.
    cost_usd: float | None


class _Stop(Exception):
    def __init__(self, status: Status, reason: str) -> None:
        self.status = status
        self.reason = reason


@dataclass
class AgentLoop:
    """One conversation, written to `transcript` as it happens."""

    settings: Agent
    system: str
    tools: Sequence[Tool]
    transcript: Transcript
    throttle: Throttle
    prices: Prices
    # Tools that exist, and that this agent was denied.
    forbidden: Collection[str] = ()
    allowance_usd: float | None = None

    def __post_init__(self) -> None:
        self._model = self.prices.resolve(self.settings.model)
        self._messages: list[Json] = []
        self._text = ""
        self._calls = self._server_calls = 0
        self._started = self._waited_s = self._cost_usd = 0.0
        self._is_priced = self.prices.price(self._model) is not None
        # The budget that has run out, if one has.
        self._spent: str | None = None

    def run(self, prompt: str) -> Ending:
        """Only `RunStopped` is raised. Any other failure is an ending, so that what it cost is known."""
        if self.allowance_usd is not None and not self._is_priced:
            raise RunStopped(no_price(self._model))
        outcome = Outcome(client=CLIENT)
        with MessagesApi(self.settings.base_url) as api:
            self._started = time.monotonic()
            try:
                self._converse(api, prompt)
                outcome.status, outcome.reason = ("capped" if self._spent else "ok"), self._spent
            except _Stop as stop:
                outcome.status, outcome.reason = stop.status, stop.reason
            except ContextFull as error:
                outcome.status, outcome.reason = "capped", f"the model's context is full: {error}"
            except RunStopped:
                raise
            except BenchlibError as error:
                outcome.status, outcome.reason = "error", str(error)
            outcome.duration_s, outcome.waited_s = self._elapsed(), self._waited_s
        return Ending(outcome, self._text, self._cost_usd if self._is_priced else None)

    def _converse(self, api: MessagesApi, prompt: str) -> None:
        self._tell(prompt)
        for _ in range(self.settings.max_turns):
            calls = self._ask(api, may_call=True)
            if not calls:
                return
            self._messages.append({"role": "user", "content": [self._make(call) for call in calls]})
            if self.tools and all(map(self._spent_budget, self.tools)):
                self._spent = self._spent_budget(self.tools[0])
                break
        else:
            self._spent = f"max_turns ({self.settings.max_turns}) was reached"
        self._tell(ANSWER_NOW)
        self._ask(api, may_call=False)

    def _tell(self, text: str) -> None:
        if not self._messages:
            self._messages.append({"role": "user", "content": []})
        self._messages[-1]["content"].append({"type": "text", "text": text})
        self.transcript.user(text)

    def _ask(self, api: MessagesApi, may_call: bool) -> list[Json]:
        """Get the next reply, and return the calls in it."""
        message = self._reply(api, self._request(may_call))
        # The API refuses an empty text block, though models send them.
        content = [block for block in message["content"] if block["type"] != "text" or block["text"].strip()]
        self._messages.append({"role": "assistant", "content": content})
        self._text = "\n".join(block["text"] for block in content if block["type"] == "text") or self._text
        calls = [block for block in content if block["type"] == "tool_use"]
        for call in calls:
            if call["name"] in self.forbidden:
                raise _Stop("invalid", f"the agent called {call['name']}, which its arm does not allow")
        if message["stop_reason"] == "max_tokens":
            raise _Stop("capped", f"a reply reached max_output_tokens ({self.settings.max_output_tokens})")
        if message["stop_reason"] == "model_context_window_exceeded":
            raise ContextFull("its reply was cut short")
        if message["stop_reason"] == "refusal":
            raise _Stop("error", "the model refused to go on")
        return calls

    def _request(self, may_call: bool) -> Json:
        request: Json = {
            "model": self._model,
            "max_tokens": self.settings.max_output_tokens,
            "system": self.system,
            "messages": self._messages,
        }
        if self.tools:
            request["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
                for tool in self.tools
            ]
            if not may_call:
                request["tool_choice"] = {"type": "none"}
        if self.settings.effort:
            request["output_config"] = {"effort": self.settings.effort}
        if self.settings.caching:
            request["cache_control"] = {"type": "ephemeral"}
        return request

    def _reply(self, api: MessagesApi, request: Json) -> Json:
        """A whole message. The time of failed requests and of pauses is not the agent's."""
        failures = 0
        while True:
            self._check_money()
            self._waited_s += self.throttle.wait()
            sent_at = time.monotonic()
            response = api.send(request, self._time_left())
            if response.message is not None:
                self._record(response.message, response.failure is not None, response.out_of_time)
            if response.out_of_time:
                raise self._out_of_time()
            if response.message is not None and response.failure is None:
                return response.message
            failures += 1
            try:
                self._back_off(str(response.failure), failures, response.retry_after_s)
            finally:
                self._waited_s += time.monotonic() - sent_at

    def _back_off(self, failure: str, failures: int, retry_after_s: float | None) -> None:
        if failures > self.settings.retries:
            raise BenchlibError(f"{failure} (tried {failures} times)" if failures > 1 else failure)
        if retry_after_s is None:
            retry_after_s = min(FIRST_BACKOFF_S * 2 ** min(failures - 1, 16), MAX_BACKOFF_S)
        if retry_after_s > MAX_RETRY_AFTER_S:
            raise RunStopped(f"{failure}; run the same command again in {retry_after_s / 3600:.1f} hours")
        self.throttle.pause(retry_after_s)

    def _record(self, message: Json, failed: bool, out_of_time: bool) -> None:
        """A broken reply is billed, but is no part of the answer; one that time cut short keeps its text."""
        if failed or out_of_time:
            kept = [block for block in message["content"] if out_of_time and block["type"] == "text"]
            message = {**message, "content": kept}
        self.transcript.assistant(message)
        usage = Usage.from_api(message.get("usage") or {})
        cost = self.prices.cost(message.get("model"), usage) or self.prices.cost(self._model, usage)
        self._cost_usd += cost or 0

    def _make(self, call: Json) -> Json:
        self._time_left()
        started = time.monotonic()
        try:
            text, is_error = self._call(call["name"], call["input"]), False
        except ToolError as error:
            text, is_error = str(error), True
        text = text.encode(errors="replace").decode() or "(no output)"
        self.transcript.tool_result(call["id"], text, is_error, time.monotonic() - started)
        return {"type": "tool_result", "tool_use_id": call["id"], "content": text, "is_error": is_error}

    def _call(self, name: str, arguments: object) -> str:
        tool = next((tool for tool in self.tools if tool.name == name), None)
        if tool is not None and (spent := self._spent_budget(tool)):
            self._spent = spent
            raise ToolError(f"This call was not made: {spent}.")
        self._calls += 1
        self._server_calls += name.startswith("mcp__")
        if tool is None:
            raise ToolError(f"No such tool available: {name}")
        if not isinstance(arguments, dict):
            raise ToolError("A tool's input must be a JSON object.")
        return tool.call(arguments)

    def _spent_budget(self, tool: Tool) -> str | None:
        limit = self.settings.max_calls
        if limit is not None and self._calls >= limit:
            return f"max_calls ({limit}) was reached"
        limit = self.settings.max_server_calls
        if tool.name.startswith("mcp__") and limit is not None and self._server_calls >= limit:
            return f"max_server_calls ({limit}) was reached"
        return None

    def _check_money(self) -> None:
        if self._cost_usd >= self.settings.max_cost_usd:
            raise _Stop("capped", f"max_cost_usd ({self.settings.max_cost_usd:g}) was reached")
        if self.allowance_usd is not None and self._cost_usd >= self.allowance_usd:
            raise _Stop("incomplete", "--max-cost was reached")

    def _elapsed(self) -> float:
        return time.monotonic() - self._started - self._waited_s

    def _time_left(self) -> float:
        seconds = self.settings.max_seconds - self._elapsed()
        if seconds <= 0:
            raise self._out_of_time()
        return seconds

    def _out_of_time(self) -> _Stop:
        return _Stop("capped", f"max_seconds ({self.settings.max_seconds:g}) was reached")
