"""The cache of trees, builds and indexes, which several commands may use at once."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, ReadWriteLock, Timeout
from platformdirs import user_cache_path

from benchlib.system.errors import BenchlibError, RunStopped
from benchlib.system.files import user_path

# Only these are ever deleted, in case BENCHLIB_CACHE names a folder that holds other things.
PARTS = ("trees", "sources", "builds", "kept", "work", "staging")
SPARE_BYTES = 200 * 2**20


def cache_root() -> Path:
    return user_path(os.environ.get("BENCHLIB_CACHE") or user_cache_path("benchlib")).resolve()


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def lock(*key: object) -> FileLock:
    """A lock across threads and processes. It is released if its process is killed."""
    return FileLock(cache_root() / "locks" / fingerprint(*key))


def machine_lock(name: str) -> FileLock:
    """Like `lock`, across all of this user's caches."""
    return FileLock(Path(tempfile.gettempdir()) / f"benchlib-{os.getuid()}-{name}.lock")


def lock_or_refuse(path: Path, refusal: str) -> AcquireReturnProxy[FileLock]:
    """Takes the lock without waiting, until the end of the `with` block."""
    try:
        return FileLock(path).acquire(blocking=False)
    except Timeout:
        raise BenchlibError(refusal) from None


@contextmanager
def staging(*key: object) -> Iterator[Path]:
    """An empty folder on the cache's disk, locked under `key`. The next user clears what a kill left."""
    folder = cache_root() / "staging" / fingerprint(*key)
    with lock("staging", *key):
        remove(folder)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            remove(folder)


def remove(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.exists():
        # Some toolchains leave their folders read-only.
        for parent, _, _ in os.walk(path):
            with suppress(OSError):
                Path(parent).chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)


def require_space(folder: Path, needed_bytes: int, purpose: str) -> None:
    existing = next(parent for parent in (folder, *folder.parents) if parent.exists())
    free = shutil.disk_usage(existing).free
    if free < needed_bytes + SPARE_BYTES:
        raise RunStopped(
            f"{existing} has {free / 2**20:,.0f} MiB free, and {purpose} needs "
            f"{(needed_bytes + SPARE_BYTES) / 2**20:,.0f} MiB; free some space (`benchlib cache --clear`) "
            "or move the cache with BENCHLIB_CACHE"
        )


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).lstat().st_size
    return total


def _use_lock() -> ReadWriteLock:
    (cache_root() / "locks").mkdir(parents=True, exist_ok=True)
    return ReadWriteLock(cache_root() / "locks" / "in-use", is_singleton=False)


@contextmanager
def in_use() -> Iterator[None]:
    """Stops `clear` from emptying the cache while a command uses it."""
    with _use_lock().read_lock():
        yield


def clear() -> None:
    try:
        with _use_lock().write_lock(blocking=False):
            for part in PARTS:
                remove(cache_root() / part)
    except Timeout:
        raise BenchlibError(f"a run is using {cache_root()}; clear it when that has ended") from None
