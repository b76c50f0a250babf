"""What a target's `source` or an arm's `checkout` names, and `sources.lock`, which pins them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import tomli_w

from benchlib.study.records import TreeRecord
from benchlib.study.run_folder import Run
from benchlib.study.settings import Settings, name_from, read_toml, validate
from benchlib.system.errors import BenchlibError
from benchlib.system.files import user_path, write_atomically

# A registry's name and version only: npm would also take a URL or a folder, and run its scripts.
PACKAGES = {
    "npm": re.compile(r"(?P<name>(@\w[\w.-]*/)?\w[\w.-]*)(@(?P<version>[\w^~<>=*][\w.+^~<>=* -]*))?"),
    "pypi": re.compile(r"(?P<name>\w[\w.-]*)\s*(==\s*(?P<version>[\w.!+*-]+)|[<>~!]=?[\w.,<>=!~* ]+)?"),
}
_FORMS = {"npm": "npm:name@version", "pypi": "pypi:name==version"}


@dataclass(frozen=True)
class Source:
    kind: Literal["npm", "pypi", "git", "folder"]
    location: str

    @property
    def exact_version(self) -> str | None:
        """The version, or None for a tag or a range, whose meaning can change."""
        exact = r"\d+\.\d+\.\d+([-+][\w.+-]+)?" if self.kind == "npm" else r"[^*]+"
        version = self._package()["version"]
        return version if version and re.fullmatch(exact, version) else None

    @property
    def name(self) -> str:
        """A name for a target, as in `express`."""
        text = self._package()["name"] if self.kind in PACKAGES else self.location
        last = re.split(r"[/:]", text.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
        return name_from(last, "repository")

    def at(self, version: str) -> Self:
        return replace(
            self, location=f"{self._package()['name']}{'@' if self.kind == 'npm' else '=='}{version}"
        )

    def _package(self) -> re.Match[str]:
        found = PACKAGES[self.kind].fullmatch(self.location)
        if not found or self.location.endswith((".tgz", ".tar", ".gz")):
            raise BenchlibError(f'"{self.kind}:{self.location}" should look like {_FORMS[self.kind]}')
        return found


def parse_source(text: str) -> Source:
    scheme, _, rest = text.strip().partition(":")
    if scheme.lower() in PACKAGES:
        source = Source("npm" if scheme.lower() == "npm" else "pypi", rest.strip())
        return replace(source, location=source._package()[0])
    if re.match(r"(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:", text.strip()):
        return Source("git", text.strip())
    return Source("folder", text)


def anchored(text: str, folder: Path) -> str:
    """`text`, with a relative folder made absolute from `folder`."""
    if parse_source(text).kind != "folder":
        return text.strip()
    return str((folder / user_path(text)).resolve())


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
