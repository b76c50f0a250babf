"""What a target's `source` or an arm's `checkout` names."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from benchlib.study.errors import BenchlibError
from benchlib.study.files import user_path
from benchlib.study.settings import name_from

# A registry's name and version only: npm would also take a URL or a folder, and run its scripts.
_PACKAGES = {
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
        text = self._package()["name"] if self.kind in _PACKAGES else self.location
        last = re.split(r"[/:]", text.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
        return name_from(last, "repository")

    def at(self, version: str) -> Self:
        return replace(
            self, location=f"{self._package()['name']}{'@' if self.kind == 'npm' else '=='}{version}"
        )

    def _package(self) -> re.Match[str]:
        found = _PACKAGES[self.kind].fullmatch(self.location)
        if not found or self.location.endswith((".tgz", ".tar", ".gz")):
            raise BenchlibError(f'"{self.kind}:{self.location}" should look like {_FORMS[self.kind]}')
        return found


def parse_source(text: str) -> Source:
    scheme, _, rest = text.strip().partition(":")
    if scheme.lower() in _PACKAGES:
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
