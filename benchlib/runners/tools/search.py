"""What Grep and Glob ask of a search engine: ripgrep where the machine has it, else a built-in one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from benchlib.runners.tools.file_inputs import Grep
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


class Engine(Protocol):
    """Results are in the order of their paths."""

    name: str

    def files(self, scope: Scope) -> list[str]: ...

    def matching_files(self, scope: Scope, asked: Grep) -> list[str]: ...

    def counts(self, scope: Scope, asked: Grep) -> list[tuple[str, int]]: ...

    def lines(self, scope: Scope, asked: Grep, wanted: int) -> list[str]:
        """The first `wanted` lines of what ripgrep prints."""


def too_slow() -> ToolError:
    return ToolError(f"The search was stopped after {TIMEOUT_S:g} seconds. Narrow the pattern or the path.")
