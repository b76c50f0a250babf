"""One streamed request to a Messages API, and what its failure means."""

import re
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import anthropic
import httpx2

from benchlib.runners.api.access import client_arguments, endpoint
from benchlib.runners.api_errors import ContextFull, stop_if_lasting
from benchlib.setup.environment import scrub
from benchlib.study.errors import BenchlibError, RunStopped

CLIENT = f"anthropic {anthropic.__version__}"
CONNECT_TIMEOUT_S, SILENCE_TIMEOUT_S = 15, 600

# An error in the middle of a stream has status 200, so its type stands for the status. Others are retried.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
}
_TOO_LONG = re.compile(r"prompt is too long|context (size|window|length|limit)", re.IGNORECASE)


@dataclass(frozen=True)
class Response:
    # As much of the message as arrived. Its tokens are billed even if it is not whole.
    message: dict[str, Any] | None = None
    # Why the request should be sent again, and after how long if the server said.
    failure: str | None = None
    retry_after_s: float | None = None
    out_of_time: bool = False


# Loading the system's certificates costs more than all the rest of a request, so trials share them.
_certificates = cache(httpx2.create_ssl_context)


class MessagesApi:
    def __init__(self, base_url: str | None) -> None:
        self._name = f"the model's server ({endpoint(base_url)})"
        self._client = anthropic.Anthropic(
            **client_arguments(base_url),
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
        """Gives up after `seconds`. A failure that no retry can mend is raised."""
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
        if isinstance(reader.error, anthropic.APIStatusError):
            return self._after_error(reader.error, message)
        if reader.error is not None:
            return Response(message, failure=scrub(f"{self._name}: {reader.error}"))
        if message is None or not message.get("stop_reason"):
            return Response(message, failure=f"{self._name} ended its stream before the message was whole")
        return Response(message)

    def _after_error(self, error: anthropic.APIStatusError, message: dict[str, Any] | None) -> Response:
        """The response to retry after. An error that no retry can mend is raised."""
        status, headers = error.status_code, error.response.headers
        words = scrub(str(error.api_message or error.message))[:500]
        said = f"{self._name} answered {error.type if status == 200 else status}: {words}"
        if status == 200:
            status = _STATUS_OF_TYPE.get(error.type or "", 500)
        if _TOO_LONG.search(words):
            raise ContextFull(words)
        stop_if_lasting(status, f"{said} ({error.error_code})" if error.error_code else said)
        if status in (401, 403):
            raise RunStopped(f"{said}; check ANTHROPIC_API_KEY")
        if status == 402:
            raise RunStopped(f"{said}; add credit, then run the same command again")
        if status == 404:
            raise RunStopped(f"{said}; check the model's name and base_url")
        if (status in (408, 409, 429) or status >= 500) and headers.get("x-should-retry") != "false":
            wait = headers.get("retry-after", "")
            return Response(message, said, float(wait) if re.fullmatch(r"\d+(\.\d+)?", wait) else None)
        raise BenchlibError(said)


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
