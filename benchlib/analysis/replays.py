"""The same query on every build: from a replay run's own trials, or from the replays that a run stores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import polars as pl

from benchlib.analysis.sections import render_of
from benchlib.parsers.allocations import Allocation, read_allocations
from benchlib.parsers.envelope import read_sections
from benchlib.parsers.readings import Reading
from benchlib.parsers.transcripts.claude_code import deliveries
from benchlib.parsers.transcripts.timeline import Timeline
from benchlib.parsers.transcripts.tools import split_tool
from benchlib.study.errors import BenchlibError
from benchlib.study.files import read_text
from benchlib.study.replays import DIAGNOSTIC, ReplayedCall, ReplayRecord
from benchlib.study.run import Run

if TYPE_CHECKING:
    from benchlib.analysis.results import Results


class SentFile(NamedTuple):
    chars: int
    code_chars: int
    render: str | None
    # Of its source alone, so that a reworded header or gap is no difference.
    fingerprint: int


@dataclass(frozen=True)
class Response:
    files: dict[str, SentFile]
    is_error: bool
    allocation: Allocation | None


@dataclass
class Query:
    """One call, and what each arm's build answered."""

    target: str
    call_id: str
    text: str
    responses: dict[str, Response] = field(default_factory=dict)


@dataclass
class Replayed:
    """A trial's calls in order, and by arm why any could not be replayed."""

    trial: str
    queries: list[Query]
    errors: dict[str, str]


def replayed_trials(results: "Results") -> Iterator[Replayed]:
    """In a replay run, one for each written question. In an agent's run, one for each replayed trial."""
    run = results.run
    if run is None:
        return
    counted = results.trials.filter("counted")
    file_lines = cache(run.file_lines)
    if run.study.uses_model:
        for trial, target in counted.select("trial", "target").iter_rows():
            if records := _stored(run, trial):
                yield _side_by_side(run, trial, target, records, file_lines(target))
        return
    written = {
        (target, task.id)
        for target in run.study.targets
        for task in run.tasks(target)
        if not any(question.expected for question in task.questions)
    }
    comparable = counted.filter(pl.col("arm").is_in(_readable_arms(results, run)))
    first_rounds = comparable.unique(["target", "task", "arm"], keep="first", maintain_order=True)
    for (target, task), trials in first_rounds.group_by("target", "task", maintain_order=True):
        if (target, task) in written:
            records = [
                _as_record(results, run, trial, arm) for trial, arm in trials["trial", "arm"].iter_rows()
            ]
            yield _side_by_side(run, records[-1].trial, str(target), records, file_lines(target))


def query_text(tool: str, arguments: dict[str, Any], tree: str | None = None) -> str:
    """A call as people would name it: by its query, or by its tool and arguments."""
    shown = {name: str(value) for name, value in arguments.items() if value != tree}
    shown = {name: value.replace(f"{tree}/", "") if tree else value for name, value in shown.items()}
    query = shown.pop("query", None)
    rest = ", ".join(f"{name}={value}" for name, value in shown.items())
    if query is None:
        return f"{tool}({rest})"
    return f"{query} ({rest})" if rest else query


def _readable_arms(results: "Results", run: Run) -> list[str]:
    """A server in whose responses no source was ever recognised may only have a form of its own."""
    presets = run.manifest.presets
    sending = set(results.trials.join(results.sections, on="trial", how="semi")["arm"])
    servers = {preset.name for arm, preset in presets.items() if arm in sending}
    return [arm for arm, preset in presets.items() if preset.name in servers]


def _stored(run: Run, trial: str) -> list[ReplayRecord]:
    records = []
    for arm in run.manifest.presets:
        try:
            record = run.find(ReplayRecord, trial, arm)
        except BenchlibError:
            record = ReplayRecord(trial=trial, arm=arm, error="its stored replay is damaged")
        records += [record] if record else []
    return records


def _as_record(results: "Results", run: Run, trial: str, arm: str) -> ReplayRecord:
    timeline, diagnostic = results.timeline(trial), run.trial_folder(trial) / DIAGNOSTIC
    calls = [
        ReplayedCall(
            call_id=call.id,
            tool=split_tool(call.tool)[1],
            arguments=call.input,
            text=call.result or "",
            is_error=bool(call.is_error),
            reading=msgspec.to_builtins(call.reading),
        )
        for call in timeline.calls
    ]
    text = read_text(diagnostic) if diagnostic.is_file() else ""
    return ReplayRecord(trial=trial, arm=arm, tree_path=timeline.tree, calls=calls, diagnostic=text)


def _side_by_side(
    run: Run, trial: str, target: str, records: Iterable[ReplayRecord], file_lines: dict[str, int | None]
) -> Replayed:
    replayed, own = Replayed(trial, [], {}), run.trial(trial)
    for record in records:
        if record.error:
            replayed.errors[record.arm] = record.error
        allocations = read_allocations(record.diagnostic)
        asked_in = own.tree_path if own and record.trial == trial else record.tree_path
        for place, call in enumerate(record.calls):
            if place == len(replayed.queries):
                replayed.queries.append(
                    Query(target, call.call_id, query_text(call.tool, call.arguments, asked_in))
                )
            allocation = next((each for each in allocations if each.query in call.arguments.values()), None)
            if allocation:
                allocations.remove(allocation)
            files = _files(run, record, call, file_lines)
            replayed.queries[place].responses[record.arm] = Response(files, call.is_error, allocation)
    return replayed


def _files(
    run: Run, record: ReplayRecord, call: ReplayedCall, file_lines: dict[str, int | None]
) -> dict[str, SentFile]:
    preset, tree = run.manifest.presets.get(record.arm), Timeline([], [], [], tree=record.tree_path)
    # What each file's source was: the lines that matched or, with no reading, the text as it was sent.
    source: dict[str, list[object]] = defaultdict(list)
    if call.reading is None:
        reader = preset.envelope if preset else None
        sections = deliveries(call.text, reader)
        for claimed in read_sections(call.text, reader):
            code = [line for line in claimed.code.split("\n") if not line.startswith(("...", "…"))]
            source[tree.relative(claimed.path)] += [claimed.lines, *code]
    else:
        reading = msgspec.convert(call.reading, Reading)
        sections = tuple(reading.sections)
        for span in reading.spans:
            source[span.path] += span.lines
    files: dict[str, SentFile] = {}
    for section in sections:
        path = tree.relative(section.path)
        render = render_of(section.render, section.lines, file_lines.get(path))
        so_far = files.get(path, SentFile(0, 0, render, 0))
        files[path] = SentFile(
            so_far.chars + section.chars,
            so_far.code_chars + section.code_chars,
            "whole" if render == "whole" else so_far.render,
            hash(tuple(source[path])),
        )
    return files
