"""How to reach a server, with every placeholder and secret filled in. Never stored."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Launch:
    # With a `url`, the command is empty.
    command: list[str] = field(repr=False)
    # The whole environment, with no model's key in it.
    env: dict[str, str] = field(repr=False)
    cwd: Path
    url: str | None = field(repr=False)
    headers: dict[str, str] = field(repr=False)
