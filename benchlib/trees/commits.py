"""Reading commits and their changed lines from a git repository."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchlib.study.diffs import Hunk, hunks_in
from benchlib.trees.git import read

# Spelled out, so that no user's configuration and no later default of git changes a question.
_DIFF = (
    *("diff-tree", "-r", "-p", "-w", "--text", "--no-renames", "--no-color", "--no-ext-diff"),
    *("--no-textconv", "--diff-algorithm=myers", "--indent-heuristic", "--inter-hunk-context=0"),
)
_CONTEXT_LINES = 8
_FIELDS = "%x01%H%x00%P%x00%an%x00%ae%x00%B"


class ChangedFile(NamedTuple):
    path: str
    # git's letter: M for modified, A for added, D for deleted.
    status: str
    old_blob: str
    new_blob: str


@dataclass(frozen=True)
class Commit:
    id: str
    parent: str
    author: str
    address: str
    message: str
    files: list[ChangedFile]


def read_commits(repository: Path, ids: Sequence[str]) -> Iterator[Commit]:
    """The commits among `ids` that have one parent and change a file."""
    asked = ("diff-tree", "--stdin", "-r", "-z", "--raw", "--no-renames", "--encoding=UTF-8")
    listing = read(repository, *asked, f"--format={_FIELDS}", given="\n".join(ids) + "\n")
    for record in re.split(r"\x01(?=[0-9a-f]{40,64}\0)", listing)[1:]:
        commit, parent, author, address, message, *rest = record.split("\0")
        files = [
            ChangedFile(path, modes.split()[4], *modes.split()[2:4])
            for modes, path in zip(rest[::2], rest[1::2], strict=False)
        ]
        yield Commit(commit, parent, author, address, message, files)


def blobs_of(repository: Path, commit: str) -> dict[str, str]:
    """The id of each file's content, by path."""
    entries = (entry.partition("\t") for entry in read(repository, "ls-tree", "-r", "-z", commit).split("\0"))
    return {path: details.split()[2] for details, _, path in entries if path}


def hunks_between(repository: Path, old: str, new: str, path: str) -> list[Hunk]:
    """How a file differs between two commits, whitespace aside."""
    patch = read(repository, *_DIFF, f"-U{_CONTEXT_LINES}", old, new, "--", f":(literal){path}")
    return hunks_in(patch)


def line_after(hunks: Sequence[Hunk], line: int) -> int | None:
    """Where a line of the old file is in the new one. None if a hunk removes it."""
    shift = 0
    for hunk in hunks:
        if line < hunk.start:
            break
        if line < hunk.start + len(hunk.removed):
            return None
        shift += len(hunk.added) - len(hunk.removed)
    return line + shift
