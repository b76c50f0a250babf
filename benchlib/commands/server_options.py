"""From `--server` and the options that go with it to the settings of arms."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchlib.study.loading import server_origin
from benchlib.study.one_line import each_server, read_one_line
from benchlib.study.settings import is_name, name_from
from benchlib.system.errors import BenchlibError

Given = Sequence[str] | None


def server_arms(
    servers: Sequence[str], query: Given = None, index: Given = None, index_call: Given = None
) -> dict[str, dict[str, Any]]:
    """An arm for each server, named after it."""
    arms: dict[str, dict[str, Any]] = {}
    for server in (each for given in dict.fromkeys(servers) for each in each_server(given, Path.cwd())):
        settings = server_origin(server)
        line = read_one_line(settings["server"], Path.cwd())
        name = line.name if line else Path(settings["server"]).name.removesuffix(".toml")
        name = f"{name}-{settings['version']}" if "version" in settings else name
        name = name if is_name(name) else name_from(name, "server")
        name = f"{name}-{len(arms) + 1}" if name.lower() in map(str.lower, arms) else name
        arms[name] = dict(settings)
    add_options(arms, query, index, index_call)
    return arms


def add_options(arms: dict[str, dict[str, Any]], query: Given, index: Given, index_call: Given) -> None:
    """An option that starts with `ARM:` is for that arm. Others are for the arms with no preset, if any."""
    without_preset = [name for name, arm in arms.items() if read_one_line(arm["server"], Path.cwd())]
    for key, values in (("query", query), ("index", index), ("index_calls", index_call)):
        for value in values or ():
            named = re.fullmatch(r"([^\s:]+):\s*(.+)", value, re.DOTALL)
            chosen, text = ([named[1]], named[2]) if named and named[1] in arms else (None, value)
            for name in chosen or without_preset or arms:
                arms[name][key] = text if key == "query" else [*arms[name].get(key, []), text]


def one_server(
    server: str, query: Given = None, index: Given = None, index_call: Given = None
) -> dict[str, Any]:
    arms = server_arms([server], query, index, index_call)
    if len(arms) > 1:
        raise BenchlibError(
            f"{server} lists {', '.join(arms)}; choose one, as in {server}#{next(iter(arms))}"
        )
    return next(iter(arms.values()))
