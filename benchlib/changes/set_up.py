"""A target's dependencies: installed once by its `setup`, and lent read-only to every tree."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from uv import find_uv_bin

from benchlib.study.schema import Target
from benchlib.study.sources import parse_source
from benchlib.system import cache
from benchlib.system.environment import user_environment
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import run_command
from benchlib.system.files import write_atomically
from benchlib.system.sandbox import Sandbox
from benchlib.trees.git import start_repository
from benchlib.trees.pinned import copy_tree, fetch_tree

# With no `setup`, a local repository lends these folders of its own.
_USUAL_FOLDERS = (".venv", "venv", "node_modules")
_PROGRAMS = (".venv/bin", "venv/bin", "node_modules/.bin")
_PYTHON_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt")
_MANIFEST = re.compile(
    r"(^|/)(package\.json|pyproject\.toml|setup\.(py|cfg)|requirements[^/]*\.txt|go\.mod|Cargo\.toml|Gemfile"
    r"|composer\.json|[^/]*[.-]lock(\.json|\.yaml)?)$"
)
_SITE_PACKAGES = "lib/python*/site-packages"


@dataclass(frozen=True)
class Dependencies:
    target: Target
    commit: str
    # The tree in which they were installed, and the paths that they take up in it.
    origin: Path
    names: list[str]

    @property
    def _caches(self) -> Path | None:
        return self.origin.parent / "caches" if self.target.setup else None

    @cached_property
    def _search_path(self) -> list[Path]:
        own = [self.origin / name for name in _PROGRAMS if name.partition("/")[0] in self.names]
        usual = [Path(folder) for folder in os.get_exec_path()]
        if any(folder.name == "bin" for folder in own) and sys.prefix != sys.base_prefix:
            # benchlib's own packages may include a later release of the project.
            usual = [folder for folder in usual if folder.parent != Path(sys.prefix)]
        # The sandbox shows only toolchains that are on PATH, and the command may name another.
        named = re.findall(r"""(?:^|[\s'"])(/[^\s'"]+/bin)/""", self.target.test or "")
        return [*own, *usual, *map(Path, named)]

    @cached_property
    def folders(self) -> list[Path]:
        """Where installed code lies, which an agent can read too."""
        environments = [
            folder.parent for folder in self._search_path if (folder.parent / "pyvenv.cfg").is_file()
        ]
        return list(dict.fromkeys([*(self.origin / name for name in self.names), *environments]))

    @cached_property
    def _import_roots(self) -> list[str]:
        """The folders of the tree that an editable install, or PYTHONPATH, puts on Python's path."""
        pointer = re.compile(rf"{re.escape(str(self.origin))}(?:/([^'\":\n]*))?(?=['\":\n]|$)")
        roots = pointer.findall(os.environ.get("PYTHONPATH", ""))
        for packages in (path for folder in self._search_path for path in folder.parent.glob(_SITE_PACKAGES)):
            for path in packages.glob("*.pth"):
                roots += pointer.findall(path.read_text(errors="replace"))
            # These name each package's own folder.
            for path in packages.glob("_*editable_*.py"):
                roots += [
                    str(Path(each).parent) for each in pointer.findall(path.read_text(errors="replace"))
                ]
        return list(dict.fromkeys(root for root in roots if root.partition("/")[0] not in self.names))

    def lend(self, tree: Path, scratch: Path) -> Sandbox:
        """A sandbox in which the project's name means the code in `tree`, and in no other tree."""
        for name in self.names:
            if (tree / name).parent.is_dir() and not os.path.lexists(tree / name):
                _link(self.origin / name, tree / name)
        readable = [self.origin / name for name in self.names]
        env = {"GOTOOLCHAIN": "local"}
        if roots := self._import_roots or (["src", ""] if _is_python(tree) else []):
            env["PYTHONPATH"] = os.pathsep.join(str(tree / root) for root in roots)
        if not self.target.sandbox:
            env["PATH"] = os.pathsep.join(map(str, self._search_path))
        if caches := self._caches:
            readable = [self.origin, caches]
            env |= {"GOMODCACHE": str(caches / "go-modules"), "GOCACHE": str(scratch / "go-build")}
            # Go must write to its build cache, and compiling the standard library again takes half a minute.
            for shelf in caches.glob("go-build/??"):
                shutil.copytree(shelf, scratch / "go-build" / shelf.name, copy_function=os.symlink)
        source = parse_source(self.target.source or "")
        hidden = [Path(source.location)] if source.kind == "folder" else []
        return Sandbox(tree, scratch, readable, hidden, env, self.target.sandbox or ())


def install(target: Target, commit: str) -> Dependencies:
    """Runs the target's `setup` in the commit's tree, unless this machine has done so."""
    source = parse_source(target.source or "")
    if not target.setup:
        origin = Path(source.location, target.subfolder or "")
        return Dependencies(
            target, commit, origin, [name for name in _USUAL_FOLDERS if (origin / name).is_dir()]
        )
    key = cache.fingerprint(target.source, target.subfolder, commit, target.setup)
    folder = cache.cache_root() / "builds" / f"setup-{key}"
    with cache.lock("setup", key):
        if not (folder / "names.json").is_file():
            cache.remove(folder)
            (folder / "caches").mkdir(parents=True)
            pristine = tree_at(target, commit)
            copy_tree(pristine, folder / "tree", f"the set-up of {target.source}")
            start_repository(folder / "tree")
            _run_setup(target, folder / "tree", folder / "caches")
            write_atomically(
                folder / "names.json", json.dumps(list(_strip_source(folder / "tree", pristine)))
            )
    return Dependencies(target, commit, folder / "tree", json.loads((folder / "names.json").read_bytes()))


def is_manifest(path: str) -> bool:
    return bool(_MANIFEST.search(path))


def requirements_at(target: Target, commit: str) -> str:
    """Commits for which this is the same would get the same dependencies."""
    files = sorted(
        path for path in tree_at(target, commit).iterdir() if is_manifest(path.name) and path.is_file()
    )
    return cache.fingerprint([path.read_bytes() for path in files])


def tree_at(target: Target, commit: str) -> Path:
    return fetch_tree(target.model_copy(update={"ref": commit})).path


def _run_setup(target: Target, tree: Path, caches: Path) -> None:
    env = user_environment() | {"GOMODCACHE": str(caches / "go-modules"), "GOCACHE": str(caches / "go-build")}
    venv = tree / ".venv"
    is_python = _is_python(tree) or "pip " in " ".join(target.setup)
    if is_python:
        # Otherwise `pip install -e .` would point the user's own environment at this tree.
        _make_environment(venv, env)
        env |= {"VIRTUAL_ENV": str(venv), "UV_VENV_CLEAR": "1"}
    env["PATH"] = os.pathsep.join([*(str(tree / name) for name in _PROGRAMS), *os.get_exec_path()])
    fresh = set(venv.glob(f"{_SITE_PACKAGES}/*"))
    for line in target.setup:
        run_command(["sh", "-c", line], what="the set-up", env=env, cwd=tree)
    if is_python and fresh == set(venv.glob(f"{_SITE_PACKAGES}/*")):
        # Nothing was installed, so the tests are meant for the user's own Python.
        cache.remove(venv)


def _is_python(tree: Path) -> bool:
    return any(any(tree.glob(name)) for name in _PYTHON_PROJECT)


def _make_environment(venv: Path, env: dict[str, str]) -> None:
    what, python = "making a virtual environment", shutil.which("python3") or sys.executable
    try:
        run_command([python, "-m", "venv", str(venv)], what=what, env=env)
    except BenchlibError:
        # Debian's Python cannot install pip by itself.
        cache.remove(venv)
        run_command([find_uv_bin(), "venv", "--seed", "--python", python, str(venv)], what=what, env=env)


def _strip_source(folder: Path, pristine: Path, prefix: str = "") -> Iterator[str]:
    """Deletes the project's files, which hold every task's answer. Yields the paths that the set-up added."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink() and (pristine / path.name).is_dir():
            yield from _strip_source(path, pristine / path.name, f"{prefix}{path.name}/")
            if not any(path.iterdir()):
                path.rmdir()
        elif os.path.lexists(pristine / path.name) or path.name in ("__pycache__", ".git"):
            cache.remove(path)
        else:
            yield prefix + path.name


def _link(source: Path, destination: Path) -> None:
    if source.is_symlink() or source.is_file():
        # A workspace's package is a relative link, which must lead into the new tree.
        shutil.copy(source, destination, follow_symlinks=False)
    elif source.name == "node_modules" or source.name.startswith("@"):
        destination.mkdir()
        for entry in source.iterdir():
            if entry.name not in (".cache", ".vite", ".vite-temp"):
                _link(entry, destination / entry.name)
    else:
        destination.symlink_to(source)
