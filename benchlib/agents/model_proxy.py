"""Stands between an agent's program and its model, so that limits hold and the program never has the key."""

import json
import re
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

import httpx2

from benchlib.agents.api_errors import RATE_LIMITS, ApiError, backoff_s, out_of_retries
from benchlib.agents.loopback import Reply
from benchlib.agents.providers import Provider
from benchlib.logs.events import Usage
from benchlib.logs.prices import load_prices
from benchlib.runners.limits import ANSWER_NOW, Limits
from benchlib.runners.protocol import Assignment
from benchlib.runners.throttle import Throttle
from benchlib.system.environment import scrub
from benchlib.system.errors import RunStopped

Json = dict[str, Any]

_TIMEOUT = httpx2.Timeout(600, connect=15)
_OWN_HEADERS = {"host", "connection", "content-length", "accept-encoding", "authorization", "x-api-key"}
# The last event of a whole reply: in the Responses API, in the Messages API and in Chat Completions.
_WHOLE = re.compile(
    r'"type": ?"(response\.(completed|incomplete)|message_stop)"|"finish_reason": ?"(?!error)\w'
)
_FAILED = re.compile(r'"type": ?"(response\.failed|error)"|"error": ?["{]')


class ModelProxy:
    """Each request is answered on a thread of its own. A reply is passed on only once it is whole.

    `before_request` gets a request's text and gives it back, perhaps edited.
    """

    def __init__(self, assignment: Assignment, provider: Provider, before_request: Callable[[str], str]):
        self._arm, self._provider, self._before_request = assignment.arm, provider, before_request
        self._prices = load_prices(assignment.run.folder)
        self.limits = Limits(self._arm, assignment.allowance_usd, self._prices)
        self._throttle = Throttle(assignment.run.scratch)
        self._headers = provider.headers()
        self._client = httpx2.Client(timeout=_TIMEOUT)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._requests = 0
        self._spent_usd = 0.0
        # The time that lies in any wait, and when the latest of them ends.
        self._waits_s = self._waiting_until = 0.0
        self.replies = 0
        self.started_at: float | None = None
        self.replied_at: float | None = None
        self.stops_run: RunStopped | None = None

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def waited_s(self, until: float) -> float:
        """Time lost to rate limits and retries."""
        return self._waits_s - max(self._waiting_until - until, 0)

    def working_s(self, until: float) -> float:
        return max(until - (self.started_at or until) - self.waited_s(until), 0)

    def answer(self, path: str, headers: Mapping[str, str], body: bytes) -> Reply:
        try:
            if (request := self._admit(body)) and (reply := self._send(path, headers, request)):
                return reply
        except RunStopped as error:
            self.stops_run = error
            self.limits.halt("error", str(error))
        except Exception as error:
            # The agent would take a dropped connection as a reason to try again.
            self.limits.halt("error", f"a request could not be passed on: {error!r}")
        # After a refusal that no retry can mend, the agent writes the rest of its log and exits.
        halted = self.limits.halted
        refusal = {"type": "invalid_request_error", "message": f"benchlib: {halted and halted.reason}"}
        return Reply(HTTPStatus.BAD_REQUEST, json.dumps({"type": "error", "error": refusal}).encode())

    def _admit(self, body: bytes) -> Json | None:
        """The request as it is to be sent, or None if it may not be."""
        with self._lock:
            text = self._before_request(body.decode())
            self.started_at = self.started_at or time.monotonic()
            request: Json = json.loads(text)
            self.limits.check_cost(self._spent_usd, [request["model"]])
            if self.limits.must_answer(self._requests, only_server_tools=not self._arm.tools):
                conversation = request["input" if "input" in request else "messages"]
                conversation.append({"role": "user", "content": ANSWER_NOW})
                if "tool_choice" in request:
                    request["tool_choice"] = {"type": "none"} if self._provider.api == "anthropic" else "none"
            self._requests += 1
        return None if self.limits.halted else request

    def _send(self, path: str, headers: Mapping[str, str], request: Json) -> Reply | None:
        passed_on = {
            name.lower(): value for name, value in headers.items() if name.lower() not in _OWN_HEADERS
        }
        url, name, body = self._provider.url(path), self._provider.name, json.dumps(request)
        for failures in range(1, self._arm.retries + 2):
            while (paused_s := self._throttle.remaining()) and not self._closed.is_set():
                self._wait(time.monotonic(), paused_s)
            if self.limits.halted or self._closed.is_set():
                return None
            began, error = time.monotonic(), None
            try:
                response = self._client.post(url, headers=passed_on | self._headers, content=body)
            except httpx2.TransportError as broken:
                failure = scrub(f"{name}: {broken}")
            else:
                if response.is_success and _WHOLE.search(response.text):
                    self._charge(request["model"], _usage_in(response.text))
                    return Reply(HTTPStatus.OK, response.content, response.headers.get("content-type", ""))
                error = _error_of(response)
                failure = error.said_by(name)
                if halt := error.ending(name, f"check {self._provider.key()[0]}"):
                    self.limits.halt(*halt)
                    return None
            delay_s = backoff_s(failure, failures, error.retry_after_s if error else None)
            if error and error.status in RATE_LIMITS:
                self._throttle.pause(delay_s)
            if failures <= self._arm.retries:
                self._wait(began, delay_s)
        self.limits.halt(*out_of_retries(failure, failures))
        return None

    def _charge(self, model: str, usage: Usage) -> None:
        with self._lock:
            self._spent_usd += self._prices.cost(model, usage) or 0
            self.replies += 1
            self.replied_at = time.monotonic()
        if usage == Usage() and self._prices.cost(model, Usage(1, 1)):
            self.limits.halt(
                "error", f"{self._provider.name} does not count tokens, so no limit on cost can hold"
            )

    def _wait(self, since: float, seconds: float) -> None:
        """Threads that wait together count once."""
        with self._lock:
            until = time.monotonic() + seconds
            self._waits_s += max(until - max(since, self._waiting_until), 0)
            self._waiting_until = max(self._waiting_until, until)
        self._closed.wait(seconds)


def _error_of(response: httpx2.Response) -> ApiError:
    if not response.is_success:
        return ApiError.parse(response.status_code, response.text, response.headers)
    # The other events hold the model's own words, in which quotes are escaped.
    failed = [line for line in response.text.split("\n") if _FAILED.search(line)]
    return ApiError.parse(response.status_code, failed[-1] if failed else "it was cut off")


def _usage_in(stream: str) -> Usage:
    usage = Usage()
    for line in stream.split("\n"):
        if line.startswith("data:") and '"usage"' in line:
            event = json.loads(line.removeprefix("data:"))
            counts = (event.get("response") or event.get("message") or event).get("usage") or {}
            found = Usage.from_api(counts)
            # OpenAI's two APIs count cached tokens inside the input.
            details = counts.get("input_tokens_details") or counts.get("prompt_tokens_details") or {}
            cached, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
            found.input += (counts.get("prompt_tokens") or 0) - cached - written
            found.output += counts.get("completion_tokens") or 0
            usage.raise_to(Usage.total([found, Usage(cache_read=cached, cache_write=written)]))
    return usage
