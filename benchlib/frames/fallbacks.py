"""What an agent did with a server's responses: its next step, and how much of the source it cited."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

from benchlib.frames.sections import render_of
from benchlib.logs.events import Call
from benchlib.logs.timeline import Timeline

MOVED_ON, ASKED_AGAIN, SEARCHED = "moved on", "asked again", "searched"
READ_PART, READ_UNSENT, READ_WHOLE = "read partly sent", "read unsent", "read sent whole"
# The log does not say which file it was, or whether it had been sent whole.
READ = "read"

_PATH = re.compile(r"[\w@$+~.\[\]/-]+")


class Step(NamedTuple):
    # The server call whose response it followed.
    call_id: str
    step: str
    next_call_id: str | None = None
    path: str | None = None


def steps_after_responses(timeline: Timeline, file_lines: Mapping[str, int | None]) -> list[Step]:
    """For each response, every read and search until the next query; else `asked again` or `moved on`."""
    return [step for thread in timeline.threads for step in _thread_steps(timeline, thread, file_lines)]


def fallback_columns(timeline: Timeline, steps: list[Step]) -> dict[str, Any]:
    """The columns of `trials`, for an agent that had a server."""
    fallbacks = {step.next_call_id for step in steps if step.step not in (MOVED_ON, ASKED_AGAIN)}
    return {"fallbacks": len(fallbacks) if steps else None, "cited_share": cited_share(timeline)}


def cited_share(timeline: Timeline) -> float | None:
    """A file is cited by its path, or by an ending of it that no other delivered file has."""
    chars: Counter[str] = Counter()
    for call in timeline.calls:
        for section in call.sections:
            chars[timeline.relative(section.path)] += section.chars
    answer = timeline.final_text
    if not answer or not chars.total():
        return None
    cited = {path for path in chars if " " in path and path in answer}
    for word in {word.rstrip(".").strip("[]") for word in _PATH.findall(answer.replace("\\_", "_"))}:
        name = timeline.relative(word)
        if name in chars:
            cited.add(name)
        elif "." in name and len(ending := [path for path in chars if path.endswith(f"/{name}")]) == 1:
            cited.update(ending)
    return sum(chars[path] for path in cited) / chars.total()


def _thread_steps(timeline: Timeline, thread: str, file_lines: Mapping[str, int | None]) -> list[Step]:
    steps: list[Step] = []
    renders: dict[str, set[str | None]] = {}
    latest: list[Call] = []

    def close(step: str, next_call_id: str | None) -> None:
        followed = {each.call_id for each in steps}
        steps.extend(Step(call.id, step, next_call_id) for call in latest if call.id not in followed)

    # Calls of one message were all chosen before any of their results was seen.
    own = (call for call in timeline.calls if call.thread == thread)
    for _, group in groupby(own, key=lambda call: call.message_id):
        calls = list(group)
        for call in calls if latest else ():
            steps += _fallbacks(timeline, call, latest, renders)
        if queries := [call for call in calls if call.kind == "server" and call.is_error is not None]:
            close(ASKED_AGAIN, queries[0].id)
            latest = queries
            for section in (section for call in queries for section in call.sections):
                path = timeline.relative(section.path)
                renders.setdefault(path, set()).add(
                    render_of(section.render, section.lines, file_lines.get(path))
                )
    close(MOVED_ON, None)
    return steps


def _fallbacks(
    timeline: Timeline, call: Call, latest: list[Call], renders: Mapping[str, set[str | None]]
) -> list[Step]:
    if call.kind == "search":
        return [Step(latest[-1].id, SEARCHED, call.id)]
    if call.kind != "read":
        return []
    paths = timeline.files_read(call)
    if not paths:
        return [Step(latest[-1].id, READ, call.id)]
    steps = []
    for path in dict.fromkeys(paths):
        if timeline.tree and posixpath.isabs(path):
            # Not source: such as a long response that the client saved to a file.
            continue
        senders = [
            query for query in latest if any(timeline.relative(s.path) == path for s in query.sections)
        ]
        # Where no response was understood, one that names the file may have sent it in a form of its own.
        is_unclear = not renders and any(path in (query.result or "") for query in latest)
        step = READ if is_unclear else _kind_of_read(renders.get(path, set()))
        steps.append(Step((senders or latest)[-1].id, step, call.id, path))
    return steps


def _kind_of_read(renders: set[str | None]) -> str:
    if not renders:
        return READ_UNSENT
    if "whole" in renders:
        return READ_WHOLE
    return READ if None in renders else READ_PART
