"""Released notebooks import `SourceTree` from here."""

from benchlib.source.tree import SourceTree

__all__ = ["SourceTree"]
