"""Making an agent's calls again after its trial, without changing an index."""

import json
from typing import Any

from benchlib.setup.tool_safety import only_looks_up
from benchlib.study.presets import Preset
from benchlib.study.records import IndexRecord


def may_repeat(tool: str, preset: Preset, index: IndexRecord | None) -> bool:
    listed = (each for each in (index.tools if index else ()) if each["name"] == tool)
    return only_looks_up(next(listed, {"name": tool}), preset)


def moved(arguments: dict[str, Any], old_tree: str | None, new_tree: str) -> dict[str, Any]:
    """A call's arguments for another copy of the tree. A path into the old one would ask another index."""
    if not old_tree:
        return arguments
    old, new = json.dumps(old_tree)[1:-1], json.dumps(new_tree)[1:-1]
    return dict(json.loads(json.dumps(arguments).replace(old, new)))
