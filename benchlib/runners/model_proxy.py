"""Stands between an agent's program and its model, so that limits hold and the program never has the key."""

import json
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import httpx2

from benchlib.parsers.transcripts.prices import load_prices, no_price
from benchlib.parsers.transcripts.usage import Usage
from benchlib.runners.api_errors import stop_if_lasting
from benchlib.runners.limits import ANSWER_NOW, MAX_ANSWER_NOTICES, Halt, Limits
from benchlib.runners.loopback import Reply
from benchlib.runners.protocol import Assignment
from benchlib.runners.providers import Provider
from benchlib.runners.throttle import Throttle
from benchlib.setup.environment import scrub
from benchlib.study.errors import RunStopped
from benchlib.study.records import Status

Json = dict[str, Any]

_TIMEOUT = httpx2.Timeout(600, connect=15)
_LONGEST_BACKOFF_S = 60
_OWN_HEADERS = {"host", "connection", "content-length", "accept-encoding", "authorization", "x-api-key"}
# The last event of a whole reply: in the Responses API, in the Messages API and in Chat Completions.
_WHOLE = re.compile(r'"type": ?"(response\.(completed|incomplete)|message_stop)"|"finish_reason": ?"\w')
_TOO_LONG = re.compile(r"prompt is too long|context[ _](size|window|length|limit)", re.IGNORECASE)


class ModelProxy:
    """Each request is answered on a thread of its own. A reply is passed on only once it is whole.

    `before_request` gets a request's text and gives it back, perhaps edited, with the limit on calls
    that has been reached, if one has.
    """

    def __init__(
        self,
        assignment: Assignment,
        provider: Provider,
        before_request: Callable[[str], tuple[str, str | None]],
    ) -> None:
        self._assignment, self._provider, self._before_request = assignment, provider, before_request
        self._limits = Limits(assignment.arm, assignment.allowance_usd)
        self._prices = load_prices(assignment.run.folder)
        self._throttle = Throttle(assignment.run.scratch)
        self._client = httpx2.Client(headers=provider.key_header(), timeout=_TIMEOUT)
        self._name = f"the model's server ({provider.shown})"
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._requests = self._notices = 0
        self._spent_usd = 0.0
        # The time that lies in any wait, and when the latest of them ends.
        self._waits_s = self._waiting_until = 0.0
        self.replies = 0
        self.started_at: float | None = None
        self.replied_at: float | None = None
        self.halted: Halt | None = None
        # The limit on turns or calls that has bound the agent, if one has.
        self.capped_by: str | None = None
        self.stops_run: RunStopped | None = None

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def halt(self, status: Status, reason: str) -> None:
        """No further request is sent. The first reason stands."""
        self.halted = self.halted or Halt(status, scrub(reason))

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
            self.halt("error", str(error))
        except Exception as error:
            # The agent would take a dropped connection as a reason to try again.
            self.halt("error", f"a request could not be passed on: {error!r}")
        # After a refusal that no retry can mend, the agent writes the rest of its log and exits.
        refusal = {
            "type": "invalid_request_error",
            "message": f"benchlib: {self.halted and self.halted.reason}",
        }
        return Reply(HTTPStatus.BAD_REQUEST, json.dumps({"type": "error", "error": refusal}).encode())

    def _admit(self, body: bytes) -> Json | None:
        """The request as it is to be sent, or None if it may not be."""
        with self._lock:
            text, reached = self._before_request(body.decode())
            self.started_at = self.started_at or time.monotonic()
            request: Json = json.loads(text)
            if self._assignment.allowance_usd is not None and not self._prices.price(request["model"]):
                self.halt("error", no_price(request["model"]))
            if money := self._limits.cost_reached(self._spent_usd):
                self.halt(*money)
            if reached := self._limits.turns_reached(self._requests) or reached:
                self.capped_by = self.capped_by or reached
                self._notices += 1
                if self._notices > MAX_ANSWER_NOTICES:
                    self.halt("capped", f"{self.capped_by}, and the agent would not answer")
                conversation = request["input" if "input" in request else "messages"]
                conversation.append({"role": "user", "content": ANSWER_NOW})
                if "tool_choice" in request:
                    request["tool_choice"] = {"type": "none"} if self._provider.api == "anthropic" else "none"
            self._requests += 1
        return None if self.halted else request

    def _send(self, path: str, headers: Mapping[str, str], request: Json) -> Reply | None:
        passed_on = {name: value for name, value in headers.items() if name.lower() not in _OWN_HEADERS}
        retries, body = self._assignment.arm.retries, json.dumps(request)
        for attempt in range(retries + 1):
            while (paused_s := self._throttle.remaining()) and not self._closed.is_set():
                self._wait(time.monotonic(), paused_s)
            if self.halted or self._closed.is_set():
                return None
            began, delay_s = time.monotonic(), min(2.0**attempt, _LONGEST_BACKOFF_S)
            try:
                response = self._client.post(self._provider.url(path), headers=passed_on, content=body)
            except httpx2.TransportError as error:
                failure = f"{self._name}: {error}"
            else:
                if response.is_success and _WHOLE.search(response.text):
                    self._charge(request["model"], _usage_in(response.text))
                    return Reply(HTTPStatus.OK, response.content, response.headers.get("content-type", ""))
                failure = self._failure(response)
                with suppress(KeyError, ValueError):
                    delay_s = max(float(response.headers["retry-after"]), 0)
                if response.status_code in (429, 529):
                    self._throttle.pause(delay_s)
            if attempt < retries and not self.halted:
                self._wait(began, delay_s)
        self.halt("error", f"{failure} (after {retries} retries)")
        return None

    def _failure(self, response: httpx2.Response) -> str:
        """What went wrong. Where no retry can mend it, the trial is halted or the run is stopped."""
        status, words = response.status_code, scrub(response.text).strip()
        if response.is_success:
            # Only the last event can be an error. The others hold the model's own words.
            words = (
                words.rpartition("data:")[2]
                if '"error"' in words.rpartition("data:")[2]
                else "it was cut off"
            )
        said = f"{self._name} answered {status}: {words[-500:]}"
        if status in (401, 403):
            raise RunStopped(f"{said}; check {self._provider.key_name}")
        if status == 402 or "insufficient_quota" in words:
            raise RunStopped(f"{said}; add credit, then run the same command again")
        if status == 404:
            raise RunStopped(f"{said}; check the model's name and base_url")
        if status == 413 or _TOO_LONG.search(words):
            self.halt("capped", f"the model's context is full: {said}")
        elif not (status in (200, 408, 409, 429) or status >= 500):
            stop_if_lasting(status, said)
            self.halt("error", said)
        return said

    def _charge(self, model: str, usage: Usage) -> None:
        with self._lock:
            self._spent_usd += self._prices.cost(model, usage) or 0
            self.replies += 1
            self.replied_at = time.monotonic()
        if usage == Usage() and self._prices.cost(model, Usage(1, 1)):
            self.halt("error", f"{self._name} does not count tokens, so no limit on cost can hold")

    def _wait(self, since: float, seconds: float) -> None:
        """Threads that wait together count once."""
        with self._lock:
            until = time.monotonic() + seconds
            self._waits_s += max(until - max(since, self._waiting_until), 0)
            self._waiting_until = max(self._waiting_until, until)
        self._closed.wait(seconds)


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
