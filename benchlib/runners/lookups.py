"""Which of a server's tools can be called again after a trial without changing its index."""

from benchlib.study.presets import Preset
from benchlib.study.records import IndexRecord


def lookup_tools(preset: Preset, index: IndexRecord | None) -> set[str]:
    """Those that the preset asks with, and those that the server marks as read-only."""
    tools = {call.tool for probe in preset.probe.values() for call in probe.calls}
    listed = index.tools if index else []
    tools |= {tool["name"] for tool in listed if tool.get("annotations", {}).get("readOnlyHint")}
    return tools | ({preset.query.tool} if preset.query else set())
