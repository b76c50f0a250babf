"""Token counts."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import astuple


class Usage(Struct, gc=False):
    """The tokens of one request, or of several."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    # The part of `cache_write` that is kept for an hour, which costs more.
    cache_write_1h: int = 0

    @property
    def context(self) -> int:
        """All that the model was sent."""
        return self.input + self.cache_read + self.cache_write

    def raise_to(self, other: "Usage") -> None:
        """Keeps the larger of each count. A message's lines each give its usage so far."""
        if other != self:
            counts = map(max, astuple(self), astuple(other))
            self.input, self.output, self.cache_read, self.cache_write, self.cache_write_1h = counts

    def minus(self, other: "Usage") -> "Usage":
        """No count goes below zero."""
        return Usage(
            *(max(mine - theirs, 0) for mine, theirs in zip(astuple(self), astuple(other), strict=True))
        )

    @classmethod
    def from_api(cls, usage: Mapping[str, Any]) -> Self:
        """From a message's `usage`, as the Messages API sends it."""
        return cls(
            usage.get("input_tokens") or 0,
            usage.get("output_tokens") or 0,
            usage.get("cache_read_input_tokens") or 0,
            usage.get("cache_creation_input_tokens") or 0,
            (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
        )

    @classmethod
    def total(cls, parts: Iterable["Usage"]) -> Self:
        return cls(*map(sum, zip(*map(astuple, parts), strict=True)))
