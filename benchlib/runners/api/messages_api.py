"""One streamed request to a Messages API."""

import json
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import anthropic
import httpx2

from benchlib.runners.api_errors import ApiError
from benchlib.runners.limits import Halt
from benchlib.runners.providers import AUTH_TOKEN, Provider
from benchlib.setup.environment import scrub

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
