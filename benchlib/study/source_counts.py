"""How much source a target has: in all, and in its own language."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from benchlib.study import resources
from benchlib.study.errors import BenchlibError
from benchlib.study.files import decode
from benchlib.study.languages import LANGUAGES_FILE, read_languages
from benchlib.study.records import Record, TreeRecord
from benchlib.study.run import Run

# At any depth inside the tree. The folders above the tree do not matter.
EXCLUDED_FOLDERS = frozenset({".git", "node_modules", "vendor", "target", "build", "dist"})
SNIFFED_BYTES = 2**16


class SourceCounts(Record):
    """Text files of any listed language, and their lines. None where that is not known."""

    folder = "counts"
    target: str
    files: int | None = None
    loc: int | None = None
    language_files: int | None = None
    language_loc: int | None = None

    def key(self) -> tuple[str, ...]:
        return (self.target,)


def source_counts(run: Run, target: str) -> SourceCounts:
    """The counts that the run stored, or else counts from its list of the tree's files."""
    return run.find(SourceCounts, target) or count_source(run, target)


def count_source(run: Run, target: str, tree: Path | None = None) -> SourceCounts:
    """Counts files and lines. A language that is recognised by its files' content needs `tree`."""
    pinned = run.find(TreeRecord, target)
    if pinned is None or pinned.digest is None:
        return SourceCounts(target=target)
    settings = run.study.targets[target]
    by_content = settings.by_content
    lines = {
        path: count
        for path, count in run.file_lines(target).items()
        if count is not None and EXCLUDED_FOLDERS.isdisjoint(path.split("/")[:-1])
    }
    source = with_ending(lines, [*_listed_extensions(), *settings.extensions, *by_content])
    counts = SourceCounts(target=target, files=len(source), loc=sum(lines[path] for path in source))
    if not (settings.extensions or by_content) or (by_content and tree is None):
        return counts
    own = with_ending(source, settings.extensions)
    for ending, marker in by_content.items():
        assert tree is not None
        own |= _containing(with_ending(source, [ending]), marker, tree)
    counts.language_files, counts.language_loc = len(own), sum(lines[path] for path in own)
    return counts


def with_ending(paths: Iterable[str], extensions: Iterable[str]) -> set[str]:
    """The paths with one of these endings (`.go`) or whole names (`Makefile`), in any letter case."""
    wanted = {extension.lower().removeprefix("*") for extension in extensions}
    endings = tuple(extension for extension in wanted if extension.startswith("."))
    names = {path: path.rpartition("/")[2].lower() for path in paths}
    return {path for path, name in names.items() if name in wanted or name.endswith(endings)}


def _containing(paths: Iterable[str], marker: str, tree: Path) -> set[str]:
    try:
        pattern = re.compile(marker, re.MULTILINE)
    except re.error as error:
        raise BenchlibError(f'by_content: "{marker}" is no regular expression: {error}') from error
    found = set()
    for path in paths:
        with (tree / path).open("rb") as file:
            if pattern.search(decode(file.read(SNIFFED_BYTES))):
                found.add(path)
    return found


@cache
def _listed_extensions() -> frozenset[str]:
    # Always the shipped list, so that a count does not depend on the folder that it was made from.
    languages = read_languages(resources.SHIPPED / LANGUAGES_FILE).languages.values()
    return frozenset(extension for language in languages for extension in language.extensions)
