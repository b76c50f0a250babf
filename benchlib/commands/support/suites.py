"""Turning agents' logs into a replay study: their calls are its questions, and what they used its answers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchlib.frames.verification import UsersTree
from benchlib.grading.citations.check import MAX_ANSWER_CHARS, CitationChecker
from benchlib.logs.call_kinds import as_in_tools, split_tool
from benchlib.logs.events import Call, Message
from benchlib.logs.finding import by_session, find_logs, read_logs
from benchlib.logs.sessions import sessions_in
from benchlib.logs.timeline import Timeline
from benchlib.servers.tool_choice import QUERY
from benchlib.servers.tool_safety import only_looks_up
from benchlib.study.answer_keys import line_entries
from benchlib.study.call_lines import call_line
from benchlib.study.presets import Preset
from benchlib.study.questions import ToolCall
from benchlib.study.settings import map_strings
from benchlib.system.errors import BenchlibError

# A longer read shows that the agent wanted the file, but not which of its lines.
_LONGEST_READ = 200
_RANGE_END = re.compile(r"\d\s?[-–]\s?L?(\d+)")

Step = Message | Call


@dataclass
class Suite:
    questions: list[dict[str, Any]] = field(default_factory=list)
    # How many calls of the server were left out, by the reason.
    left_out: Counter[str] = field(default_factory=Counter)


def suite_from_logs(logs: Sequence[Path], tree: Path, preset: Preset, logged_as: str | None = None) -> Suite:
    """A question for each turn in which an agent called the server about this tree."""
    source, checker = UsersTree(tree), CitationChecker(tree)
    files = [file for path in logs for file in find_logs(path)]
    suite, servers = Suite(), Counter[str]()
    by_calls: dict[str, tuple[list[ToolCall], dict[str, set[int]]]] = {}
    wanted = as_in_tools(logged_as or preset.name)
    for group in by_session(files):
        for timeline in sessions_in(read_logs(group, keep_text=True), str(logs[0])).values():
            servers.update(call.server for call in timeline.calls if call.server)
            if not any(call.server == wanted for call in timeline.calls):
                continue
            source.verify(timeline)
            for turn in _turns(timeline, wanted):
                if calls := _calls(turn, timeline, wanted, preset, suite.left_out):
                    used = by_calls.setdefault(str(calls), (calls, defaultdict(set)))[1]
                    for path, lines in _used(turn, timeline, checker):
                        used[path].update(lines)
    if wanted not in servers:
        others = (
            f"They call {', '.join(servers)}; name yours with --logged-as" if servers else "They call none"
        )
        raise BenchlibError(f"the logs have no call of a server named {wanted}. {others}")
    for number, (calls, used) in enumerate(by_calls.values(), 1):
        written = [call.model_dump() for call in calls]
        text = call_line(calls[0])[:200]
        answer = [entry for path in sorted(used) for entry in line_entries(path, used[path]) or [path]]
        suite.questions.append({"id": f"q{number}", "text": text, "calls": written, "answer": answer})
    if not suite.questions:
        reasons = "; ".join(f"{count} {reason}" for reason, count in suite.left_out.items())
        raise BenchlibError(f"no call of {wanted} can be replayed on {tree}: {reasons}")
    return suite


def _turns(timeline: Timeline, server: str) -> Iterator[list[Step]]:
    """Each thread's steps from a call of the server up to the next message that makes no call: its answer."""
    for thread in timeline.threads:
        with_calls = {call.message_id for call in timeline.calls if call.thread == thread}
        turn: list[Step] = []
        for step in timeline.steps(thread):
            if turn or (isinstance(step, Call) and step.server == server):
                turn.append(step)
            if turn and isinstance(step, Message) and step.id not in with_calls:
                yield turn
                turn = []
        if turn:
            yield turn


def _calls(
    turn: list[Step], timeline: Timeline, server: str, preset: Preset, left_out: Counter[str]
) -> list[ToolCall]:
    """Logs do not describe tools, so only a tool's name or its preset can show that it is safe."""
    calls = []
    readings = [step.reading for step in turn if isinstance(step, Call) and step.kind in ("server", "read")]
    is_about_tree = any(reading and (reading.spans or reading.places) for reading in readings)
    for step in turn:
        if not (isinstance(step, Call) and step.server == server):
            continue
        tool = split_tool(step.tool)[1]
        if not only_looks_up({"name": tool}, preset):
            left_out["may write"] += 1
        elif step.is_error is not False:
            left_out["failed or had no answer"] += 1
        elif not is_about_tree:
            left_out["found nothing of this tree"] += 1
        else:
            calls.append(ToolCall(tool=tool, arguments=_arguments(step.input, timeline.tree, preset)))
    return calls


def _arguments(logged: dict[str, Any], tree: str | None, preset: Preset) -> dict[str, Any]:
    """For any copy of the tree. A project's name or an id that the preset fills in is filled in here too."""

    def moved(text: str) -> str:
        return re.sub(rf"{re.escape(tree)}(?![\w.-])", "{tree}", text) if tree and tree != "/" else text

    filled = {
        name: value
        for name, value in (preset.query.arguments if preset.query else {}).items()
        if name in logged and re.fullmatch(r"\{\w+\}", str(value)) and value not in (QUERY, "{tree}")
    }
    return dict(map_strings(logged, moved)) | filled


def _used(turn: list[Step], timeline: Timeline, checker: CitationChecker) -> Iterator[tuple[str, range]]:
    """The files that the agent read or cited, with the lines if it chose some."""
    for step in turn:
        if isinstance(step, Message):
            text = step.text.replace(f"{timeline.tree}/", "") if timeline.tree else step.text
            for cited in checker.citations(text[:MAX_ANSWER_CHARS]):
                if cited.path and cited.verdict == "confirmed" and (checker.tree.root / cited.path).is_file():
                    first, end = cited.line or 0, _RANGE_END.search(cited.text)
                    last = min(max(first, int(end[1]) if end else 0), first + _LONGEST_READ)
                    yield cited.path, range(first, last + 1) if first else range(0)
        elif step.kind == "read" and step.reading:
            is_long = step.reading.delivered_lines > _LONGEST_READ
            yield from ((span.path, range(0) if is_long else span.lines) for span in step.reading.spans)
