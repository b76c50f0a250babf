"""Building one cold index, and measuring it."""

import re
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

from benchlib.servers.process_use import Usage
from benchlib.servers.server import Server
from benchlib.servers.tool_choice import tool_named, with_root
from benchlib.study.presets import Preset
from benchlib.study.questions import ToolCall
from benchlib.study.records import IndexRecord
from benchlib.system.cache import machine_lock
from benchlib.system.environment import scrub
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.execute import last_lines, watching

if TYPE_CHECKING:
    from benchlib.servers.connection import Connection

_MAX_OUTPUT_CHARS = 1_000_000


def build_index(server: Server, arm: str, is_timed: bool = True) -> IndexRecord:
    """Indexes the server's tree, then connects once, so that a server that cannot start is known now."""
    index, what = server.preset.index, f"indexing {server.target} for arm {arm}"
    record = IndexRecord(target=server.target, arm=arm)
    indexing, serving = (
        Usage(server.tree, server.build.folder, [server.state, server.short]) for _ in range(2)
    )
    launch = server.launch()
    serving.note_command(launch.command, launch.env, launch.cwd)
    for words in index.prepare:
        server.run(words, what)
    if index.commands or index.calls:
        # One at a time, so that timings compare.
        with machine_lock("index") if is_timed else nullcontext():
            _index(server, record, what, indexing, serving)
    # Later, a file that a server writes is more likely a record of its calls than an index.
    written = indexing.written_outside() | serving.written_outside()
    _check(server, record.output, what)
    if isinstance(index.stats, list):
        record.output += "\n" + server.run(index.stats, what).stdout
    with server.connect(warm=False) as connection:
        record.tools, record.instructions = connection.tools, connection.instructions
        record.server_name, record.server_version = connection.server_name, connection.server_version
        _check_warming(server, connection)
        if isinstance(index.stats, ToolCall):
            record.output += "\n" + connection.call(index.stats.tool, server.fill(index.stats)).content
        serving.look(connection.children.refresh())
    written |= serving.written_outside(folders_only=True)
    record.server_code, record.indexer_code, record.written_outside = (
        sorted(map(scrub, paths)) for paths in (serving.code, indexing.code, written)
    )
    _check(server, record.output, what)
    record.nodes, record.edges = _count(index.nodes, record.output), _count(index.edges, record.output)
    record.output = scrub(record.output.strip())[-_MAX_OUTPUT_CHARS:]
    return record


def index_warnings(preset: Preset, version: str | None, index: IndexRecord) -> Iterator[str]:
    """`version` is the installed one. For any other build, the server's own word is all that there is."""
    if index.nodes == 0:
        yield f"arm {index.arm}'s index of {index.target} is empty: {preset.name} reports 0 nodes"
    version = version or index.server_version
    if preset.tested and version and version.split()[0].removeprefix("v") not in preset.tested:
        yield (
            f"arm {index.arm} has {preset.name} {version}, and its preset was tested with "
            f"{', '.join(preset.tested)}; check that its responses are read correctly"
        )


def _index(server: Server, record: IndexRecord, what: str, indexing: Usage, serving: Usage) -> None:
    index = server.preset.index
    seconds, peaks = 0.0, []
    for words in index.commands:
        finished = server.run(words, what, indexing)
        seconds += finished.seconds
        peaks.append(finished.peak_memory_bytes)
        record.output = f"{finished.stderr}\n{finished.stdout}"
    if index.calls:
        with (
            server.connect(warm=False) as connection,
            watching(connection.children, look=serving.look) as watch,
        ):
            for call in index.calls:
                if server.preset.choose_query and call.tool not in server.preset.serve.hidden_tools:
                    call.arguments = with_root(call, tool_named(call.tool, connection.tools)).arguments
                result = server.set_up_with(connection, call, index.timeout_s)
                if result.is_error:
                    raise BenchlibError(f"{what} failed: {call.tool} gave an error{last_lines(result.text)}")
                seconds += result.seconds
                record.output = result.content
        peaks.append(watch.peak_memory_bytes)
    record.index_ms = seconds * 1000
    record.peak_memory_bytes = max(filter(None, peaks), default=None)


def _check(server: Server, output: str, what: str) -> None:
    failed = server.preset.index.failed
    if found := failed and re.search(failed, output):
        said = scrub(found[0])[:200]
        raise BenchlibError(
            f"{what} failed: its report matches the preset's `failed` ({said}){last_lines(output)}"
        )


def _check_warming(server: Server, connection: "Connection") -> None:
    """Refuses a misspelt warming call, which would leave the server cold in every trial."""
    listed = [tool["name"] for tool in connection.tools]
    for call in server.preset.serve.warm:
        if (call.keep or call.tool not in listed) and server.set_up_with(connection, call).is_error:
            raise BenchlibError(
                f"the preset warms with {call.tool}, which {server.name} does not list; "
                f"{suggest(call.tool, listed)}"
            )


def _count(pattern: str | None, output: str) -> int | None:
    """The number in the last match, since the statistics follow the indexer's own output."""
    found = re.findall(pattern, output) if pattern else []
    digits = re.sub(r"\D", "", found[-1]) if found else ""
    return int(digits) if digits else None
