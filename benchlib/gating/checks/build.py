"""Faults that show before the first question: an empty index, and a tool that agents can no longer find."""

from typing import Any

from benchlib.frames.numbers import plural
from benchlib.gating.checks.arms import ArmPair
from benchlib.gating.rules import Ruling, listing
from benchlib.study.records import IndexRecord

# Some servers count a node or two for an empty folder, so a tiny part of the baseline's index is empty too.
_EMPTY_BELOW = 0.05


def index_is_filled(pair: ArmPair) -> Ruling | None:
    faults, gaps, is_known = [], [], False
    for target in pair.targets:
        new, old = pair.index(target, pair.arm), pair.index(target, pair.baseline)
        is_known |= new is not None and new.nodes is not None
        if pair.are_builds and (problem := _index_problem(old)):
            gaps.append(f"the index of {target} by {pair.baseline} {problem}")
        elif problem := _index_problem(new):
            faults.append(f"the index of {target} by {pair.arm} {problem}")
        elif _same_server(pair) and new and old and 0 < (new.nodes or 0) < _EMPTY_BELOW * (old.nodes or 0):
            sizes = f"{plural(new.nodes or 0, 'node')} against {old.nodes:,}"
            faults.append(f"the index of {target} by {pair.arm} is almost empty ({sizes})")
    if found := listing(faults or gaps, "; "):
        return Ruling("fail" if faults else "inconclusive", f"T{found[1:]}.")
    return Ruling("pass", f"No index by {pair.arm} is empty.") if is_known else None


def tools_are_offered(pair: ArmPair) -> Ruling | None:
    """A server may still answer a tool that it does not list. Replay would get answers, and agents none."""
    faults: list[str] = []
    compared = set()
    for target in pair.targets if pair.are_builds else ():
        new, old = pair.index(target, pair.arm), pair.index(target, pair.baseline)
        if new is None or old is None or new.error or old.error:
            continue
        before, after = ({tool["name"]: tool for tool in index.tools} for index in (old, new))
        for name, arguments in _query_tools(pair).items():
            if name in before:
                compared.add(name)
                faults += filter(None, [_tool_problem(name, before[name], after.get(name), arguments)])
    if faults:
        found = listing(list(dict.fromkeys(faults)), "; ")
        return Ruling("fail", f"Unlike {pair.baseline}, {pair.arm} {found}.")
    return Ruling("pass", f"{pair.arm} still lists {listing(sorted(compared))}.") if compared else None


def _index_problem(index: IndexRecord | None) -> str | None:
    if index and index.error:
        return "could not be built, or the server did not start on it"
    return "is empty (0 nodes)" if index and index.nodes == 0 else None


def _same_server(pair: ArmPair) -> bool:
    old, new = pair.preset(pair.baseline), pair.preset(pair.arm)
    return old is not None and new is not None and old.name == new.name


def _query_tools(pair: ArmPair) -> dict[str, set[str]]:
    """The tools that the arm is asked through, each with the arguments that its preset is known to send."""
    preset = pair.preset(pair.arm)
    used = pair.calls_of(pair.arm).filter(pair.evidence.replayed)["tool"].to_list()
    if preset and preset.query:
        # Where benchlib chooses the query tool, it would settle for whichever other tool is left.
        old = pair.preset(pair.baseline)
        used += [old.query.tool] if old and old.query and _same_server(pair) else []
        return {name: set() for name in used} | {preset.query.tool: set(preset.query.arguments)}
    if _same_server(pair) and not pair.evidence.replayed:
        used = pair.calls_of(pair.baseline).filter("has_source")["tool"].to_list()
    return {name: set() for name in used}


def _tool_problem(name: str, old: dict[str, Any], new: dict[str, Any] | None, sent: set[str]) -> str | None:
    if new is None:
        return f"does not list the tool {name}, so an agent cannot call it"
    if (old.get("description") or "").strip() and not (new.get("description") or "").strip():
        return f"has no description of the tool {name}, so an agent cannot tell what it is for"
    before, after = (set((tool.get("inputSchema") or {}).get("properties") or ()) for tool in (old, new))
    if lost := sorted(sent & before - after):
        return f"does not list the argument {lost[0]} of the tool {name}"
    return None
