"""Pointing commands that a user typed at each arm's own code, indexer and data."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from benchlib.study.command_paths import Locator
from benchlib.study.presets import Preset
from benchlib.study.schema import Arm

# Names of files that arms may share.
NO_INDEX = re.compile(r"(?i)(?<![a-z])(logs?|lock|pid|sock|socket)(?![a-z])")
_HOLDS_INDEX = re.compile(r"(?i)(?<![a-z])(data|db|database|sqlite|index|idx|store|storage)")
# These hold an index only if the index step names them too.
_MAY_HOLD_INDEX = re.compile(r"(?i)cache|state|out")


def keep_apart(preset: Preset, arm: Arm, folder: Path, env: dict[str, str]) -> None:
    """`folder` is where the commands were meant to run, and `env` the variables typed with them."""
    if arm.index:
        preset.index.commands = [_own_indexer(words, preset, arm) for words in preset.index.commands]
    _set_python_path(preset, arm, folder, env.get("PYTHONPATH"))
    _separate_data(preset, arm)


def module_flag(words: Sequence[str]) -> int | None:
    """The place of the `-m` in `python -m NAME`."""
    for place, word in enumerate(words[:-1]):
        if word == "-m":
            program = next((each for each in reversed(words[:place]) if not each.startswith("-")), "")
            return place if re.fullmatch(r"(?i)\{?python[\d.]*\}?", Path(program).name) else None
    return None


def has_module(folder: Path, module: str) -> bool:
    """A folder with no `__init__.py` counts only if it holds the very module."""
    top, path = module.partition(".")[0], module.replace(".", "/")
    names = (f"{top}.py", f"{top}/__init__.py", f"{path}.py", f"{path}/__main__.py")
    return any(os.access(folder / name, os.F_OK) for name in names)


def _set_python_path(preset: Preset, arm: Arm, folder: Path, typed: str | None) -> None:
    """Python is to import what it would in `folder`, but from the arm's copy of a checkout."""
    commands = [*_server_words(preset, arm), *preset.index.commands]
    modules = [words[flag + 1] for words in commands if (flag := module_flag(words)) is not None]
    folders = [folder] if any(has_module(folder, module) for module in modules) else []
    entries = [_in_build(each, arm) for each in folders]
    for entry in typed.split(os.pathsep) if typed else ():
        entry = entry.replace("{tree}", str(folder))
        entries.append(entry if "{" in entry else _in_build(folder / entry, arm))
    if arm.checkout:
        # After `pip install -e .`, every ref would otherwise import the working tree's package.
        is_project = any(Path(arm.checkout, name).is_file() for name in ("pyproject.toml", "setup.py"))
        entries += ["{build}/src", "{build}"] if modules or is_project else []
    if entries:
        preset.env["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(entries))


def _own_indexer(words: list[str], preset: Preset, arm: Arm) -> list[str]:
    """A program that PATH would supply to every arm is the arm's own, where the arm has one of that name."""
    name = words[0]
    if "/" in name or "{" in name:
        return words
    served = [word for command in _server_words(preset, arm) for word in command[:2]]
    if own := next((word for word in served if "/" in word and Path(word).name == name), None):
        return [own, *words[1:]]
    linked = _in_build(Path(found), arm) if (found := shutil.which(name)) else ""
    return [linked, *words[1:]] if linked.startswith("{build}") else words


def _separate_data(preset: Preset, arm: Arm) -> None:
    """An absolute path at which an index is built becomes an empty one in `{data}`."""
    served, indexed = _server_words(preset, arm), preset.index.commands
    of_server, of_index = (
        dict(each for words in step for each in _paths(words)) for step in (served, indexed)
    )
    # Each path that both steps get, and the words that say what it is.
    named = {
        path: f"{flag} {of_index.get(path, '')}"
        for path, flag in of_server.items()
        if path in of_index or not indexed
    }
    named |= {value: name for name, value in preset.env.items() if re.fullmatch(r"/[^:]+", value)}
    for number, (path, label) in enumerate(named.items()):
        exists = os.access(path, os.F_OK)
        is_index = _HOLDS_INDEX.search(label) or (
            path in of_index and (_MAY_HOLD_INDEX.search(label) or not exists)
        )
        is_ready_made = exists and not (indexed or preset.index.calls)
        if not is_index or is_ready_made or NO_INDEX.search(f"{label} {Path(path).name}"):
            continue
        own = f"{{data}}/{number}-{Path(path).name}".replace("\\", "-")
        if os.path.isdir(path):  # noqa: PTH112
            preset.index.prepare = [["mkdir", own], *preset.index.prepare]
        for words in (*served, *indexed):
            words[:] = [re.sub(rf"(?<![^=]){re.escape(path)}(?=/|$)", own, word) for word in words]
        preset.env = {name: own if value == path else value for name, value in preset.env.items()}


def _server_words(preset: Preset, arm: Arm) -> list[list[str]]:
    is_installed = arm.version or not (arm.command or preset.program)
    recipe = preset.build if arm.checkout else preset.install if is_installed else None
    return [recipe.program if recipe else arm.command or preset.program or [], preset.serve.command]


def _paths(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each absolute path among the arguments, and the flag that it follows."""
    for before, word in pairwise(words):
        flag, _, path = word.rpartition("=")
        if path.startswith("/"):
            yield path.rstrip("/"), flag or (before if before.startswith("-") else "")


def _in_build(path: Path, arm: Arm) -> str:
    return Locator(path, arm.checkout).path(str(path.resolve()), is_code=True)
