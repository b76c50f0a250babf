"""`npx` and `uvx` commands, turned into an install that happens once and a program that starts at once."""

import re
from dataclasses import dataclass
from pathlib import PurePath

from benchlib.study.presets import Install

_NPM_PACKAGE = re.compile(r"(?P<name>(@\w[\w.-]*/)?\w[\w.-]*)(@(?P<version>[\w^~<>=*][\w.+^~<>=* -]*))?")
_PYPI_PACKAGE = re.compile(r"(?P<name>\w[\w.-]*)(?P<extras>\[[\w,. -]*\])?(?P<version>(@|[<>=~!])[^/]*)?")
_GIT_PACKAGE = re.compile(r"git\+(?P<url>\w+://([^/@]+@)?[^@#]+)(@(?P<ref>[^#]+))?(?P<fragment>#.*)?")
_NPX_SWITCHES = (
    "-y",
    "--yes",
    "-q",
    "--quiet",
    "-s",
    "--silent",
    "--prefer-offline",
    "--prefer-online",
    "--",
)
_UVX_SWITCHES = ("-q", "--quiet", "--isolated", "--refresh", "--no-cache", "--")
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
    found = _NPM_PACKAGE.fullmatch(options[0][1] if options else rest[0]) if rest else None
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
    while rest and (flag := rest[0].partition("=")[0]) in (*ignored, *with_value):
        _, equals, value = rest.pop(0).partition("=")
        if flag in with_value and (equals or rest):
            options.append((flag, value if equals else rest.pop(0)))
    return options, rest
