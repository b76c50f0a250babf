"""Fixing the commits of a target with `questions = "history"`, and mining them."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

from benchlib.setup import cache, git
from benchlib.source.history import MAX_COMMITS, History
from benchlib.study.errors import BenchlibError
from benchlib.study.questions import Question
from benchlib.study.schema import Target
from benchlib.study.sources import parse_source

# A URL is fetched to each of these depths in turn, until it has given all its questions.
_DEPTHS = (400, 1600, MAX_COMMITS, 2**31 - 1)


class NoHistory(BenchlibError):
    """The source cannot give questions from history. The message says why."""


class Mined(NamedTuple):
    pin: str
    last: str
    questions: list[Question]


def mine_history(target: Target, seed: int) -> Mined:
    source = parse_source(target.source or "")
    if source.kind == "folder":
        return _from_folder(Path(source.location), target, seed)
    if source.kind != "git":
        raise NoHistory(f"{target.source} is a package, which has no history")
    with cache.staging("history", source.location) as store:
        git.create_store(store)
        last = git.resolve(source.location, target.ref) or target.ref or "HEAD"
        found = None
        for depth in _DEPTHS:
            last = git.fetch(store, source.location, last, depth)
            is_whole = not git.is_shallow(store)
            if target.pin and not is_whole and not git.has_range(store, target.pin, last):
                continue
            found = _mine(store, last, "", target, seed)
            is_enough = (
                found is not None
                and len(found.questions) == target.mining.count
                and git.has_range(store, found.pin, last)
            )
            if target.pin or is_whole or is_enough or depth >= MAX_COMMITS:
                break
        else:
            raise BenchlibError(f"{source.location} has no commit {target.pin} before {last[:12]}")
    return _required(found, target)


def _from_folder(folder: Path, target: Target, seed: int) -> Mined:
    if not (git.is_bare(folder) or git.head_commit(folder)):
        raise NoHistory(f"{folder} has no git history")
    store, prefix = git.locate(folder)
    last = git.resolve(str(folder), target.ref) or "HEAD"
    if git.is_shallow(store) and not (target.pin and git.has_range(store, target.pin, last)):
        raise NoHistory(f"{folder} is a shallow clone (`git fetch --unshallow` gets its history)")
    return _required(_mine(store, last, prefix, target, seed), target)


def _mine(store: Path, last: str, prefix: str, target: Target, seed: int) -> Mined | None:
    folder = PurePosixPath(prefix, target.subfolder or "")
    history = History(store, last, f"{folder}/" if folder.parts else "", target, seed)
    if target.pin and not git.has_range(store, target.pin, last):
        raise BenchlibError(f'{target.source} has no commit "{target.pin}" before {last[:12]}')
    pin = git.resolve(str(store), target.pin) if target.pin else history.choose_pin()
    return Mined(pin, last, history.questions(pin)) if pin else None


def _required(found: Mined | None, target: Target) -> Mined:
    if found is None or not found.questions:
        raise NoHistory(f"no commit of {target.source} makes a question")
    return found
