"""How long a running server takes to notice that a file was edited, added or deleted."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from benchlib.servers.connection import ServerFailure
from benchlib.trees.syntax import Definition

Ask = Callable[[str], str]
# Between looks: this long, or this share of the wait so far.
_LEAST_PAUSE_S, _PAUSE_SHARE = 0.25, 0.2
_UNKNOWN_NAME = "qzvkwjy"
_NEAR_CHARS = 60


class _Change(NamedTuple):
    name: str
    path: str
    # None deletes the file.
    content: bytes | None
    query: str


def usual_wait_s() -> float:
    return float(os.environ.get("BENCHLIB_CATCH_UP_S") or 6)


def catch_up_times(
    tree: Path, subjects: Sequence[Definition], ask: Ask, wait_s: float
) -> dict[str, float | None]:
    """Changes `tree`. For each change, the seconds until the server's answer showed it; None if none did.

    `subjects` are definitions that the server finds by name.
    """
    times: dict[str, float | None] = {}
    pending: dict[_Change, float] = {}

    def look(change: _Change) -> None:
        response = ask(change.query)
        if finds(response, change.path, change.query) if change.content else change.path not in response:
            times[change.name] = time.monotonic() - pending.pop(change)

    # A server that dies of a change has not followed it.
    with suppress(ServerFailure):
        finds = _test_of_finding(ask, subjects[0])
        for change in list(_changes(tree, subjects)):
            if change.content:
                (tree / change.path).write_bytes(change.content)
            else:
                (tree / change.path).unlink()
            times[change.name], pending[change] = None, time.monotonic()
            look(change)
        started = time.monotonic()
        while pending and (waited_s := time.monotonic() - started) < wait_s:
            time.sleep(min(max(_LEAST_PAUSE_S, _PAUSE_SHARE * waited_s), wait_s - waited_s))
            for change in list(pending):
                look(change)
    return times


def _changes(tree: Path, subjects: Sequence[Definition]) -> Iterator[_Change]:
    """Renaming a definition gives valid source in any language."""
    first, path = subjects[0], PurePosixPath(subjects[0].path)
    source, word = (tree / path).read_bytes(), re.compile(rb"\b%b\b" % first.name.encode())
    for name, file, suffix in (("edited", path, "zq"), ("added", path.with_stem(f"zx{path.stem}"), "zx")):
        # It shares no word with the old name, which a search by words would still find.
        renamed = f"{first.name[0]}{suffix}vkwjy"
        if (content := word.sub(renamed.encode(), source)) != source:
            yield _Change(name, str(file), content, renamed)
    for other in subjects[1:2]:
        yield _Change("deleted", other.path, None, other.name)


def _test_of_finding(ask: Ask, known: Definition) -> Callable[[str, str, str], bool]:
    """Naming the file is not enough, where a server also gives lines or names.

    It may name the file as its best guess, or in a warning that the file is not indexed yet.
    """
    guess = ask(_UNKNOWN_NAME)
    echoes = guess.count(_UNKNOWN_NAME)
    line = rf"[\s\S]{{0,{_NEAR_CHARS}}}\b({known.start_line}|{known.line})\b"

    def is_specific(response: str, path: str, name: str) -> bool:
        # A place that the server gives for any query shows nothing.
        place = re.compile(re.escape(path) + line)
        return response.count(name) > echoes or bool(place.search(response) and not place.search(guess))

    needs_details = known.path in guess or is_specific(ask(known.name), known.path, known.name)
    return lambda response, path, name: (
        path in response and (not needs_details or is_specific(response, path, name))
    )
