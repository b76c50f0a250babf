"""How a build behaves in a session: its speed, its standard output, and whether it follows edits."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from benchlib.gating.checks.arms import ArmPair, Finding
from benchlib.gating.rules import Ruling, listing

# A slowdown fails if it is both large and felt. A busy machine can treble a few timings, but not many.
_TIMES_SLOWER, _TIMES_SLOWER_IN_FEW, _MANY = 2, 5, 8
_FELT_IN_A_CALL_S, _FELT_IN_INDEXING_S = 0.75, 3
_NOTED_S, _NOTED_CALLS = 0.1, 3
_INDEXING = "indexing"


def is_not_much_slower(pair: ArmPair) -> Ruling | None:
    findings, notes = [], []
    timings = list(_timings(pair))
    for name, seconds in timings:
        before, after = map(median, zip(*seconds, strict=True))
        times = _TIMES_SLOWER if len(seconds) >= _MANY else _TIMES_SLOWER_IN_FEW
        felt_s = _FELT_IN_INDEXING_S if name == _INDEXING else _FELT_IN_A_CALL_S
        what = "Indexing" if name == _INDEXING else f"A call of {name}"
        sentence = f"{what} takes {after:,.2f} s on {pair.arm}, against {before:,.2f} s."
        if after >= times * before and after - before >= felt_s:
            findings.append(Finding(name, sentence))
        elif after >= _TIMES_SLOWER * before and after - before >= _NOTED_S and len(seconds) >= _NOTED_CALLS:
            notes.append(sentence)
    return pair.rule(findings, f"{pair.arm} is not much slower.", notes) if timings else None


def stdout_is_clean(pair: ArmPair) -> Ruling | None:
    """Some clients drop a server for such a line."""
    if not pair.tours:
        return None
    before, after = (
        next(filter(None, (t.stray_line for t in own)), None) for own in zip(*pair.tours, strict=True)
    )
    fault = f"{pair.arm} writes lines on stdout that are not MCP messages"
    if after and not before:
        return Ruling("fail", f"{fault}, and {pair.baseline} does not.", example=after)
    caveat = after and f"{fault}, as {pair.baseline} does. They break some clients."
    return Ruling("pass", f"{pair.arm} adds no stray lines to stdout.", caveat=caveat)


def index_follows_edits(pair: ArmPair) -> Ruling | None:
    for old, new in pair.tours:
        followed = {change: seconds for change, seconds in old.caught_up_s.items() if seconds is not None}
        if not (followed and new.caught_up_s):
            continue
        if missed := [change for change in followed if new.caught_up_s.get(change, 0) is None]:
            reason = (
                f"After {new.waited_s:.0f} s, {pair.arm} had not noticed files that were {listing(missed)}. "
                f"{pair.baseline} noticed them within {max(map(followed.__getitem__, missed)):.1f} s."
            )
            return Ruling("fail", reason)
        return Ruling(
            "pass", f"Like {pair.baseline}, {pair.arm} notices files that are {listing(list(followed))}."
        )
    return None


def _timings(pair: ArmPair) -> Iterator[tuple[str, list[tuple[float, float]]]]:
    """The two builds' seconds for the same work."""
    for old, new in pair.indexes():
        if old.index_ms is not None and new.index_ms is not None:
            yield _INDEXING, [(old.index_ms / 1000, new.index_ms / 1000)]
    toured = defaultdict(list)
    for before, after in pair.toured:
        if before.seconds and after.seconds and not (before.is_error or after.is_error):
            toured[before.tool].append((before.seconds, after.seconds))
    # The questions are longer than the tour's names, and a build may be slow only on those.
    same = ["target", "task", "seq", "tool"]
    timed = pair.calls.filter(pair.evidence.replayed, is_error=False).drop_nulls("duration_s")
    asked = timed.filter(arm=pair.baseline).join(timed.filter(arm=pair.arm), on=same)
    for (tool,), calls in asked.group_by("tool", maintain_order=True) if pair.are_builds else ():
        seconds = calls.select("duration_s", "duration_s_right").rows()
        toured[tool] = seconds if len(seconds) >= _MANY else toured[tool] + seconds
    yield from ((tool, seconds) for tool, seconds in toured.items() if seconds)
