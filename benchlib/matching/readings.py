"""What a response was found to hold when it was matched against the tree. Runs store these, in format 1."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from benchlib.system.files import write_atomically

# In a trial's folder: the reading of each call's response, by the call's id.
READINGS = "reading.json"

WrongKind = Literal["wrong text", "wrong numbers", "wrong path", "no path", "lost indentation", "empty"]


class Delivery(Struct, gc=False):
    """The size of one file's part of a response."""

    path: str
    chars: int
    code_chars: int
    lines: int
    # `whole` (which only the tree can show), `clusters`, `stub`, or None if the text does not say.
    render: str | None


class Span(Struct, gc=False):
    """Consecutive lines of a file that a response delivered. The first and the last are not blank."""

    path: str
    first: int
    last: int
    # For each line, how many characters of the response had come by its end. A blank line that was left
    # out arrives with the line after it.
    arrivals: list[int]

    @property
    def lines(self) -> range:
        return range(self.first, self.last + 1)


class NamedPlace(Struct, gc=False):
    """A file of the tree that a response names, with any lines as it wrote them."""

    path: str
    line: int | None
    end_line: int | None
    arrival: int


class WrongSource(Struct, gc=False):
    """Lines that a response presents as `path`'s and that are not, with one example."""

    path: str
    kind: WrongKind
    lines: int
    line: int | None
    sent: str
    real: str | None


class Reading(Struct, omit_defaults=True):
    # The response's size for budgets, in which the tree's root has a fixed length.
    chars: int
    spans: list[Span] = []
    places: list[NamedPlace] = []
    wrong: list[WrongSource] = []
    sections: list[Delivery] = []
    # Why the response was not read, if it was not.
    refused: str | None = None
    # Whether most of its lines are numbered one too low, as by a server that counts from 0.
    from_zero: bool = False
    # Whether most passages begin above the line that is given for them, as they do with context.
    starts_early: bool = False

    @property
    def delivered_lines(self) -> int:
        return len({(span.path, line) for span in self.spans for line in span.lines})

    @property
    def paths(self) -> set[str]:
        return {span.path for span in self.spans} | {place.path for place in self.places}

    @property
    def wrong_lines(self) -> int:
        return sum(wrong.lines for wrong in self.wrong)

    @property
    def is_empty(self) -> bool:
        return not (self.spans or self.places or self.refused)


def save_readings(folder: Path, readings: dict[str, Reading], durable: bool = True) -> None:
    write_atomically(folder / READINGS, msgspec.json.encode(readings), durable=durable)


def load_readings(folder: Path) -> dict[str, Reading] | None:
    """None if the file is absent, as in a run of the first release, or damaged."""
    try:
        return msgspec.json.decode((folder / READINGS).read_bytes(), type=dict[str, Reading])
    except (FileNotFoundError, msgspec.DecodeError):
        return None
