"""The part of a preset that says how to ask a server about a symbol, and how to read its responses."""

from benchlib.study.questions import ToolCall
from benchlib.study.settings import Settings


class Reader(Settings):
    """How files, lines and symbols are read from a server's responses."""

    format: str = "fenced"
    """`fenced`: a header that names a file, then its source in a code fence."""


class Probe(Settings):
    """A server's best way to answer one kind of mined question."""

    calls: list[ToolCall]
    """The calls to make."""
