"""One trial or session, put together from its files: what was said and called, in every thread."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from benchlib.logs import call_kinds
from benchlib.logs.call_kinds import SHELL
from benchlib.logs.events import MAIN, Call, Log, Message
from benchlib.logs.finding import find_logs, read_logs
from benchlib.logs.hidden_work import recovered_work
from benchlib.matching.envelope import read_sections
from benchlib.matching.places import from_root
from benchlib.matching.readings import Delivery, Reading, load_readings

if TYPE_CHECKING:
    from benchlib.study.probe_rules import Reader
    from benchlib.study.records import TrialRecord
    from benchlib.study.run_folder import Run

# In a trial's folder: the logs that Claude Code itself kept.
SESSION_FOLDER = "session"

Event = TypeVar("Event", Message, Call)
_TIME = attrgetter("at")


class Timeline(Struct, dict=True):
    """Messages and calls are in the order of time, over all threads."""

    logs: list[Log]
    messages: list[Message]
    calls: list[Call]
    # Where the source lay.
    tree: str | None = None
    # Whether a subagent was to give the answer, which the main thread then does not repeat.
    delegated: bool = False
    # Whether every response has been matched against the tree.
    verified: bool = False

    @classmethod
    def of(cls, logs: Iterable[Log]) -> "Timeline":
        # Where a session and its stream both have a message, the session's has the true output count.
        logs = sorted(logs, key=lambda log: (log.is_stream, log.ending is None))
        sources = logs + recovered_work(logs)
        messages = _in_order([log.messages for log in sources])
        calls = _in_order([log.calls for log in sources])
        return cls(logs, messages, calls, tree=next((log.cwd for log in logs if log.cwd), None))

    def take_readings(self, readings: dict[str, Reading]) -> None:
        """From here on, what a server delivered is what matched the tree, and not what it claimed."""
        self.verified = not any(reading.refused for reading in readings.values())
        for call in self.calls:
            call.reading = readings.get(call.id)
            if call.reading and call.server:
                call.sections = tuple(call.reading.sections)

    def take_claims(self, reader_of: Callable[[str], "Reader | None"] = lambda _: None) -> None:
        """Takes each response that has no reading at its word. It needs the texts.

        `reader_of` a server is its preset's way to find source that has no code fences.
        """
        for call in self.calls:
            if call.server and call.result and not (call.reading or call.is_error):
                call.sections = deliveries(call.result)
                if not call.sections and (reader := reader_of(call.server)):
                    call.sections = deliveries(call.result, reader)

    @cached_property
    def prompts(self) -> dict[str, str]:
        """Each thread's first prompt. A stream does not log the main thread's."""
        return {thread: text for log in reversed(self.logs) for thread, text in log.prompts.items()}

    @property
    def prompt(self) -> str | None:
        return self.prompts.get(MAIN)

    @property
    def threads(self) -> list[str]:
        """`main`, and then the subagents as they began."""
        events: list[Message | Call] = [*self.messages, *self.calls]
        return list(dict.fromkeys([MAIN, *(event.thread for event in events)]))

    @property
    def final_text(self) -> str:
        """The answer; empty if the trial ended without one."""
        if self.delegated:
            reports = [self.last_text(thread) for thread in self.threads[1:]]
            if any(reports):
                return "\n\n".join(filter(None, reports))
        results = [result for log in self.logs for result in log.results]
        return self.last_text(MAIN) or next((r.text or "" for r in results[-1:] if not r.is_error), "")

    def last_text(self, thread: str) -> str:
        """What a thread wrote after its last call."""
        steps = self.steps(thread)
        return steps[-1].text if steps and isinstance(steps[-1], Message) else ""

    def steps(self, thread: str = MAIN) -> list[Message | Call]:
        """A thread's messages that have text, each followed by its calls. A call may have a `subagent`."""
        calls_of: dict[str, list[Call]] = {}
        for call in self.calls:
            if call.thread == thread:
                calls_of.setdefault(call.message_id, []).append(call)
        steps: list[Message | Call] = []
        for message in self.messages:
            if message.thread == thread:
                steps += [message] if message.text else []
                steps += calls_of.pop(message.id, [])
        # Replay makes calls without messages.
        return steps + [call for calls in calls_of.values() for call in calls]

    def files_read(self, call: Call) -> list[str]:
        """The files that a Read or a shell command opened, from the tree's root if they lie in it."""
        if call.kind != "read":
            return []
        if call.tool == SHELL:
            return [self.relative(path) for path in call_kinds.files_read(call.input.get("command", ""))]
        path = call.input.get("file_path") or call.input.get("notebook_path")
        return [self.relative(path)] if isinstance(path, str) else []

    def relative(self, path: str) -> str:
        """From the tree's root, if `path` lies in the tree."""
        return from_root(path, self.tree)


def deliveries(text: str, reader: "Reader | None" = None) -> tuple[Delivery, ...]:
    return tuple(
        Delivery(s.path, s.chars, s.code_chars, len(s.lines) or s.code.count("\n") + 1, s.render)
        for s in read_sections(text, reader)
    )


def read_timeline(files: Sequence[str | Path]) -> Timeline:
    """With texts, inputs and results. `files` are all of one session."""
    timeline = Timeline.of(read_logs(map(str, files), keep_text=True))
    _link_subagents(timeline)
    return timeline


def trial_files(run: "Run", trial: str) -> list[str]:
    from benchlib.study.run_folder import TRANSCRIPT

    folder = run.trial_folder(trial)
    files = find_logs(folder / SESSION_FOLDER) if (folder / SESSION_FOLDER).is_dir() else []
    return [str(folder / TRANSCRIPT), *files] if (folder / TRANSCRIPT).is_file() else files


def trial_timeline(run: "Run", record: "TrialRecord") -> Timeline:
    """A trial of a run, finished or not."""
    preset, arm = run.manifest.presets.get(record.arm), run.study.arms.get(record.arm)
    timeline = read_timeline(trial_files(run, record.trial))
    timeline.tree = record.tree_path or timeline.tree
    timeline.delegated = bool(arm and arm.subagent)
    if (readings := load_readings(run.trial_folder(record.trial))) is not None:
        timeline.take_readings(readings)
    timeline.take_claims(lambda _: preset.envelope if preset else None)
    for call in timeline.calls if record.kept else ():
        call.duration_s = None
    if record.prompt is not None:
        timeline.prompts[MAIN] = record.prompt
    return timeline


def _in_order(files: list[list[Event]]) -> list[Event]:
    """Each event once. Within one file its order is the truth; several are merged by time."""
    files = [events for events in files if events]
    if len(files) < 2:
        return files[0] if files else []
    by_id: dict[str, Event] = {}
    for events in files:
        for event in events:
            key = event.id
            by_id[key] = _fuller(by_id[key], event) if key in by_id else event
    merged = list(by_id.values())
    if None not in map(_TIME, merged):
        merged.sort(key=_TIME)
    return merged


def _fuller(first: Event, second: Event) -> Event:
    """A client that was stopped may have written a line to one of its logs and not to the other."""
    if isinstance(first, Message) and isinstance(second, Message):
        first.usage.raise_to(second.usage)
        first.text = max(first.text, second.text, key=len)
    elif isinstance(first, Call) and first.is_error is None:
        return second
    return first


def _link_subagents(timeline: Timeline) -> None:
    started_by = {
        call_id: thread for log in reversed(timeline.logs) for thread, call_id in log.parents.items()
    }
    starters = [call for call in timeline.calls if call.kind == "subagent"]
    threads = timeline.threads[1:]
    for call in starters:
        call.subagent = started_by.get(call.id) if started_by.get(call.id) in threads else None
    # Old clients, and calls that never returned, leave only the prompt to go by.
    for thread in threads:
        if any(call.subagent == thread for call in starters):
            continue
        prompt = timeline.prompts.get(thread, "")
        for call in sorted(starters, key=lambda call: bool(call.is_error)):
            asked = call.input.get("prompt")
            if call.subagent is None and isinstance(asked, str) and asked and asked in prompt:
                call.subagent = thread
                break
