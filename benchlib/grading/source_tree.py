"""Released notebooks import `SourceTree` from here."""

from benchlib.source.tree import Excerpt, SourceTree

__all__ = ["Excerpt", "SourceTree"]
