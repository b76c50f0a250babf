"""Server builds: installed from a registry, built in a copy of their source, or used in place.

A new digest shows that something changed. The same digest proves nothing: a program can load code from
anywhere.
"""

import functools
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from uv import find_uv_bin

from benchlib.servers.dependencies import Dependencies, copy_installed, dependencies_of
from benchlib.study.presets import BASELINES, COPY_OF, Preset, Recipe
from benchlib.study.records import BuildRecord
from benchlib.study.run_folder import MANIFEST, Run
from benchlib.study.schema import Arm, Target
from benchlib.system import cache
from benchlib.system.environment import expand, fill, user_environment
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import run_command
from benchlib.system.processes import require_program
from benchlib.trees.pinned import Tree, copy_tree, fetch_checkout, is_working_tree

_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".php", ".pl", ".lua", ".sh")
_MAX_FILES_LISTED = 5000
_LAUNCHER_BYTES = 4096
_ABSOLUTE_PATH = re.compile(r"""(?<![\w$}.])/[^\s"';]+""")


def nearby_code_digest(words: Sequence[str]) -> str:
    """Covers the folders of the scripts among `words`, and of the scripts that those name by full path."""
    scripts = _scripts(words)
    for launcher in list(scripts):
        with launcher.open("rb") as file:
            scripts |= _scripts(_ABSOLUTE_PATH.findall(file.read(_LAUNCHER_BYTES).decode(errors="replace")))
    digest = hashlib.sha256()
    for folder in sorted({script.parent for script in scripts}):
        for path in islice(files_in(folder), _MAX_FILES_LISTED):
            with suppress(OSError):
                if path.suffix in _CODE and path.is_file():
                    digest.update(os.fsencode(path.relative_to(folder)) + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def own_code() -> str:
    """A digest of benchlib itself, since another one may make other calls or read the responses otherwise."""
    return nearby_code_digest([str(Path(__file__).resolve().parent.parent / "__init__.py")])


def _scripts(words: Sequence[str]) -> set[Path]:
    scripts = set()
    for path in (Path(word) for word in words if word.startswith("/")):
        with suppress(OSError, ValueError):
            if path.is_file():
                with path.open("rb") as file:
                    if path.suffix in _CODE or file.read(2) == b"#!":
                        scripts.add(path.resolve())
    return scripts


def files_in(folder: Path) -> Iterator[Path]:
    """In a fixed order, without hidden folders and without what benchlib writes itself."""
    for parent, folders, names in os.walk(folder):
        inner = (Path(parent, name) for name in sorted(folders) if not name.startswith((".", "__pycache__")))
        folders[:] = [
            path.name
            for path in inner
            if path != cache.cache_root() and not os.access(path / MANIFEST, os.F_OK)
        ]
        yield from (Path(parent, name) for name in sorted(names))


_BASELINES_MODULE = "benchlib.baselines"


@dataclass(frozen=True)
class Build:
    record: BuildRecord
    # The preset's words for `{program}`, with their own placeholders still unfilled.
    program: Sequence[str]

    @property
    def folder(self) -> Path:
        # A virtual environment works only with the Python that made it.
        return cache.cache_root() / "builds" / cache.fingerprint(self.record.hash, sys.base_prefix)

    @property
    def values(self) -> dict[str, str]:
        return {"build": str(self.folder), "version": self.record.version or "", **tool_values()}

    def command(self, words: Sequence[str], values: Mapping[str, object]) -> list[str]:
        """A preset's command with its placeholders filled; `{program}` may be several words."""
        spliced = [part for word in words for part in (self.program if word == "{program}" else [word])]
        return [fill(word, {**self.values, **values}) for word in spliced]


@functools.cache
def tool_values() -> dict[str, str]:
    return {"python": sys.executable, "uv": find_uv_bin()}


def identify(
    name: str, arm: Arm, preset: Preset, commit: str | None = None
) -> tuple[BuildRecord, Tree | None]:
    """Which build an arm means now, without building it; for a checkout, also its source.

    The hash covers what makes the build: the recipe with the version, or with the source and the variables
    that its commands see. For a user's command it covers only the files that the command names, so a new
    hash proves a change, and the same hash proves nothing.
    """
    record = BuildRecord(arm=name, server=preset.name, origin="command", hash="")
    source = None
    if arm.checkout and preset.build:
        checkout = Target(source=arm.checkout, ref=arm.ref)
        source = fetch_checkout(checkout, commit)
        record.origin, record.commit = "working tree" if is_working_tree(checkout) else "ref", source.commit
        record.version = arm.ref
        record.hash = cache.fingerprint(*_contents(preset.build), preset.env, source.digest)
    elif arm.version and preset.install:
        record.origin, record.version = "version", arm.version
        record.hash = cache.fingerprint(*_contents(preset.install.for_version(arm.version)), arm.version)
    elif preset.serve.url:
        record.origin, record.hash = "url", cache.fingerprint(preset.serve.url, preset.serve.headers)
    elif not arm.command and preset.name in BASELINES and _BASELINES_MODULE in (preset.program or []):
        # It is a part of benchlib, and the same on every worker, whichever Python that has.
        record.origin, record.version = "version", version("benchlib")
        record.hash = cache.fingerprint(preset.serve.command, record.version)
    else:
        words = Build(record, arm.command or preset.program or []).command(preset.serve.command, {})
        try:
            require_program(words[0])
        except BenchlibError as error:
            raise BenchlibError(f"arm {name}: {error}") from None
        files = [shutil.which(words[0]) or words[0], *words[1:]]
        record.hash = cache.fingerprint([_content_or_word(word) for word in files])
        record.command = cache.fingerprint(files)
        record.nearby_code = nearby_code_digest(files)
    return record, source


def build_for(run: Run, arm_name: str) -> Build:
    """The arm's build, made if it is not cached. It is an error if it is not the one recorded."""
    arm, preset = run.study.arms[arm_name], run.manifest.presets[arm_name]
    install = preset.install.for_version(arm.version) if preset.install and arm.version else None
    recipe = preset.build if arm.checkout else install
    program = recipe.program if recipe else arm.command or preset.program or []
    recorded = run.find(BuildRecord, arm_name)
    if recorded and recipe and _marker(Build(recorded, program)).is_file():
        return Build(recorded, program)
    record, source = identify(arm_name, arm, preset, recorded.commit if recorded else None)
    if recorded and recorded.hash != record.hash:
        raise BenchlibError(f"arm {arm_name}: its {record.origin} is no longer as it was when the run began")
    build = Build(record, program)
    if recipe:
        _make(build, recipe, source, preset)
    if not recorded:
        run.save(record)
    return build


def _make(build: Build, recipe: Recipe, source: Tree | None, preset: Preset) -> None:
    record = build.record
    what = f"building arm {record.arm}" if source else f"installing {record.server} {record.version}"
    with cache.lock("build", build.folder.name):
        if _marker(build).is_file():
            return
        # In place, since many builds hold their own absolute path.
        cache.remove(build.folder)
        if source:
            copy_tree(source.path, build.folder, what)
        else:
            cache.require_space(build.folder, 0, what)
            build.folder.mkdir(parents=True)
        commands = recipe.commands
        if source and (dependencies := dependencies_of(recipe, source.path)):
            # If they cannot be installed without the rest of the source, the recipe runs as it is written.
            with suppress(BenchlibError, FileExistsError):
                copy_installed(_installed(dependencies, build, preset, recipe.timeout_s).folder, build.folder)
                commands = dependencies.rest
        _complete(build, commands, preset, what, recipe.timeout_s)


def _installed(dependencies: Dependencies, build: Build, preset: Preset, timeout_s: float) -> Build:
    """A build of the dependencies alone, made if it is not cached."""
    files = {path.name: _content_or_word(str(path)) for path in dependencies.files}
    commands = [list(map(_content_or_word, words)) for words in dependencies.commands]
    # Native modules work only with the Node that they were installed for.
    key = cache.fingerprint(commands, files, preset.env, stamp("node"))
    shared = Build(build.record.model_copy(update={"hash": key}), [])
    with cache.lock("build", shared.folder.name):
        if not _marker(shared).is_file():
            cache.remove(shared.folder)
            shared.folder.mkdir(parents=True)
            for path in dependencies.files:
                shutil.copy(path, shared.folder)
            _complete(shared, dependencies.commands, preset, "installing dependencies", timeout_s)
    return shared


def _complete(build: Build, commands: list[list[str]], preset: Preset, what: str, timeout_s: float) -> None:
    # Variables that name a workspace are for running the server, and none exists yet.
    filled = {name: fill(value, build.values) for name, value in preset.env.items()}
    env = user_environment() | {name: value for name, value in filled.items() if "{" not in value}
    try:
        for words in commands:
            run_command(build.command(words, {}), what=what, env=env, cwd=build.folder, timeout_s=timeout_s)
    except BenchlibError:
        cache.remove(build.folder)
        raise
    _marker(build).touch()


def stamp(program: str) -> tuple[str, int, int] | None:
    """Tells one install of a program on PATH from another, without reading it."""
    if (found := shutil.which(program)) is None:
        return None
    path = Path(found).resolve()
    return str(path), path.stat().st_size, path.stat().st_mtime_ns


def outside_inputs(preset: Preset) -> list[object] | None:
    """Identifies the programs and files that a preset names beside its build. None if it names a folder."""
    commands = [*preset.index.prepare, *preset.index.commands, preset.serve.command]
    commands += [recipe.program for recipe in (preset.install, preset.build) if recipe]
    # Node runs many servers whose commands never name it.
    programs = [stamp(words[0]) for words in (*commands, ["node"])]
    words = [word for command in commands for word in command] + list(preset.env.values())
    settings = expand(preset.model_dump_json(include={"env", "index", "serve", "query", "probe"}))
    words = [word.replace(COPY_OF, "") for word in words]
    words += _ABSOLUTE_PATH.findall(settings.replace(COPY_OF, " "))
    paths = sorted({part for word in words for part in re.split("[=:]", word) if re.match(r"/[^/]", part)})
    if any(map(os.path.isdir, paths)):
        return None
    return [programs, list(map(_content_or_word, paths)), nearby_code_digest(paths)]


def _marker(build: Build) -> Path:
    return build.folder / ".benchlib-built"


def _contents(recipe: Recipe) -> tuple[list[list[str]], list[str]]:
    """What identifies a build: its commands, its program and the scripts that they name."""
    commands = [list(map(_content_or_word, words)) for words in recipe.commands]
    return commands, list(map(_content_or_word, recipe.program))


def _content_or_word(word: str) -> str:
    path = Path(word.rpartition(COPY_OF)[2])
    if path.is_absolute() and path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return word
