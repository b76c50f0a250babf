"""An arm's own tree and index for one target of one run. They live in the cache until the target is done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import Timeout

from benchlib.servers.builds import build_for
from benchlib.servers.indexing import build_index
from benchlib.servers.server import Server
from benchlib.study.loading import recall_values
from benchlib.study.records import IndexRecord, Slot
from benchlib.study.run_folder import Run
from benchlib.study.schema import FILE_TOOLS
from benchlib.system import cache
from benchlib.system.errors import ArmFailure, BenchlibError, RunStopped, suggest
from benchlib.system.files import write_atomically
from benchlib.system.sandbox import Sandbox
from benchlib.trees.pinned import copy_tree, pinned_tree

_READ_ONLY_TOOLS = {*FILE_TOOLS, "Agent"}
_READY = "ready"


class IndexFailure(ArmFailure):
    """An arm's index of a target failed, or its server could not start on it. The run has the record."""


@dataclass(frozen=True)
class Workspace:
    target: str
    arm: str
    tree: Path
    server: Server | None
    # For a task in which the agent writes.
    sandbox: Sandbox | None = None


@contextmanager
def borrowed(run: Run, target: str, arm: str) -> Iterator[Workspace]:
    """Lends a workspace to one user at a time, since many servers allow one process to an index."""
    for copy in count():
        lock = cache.lock("borrowed", _folder(run, target, arm, copy).name)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        try:
            yield prepare(run, target, arm, copy)
        finally:
            lock.release()
        return


@contextmanager
def for_one_trial(run: Run, slot: Slot) -> Iterator[Workspace]:
    """An empty place, for `fill`. It is deleted afterwards or, after a kill, by the slot's next attempt."""
    recall_values(run.manifest)
    with cache.staging(run.manifest.id, *slot) as folder:
        tree = folder / "tree"
        try:
            yield Workspace(slot.target, slot.arm, tree, _server(run, slot.target, slot.arm, tree, folder))
        finally:
            cache.remove(_short_folder(folder))


def fill(run: Run, workspace: Workspace, source: Path) -> None:
    """Gives a trial's workspace a copy of `source`, and a fresh index of it."""
    _copy(run, source, workspace)
    if workspace.server:
        _index(run, workspace.server, workspace.arm, is_timed=False)


def prepare(run: Run, target: str, arm: str, copy: int = 0) -> Workspace:
    """Builds, copies and indexes whatever is not ready yet."""
    recall_values(run.manifest)
    source, folder = pinned_tree(run, target), _folder(run, target, arm, copy)
    preset = run.manifest.presets.get(arm)
    # An index that came with the source would make one arm warm and give the others a second door.
    stale = index_files(run)
    needs_copy = (
        (preset is not None and (preset.index.writes_tree or _may_be_edited(run, target)))
        or not _READ_ONLY_TOOLS.issuperset(run.study.arms[arm].tools or ())
        or any(os.path.lexists(source / name) for name in stale)
    )
    tree = folder / "tree" if needs_copy else source
    server = _server(run, target, arm, tree, folder)
    workspace = Workspace(target, arm, tree, server)
    with cache.lock("workspace", folder.name):
        recorded = run.find(IndexRecord, target, arm)
        if recorded and recorded.error:
            raise IndexFailure(recorded.error)
        if not (folder / _READY).exists():
            cache.remove(folder)
            folder.mkdir(parents=True)
            if needs_copy:
                _copy(run, source, workspace)
            try:
                write_atomically(
                    folder / _READY, _index(run, server, arm).model_dump_json() if server else ""
                )
            except IndexFailure as failure:
                if recorded is None:
                    run.save(IndexRecord(target=target, arm=arm, error=str(failure)))
                raise
        # The first index's figures stand, however often it is made again.
        if server and recorded is None:
            run.save(IndexRecord.model_validate_json((folder / _READY).read_bytes()))
    return workspace


def index_files(run: Run) -> set[str]:
    return {name for preset in run.manifest.presets.values() for name in preset.index.files}


def save_copy(run: Run, target: str, arm: str, destination: Path) -> IndexRecord:
    """Copies an arm's indexed workspace, and returns the figures of that index."""
    prepare(run, target, arm)
    copy_tree(_folder(run, target, arm, 0), destination, f"keeping arm {arm}'s index of {target}")
    return IndexRecord.model_validate_json((destination / _READY).read_bytes())


@contextmanager
def put_back(run: Run, target: str, arm: str, saved: Path) -> Iterator[None]:
    """Puts a saved copy where `run` made it, since many indexes hold their own absolute path."""
    folder = _folder(run, target, arm, 0)
    try:
        _clear(folder)
        copy_tree(saved, folder, f"arm {arm}'s kept index of {target}")
        yield
    finally:
        _clear(folder)


def give_up(workspace: Workspace) -> None:
    """Afterwards the arm's own copy of the tree may be changed. Whoever needs it next gets a new one."""
    (workspace.tree.parent / _READY).unlink()


def _may_be_edited(run: Run, target: str) -> bool:
    """A tour of the first target ends by changing files."""
    is_toured = run.study.kind == "probe" or len(run.manifest.presets) > 1
    return is_toured and not run.study.traits.fetches_lazily and target == next(iter(run.study.targets))


def release(run: Run, target: str) -> None:
    """Frees the disk that a target's copies and indexes took. `prepare` can make them again."""
    for arm in run.study.arms:
        for copy in count():
            folder = _folder(run, target, arm, copy)
            if copy and not folder.exists():
                break
            _clear(folder)


def _clear(folder: Path) -> None:
    with cache.lock("workspace", folder.name):
        (folder / _READY).unlink(missing_ok=True)
        cache.remove(folder)
        cache.remove(_short_folder(folder))


def _server(run: Run, target: str, arm: str, tree: Path, folder: Path) -> Server | None:
    if (preset := run.manifest.presets.get(arm)) is None:
        return None
    _short_folder(folder).mkdir(mode=0o700, exist_ok=True)
    return Server(preset, build_for(run, arm), target, tree, folder / "state", _short_folder(folder))


def _copy(run: Run, source: Path, workspace: Workspace) -> None:
    copy_tree(source, workspace.tree, f"arm {workspace.arm}'s copy of {workspace.target}")
    for name in index_files(run):
        cache.remove(workspace.tree / name)


def _index(run: Run, server: Server, arm: str, is_timed: bool = True) -> IndexRecord:
    try:
        server.make_folders()
        record = build_index(server, arm, is_timed)
    except RunStopped:
        raise
    except BenchlibError as error:
        raise IndexFailure(str(error)) from error
    offered = [tool["name"] for tool in record.tools]
    for tool in run.study.arms[arm].server_tools or ():
        if tool not in offered:
            raise IndexFailure(f"arm {arm}: {server.name} has no tool {tool}; {suggest(tool, offered)}")
    return record


def _folder(run: Run, target: str, arm: str, copy: int) -> Path:
    # Agents and servers see this path, so it has one length for all arms and does not give their names away.
    return cache.cache_root() / "work" / cache.fingerprint(run.manifest.id, target, arm, copy)


def _short_folder(folder: Path) -> Path:
    return Path("/tmp") / f"benchlib-{cache.fingerprint(folder)}"
