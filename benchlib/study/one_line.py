"""A server that is given in one line: a command, a URL or an entry of an `mcpServers` file."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from benchlib.study import mcp_config, resources
from benchlib.study.errors import BenchlibError, suggest
from benchlib.study.files import is_file, user_path
from benchlib.study.launchers import launched
from benchlib.study.presets import Preset, Recipe, Serve
from benchlib.study.schema import Arm
from benchlib.study.settings import validate

_SHELL_WORDS = {"&&", "||", "|", ";", ">", "<", "2>", "2>&1", "&"}
_INTERPRETER = re.compile(r"python[\d.]*|node|bun|bunx|deno|npx|uvx?|run|env|(ba)?sh|ruby|java|go|tsx|pipx")
# What a checkout's own tools leave in it, and a copy of it does not have.
_ENVIRONMENTS = {".venv", "venv", "node_modules"}


@dataclass(frozen=True)
class OneLine:
    name: str
    # Where its relative paths start from.
    folder: Path
    words: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)


def each_server(server: str, folder: Path) -> list[str]:
    """For an `mcpServers` file, `FILE#NAME` for each of its servers. Anything else is one server."""
    if not (config := _config(server, folder)):
        return [server]
    path, name = config
    return [f"{path}#{each}" for each in ([name] if name else mcp_config.server_names(path))]


def read_one_line(server: str, folder: Path) -> OneLine | None:
    """None if `server` is a preset's name or file."""
    if re.match(r"https?://", server.strip()):
        return OneLine(_name(urlsplit(server.strip()).hostname or ""), folder, url=server.strip())
    if config := _config(server, folder):
        return _configured(*config)
    if _is_preset(server, folder):
        return None
    words = [str(folder / server)] if is_file(folder / server) else split_command(server)
    env = {}
    while len(words) > 1 and (assignment := re.fullmatch(r"(\w+)=(.*)", words[0], re.DOTALL)):
        env[assignment[1]], words = assignment[2], words[1:]
    return OneLine(_command_name(words), folder, words, env)


def split_command(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise BenchlibError(f"the command has a stray quote or backslash ({error})") from None
    if not words:
        raise BenchlibError("the command is empty")
    if operator := next((word for word in words if word in _SHELL_WORDS), None):
        raise BenchlibError(f"no shell runs the command, so it cannot use {operator}; write sh -c '...'")
    return words


def preset_of(line: OneLine, arm: Arm, sources: Sequence[str]) -> Preset:
    """`sources` are the targets' folders. A path to one of them comes to mean the server's copy of it."""
    locate = _locator(line.folder, arm.checkout, sources)
    env = {name: locate(value) for name, value in line.env.items()}
    preset = validate(Preset, {"name": _name(line.name), "env": env, "choose_query": True}, None)
    if line.url:
        preset.serve = validate(Serve, {"url": line.url, "headers": line.headers}, None)
        return preset
    words, launch = line.words, launched(line.words)
    if launch and os.access(local := line.folder / "node_modules/.bin" / launch.name, os.X_OK):
        # Like npx, prefer the project's own copy of a package that is named with no version.
        words = [str(local), *launch.arguments] if launch.name in words else words
    words = [locate(word) for word in words]
    if arm.checkout:
        if not any("{build}" in word for word in words):
            raise BenchlibError(
                f"the command names no file of the checkout {arm.checkout}, so every ref would run the "
                "same program; write {build} for the checkout's copy, as in `node {build}/dist/cli.js`"
            )
        preset.build = Recipe(program=words)
        if any(is_file(Path(arm.checkout, name)) for name in ("pyproject.toml", "setup.py")):
            # After `pip install -e .`, every ref would otherwise import the working tree's package.
            preset.env.setdefault("PYTHONPATH", os.pathsep.join(["{build}/src", "{build}"]))
    elif launch := launched(words):
        preset.install = launch.install
        preset.serve = Serve(command=["{program}", *launch.arguments])
    else:
        preset.program = words
    return preset


def step_command(
    words: list[str], preset: Preset, arm: Arm, folder: Path, sources: Sequence[str]
) -> list[str]:
    """An index command that was typed beside the server. It must use the same build and the same copy."""
    words = list(map(_locator(folder, arm.checkout, sources), words))
    launch = launched(words)
    if launch and preset.install and launch.install.commands[0] == preset.install.commands[0]:
        is_same_program = launch.install.program == preset.install.program
        is_npm = launch.install.commands[0][0] == "npm"
        beside = (
            f"{{build}}/{'node_modules/.bin' if is_npm else 'bin'}/{Path(launch.install.program[0]).name}"
        )
        return ["{program}" if is_same_program else beside, *launch.arguments]
    return words


def _config(server: str, folder: Path) -> tuple[Path, str] | None:
    found = re.fullmatch(rf"(.+?(?i:{'|'.join(map(re.escape, mcp_config.SUFFIXES))}))(?:#(.+))?", server)
    if not found:
        return None
    path = folder / user_path(found[1])
    if is_file(path):
        return path.resolve(), found[2] or ""
    if " " in found[1]:
        # A command whose last word is a file, as in `acme --config acme.json`.
        return None
    raise BenchlibError(f"{path}: no such file")


def _configured(path: Path, name: str) -> OneLine:
    names = mcp_config.server_names(path)
    if not name and len(names) > 1:
        raise BenchlibError(f"{path} lists {', '.join(names)}; choose one, as in {path.name}#{names[0]}")
    if name and name not in names:
        raise BenchlibError(f'{path} has no server "{name}"; {suggest(name, names)}')
    name = name or names[0]
    entry, folder = mcp_config.read_server(path, name), mcp_config.project_of(path)
    if entry.url:
        return OneLine(name, folder, url=entry.url, headers=entry.headers)
    command = entry.command or ""
    # Cursor allows a whole command line here.
    is_line = " " in command and not entry.args and not is_file(folder / command)
    words = split_command(command) if is_line else [command, *entry.args]
    # A server that lives in the project is run from there: the tree may be another project's.
    beside = [word.replace("{tree}", str(folder)) for word in words]
    words = [real if is_file(real) else word for word, real in zip(words, beside, strict=True)]
    start = folder / user_path(entry.cwd.replace("{tree}", str(folder))) if entry.cwd else folder
    return OneLine(name, start, words, entry.env)


def _is_preset(server: str, folder: Path) -> bool:
    path = folder / user_path(server)
    if server.endswith(".toml") and " -" not in server:
        return True
    if is_file(path):
        return not os.access(path, os.X_OK)
    if server in resources.available("servers", near=folder):
        return True
    # One unknown word is more likely a misspelt preset than a missing program.
    return bool(re.fullmatch(r"[\w.@+-]+", server)) and not shutil.which(server)


def _locator(folder: Path, checkout: str | None, sources: Sequence[str]) -> Callable[[str], str]:
    """A server starts in its copy of the tree, so a word that is a path has to be made to point right."""

    def locate(word: str) -> str:
        flag, text = found.groups() if (found := re.fullmatch(r"(--?[\w-]+=)(.*)", word)) else ("", word)
        if text == "." or text.startswith("-") or not re.search(r"[./]", text):
            return word
        starts = [folder, *([Path(checkout)] if checkout else [])]
        paths = (Path(os.path.abspath(start / user_path(text))) for start in starts)  # noqa: PTH100
        if (path := next((path for path in paths if os.path.exists(path)), None)) is None:  # noqa: PTH110
            return word
        # Only folders are resolved: a virtual environment's Python is a link that must not be followed.
        real = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        roots = [(source, "{tree}") for source in sources if path.is_dir()]
        roots += [(checkout, "{build}")] if checkout else []
        inside = [(real.relative_to(root), name) for root, name in roots if real.is_relative_to(root)]
        relative, name = min(inside, key=lambda pair: len(pair[0].parts), default=(Path(), ""))
        return flag + str(name / relative if name and _ENVIRONMENTS.isdisjoint(relative.parts) else path)

    return locate


def _command_name(words: list[str]) -> str:
    if launch := launched(words):
        return _name(launch.name)
    names = (Path(word).name for word in words if not word.startswith("-"))
    name = next((name for name in names if not _INTERPRETER.fullmatch(name)), "")
    return _name(re.sub(r"\.(py|[cm]?[jt]s|sh|rb|jar)$", "", name))


def _name(text: str) -> str:
    return "-".join(re.findall(r"[A-Za-z0-9]+(?:_[A-Za-z0-9]+)*", text[:60])) or "server"
