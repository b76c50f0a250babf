"""Reading a preset's file, with the preset that it extends and its lock files."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchlib.study.own_code import anchored_command
from benchlib.study.presets import Preset
from benchlib.study.probe_rules import PROBE_VALUES, placeholders
from benchlib.study.questions import ToolCall
from benchlib.study.settings import located, map_strings, read_toml, validate, where
from benchlib.system import resources
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.files import read_text
from benchlib.system.withholding import withhold_in

_SERVER_VALUES = ("tree", "target", "home", "data", "short", "build", "version", "python", "uv")


def read_preset(name: str, near: Path | None = None) -> Preset:
    path = resources.named(name, "servers", near=near)
    preset = _read(path.resolve(), ())
    check_placeholders(preset, path)
    return preset


def check_placeholders(preset: Preset, path: Path | None = None) -> None:
    """A placeholder that nothing fills would reach the server as it is written."""

    def check(key: tuple[str, ...], used: Iterable[str], known: Iterable[str]) -> None:
        if unknown := sorted(set(used) - set(known)):
            problem = f"{{{unknown[0]}}} is no placeholder here; {suggest(unknown[0], known)}"
            raise BenchlibError(f"{where(path, key)}{'.'.join(key)}: {problem}")

    index, serve, known = preset.index, preset.serve, list(_SERVER_VALUES)
    stats = [index.stats] if isinstance(index.stats, list) else []
    commands = {
        ("program",): [preset.program or []],
        ("index",): [*index.prepare, *index.commands, *stats],
        ("serve",): [serve.command, *serve.stop, [serve.url or "", serve.cwd]],
        ("env",): [list(preset.env.values())],
    }
    for key, lines in commands.items():
        # A word with spaces is a script, whose braces are its own.
        words = [word for line in lines for word in line if " " not in word]
        check(key, placeholders(words), [*known, "program"])
    for table, calls in (("index", index.calls), ("serve", serve.warm)):
        for call in calls:
            check((table,), placeholders(call.arguments), known)
            known += call.keep
    if isinstance(index.stats, ToolCall):
        check(("index", "stats"), placeholders(index.stats.arguments), known)
    if preset.query:
        check(("query",), placeholders(preset.query.arguments), [*known, "query"])
    for table, probes in (("probe", preset.probe), ("unlisted_probe", preset.unlisted_probe)):
        for kind, probe in probes.items():
            used = placeholders([call.arguments for call in probe.calls])
            check((table, kind, "calls"), used, [*known, *PROBE_VALUES])


def _read(path: Path, extending: tuple[Path, ...]) -> Preset:
    table = read_toml(path)
    if not path.is_relative_to(resources.SHIPPED / "data"):
        withhold_in(table)
    merged: dict[str, Any] = {"name": re.sub(r"[^A-Za-z0-9]+", "-", path.stem).strip("-")}
    if isinstance(base := table.get("extend"), str):
        inherited = _read(_base_path(base, path, extending), (*extending, path))
        merged = inherited.model_dump(exclude_unset=True) | merged
    for key, value in table.items():
        # A query is one call, so it is replaced whole; any other table gains the new keys.
        is_table = key != "query" and isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if is_table else value
    # Commands are split into words first, so that a folder with a space in its name stays one word.
    preset = validate(Preset, merged, path)
    given, folder = preset.model_dump(exclude_unset=True), str(path.parent)
    preset = Preset.model_validate(map_strings(given, lambda text: text.replace("{preset_dir}", folder)))
    if preset.program:
        preset.program = anchored_command(preset.program, path.parent)
    if preset.install and preset.install.locks:
        preset.install.locks = {version: _lock(lock, path) for version, lock in preset.install.locks.items()}
    return preset


def _base_path(base: str, path: Path, extending: tuple[Path, ...]) -> Path:
    with located(path, "extend"):
        found = resources.named(base, "servers", near=path.parent).resolve()
        if found == path and (shipped := resources.SHIPPED / "data/servers" / f"{base}.toml").is_file():
            # A user's data/servers/codegraph.toml may extend the shipped preset that it replaces.
            found = shipped
        if found in (*extending, path):
            raise BenchlibError(f"extend: {base} leads back to this preset")
    return found


def _lock(lock: list[str], preset: Path) -> list[str]:
    """The run keeps the locked versions themselves, so that a worker on another machine needs no file."""
    if len(lock) != 1 or not lock[0].endswith(".txt"):
        return lock
    lines = (line.partition("#")[0].strip() for line in read_text(preset.parent / lock[0]).splitlines())
    return list(filter(None, lines))
