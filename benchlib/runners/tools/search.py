"""What ripgrep and the built-in search share. Both give their results in the order of their paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchlib.runners.tools.tool import ToolError

TIMEOUT_S = 20.0
MAX_COLUMNS = 500
VERSION_CONTROL = (".git", ".hg", ".svn", ".bzr", ".jj", ".sl")


@dataclass(frozen=True)
class Scope:
    """The files to search. No symlink is followed, and no ignore file is read."""

    # Globs and results are from this folder.
    base: Path
    path: Path
    private: Sequence[Path]
    globs: Sequence[str] = ()
    type: str = ""


def too_slow() -> ToolError:
    return ToolError(f"The search was stopped after {TIMEOUT_S:g} seconds. Narrow the pattern or the path.")
