"""Questions from history as a kind of task: which commits are mined, and how an answer is marked."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pydantic import TypeAdapter

from benchlib.study.answer_keys import is_answer
from benchlib.study.presets import Preset
from benchlib.study.probe_rules import Probing
from benchlib.study.questions import MINED, Question
from benchlib.study.schema import Target
from benchlib.study.sources import Pin, parse_source
from benchlib.system import cache
from benchlib.system.errors import BenchlibError
from benchlib.system.files import write_atomically
from benchlib.tasks.commit_mining import MAX_COMMITS, History, is_beside_the_code, names_its_place
from benchlib.tasks.task_kind import Drawn, Fetch, kind_named
from benchlib.tasks.written import Written, no_query
from benchlib.trees import git
from benchlib.trees.folder import SourceTree

# A URL is fetched to each of these depths in turn, until it has given all its questions.
_DEPTHS = (400, 1600, MAX_COMMITS, 2**31 - 1)


class NoHistory(BenchlibError):
    """The source cannot give questions from history. The message says why."""


class Mined(NamedTuple):
    pin: str
    last: str
    questions: list[Question]


def mine_history(target: Target, seed: int) -> Mined:
    """The questions are kept in the cache, so that asking again needs no fetch."""
    source = parse_source(target.source or "")
    if source.kind in ("npm", "pypi"):
        raise NoHistory(f"{target.source} is a package, which has no history")
    folder = Path(source.location)
    if source.kind == "folder" and not (git.is_bare(folder) or git.head_commit(folder)):
        raise NoHistory(f"{folder} has no git history")
    last = git.resolve(source.location, target.ref)
    key = cache.fingerprint(version("benchlib"), target.model_dump(), last, seed)
    kept = cache.cache_root() / "sources" / f"history-{key}.json"
    if last and kept.is_file():
        return TypeAdapter(Mined).validate_json(kept.read_bytes())
    mine = _from_folder if source.kind == "folder" else _from_url
    found = mine(source.location, last or target.ref or "HEAD", target, seed)
    if found is None or not found.questions:
        raise NoHistory(f"no commit of {target.source} makes a question")
    write_atomically(kept, TypeAdapter(Mined).dump_json(found))
    return found


def _from_url(url: str, last: str, target: Target, seed: int) -> Mined | None:
    with cache.staging("history", url) as store:
        git.create_store(store, url, last)
        for depth in _DEPTHS:
            last = git.fetch(store, url, last, depth)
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
                return found
    raise BenchlibError(f'{url} has no commit "{target.pin}" before {last[:12]}')


def _from_folder(folder: str, last: str, target: Target, seed: int) -> Mined | None:
    if target.pin:
        # The store has the repository's commits, but not its names for them.
        with suppress(BenchlibError):
            target = target.model_copy(update={"pin": git.resolve(folder, target.pin)})
    with cache.staging("history", folder) as store:
        prefix = git.borrow(Path(folder), store)
        if git.is_shallow(store) and not (target.pin and git.has_range(store, target.pin, last)):
            raise NoHistory(f"{folder} is a shallow clone (`git fetch --unshallow` gets its history)")
        return _mine(store, last, prefix, target, seed)


def _mine(store: Path, last: str, prefix: str, target: Target, seed: int) -> Mined | None:
    folder = PurePosixPath(prefix, target.subfolder or "")
    history = History(store, last, f"{folder}/" if folder.parts else "", target, seed)
    if target.pin and not git.has_range(store, target.pin, last):
        raise BenchlibError(f'{target.source} has no commit "{target.pin}" before {last[:12]}')
    pin = git.resolve(str(store), target.pin) if target.pin else history.choose_pin()
    return Mined(pin, last, history.questions(pin)) if pin else None


class FromHistory(Written):
    is_sample = True

    def draw(self, target: Target, seed: int, locked: Pin | None, fetch: Fetch) -> Drawn:
        """A source with no usable history gets structural questions, unless its pin is fixed."""
        if locked and locked.last_commit:
            target = target.model_copy(update={"pin": locked.commit, "ref": locked.last_commit})
        try:
            pin, last, questions = mine_history(target, seed)
        except NoHistory as reason:
            if target.pin:
                raise
            return kind_named(MINED).draw(target, seed, locked, fetch)._replace(no_history=str(reason))
        tree = fetch(pin)
        source = SourceTree(tree.path)
        for question in questions:
            question.named = names_its_place(question, source)
        return Drawn(tree, questions, last)

    def lacks(self, target: Target, preset: Preset | None, probing: Probing) -> str | None:
        if preset and preset.probe and preset.query is None:
            return f"the preset {preset.name} has no `query`; add one, or use `benchlib probe --structural`"
        return no_query(preset)

    def is_offered(self, question: Question, preset: Preset | None, probing: Probing) -> bool:
        return no_query(preset) is None

    def leaves_no_state(self, question: Question, preset: Preset) -> bool:
        return bool(preset.serve.reuse_env)

    def counts(self, path: str, answer: Sequence[str]) -> bool:
        return not is_beside_the_code(path) or is_answer(path, answer)


KIND = FromHistory()
