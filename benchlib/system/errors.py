"""The errors that reach a user as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class BenchlibError(Exception):
    """Says what is wrong, where, and what to do. A command prints it and exits with 2."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of the traceback."""
        return [f"{type(self).__name__}: {self}"]


class RunStopped(BenchlibError):
    """No further trial can succeed until the user acts: a bad key, an empty balance, a full disk."""


class ArmFailure(BenchlibError):
    """An arm's server could not index, start or answer. The run has the record, so the gate can judge it."""


class QuotaSpent(BenchlibError):
    """A subscription's quota ran out. The run is paused until it resets, and the trial is attempted again."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likeliest choice, or else all of them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), by_lower_case, n=1):
        return f'did you mean "{by_lower_case[close[0]]}"?'
    return f"choose from {', '.join(by_lower_case.values())}" if by_lower_case else "there is none to choose"
