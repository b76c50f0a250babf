"""The part of a checkout's build that installs its dependencies, which builds with the same ones share.

It runs in a folder that holds only the files that list them, so what is shared has none of a server's code.
"""

import json
import os
import re
import shutil
from pathlib import Path, PurePath
from typing import NamedTuple

from benchlib.study.presets import Recipe

_NPM_FILES = ("package.json", "package-lock.json", "npm-shrinkwrap.json", ".npmrc")
# npm runs these of the project's own scripts as it installs.
_NPM_HOOKS = re.compile(r"(pre|post)?(install|prepare|dependencies)|prepublish")
_UV_FILES = ("pyproject.toml", "uv.toml", ".python-version")
_PROJECT = re.compile(r"(?:\{build\}|\.)(?:\[(?P<extras>.+)\])?")


class Dependencies(NamedTuple):
    files: list[Path]
    commands: list[list[str]]
    # What is left of the recipe.
    rest: list[list[str]]


def dependencies_of(recipe: Recipe, source: Path) -> Dependencies | None:
    """None unless the recipe begins with `npm ci`, or with `uv venv` and `uv pip install` of the project."""
    commands = recipe.commands
    if commands and _is_npm_install(commands[0]) and _installs_only_packages(source):
        return Dependencies(_present(source, _NPM_FILES), commands[:1], commands[1:])
    if len(commands) > 1 and _is_uv(commands[0], "venv") and _is_uv(commands[1], "pip", "install"):
        install = [part for word in commands[1] for part in _without_project(word)]
        return Dependencies(
            _present(source, _UV_FILES), [[*commands[0], "--relocatable"], install], commands[1:]
        )
    return None


def copy_installed(installed: Path, build: Path) -> None:
    """Copies the folders that the commands made. The build may then change its own as it likes."""
    for folder in filter(Path.is_dir, installed.iterdir()):
        shutil.copytree(folder, build / folder.name, symlinks=True, copy_function=_link_or_copy)


def _link_or_copy(source: str, destination: str) -> None:
    # uv has already linked most files to its cache, as it would in every build.
    copy = os.link if Path(source).stat().st_nlink > 1 else shutil.copy2
    copy(source, destination)


def _is_npm_install(words: list[str]) -> bool:
    return words[:2] in (["npm", "ci"], ["npm", "install"]) and all(word[:2] == "--" for word in words[2:])


def _installs_only_packages(source: Path) -> bool:
    """Whether npm would neither run the project's own code nor link to it."""
    try:
        text = (source / "package.json").read_text(encoding="utf-8-sig")
        hooks = [name for name in json.loads(text).get("scripts", {}) if _NPM_HOOKS.fullmatch(name)]
    except (OSError, ValueError, AttributeError, TypeError):
        return False
    has_own_packages = re.search(r'"workspaces"|"(file|link):', text)
    return not (hooks or has_own_packages or _present(source, ("binding.gyp", "node_modules")))


def _is_uv(words: list[str], *verbs: str) -> bool:
    return PurePath(words[0]).name in ("uv", "{uv}") and tuple(words[1 : 1 + len(verbs)]) == verbs


def _without_project(word: str) -> list[str]:
    if word in ("-e", "--editable"):
        return []
    if found := _PROJECT.fullmatch(word):
        extras = found["extras"].split(",") if found["extras"] else []
        return ["--requirements=pyproject.toml", *(f"--extra={extra.strip()}" for extra in extras)]
    return [word]


def _present(source: Path, names: tuple[str, ...]) -> list[Path]:
    return [source / name for name in names if (source / name).exists()]
