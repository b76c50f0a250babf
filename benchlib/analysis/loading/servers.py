"""The `servers` frame's rows: which servers a session had, and the size of their definitions."""

from typing import Any

from benchlib.analysis.breaches import servers_of
from benchlib.parsers.transcripts.events import INSTRUCTIONS
from benchlib.parsers.transcripts.timeline import Timeline


def server_rows(trial: str, timeline: Timeline, given: dict[str, int | None]) -> list[dict[str, Any]]:
    """`given` has the server that a run gave the trial, with the size of its definitions."""
    logged: dict[str, dict[str, int]] = {}
    for log in timeline.logs:
        for server, sizes in log.definitions.items():
            logged.setdefault(server, {}).update(sizes)
    chars = dict.fromkeys([*sorted(servers_of(timeline)), *logged], None) | given
    chars |= {server: sum(sizes.values()) for server, sizes in logged.items() if set(sizes) != {INSTRUCTIONS}}
    listed = bool(given) or any(log.lists_servers or log.servers for log in timeline.logs)
    return [
        {"trial": trial, "server": server, "listed": listed, "definition_chars": size}
        for server, size in chars.items()
    ]
