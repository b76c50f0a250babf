"""Source trees, pinned by digest and kept in the cache. Nothing writes to a cached tree."""

import hashlib
import json
import os
import re
import shutil
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from benchlib.study.records import TreeRecord
from benchlib.study.run_folder import MANIFEST, Run
from benchlib.study.schema import Target
from benchlib.study.sources import Source, parse_source
from benchlib.system import cache
from benchlib.system.errors import BenchlibError
from benchlib.system.files import decode, write_atomically
from benchlib.trees import git, registries

_STUDY_TABLE = re.compile(r"(?m)^[ \t]*\[+(arms|targets)[.\]]")
_QUESTION_KEY = re.compile(r"(?m)(?:^|[\[{,])[ \t]*(questions|id|text|answer)[ \t]*[=\]]")


@dataclass(frozen=True)
class Tree:
    digest: str
    version: str | None = None
    commit: str | None = None

    @property
    def path(self) -> Path:
        return cache.cache_root() / "trees" / self.digest / "tree"

    def lines(self) -> dict[str, int | None]:
        """Each file's length in lines; None for a binary file."""
        lines: dict[str, int | None] = json.loads((self.path.parent / "lines.json").read_bytes())
        return lines


def fetch_tree(target: Target, *, version: str | None = None, commit: str | None = None) -> Tree:
    """The target's source as it is now, or at a `version` or `commit` that was pinned earlier."""
    if target.source is None:
        raise BenchlibError("the target has no source")
    source = parse_source(target.source)
    if source.kind == "folder" and not Path(source.location).is_dir():
        raise BenchlibError(f"{source.location}: no such folder")
    if source.kind in ("npm", "pypi"):
        source = source.at(version) if version else source
        return _cached(source, source.exact_version, target.subfolder)
    if is_working_tree(target):
        return _snapshot(Path(source.location), target.subfolder)
    pin = commit or git.resolve(source.location, target.ref) or target.ref
    return _cached(source, pin, target.subfolder)


def fetch_checkout(checkout: Target, commit: str | None = None) -> Tree:
    """A server's source. A ref comes filtered and with its submodules, as a working tree does."""
    if is_working_tree(checkout) or parse_source(checkout.source or "").kind in ("npm", "pypi"):
        return fetch_tree(checkout)
    location = checkout.source or ""
    pin = commit or git.resolve(location, checkout.ref) or checkout.ref or "HEAD"
    with cache.staging("checkout", location, pin) as staging:
        cache.require_space(staging, 0, f"fetching {location}")
        files, commit = git.export(location, pin, staging, as_checkout=True)
        return Tree(_store(_subfolder(files, None, location), staging), commit=commit)


def is_working_tree(target: Target) -> bool:
    source = parse_source(target.source or "")
    return source.kind == "folder" and not target.ref and not git.is_bare(Path(source.location))


@lru_cache(maxsize=4)
def pinned_digest(run: Run, target: str) -> str:
    """Remembered, because every trial asks, and the record also holds all the mined questions."""
    record = run.find(TreeRecord, target)
    if record is None or record.digest is None:
        reason = record.error if record else "the run has no source for it"
        raise BenchlibError(f"target {target} has no tree: {reason}")
    return record.digest


def pinned_tree(run: Run, target: str) -> Path:
    """The very tree that a run used, fetched again if the cache has lost it. Read it only."""
    tree = Tree(pinned_digest(run, target)).path
    if not tree.is_dir() and (record := run.find(TreeRecord, target)):
        settings = run.study.targets[target]
        if record.last_commit:
            settings = settings.model_copy(update={"ref": record.commit})
        again = fetch_tree(settings, version=record.version, commit=record.commit)
        if again.digest != record.digest:
            raise BenchlibError(f"target {target}: {record.source} is no longer as it was when the run began")
    return tree


def task_tree(run: Run, target: str, commit: str | None) -> Path:
    """The tree that a task starts from: that of its own commit, if it has one. Read it only."""
    if commit is None:
        return pinned_tree(run, target)
    return fetch_tree(run.study.targets[target].model_copy(update={"ref": commit}), commit=commit).path


def copy_tree(tree: Path, destination: Path, purpose: str) -> None:
    cache.require_space(destination, cache.size_of(tree), purpose)
    shutil.copytree(tree, destination, symlinks=True)


def _cached(source: Source, pin: str | None, subfolder: str | None) -> Tree:
    key = (source.kind, source.location, pin, subfolder)
    note = cache.cache_root() / "sources" / f"{cache.fingerprint(*key)}.json"
    with cache.staging(*key) as staging:
        if pin and note.is_file() and (known := Tree(**json.loads(note.read_bytes()))).path.is_dir():
            return known
        cache.require_space(staging, 0, f"fetching {source.location}")
        version = commit = None
        if source.kind == "npm":
            files, version = registries.download_npm(source.location, staging)
        elif source.kind == "pypi":
            files, version = registries.download_pypi(source.location, staging)
        else:
            files, commit = git.export(source.location, pin or "HEAD", staging)
        tree = Tree(_store(_subfolder(files, subfolder, source.location), staging), version, commit)
        write_atomically(note, json.dumps(vars(tree)))
        return tree


def _snapshot(root: Path, subfolder: str | None) -> Tree:
    folder = _subfolder(root, subfolder, str(root))
    names = git.working_files(folder, root.resolve())
    # benchlib's own output is no part of the source, and would change the digest with every run.
    own = [f"{Path(name).parent}/" for name in names if _is_manifest(folder / name)]
    if cache.cache_root().is_relative_to(folder):
        own.append(f"{cache.cache_root().relative_to(folder)}/")
    names = [name for name in names if not name.startswith(tuple(own))]
    with cache.staging(folder) as staging:
        size = sum((folder / name).lstat().st_size for name in names)
        cache.require_space(staging, size, f"a copy of {folder}")
        (staging / "files").mkdir()
        for name in names:
            (staging / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / name, staging / "files" / name, follow_symlinks=False)
        return Tree(_store(staging / "files", staging), commit=git.head_commit(folder))


def _is_manifest(path: Path) -> bool:
    return path.name == MANIFEST and path.is_file() and b'"benchlib":' in path.read_bytes()[:200]


def _is_study(path: Path) -> bool:
    """Whether it is a study or a set of questions. Trees leave those out, for the answers in them."""
    if path.suffix != ".toml" or not path.is_file():
        return False
    with path.open("rb") as file:
        text = decode(file.read(2**20))
    keys = set(_QUESTION_KEY.findall(text))
    return len(set(_STUDY_TABLE.findall(text))) == 2 or keys == {"questions", "id", "text", "answer"}


def _subfolder(root: Path, subfolder: str | None, source: str) -> Path:
    folder = (root / (subfolder or "")).resolve()
    if not (folder.is_relative_to(root.resolve()) and folder.is_dir()):
        raise BenchlibError(f"{source} has no folder {subfolder or root.name}")
    return folder


def _store(files: Path, staging: Path) -> str:
    """Moves `files` into the cache, without studies or links that lead out of them. Returns the digest."""
    files, digest = files.resolve(), hashlib.sha256()
    lines: dict[str, int | None] = {}
    found = [Path(parent, name) for parent, folders, names in os.walk(files) for name in folders + names]
    for name, path in sorted((path.relative_to(files).as_posix(), path) for path in found):
        if path.is_symlink():
            if path.readlink().is_absolute() or not Path(os.path.realpath(path)).is_relative_to(files):
                path.unlink()
            else:
                digest.update(os.fsencode(f"{name}\0link\0{path.readlink()}\0"))
        elif _is_study(path):
            path.unlink()
        elif path.is_file():
            content_digest, lines[name.encode(errors="replace").decode()] = _measure(path)
            digest.update(os.fsencode(f"{name}\0{path.stat().st_mode & 0o100}\0{content_digest}\0"))
    tree, entry = Tree(digest.hexdigest()[:16]), staging / "entry"
    entry.mkdir()
    files.rename(entry / "tree")
    write_atomically(entry / "lines.json", json.dumps(lines))
    with cache.lock("tree", tree.digest):
        if not tree.path.is_dir():
            cache.remove(tree.path.parent)
            tree.path.parent.parent.mkdir(exist_ok=True)
            entry.rename(tree.path.parent)
    return tree.digest


def _measure(path: Path) -> tuple[str, int | None]:
    digest, line_ends, last, binary = hashlib.sha256(), 0, b"\n", False
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
            binary = binary or b"\0" in chunk[:8192]
            line_ends, last = line_ends + chunk.count(b"\n"), chunk[-1:]
    return digest.hexdigest(), None if binary else line_ends + (last != b"\n")
