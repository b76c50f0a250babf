"""Marking the places that an agent's final answer names. What it read on the way does not count."""

from collections.abc import Mapping, Sequence
from itertools import chain
from statistics import fmean, harmonic_mean

from benchlib.study.answer_keys import answer_lines, split_answer
from benchlib.study.blank_lines import BlankLines
from benchlib.system.files import matches
from benchlib.tasks.task_kind import Marked

# A named line this close to a line of the known answer is no mistake: nobody can tell where a hunk ends.
NEAR_LINES = 5


def mark_answer(named: Mapping[str, Sequence[range]], answer: Sequence[str], blanks: BlankLines) -> Marked:
    """Recall is over the known answer's non-blank lines, and its globs, each of which is one place.

    Precision is the mean over the named files, so that each extra file costs, whatever its length.
    """
    wanted = {path: blanks.without_blanks(path, lines) for path, lines in answer_lines(answer).items()}
    globs = [glob for glob, lines in map(split_answer, dict.fromkeys(answer)) if lines is None]
    places = [
        {"path": path, "line": line, "found": any(line in span for span in named.get(path, ()))}
        for path, lines in wanted.items()
        for line in lines
    ] + [{"path": glob, "found": any(matches(path, [glob]) for path in named)} for glob in globs]
    if not places or not named:
        return Marked(places, f1=0)

    def share_right(path: str) -> float:
        if path not in wanted or matches(path, globs):
            return matches(path, globs)
        near = {line + step for line in wanted[path] for step in range(-NEAR_LINES, NEAR_LINES + 1)}
        lines = blanks.without_blanks(path, set(chain(*set(named[path]))))
        return len(near.intersection(lines)) / max(len(lines), 1)

    recall, precision = fmean(bool(place["found"]) for place in places), fmean(map(share_right, named))
    return Marked(places, precision, harmonic_mean([recall, precision]))
