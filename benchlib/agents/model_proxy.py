"""Stands between an agent's program and its model, so that limits hold and the program never has the key."""

import json
import re
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from typing import Any

import httpx2

from benchlib.agents.agent_trial import AgentTrial
from benchlib.agents.api_errors import ApiError, with_retries
from benchlib.agents.loopback import Reply
from benchlib.agents.providers import TIMEOUT
from benchlib.logs.events import Usage
from benchlib.runners.limits import ANSWER_NOW
from benchlib.system.errors import RunStopped

Json = dict[str, Any]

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

    def __init__(self, trial: AgentTrial, before_request: Callable[[str], str]) -> None:
        self._trial, self._limits, self._before_request = trial, trial.limits, before_request
        self._provider = trial.provider(trial.arm)
        self._headers = self._provider.headers()
        self._client = trial.stack.enter_context(httpx2.Client(timeout=TIMEOUT))
        self._lock = threading.Lock()
        self._requests = 0
        # When each whole reply arrived.
        self.replied_at: list[float] = []
        self.stops_run: RunStopped | None = None

    def answer(self, path: str, headers: Mapping[str, str], body: bytes) -> Reply:
        try:
            if reply := with_retries(self._trial, partial(self._send, path, headers, self._admit(body))):
                return reply
        except RunStopped as error:
            self.stops_run = error
            self._limits.halt("error", str(error))
        except Exception as error:
            # The agent would take a dropped connection as a reason to try again.
            self._limits.halt("error", f"a request could not be passed on: {error!r}")
        # After a refusal that no retry can mend, the agent writes the rest of its log and exits.
        halted = self._limits.halted
        refusal = {"type": "invalid_request_error", "message": f"benchlib: {halted and halted.reason}"}
        return Reply(HTTPStatus.BAD_REQUEST, json.dumps({"type": "error", "error": refusal}).encode())

    def _admit(self, body: bytes) -> Json:
        """The request as it is to be sent, unless this halts the trial."""
        with self._lock:
            began = time.monotonic()
            text = self._before_request(body.decode())
            self._trial.holds.append((began, time.monotonic()))
            self._trial.start_clock()
            request: Json = json.loads(text)
            self._limits.check_cost(sum(self._trial.costs_usd), [request["model"]])
            if self._limits.must_answer(self._requests, only_server_tools=not self._trial.arm.tools):
                conversation = request["input" if "input" in request else "messages"]
                conversation.append({"role": "user", "content": ANSWER_NOW})
                if "tool_choice" in request:
                    request["tool_choice"] = {"type": "none"} if self._provider.api == "anthropic" else "none"
            self._requests += 1
        return request

    def _send(self, path: str, headers: Mapping[str, str], request: Json) -> Reply:
        passed_on = {name.lower(): text for name, text in headers.items() if name.lower() not in _OWN_HEADERS}
        url, body = self._provider.url(path), json.dumps(request)
        try:
            response = self._client.post(url, headers=passed_on | self._headers, content=body)
        except httpx2.TransportError as broken:
            raise ApiError(None, str(broken)) from None
        # A reply that ends in an error is billed too.
        self._trial.charge(request["model"], usage := _usage_in(response.text))
        if not (response.is_success and _WHOLE.search(response.text)):
            raise _error_of(response)
        self.replied_at.append(time.monotonic())
        if usage == Usage() and self._trial.prices.cost(request["model"], Usage(1, 1)):
            self._limits.halt(
                "error", f"{self._provider.shown} counts no tokens, so no limit on cost can hold"
            )
        return Reply(HTTPStatus.OK, response.content, response.headers.get("content-type", ""))


def _error_of(response: httpx2.Response) -> ApiError:
    if not response.is_success:
        return ApiError.parse(response.status_code, response.text, response.headers)
    # The other events hold the model's own words, in which quotes are escaped.
    failed = [line for line in response.text.split("\n") if _FAILED.search(line)]
    return ApiError.parse(response.status_code, failed[-1] if failed else "it was cut off")


def _usage_in(stream: str) -> Usage:
    usage = Usage()
    # What follows the last line break was cut off.
    for line in stream.split("\n")[:-1]:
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
