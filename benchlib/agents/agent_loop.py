"""An agent on the Messages API: ask the model, make its calls, and again, until it answers."""

import json
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any, Self

import anthropic
import httpx2

from benchlib.agents.api_errors import ApiError, backoff_s, out_of_retries
from benchlib.agents.providers import AUTH_TOKEN, Provider
from benchlib.logs.events import Usage
from benchlib.logs.prices import Prices
from benchlib.runners.file_tools import page_of_saved_result, path_in
from benchlib.runners.limits import ANSWER_NOW, Halt, Limits, context_full, not_made
from benchlib.runners.throttle import Throttle
from benchlib.runners.tool import Tool, ToolError
from benchlib.runners.transcript import Transcript
from benchlib.study.records import Outcome
from benchlib.study.schema import Agent
from benchlib.system.environment import scrub
from benchlib.system.errors import BenchlibError, RunStopped

CLIENT = f"anthropic {anthropic.__version__}"
CONNECT_TIMEOUT_S, SILENCE_TIMEOUT_S = 15, 600


@dataclass(frozen=True)
class Response:
    # As much of the message as arrived. Its tokens are billed even if it is not whole.
    message: dict[str, Any] | None = None
    # Why the request should be sent again, and after how long if the server said.
    failure: str | None = None
    retry_after_s: float | None = None
    out_of_time: bool = False
    # Set if no retry can mend the failure.
    halt: Halt | None = None


# Loading the system's certificates costs more than all the rest of a request, so trials share them.
_certificates = cache(httpx2.create_ssl_context)


class MessagesApi:
    def __init__(self, base_url: str | None) -> None:
        self._provider = Provider.of("anthropic", base_url)
        variable, key = self._provider.key()
        self._client = anthropic.Anthropic(
            # Without a URL and a credential, the SDK would look for profiles on disk.
            base_url=str(self._provider.base_url),
            api_key=None if variable == AUTH_TOKEN else key or "no-key",
            auth_token=key if variable == AUTH_TOKEN else None,
            http_client=anthropic.DefaultHttpxClient(verify=_certificates()),
            max_retries=0,
            timeout=anthropic.Timeout(SILENCE_TIMEOUT_S, connect=CONNECT_TIMEOUT_S),
            open_telemetry=False,
        )
        # The SDK imports this on first use, which must not fall inside a trial's time.
        self._messages = self._client.messages

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._client.close()

    def send(self, request: dict[str, Any], seconds: float) -> Response:
        """Gives up after `seconds`. A failure that only the user can mend stops the run."""
        reader = _StreamReader(self._messages, request)
        reader.start()
        try:
            reader.join(min(seconds, threading.TIMEOUT_MAX))
            out_of_time = reader.is_alive()
        finally:
            reader.abandoned = True
        message = reader.message.to_dict(mode="json", warnings=False) if reader.message else None
        if out_of_time:
            return Response(message, out_of_time=True)
        name = self._provider.name
        if isinstance(refusal := reader.error, anthropic.APIStatusError):
            body = json.dumps(refusal.body) if isinstance(refusal.body, dict) else refusal.message
            error = ApiError.parse(refusal.status_code, body, refusal.response.headers)
            halt = error.ending(name, f"check {self._provider.key()[0]}")
            return Response(message, error.said_by(name), error.retry_after_s, halt=halt)
        if reader.error is not None:
            return Response(message, failure=scrub(f"{name}: {reader.error}"))
        if message is None or not message.get("stop_reason"):
            return Response(message, failure=f"{name} ended its stream before the message was whole")
        return Response(message)


class _StreamReader(threading.Thread):
    """The SDK hides a stream's pings, so only another thread can hold a slow reply to a time limit."""

    def __init__(self, messages: anthropic.resources.Messages, request: dict[str, Any]) -> None:
        super().__init__(daemon=True)
        self._messages = messages
        self._request = request
        self.message: anthropic.types.Message | None = None
        self.error: Exception | None = None
        self.abandoned = False

    def run(self) -> None:
        try:
            with self._messages.stream(**self._request) as stream:
                for event in stream:
                    if event.type == "message_start":
                        # The SDK fills this object in as the rest arrives.
                        self.message = stream.current_message_snapshot
                    if self.abandoned:
                        return
        except Exception as error:
            self.error = error


if TYPE_CHECKING:
    from benchlib.agents.agent_loop import MessagesApi

_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}

Json = dict[str, Any]


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    # The last text that the model wrote.
    text: str
    # None if the model has no price.
    cost_usd: float | None


class _Stop(Exception):
    """Ends the conversation early. Its arguments are those of a `Halt`."""


@dataclass
class AgentLoop:
    """One conversation, written to `transcript` as it happens."""

    settings: Agent
    system: str
    tools: Sequence[Tool]
    transcript: Transcript
    throttle: Throttle
    prices: Prices
    # Built-in tools that this agent's arm does not allow. A call to one makes the trial invalid.
    forbidden: Collection[str] = ()
    allowance_usd: float | None = None
    # The whole text of each result that was cut, by path. Any agent may read these.
    saved_results: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._model = self.prices.resolve(self.settings.model)
        self._limits = Limits(self.settings, self.allowance_usd, self.prices)
        self._messages: list[Json] = []
        self._text = ""
        self._calls = count()
        self._started = self._waited_s = self._cost_usd = 0.0

    def run(self, prompt: str) -> Ending:
        """Only `RunStopped` is raised. Any other failure is an ending, so that what it cost is known."""
        # Imported here, so that only a process that sends requests pays for loading the SDK.
        from benchlib.agents.agent_loop import CLIENT, MessagesApi

        outcome = Outcome(status="ok", client=CLIENT)
        with MessagesApi(self.settings.base_url) as api:
            self._started = time.monotonic()
            try:
                self._converse(api, prompt)
            except _Stop as stop:
                self._limits.halt(*stop.args)
            except RunStopped:
                raise
            except BenchlibError as error:
                self._limits.halt("error", str(error))
            outcome.duration_s, outcome.waited_s = self._elapsed(), self._waited_s
        if ending := self._limits.ending:
            outcome.status, outcome.reason = ending
        return Ending(outcome, self._text, self._cost_usd if self.prices.price(self._model) else None)

    def _converse(self, api: "MessagesApi", prompt: str) -> None:
        only_server_tools = all(tool.name.startswith("mcp__") for tool in self.tools)
        self._tell(prompt)
        turns = count(1)
        while calls := self._ask(api):
            self._messages.append({"role": "user", "content": [self._make(call) for call in calls]})
            must_answer = self._limits.must_answer(next(turns), only_server_tools)
            self._stop_if_halted()
            if must_answer:
                # Only words tell it so. Taking its tools away, or `tool_choice`, would lose the prompt cache.
                self._tell(ANSWER_NOW)

    def _tell(self, text: str) -> None:
        if not self._messages:
            self._messages.append({"role": "user", "content": []})
        self._messages[-1]["content"].append({"type": "text", "text": text})
        self.transcript.user(text)

    def _ask(self, api: "MessagesApi") -> list[Json]:
        """Gets the next reply, and returns the calls in it."""
        message = self._reply(api, self._request())
        # The API refuses an empty text block, though models send them.
        content = [block for block in message["content"] if block["type"] != "text" or block["text"].strip()]
        self._messages.append({"role": "assistant", "content": content})
        self._text = "\n".join(block["text"] for block in content if block["type"] == "text") or self._text
        calls = [block for block in content if block["type"] == "tool_use"]
        for call in calls:
            if call["name"] in self.forbidden and path_in(call["input"]) not in self.saved_results:
                raise _Stop("invalid", f"the agent called {call['name']}, which its arm does not allow")
        if message["stop_reason"] == "max_tokens":
            raise _Stop("capped", f"a reply reached max_output_tokens ({self.settings.max_output_tokens})")
        if message["stop_reason"] == "model_context_window_exceeded":
            raise _Stop(*context_full("its reply was cut short"))
        if message["stop_reason"] == "refusal":
            category = (message.get("stop_details") or {}).get("category")
            raise _Stop("error", "the model refused to go on" + (f" ({category})" if category else ""))
        return calls

    def _request(self) -> Json:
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
        if self.settings.effort:
            request["output_config"] = {"effort": self.settings.effort}
        if self.settings.caching:
            request |= _BREAKPOINT | {"messages": _with_previous_request_marked(self._messages)}
        return request

    def _reply(self, api: "MessagesApi", request: Json) -> Json:
        """Sends the request until a whole reply comes. Failed requests and pauses count as waiting."""
        failures = 0
        while True:
            self._limits.check_cost(self._cost_usd)
            self._stop_if_halted()
            self._waited_s += self.throttle.wait()
            sent_at = time.monotonic()
            response = api.send(request, self.time_left())
            if response.message is not None:
                self._record(response.message, response.failure is not None, response.out_of_time)
            if response.out_of_time:
                self._limits.run_out_of_time()
            elif response.halt:
                self._limits.halt(*response.halt)
            elif response.message is not None and response.failure is None:
                return response.message
            self._stop_if_halted()
            failures, failure = failures + 1, str(response.failure)
            self._waited_s += time.monotonic() - sent_at
            if failures > self.settings.retries:
                raise _Stop(*out_of_retries(failure, failures))
            self.throttle.pause(backoff_s(failure, failures, response.retry_after_s))

    def _record(self, message: Json, failed: bool, out_of_time: bool) -> None:
        """A broken reply is billed, but its content is dropped. One cut by the time limit keeps its text."""
        if failed or out_of_time:
            kept = [block for block in message["content"] if out_of_time and block["type"] == "text"]
            message = {**message, "content": kept}
        self.transcript.assistant(message)
        usage = Usage.from_api(message.get("usage") or {})
        cost = self.prices.cost(message.get("model"), usage) or self.prices.cost(self._model, usage)
        self._cost_usd += cost or 0

    def _make(self, call: Json) -> Json:
        self.time_left()
        started = time.monotonic()
        try:
            text, is_error = self._call(call["name"], call["input"]), False
        except ToolError as error:
            text, is_error = str(error), True
        text = text.encode(errors="replace").decode() if text.strip() else "(no output)"
        self.transcript.tool_result(call["id"], text, is_error, time.monotonic() - started)
        return {"type": "tool_result", "tool_use_id": call["id"], "content": text, "is_error": is_error}

    def _call(self, name: str, arguments: object) -> str:
        if refusal := self._limits.refusal(name):
            raise ToolError(not_made(refusal))
        # Not by the call's own id, which a local model may repeat.
        self._limits.count_call(str(next(self._calls)), name)
        if not isinstance(arguments, dict):
            raise ToolError("A tool's input must be a JSON object.")
        for tool in self.tools:
            if tool.name == name:
                return tool.call(arguments)
        if name == "Read" and (saved := self.saved_results.get(path_in(arguments))):
            return page_of_saved_result(saved, arguments)
        raise ToolError(f"No such tool available: {name}")

    def _elapsed(self) -> float:
        return time.monotonic() - self._started - self._waited_s

    def time_left(self) -> float:
        seconds = self.settings.max_seconds - self._elapsed()
        if seconds <= 0:
            self._limits.run_out_of_time()
        self._stop_if_halted()
        return seconds

    def _stop_if_halted(self) -> None:
        if self._limits.halted:
            raise _Stop(*self._limits.halted)


def _with_previous_request_marked(messages: list[Json]) -> list[Json]:
    """Adds a cache breakpoint where the previous request ended.

    The API looks for a cached prefix only 20 blocks back, and one turn with many calls adds more than that.
    """
    if len(messages) < 3:
        return messages
    *earlier, last = messages[-3]["content"]
    return [*messages[:-3], {"role": "user", "content": [*earlier, last | _BREAKPOINT]}, *messages[-2:]]
