"""Faults of a build as a whole: it does not start, or its index lacks what the baseline's holds."""

from collections.abc import Iterator

from benchlib.frames.numbers import plural
from benchlib.gating.checks.arms import ArmPair, Finding
from benchlib.gating.rules import Ruling, listing
from benchlib.study.records import TourRecord

# Sound builds count nodes and edges a little differently.
_SHRUNK_BELOW = 0.75


def build_starts(pair: ArmPair) -> Ruling | None:
    for arm in (pair.baseline, pair.arm) if pair.are_builds else (pair.arm,):
        for index in filter(None, (pair.index(target, arm) for target in pair.targets)):
            if index.error:
                fault = "does not start on" if "never connected" in index.error else "cannot index"
                is_gap = pair.are_builds and arm == pair.baseline
                reason = f"The server of {arm} {fault} {index.target}."
                return Ruling("inconclusive" if is_gap else "fail", reason, example=index.error)
    return None


def index_is_filled(pair: ArmPair) -> Ruling | None:
    own = [index for target in pair.targets if (index := pair.index(target, pair.arm))]
    if empty := [old.target for old, _ in pair.indexes() if old.nodes == 0]:
        return Ruling("inconclusive", f"The index of {listing(empty)} by {pair.baseline} is empty (0 nodes).")
    if empty := [index.target for index in own if index.nodes == 0]:
        return Ruling("fail", f"The index of {listing(empty)} by {pair.arm} is empty (0 nodes).")
    is_known = any(index.nodes is not None for index in own)
    return Ruling("pass", f"No index by {pair.arm} is empty.") if is_known else None


def index_holds_as_much(pair: ArmPair) -> Ruling | None:
    findings = [
        Finding(
            f"{unit}s",
            f"The index of {new.target} by {pair.arm} has {plural(after, unit)}, against {before:,}.",
        )
        for old, new in pair.indexes()
        for unit, before, after in (("node", old.nodes, new.nodes), ("edge", old.edges, new.edges))
        if before and after is not None and after < _SHRUNK_BELOW * before and new.nodes != 0
    ]
    for old_tour, new_tour in pair.tours:
        findings += [
            Finding(part, f"{pair.arm} finds nothing in {part} in {new_tour.target}, unlike {pair.baseline}.")
            for part in _lost_parts(old_tour, new_tour)
        ]
    if not (findings or pair.tours):
        return None
    return pair.rule(findings, f"The index of {pair.arm} holds about as much as that of {pair.baseline}.")


def _lost_parts(old: TourRecord, new: TourRecord) -> Iterator[str]:
    """Languages and top folders in which the baseline finds a definition by name, and the build nothing."""
    if not new.found:
        # Other checks say more about a build that finds nothing at all.
        return
    lost: list[str] = []
    for path, parts in old.found.items():
        # A folder inside a lost one is no finding of its own.
        part = next((part for part in parts if part not in new.parts_named), None)
        if part and part not in lost and path not in new.found:
            lost.append(part)
            yield part
