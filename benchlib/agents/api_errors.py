"""What a failed request to a model means for every runner: try again, end the trial or stop the run."""

import json
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from benchlib.agents.agent_trial import AgentTrial
from benchlib.runners.limits import Halt, context_full
from benchlib.system.environment import scrub
from benchlib.system.errors import RunStopped

FIRST_BACKOFF_S, MAX_BACKOFF_S = 0.5, 60.0
MAX_RETRY_AFTER_S = 3600
# The server is asking everyone to slow down.
RATE_LIMITS = (429, 529)

# An error inside a stream comes with status 200, so its code stands for the status. Other codes are retried.
_STATUS_OF_CODE = {
    401: r"authentication_\w+|invalid_api_key",
    400: r"invalid_\w+|\w+_policy(_violation)?",
    402: r"billing_error",
    403: r"permission_error",
    404: r"not_found_error|model_not_found",
    429: r"rate_limit\w*|slow_down",
    529: r"overloaded_error|server_is_overloaded",
}
_RAISE_LIMIT = (
    "the account's spend limit is reached; raise it or wait for it to reset, then run the same command again"
)
_ADD_CREDIT = "add credit, then run the same command again"
# These come with status 429, like a passing rate limit, which may speak of limits and billing too.
_ADVICE_BY_CODE = {
    r"(spend|usage|billing_hard)_limit": _RAISE_LIMIT,
    r"insufficient_quota|credit_balance": _ADD_CREDIT,
}
# For status 400, where only the message tells.
_ADVICE_BY_MESSAGE = {
    r"spend limit|usage limit": _RAISE_LIMIT,
    r"credit balance|billing": _ADD_CREDIT,
    r"anthropic-workspace-id": (
        'name the key\'s workspace with ANTHROPIC_CUSTOM_HEADERS="anthropic-workspace-id: wrkspc_..."'
    ),
    r"data retention": "this model is not open to an account with zero data retention; choose another model",
    r"\beffort\b": "this model does not take that effort; change or remove `effort` in the study",
    r"max_tokens: \d+ > \d+": "lower max_output_tokens in the study",
}
_TOO_LONG = re.compile(r"(prompt|input) is too long|context[ _](size|window|length|limit)", re.IGNORECASE)

T = TypeVar("T")


@dataclass
class ApiError(Exception):
    # None or 200 for an error inside a stream, or a broken connection.
    http_status: int | None
    message: str
    # The error's code and its type, as far as it has them.
    codes: tuple[str, ...] = ()
    retry_after_s: float | None = None
    # False where the server says that another try is in vain.
    may_retry: bool = True

    @classmethod
    def parse(cls, status: int | None, body: str, headers: Mapping[str, str] | None = None) -> Self:
        """From the body of a response, or a stream's last event, of Anthropic's or OpenAI's APIs."""
        error, headers = _error_in(body), headers or {}
        details = error["details"] if isinstance(error.get("details"), dict) else {}
        codes = (details.get("error_code"), error.get("code"), error.get("type"))
        wait = headers.get("retry-after", "")
        return cls(
            status,
            str(error.get("message") or error.get("code") or body).strip(),
            tuple(code for code in codes if isinstance(code, str)),
            float(wait) if re.fullmatch(r"\d+(\.\d+)?", wait) else None,
            headers.get("x-should-retry") != "false",
        )

    @property
    def status(self) -> int:
        if self.http_status and self.http_status != 200:
            return self.http_status
        named = (
            status
            for code in self.codes
            for status, pattern in _STATUS_OF_CODE.items()
            if re.fullmatch(pattern, code)
        )
        return next(named, 500)

    def said_by(self, server: str) -> str:
        label = self.codes[0] if self.codes and self.http_status in (None, 200) else self.http_status
        return f"{server}{f' answered {label}' if label else ''}: {scrub(self.message)[:500]}"

    def ending(self, server: str, key_advice: str) -> Halt | None:
        """How it ends the trial; None if a retry may mend it. What only the user can mend stops the run."""
        said, status, codes = self.said_by(server), self.status, " ".join(self.codes)
        if status not in RATE_LIMITS and (status == 413 or _TOO_LONG.search(f"{codes} {self.message}")):
            return context_full(said)
        by_status = {
            400: _advice(_ADVICE_BY_MESSAGE, self.message),
            401: key_advice,
            402: _ADD_CREDIT,
            403: key_advice,
            404: "check the model's name and base_url",
        }
        if advice := _advice(_ADVICE_BY_CODE, codes) or by_status.get(status):
            raise RunStopped(f"{said.rstrip('.')}; {advice}")
        is_passing = self.may_retry and (status in (408, 409, 429) or status >= 500)
        return None if is_passing else Halt("error", said)


def with_retries(trial: AgentTrial, send: Callable[[], T]) -> T | None:
    """Calls `send` until it raises no `ApiError`; None if the trial ends first. Failures count as waiting."""
    provider, failures = trial.provider(trial.arm), 0
    server = f"the model's server ({provider.shown})"
    while True:
        trial.limits.check_cost(sum(trial.costs_usd))
        trial.observe_pause()
        if trial.is_over:
            return None
        began = time.monotonic()
        try:
            return send()
        except ApiError as error:
            if halt := error.ending(server, f"check {provider.key()[0]}"):
                trial.limits.halt(*halt)
                return None
            failures, said = failures + 1, error.said_by(server)
            delay_s = _backoff_s(said, failures, error.retry_after_s)
            trial.waits.append((began, time.monotonic() + delay_s))
            if failures > trial.arm.retries:
                trial.limits.halt("error", f"{said} (tried {failures} times)" if failures > 1 else said)
            if error.status in RATE_LIMITS:
                trial.throttle.pause(delay_s)
            elif not trial.is_over:
                trial.closed.wait(delay_s)


def _backoff_s(failure: str, failures: int, retry_after_s: float | None) -> float:
    """How long to wait before the next try. A server that asks for hours stops the run."""
    if retry_after_s is None:
        return min(FIRST_BACKOFF_S * 2.0 ** min(failures - 1, 16), MAX_BACKOFF_S)
    if retry_after_s > MAX_RETRY_AFTER_S:
        raise RunStopped(f"{failure}; run the same command again in {retry_after_s / 3600:.1f} hours")
    return retry_after_s


def _error_in(body: str) -> dict[str, Any]:
    """Only the error itself: a `response.failed` event also repeats the request, whose words say nothing."""
    with suppress(ValueError):
        # Claude Code logs the status before the body.
        event, _ = json.JSONDecoder().raw_decode(body, body.index("{"))
        response = event["response"] if isinstance(event.get("response"), dict) else event
        error = response.get("error", event)
        return error if isinstance(error, dict) else {"message": error or "it gave no reason"}
    return {}


def _advice(by_pattern: dict[str, str], text: str) -> str | None:
    return next((advice for pattern, advice in by_pattern.items() if re.search(pattern, text, re.I)), None)
