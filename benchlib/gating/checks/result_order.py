"""The order of results, which recall does not see while a response fits its budget."""

from collections.abc import Iterator, Sequence

from benchlib.frames.numbers import plural
from benchlib.gating.checks.arms import ArmPair
from benchlib.gating.checks.contents import reading_of
from benchlib.gating.rules import Ruling
from benchlib.matching.readings import Reading, load_readings
from benchlib.study.answer_keys import is_answer

# With two results, last is also second, so one such response shows little.
_MIN_PLACES_FALLEN = 2
_MAX_QUESTIONS = 60


def best_comes_first(pair: ArmPair) -> Ruling | None:
    """Of the responses that the baseline opens with the known answer, most must not now end with it."""
    led = fell = rose = places_fallen = 0
    for old, new, answer in _responses(pair):
        before, after = ([is_answer(path, answer) for path in _files(each)] for each in (old, new))
        if len(before) < 2 or len(after) < 2:
            continue
        led += before[0]
        rose += after[0] and not before[0]
        if before[0] and after[-1] and not after[0]:
            fell += 1
            places_fallen += after.index(True)
    if 2 * fell > led and fell > 2 * rose and places_fallen >= _MIN_PLACES_FALLEN:
        reason = f"In {fell} of {plural(led, 'response')} that {pair.baseline} opens with the right file"
        return Ruling("fail", f"{reason}, {pair.arm} puts it last.")
    return Ruling("pass", f"{pair.arm} keeps the right file near the top.") if led else None


def _responses(pair: ArmPair) -> Iterator[tuple[Reading, Reading, Sequence[str]]]:
    """Both builds' responses to one query, and its known answer."""
    preset = pair.preset(pair.baseline)
    for old, new in pair.toured:
        if old.subject and preset and preset.query and old.tool == preset.query.tool:
            yield reading_of(old), reading_of(new), [old.subject]
    if not (pair.are_builds and pair.evidence.replayed):
        return
    calls = pair.calls.unique(["target", "task", "arm"], keep="first", maintain_order=True)
    asked = calls.filter(arm=pair.baseline).join(calls.filter(arm=pair.arm), on=["target", "task"])
    for row in asked.sort("target", "task").head(_MAX_QUESTIONS).iter_rows(named=True):
        task = pair.evidence.tasks.get((row["target"], row["task"]))
        before, after = (
            (load_readings(pair.run.trial_folder(row[f"trial{side}"])) or {}).get(row[f"call_id{side}"])
            for side in ("", "_right")
        )
        if task and before and after:
            yield before, after, task.answer


def _files(reading: Reading) -> list[str]:
    """In the order of their first mention."""
    arrivals = [(span.arrivals[0], span.path) for span in reading.spans]
    arrivals += [(place.arrival, place.path) for place in reading.places]
    return list(dict.fromkeys(path for _, path in sorted(arrivals)))
