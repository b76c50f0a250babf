"""Trying a server on a tree without running a study: its tools, one call, and a draft preset."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from benchlib.running.discovery import Tried, complete_preset, trial_names, try_call
from benchlib.running.opening import opened
from benchlib.running.pins import pin_target
from benchlib.running.plan import make_plan
from benchlib.servers.tool_choice import signature, tool_named, with_root
from benchlib.servers.tool_safety import Tool, may_repeat, only_looks_up
from benchlib.servers.workspace import prepare, release
from benchlib.study.call_lines import call_line, parse_call
from benchlib.study.presets import Preset
from benchlib.study.questions import ToolCall
from benchlib.study.records import IndexRecord
from benchlib.study.run_folder import Run
from benchlib.study.sources import anchored, parse_source
from benchlib.system.errors import BenchlibError
from benchlib.system.files import user_path, write_atomically
from benchlib.system.withholding import with_ordinary_values
from benchlib.trees.pinned import pinned_tree

_CHARS_PER_TOKEN = 4
_MOST_SHOWN = 12


def try_server(
    repo: str, arm: dict[str, Any], question: str | None, call: str | None, save: Path | None
) -> None:
    """Prints as it goes, so that the tools are on the screen even if no call succeeds."""
    if save and user_path(save).exists():
        raise BenchlibError(f"{save} exists; choose a new file for the draft")
    try:
        own_call = ToolCall(**parse_call(call)) if call else None
    except ValueError as error:
        raise BenchlibError(f"--call: {error}") from None
    source = anchored(repo, Path.cwd())
    target = parse_source(source).name
    targets = {target: {"source": source, "questions": [{"id": "trial", "text": "A trial question"}]}}
    plan = make_plan({"name": "tools", "arms": {"server": arm}, "targets": targets}, index_only=True)
    with tempfile.TemporaryDirectory() as folder, opened(plan, Path(folder)) as run:
        try:
            _try(run, target, question, own_call)
        finally:
            release(run, target)
        if save:
            write_atomically(user_path(save), _draft(run))
            print(f"\nSaved a draft preset. Use it with --server {save}")


def _try(run: Run, target: str, question: str | None, call: ToolCall | None) -> None:
    print(f"Preparing the server on a copy of {target}", file=sys.stderr)
    pin_target(run, target)
    server, index = prepare(run, target, "server").server, run.find(IndexRecord, target, "server")
    assert server and index
    print(
        "\n".join(_tool_table(index.tools, index.instructions or "", server.preset)), end="\n\n", flush=True
    )
    if call:
        listed = [tool["name"] for tool in index.tools]
        call = with_root(call, tool_named(call.tool, index.tools)) if call.tool in listed else call
    elif server.preset.choose_query or server.preset.query is None:
        complete_preset(run, target, "server", print)
        server.preset.choose_query = False
    source, call = pinned_tree(run, target), call or server.preset.query
    assert call
    once = not may_repeat(call.tool, server.preset, index)
    with server.connect() as connection:
        tried = try_call(server, connection, call, source, question or trial_names(source)[0], once)
    print("\n".join(_what_was_read(tried)))
    if not tried.is_answered:
        raise BenchlibError(f"nothing could be read from the response. Likely cause: {tried.likely_cause()}")


def _tool_table(tools: list[Tool], instructions: str, preset: Preset) -> Iterator[str]:
    sent = [{key: tool.get(key) for key in ("name", "description", "inputSchema")} for tool in tools]
    tokens = [len(json.dumps(tool, separators=(",", ":"))) // _CHARS_PER_TOKEN for tool in sent]
    yield "Tokens  Tool"
    for tool, cost in zip(tools, tokens, strict=True):
        yield f"{cost:>6,}  {signature(tool)}{'' if only_looks_up(tool, preset) else '  [may write]'}"
    if instructions:
        tokens.append(len(instructions) // _CHARS_PER_TOKEN)
        yield f"{tokens[-1]:>6,}  the server's instructions"
    yield f"{sum(tokens):>6,}  in all, in every request (estimated at {_CHARS_PER_TOKEN} characters a token)"


def _what_was_read(tried: Tried) -> Iterator[str]:
    result, reading = tried.result, tried.reading
    kind = "An error" if result.is_error else "A response"
    yield f"Call: {call_line(tried.call)}"
    yield f"{kind} of {len(result.text):,} characters, in {result.seconds:.2f} s:\n{tried.excerpt()}\n"
    yield f"Read from it ({tried.summary()}):"
    groups = {
        "source": [f"{span.path}:{span.first}-{span.last}" for span in reading.spans],
        "place": [f"{place.path}{f':{place.line}' if place.line else ''}" for place in reading.places],
        "wrong": [f"{wrong.path}:{wrong.line} ({wrong.kind})" for wrong in reading.wrong],
    }
    for label, items in groups.items():
        yield from (f"  {label:<7}{item}" for item in items[:_MOST_SHOWN])
        if len(items) > _MOST_SHOWN:
            yield f"  {label:<7}... and {len(items) - _MOST_SHOWN} more"


def _draft(run: Run) -> str:
    preset, arm = run.manifest.presets["server"].model_copy(deep=True), run.study.arms["server"]
    if arm.version and preset.install:
        preset.install.version, preset.install.package, preset.tested = arm.version, None, [arm.version]
    elif arm.command:
        preset.program = arm.command
    heading = "# A draft from `benchlib tools`. Every key is described in docs/reference/preset.md.\n"
    return heading + with_ordinary_values(tomli_w.dumps(preset.model_dump(exclude_defaults=True)))
