"""The Messages API's errors that no retry can mend, and what the user can do about them."""

import re

from benchlib.study.errors import RunStopped

# By a pattern in the error's code or message.
_ADVICE = {
    r"spend_limit_reached|spend limit|usage limit": (
        "the account's spend limit is reached; raise it or wait for it to reset, "
        "then run the same command again"
    ),
    r"credit balance|billing": "add credit, then run the same command again",
    r"anthropic-workspace-id": (
        'name the key\'s workspace with ANTHROPIC_CUSTOM_HEADERS="anthropic-workspace-id: wrkspc_..."'
    ),
    r"data retention": "this model is not open to an account with zero data retention; choose another model",
    r"\beffort\b": "this model does not take that effort; change or remove `effort` in the study",
    r"max_tokens: \d+ > \d+": "lower max_output_tokens in the study",
}


class ContextFull(Exception):
    """The conversation has outgrown the model's context."""


def stop_if_lasting(status: int | None, error: str) -> None:
    """Stops the run if only the user can mend `error`, the text of a refused request."""
    # A passing rate limit may speak of limits and billing too, so there only the code is believed.
    if status != 400 and "spend_limit_reached" not in error:
        return
    for pattern, advice in _ADVICE.items():
        if re.search(pattern, error, re.IGNORECASE):
            raise RunStopped(f"{error.rstrip('.')}; {advice}")
