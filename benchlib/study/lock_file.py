"""`sources.lock`: the commits and versions of a run's targets, with which a later run can repeat it."""

from pathlib import Path

import tomli_w

from benchlib.study.files import write_atomically
from benchlib.study.records import TreeRecord
from benchlib.study.run import Run
from benchlib.study.settings import Settings, read_toml, validate

LOCK_FILE = "sources.lock"


class Pin(Settings):
    source: str
    commit: str | None = None
    last_commit: str | None = None
    version: str | None = None
    digest: str | None = None


class LockFile(Settings):
    targets: dict[str, Pin] = {}


def read_lock_file(path: Path) -> dict[str, Pin]:
    return validate(LockFile, read_toml(path), path).targets


def write_lock_file(run: Run) -> None:
    pins = {
        tree.target: tree.model_dump(include=set(Pin.model_fields), exclude_none=True)
        for tree in run.all(TreeRecord)
        if tree.error is None
    }
    write_atomically(run.folder / LOCK_FILE, tomli_w.dumps({"targets": pins}))
