"""What a build no longer offers: a tool, its description, or a way to call it."""

from collections.abc import Iterator
from typing import Any

from benchlib.gating.checks.arms import ArmPair, Finding
from benchlib.gating.rules import Ruling
from benchlib.servers.tool_choice import options_of, properties, required
from benchlib.servers.tool_safety import Tool


def tools_are_offered(pair: ArmPair) -> Ruling | None:
    """A server may still answer a tool that it does not list. Replay would get answers, and agents none."""
    indexes = pair.indexes()
    if not any(old.tools for old, _ in indexes):
        return None
    old_preset, new_preset = pair.preset(pair.baseline), pair.preset(pair.arm)
    # A study that asks the arms through different tools, or hides one, knows of the change.
    known = set(new_preset.serve.hidden_tools if new_preset else ())
    if old_preset and new_preset and old_preset.query and new_preset.query:
        is_renamed = old_preset.name != new_preset.name and old_preset.query.tool != new_preset.query.tool
        known |= {old_preset.query.tool} if is_renamed else set()
    findings = []
    for old, new in indexes:
        listed = {tool["name"]: tool for tool in new.tools}
        findings += [
            Finding(tool["name"], f"Unlike {pair.baseline}, {pair.arm} {problem}.")
            for tool in old.tools
            if tool["name"] not in known
            for problem in _problems(tool, listed.get(tool["name"]))
        ]
    return pair.rule(findings, f"{pair.arm} offers every tool of {pair.baseline}, with its arguments.")


def _problems(old: Tool, new: Tool | None) -> Iterator[str]:
    tool = f"the tool {old['name']}"
    if new is None:
        yield f"does not list {tool}, so an agent cannot call it"
        return
    if (old.get("description") or "").strip() and not (new.get("description") or "").strip():
        yield f"has no description of {tool}, so an agent cannot tell what it is for"
    after = properties(new)
    for name, schema in properties(old).items():
        if name not in after:
            yield f"does not list the argument {name} of {tool}"
        elif lost := _no_longer_taken(schema, after[name]):
            yield f"does not take {lost[0]} for the argument {name} of {tool}"
    for name in required(new):
        if name not in required(old):
            yield f"requires the argument {name} of {tool}"


def _no_longer_taken(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The types and choices that `new` leaves out. A schema that lists none takes any."""
    lost: set[str] = set()
    for keyword in ("type", "enum"):
        if taken := _listed(new, keyword):
            lost |= _listed(old, keyword) - taken - {"null", *(["integer"] if "number" in taken else [])}
    return sorted(lost)


def _listed(schema: dict[str, Any], keyword: str) -> set[str]:
    values = [option[keyword] for option in options_of(schema) if keyword in option]
    return {str(each) for value in values for each in (value if isinstance(value, list) else [value])}
