"""A server that is given in one line: a command, a URL or an entry of an agent's settings."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from benchlib.study.mcp_config import Entry, entries_named, read_server
from benchlib.study.own_code import INTERPRETER, SCRIPT, Locator, is_input, module_flag
from benchlib.study.presets import Install, Preset, Recipe, Serve
from benchlib.study.schema import Arm
from benchlib.study.settings import validate
from benchlib.study.sources import PACKAGES
from benchlib.system import resources
from benchlib.system.errors import BenchlibError
from benchlib.system.files import is_file, user_path
from benchlib.system.withholding import CODE_PATHS, withheld, withheld_command

_PYPI_PACKAGE = re.compile(r"(?P<name>\w[\w.-]*)(?P<extras>\[[\w,. -]*\])?(?P<version>(@|[<>=~!])[^/]*)?")
_GIT_PACKAGE = re.compile(r"git\+(?P<url>\w+://([^/@]+@)?[^@#]+)(@(?P<ref>[^#]+))?(?P<fragment>#.*)?")
_NPX_SWITCHES = ("-y", "--yes", "-q", "--quiet", "-s", "--silent", "--prefer-offline", "--prefer-online")
_UVX_SWITCHES = ("-q", "--quiet", "--isolated", "--refresh", "--no-cache")
# `uv tool install` takes these just as uvx does.
_UVX_OPTIONS = ("--with", "-w", "--python", "-p", "--index", "--default-index", "--index-url", "--prerelease")
# Links the program that npx would run: the one asked for, or else the package's only one.
_LINK_PROGRAM = (
    "const fs = require('fs'), [name, wanted] = process.argv.slice(1);"
    "const bin = JSON.parse(fs.readFileSync('node_modules/' + name + '/package.json')).bin || [];"
    "const isWanted = typeof bin == 'string' || wanted in bin || !Object.keys(bin).length;"
    "fs.mkdirSync('bin');"
    "fs.symlinkSync('../node_modules/.bin/' + (isWanted ? wanted : Object.keys(bin)[0]), 'bin/' + wanted)"
)


@dataclass(frozen=True)
class Launched:
    name: str
    install: Install
    # The words that the launcher would pass on to the program.
    arguments: list[str]


def launched(words: list[str]) -> Launched | None:
    """None for any other command, and for a launcher's rarer forms, which are run as they are written."""
    program = PurePath(words[0]).name
    if program == "npx":
        return _npx(words[1:])
    if program == "uvx" or [program, *words[1:3]] == ["uv", "tool", "run"]:
        return _uvx(words[1 if program == "uvx" else 3 :])
    return None


def _npx(words: list[str]) -> Launched | None:
    options, rest = _options(words, _NPX_SWITCHES, ("-p", "--package"))
    found = PACKAGES["npm"].fullmatch(options[0][1] if options else rest[0]) if rest else None
    if not found or len(options) > 1 or rest[0].startswith("-"):
        return None
    name = found["name"]
    program = rest[0] if options else name.rpartition("/")[2]
    commands = [
        ["npm", "install", "--prefix", "{build}", "--no-audit", "--no-fund", f"{name}@{{version}}"],
        ["node", "-e", _LINK_PROGRAM, name, program],
    ]
    install = Install(
        commands=commands,
        program=[f"{{build}}/bin/{program}"],
        package=f"npm:{found[0]}",
        versions=["npm", "view", name, "versions", "--json"],
    )
    # Many packages are called @vendor/mcp.
    is_generic = program in ("mcp", "cli", "server", "mcp-server")
    return Launched(name if is_generic else program, install, rest[1:])


def _uvx(words: list[str]) -> Launched | None:
    options, rest = _options(words, _UVX_SWITCHES, (*_UVX_OPTIONS, "--from"))
    if not rest or not (command := _PYPI_PACKAGE.fullmatch(rest[0])):
        return None
    source = dict(options).get("--from", rest[0])
    if found := _GIT_PACKAGE.fullmatch(source):
        package = f"{found['url']}#{found['ref'] or 'HEAD'}"
        requirement = f"git+{found['url']}@{{version}}{found['fragment'] or ''}"
    elif found := _PYPI_PACKAGE.fullmatch(source):
        version = (found["version"] or "").removesuffix("@latest").replace("@", "==")
        package = f"pypi:{found['name']}{version}"
        requirement = f"{found['name']}{found['extras'] or ''}=={{version}}"
    else:
        return None
    passed_on = [word for option in options if option[0] != "--from" for word in option]
    folders = ["env", "UV_TOOL_DIR={build}/tools", "UV_TOOL_BIN_DIR={build}/bin"]
    install = Install(
        commands=[[*folders, "{uv}", "tool", "install", "--compile-bytecode", *passed_on, requirement]],
        program=[f"{{build}}/bin/{command['name']}"],
        package=package,
    )
    return Launched(command["name"], install, rest[1:])


def _options(
    words: list[str], ignored: tuple[str, ...], with_value: tuple[str, ...]
) -> tuple[list[tuple[str, str]], list[str]]:
    """The launcher's leading options that have a value, and the words after all that it knows."""
    options, rest = [], list(words)
    while rest and (flag := rest[0].partition("=")[0]) in (*ignored, *with_value, "--"):
        _, equals, value = rest.pop(0).partition("=")
        if flag in with_value and (equals or rest):
            options.append((flag, value if equals else rest.pop(0)))
    return options, rest


_SHELL_WORDS = {"&&", "||", "|", ";", ">", "<", "2>", "2>&1", "&"}
_PROJECT_FILES = ("pyproject.toml", "setup.py", "package.json", "go.mod", "Cargo.toml")


@dataclass(frozen=True)
class OneLine:
    """Its values are already withheld."""

    name: str
    # Where its relative paths start from.
    folder: Path
    words: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    # Whether the server starts in `folder`, or its copy, and not at the top of the tree.
    has_cwd: bool = False


def each_server(server: str, folder: Path) -> list[str]:
    """For a settings file, `FILE#NAME` for each of its servers. Anything else is one server."""
    listed = entries_named(server, folder)
    return [f"{listed[0]}#{entry.name}" for entry in listed[1]] if listed else [server]


def read_one_line(server: str, folder: Path) -> OneLine | None:
    """None if `server` is a preset's name or file."""
    if _is_url(server):
        url = withheld(server.strip())
        return OneLine(_name(urlsplit(url).hostname or ""), folder, url=url)
    if listed := entries_named(server, folder):
        path, (entry, *others) = listed
        if others:
            names = ", ".join(each.name for each in listed[1])
            raise BenchlibError(f"{path} lists {names}; choose one, as in {path.name}#{entry.name}")
        return _configured(path, entry)
    if _is_preset(server, folder):
        return None
    env, words = _parts([str(folder / server)] if is_file(folder / server) else split_command(server))
    return OneLine(_command_name(words), folder, words, env)


def withheld_server(server: str, folder: Path) -> str:
    """`server` as a run may store it."""
    if _is_url(server):
        return withheld(server.strip())
    names_a_file = entries_named(server, folder) or is_file(folder / server)
    if names_a_file or not (line := read_one_line(server, folder)):
        return server
    words = [*(f"{name}={value}" for name, value in line.env.items()), *line.words]
    return server if words == split_command(server) else shlex.join(words)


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
    locator = Locator(line.folder, arm.checkout, sources)
    env = {name: locator.path(value, name, is_code=name in CODE_PATHS) for name, value in line.env.items()}
    preset = validate(Preset, {"name": _name(line.name), "env": env, "choose_query": True}, None)
    if line.url:
        preset.serve = validate(Serve, {"url": line.url, "headers": line.headers}, None)
        return preset
    words, launch = line.words, launched(line.words)
    if launch and os.access(local := line.folder / "node_modules/.bin" / launch.name, os.X_OK):
        # Like npx, prefer the project's own copy of a package that is named with no version.
        words = [str(local), *launch.arguments] if launch.name in words else words
    words = locator.command(words)
    if line.has_cwd:
        # A server's own project can be large, so it is not copied.
        is_project = any(is_file(line.folder / name) for name in _PROJECT_FILES)
        preset.serve.cwd = locator.path("./", is_code=is_project)
    if arm.checkout:
        if module_flag(words) is None and not any("{build}" in word for word in [*words, preset.serve.cwd]):
            raise BenchlibError(
                f"the command names no file of the checkout {arm.checkout}, so every ref would run the "
                "same program; write {build} for the checkout's copy, as in `node {build}/dist/cli.js`"
            )
        preset.build = Recipe(program=words)
    elif launch := launched(words):
        preset.install = launch.install
        preset.serve.command = ["{program}", *launch.arguments]
    else:
        preset.program = words
    return preset


def step_command(
    words: list[str], preset: Preset, arm: Arm, folder: Path, sources: Sequence[str]
) -> list[str]:
    """An index command that was typed beside the server. It must use the same build and the same copy."""
    words = Locator(folder, arm.checkout, sources).command(words)
    launch = launched(words)
    if launch and preset.install and launch.install.commands[0] == preset.install.commands[0]:
        is_same_program = launch.install.program == preset.install.program
        is_npm = launch.install.commands[0][0] == "npm"
        beside = (
            f"{{build}}/{'node_modules/.bin' if is_npm else 'bin'}/{Path(launch.install.program[0]).name}"
        )
        return ["{program}" if is_same_program else beside, *launch.arguments]
    return words


def _parts(words: list[str], *, all_values: bool = False) -> tuple[dict[str, str], list[str]]:
    """The variables that a command sets and its words, both with their values withheld."""
    env = {}
    words = words[1:] if len(words) > 2 and Path(words[0]).name == "env" and words[1][:1] != "-" else words
    while len(words) > 1 and (assignment := re.fullmatch(r"(\w+)=(.*)", words[0], re.DOTALL)):
        env[assignment[1]], words = withheld(assignment[2], assignment[1], all_values=all_values), words[1:]
    # A launcher's own words name a package, and only a URL among them can hold a secret.
    own = len(words) - len(launch.arguments) if (launch := launched(words)) else 1
    start = [withheld(word) if "://" in word else word for word in words[:own]]
    return env, start + withheld_command(words[own - 1 :], all_values=all_values)[1:]


def _configured(path: Path, entry: Entry) -> OneLine:
    server, project = read_server(path, entry), entry.project
    env, headers = (
        {name: withheld(value, name, all_values=True) for name, value in table.items()}
        for table in (server.env, server.headers)
    )
    if server.url:
        return OneLine(entry.name, project, url=withheld(server.url, all_values=True), headers=headers)
    command = server.command
    if isinstance(command, str):
        # Cursor allows a whole command line here.
        is_line = " " in command and not server.args and not is_file(project / command)
        command = split_command(command) if is_line else [command]
    words = [*command, *server.args]
    start = project / user_path(os.path.expandvars((server.cwd or ".").replace("{tree}", str(project))))
    if server.cwd and not start.is_dir():
        raise BenchlibError(f'{path}: server "{entry.name}": its cwd, {start}, is no folder')
    for place, word in enumerate(words):
        # A server's code and settings are taken from the project: the tree may be another project's.
        flag, found, rest = word.partition("{tree}/")
        if found and is_input(project / rest, flag or words[place - 1]):
            words[place] = f"{flag}./{os.path.relpath(project / rest, start)}"
    assigned, words = _parts(words, all_values=True)
    return OneLine(entry.name, start, words, env | assigned, has_cwd=start != project)


def _is_url(server: str) -> bool:
    return bool(re.match(r"https?://", server.strip()))


def _is_preset(server: str, folder: Path) -> bool:
    path = folder / user_path(server)
    if server.endswith(".toml") and (is_file(path) or " " not in server):
        return True
    if is_file(path):
        return not os.access(path, os.X_OK)
    if server in resources.available("servers", near=folder):
        return True
    # One unknown word is more likely a misspelt preset than a missing program.
    return bool(re.fullmatch(r"[\w.@+-]+", server)) and not shutil.which(server)


def _command_name(words: list[str]) -> str:
    if launch := launched(words):
        return _name(launch.name)
    names = (Path(word).name for word in words if not re.search(r"^-|=|\$\{", word))
    name = next((name for name in names if not INTERPRETER.fullmatch(name)), "")
    return _name(SCRIPT.sub("", name))


def _name(text: str) -> str:
    return "-".join(re.findall(r"[A-Za-z0-9]+(?:_[A-Za-z0-9]+)*", text[:60])) or "server"
