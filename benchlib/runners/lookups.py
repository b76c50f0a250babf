"""Making an agent's calls again after its trial, without changing an index."""

import json
from typing import Any

from benchlib.study.presets import Preset
from benchlib.study.records import IndexRecord


def lookup_tools(preset: Preset, index: IndexRecord | None) -> set[str]:
    """Those that the preset asks with, and those that the server marks as read-only."""
    tools = {call.tool for probe in preset.probe.values() for call in probe.calls}
    listed = index.tools if index else []
    tools |= {tool["name"] for tool in listed if tool.get("annotations", {}).get("readOnlyHint")}
    return tools | ({preset.query.tool} if preset.query else set())


def moved(arguments: dict[str, Any], old_tree: str | None, new_tree: str) -> dict[str, Any]:
    """A call's arguments for another copy of the tree. A path into the old one would ask another index."""
    if not old_tree:
        return arguments
    old, new = json.dumps(old_tree)[1:-1], json.dumps(new_tree)[1:-1]
    return dict(json.loads(json.dumps(arguments).replace(old, new)))
