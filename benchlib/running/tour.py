"""A tour of one build: each tool that only looks things up, the preset's probes, and then changed files.

Its calls follow from the tree, the seed and the build's own tools, so two builds' tours can be compared.
"""

import json
from collections.abc import Mapping
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from benchlib.matching.line_index import index_of
from benchlib.matching.reader import read_response
from benchlib.matching.readings import Reading
from benchlib.running.catching_up import catch_up_times, usual_wait_s
from benchlib.servers.connection import ServerFailure, ToolResult
from benchlib.servers.readiness import call_when_ready
from benchlib.servers.same_server import are_builds
from benchlib.servers.server import Server
from benchlib.servers.sharing import SharedConnection, holds_back
from benchlib.servers.tool_arguments import calls_of
from benchlib.servers.tool_safety import moved, only_looks_up
from benchlib.servers.workspace import Workspace, borrowed, give_up
from benchlib.study.presets import BASELINES
from benchlib.study.questions import ToolCall
from benchlib.study.records import BuildRecord, IndexRecord, TourCall, TourRecord
from benchlib.study.run_folder import Run
from benchlib.system import cache
from benchlib.trees.folder import SourceTree
from benchlib.trees.pinned import pinned_tree
from benchlib.trees.subjects import parts_of, spread_subjects
from benchlib.trees.syntax import Definition

# The query tool is asked about all subjects, and each other tool about the first few.
_SUBJECTS, _SUBJECTS_OF_EACH_TOOL = 12, 3
# A tool is left alone once its calls have taken this long.
_ENOUGH_S = 5
_MAX_CRASHES = 3
_MAX_PLACES_CHECKED = 200
# Structural questions are a part, which the core finds by name.
_MARK_PROBES = "benchlib.structure.structural:mark_probes"


def tour_is_due(run: Run, target: str, arm: str) -> bool:
    preset, index = run.manifest.presets.get(arm), run.find(IndexRecord, target, arm)
    if preset is None or index is None or index.error or run.study.traits.fetches_lazily:
        return False
    if run.study.only_questions:
        return False
    if done := run.find(TourRecord, target, arm):
        # The baseline came later, and was so slow that this arm deserves a longer wait.
        return None in done.caught_up_s.values() and done.waited_s + 1 < _wait_s(run, target, arm)
    is_ranked = run.study.kind == "probe" and preset.name not in BASELINES and _is_first(run, target)
    return is_ranked or _has_other_build(run, arm)


def take_due_tours(run: Run, target: str) -> None:
    """Under replay, most are taken after an arm's trials, on the server that is already running."""
    for arm in run.study.arms:
        with cache.lock("tour", run.manifest.id, target, arm):
            if tour_is_due(run, target, arm):
                with borrowed(run, target, arm) as workspace, closing(SharedConnection()) as shared:
                    take_tour(run, workspace, shared)


def take_tour(run: Run, workspace: Workspace, shared: SharedConnection) -> None:
    target, arm, server = workspace.target, workspace.arm, workspace.server
    index = run.find(IndexRecord, target, arm)
    assert server and index
    source, subjects = _subjects(pinned_tree(run, target), run.study.seed)
    tour, preset = _Tour(TourRecord(target=target, arm=arm), server, shared, source), server.preset
    found = [subject for subject in subjects if tour.finds(subject)]
    tour.record.found = {each.path: parts_of(each.path, source.language(each.path)) for each in found}
    if _has_other_build(run, arm):
        spelled_out = {call.tool for call in preset.lookups}
        safe = [
            each for each in index.tools if each["name"] not in spelled_out and only_looks_up(each, preset)
        ]
        calls = [*preset.lookups, *(call for tool in safe for call in calls_of(tool, preset.kept_names))]
        for subject in subjects[:_SUBJECTS_OF_EACH_TOOL]:
            for call in calls:
                tour.send(call, _values(subject), subject)
        mark_probes = resolve_name(_MARK_PROBES)
        tour.record.marks = mark_probes(preset, source.root, run.study.seed, tour.send, str(server.tree))
    if found and _is_first(run, target) and not preset.serve.url:
        tour.record.waited_s = _wait_s(run, target, arm)
        give_up(workspace)
        tour.record.caught_up_s = catch_up_times(server.tree, found, tour.query, tour.record.waited_s)
    run.save(tour.record)


def foreseen(run: Run) -> Run:
    """Holds a kept baseline's tour until it is trusted. If it was wrong, `tour_is_due` makes up for that."""
    return Run(run.scratch / "foreseen", run.manifest)


def _has_other_build(run: Run, arm: str) -> bool:
    return any(are_builds(run, arm, other) for other in run.study.arms if run.has(BuildRecord, other))


def _is_first(run: Run, target: str) -> bool:
    return target == next(iter(run.study.targets))


def _wait_s(run: Run, target: str, arm: str) -> float:
    """A build gets three times as long as its baseline needed, so that a slow moment does not fail it."""
    baseline = run.study.baseline_of(arm)
    known = run.find(TourRecord, target, baseline) or foreseen(run).find(TourRecord, target, baseline)
    if known is None or not are_builds(run, arm, baseline):
        return usual_wait_s() * (3 if run.study.kind == "probe" else 1)
    followed = [seconds for seconds in known.caught_up_s.values() if seconds is not None]
    return max(usual_wait_s(), 3 * max(followed)) if followed else 0


@lru_cache(maxsize=1)
def _subjects(tree: Path, seed: int) -> tuple[SourceTree, list[Definition]]:
    source = SourceTree(tree)
    return source, spread_subjects(source, _SUBJECTS, seed)


def _values(subject: Definition) -> dict[str, object]:
    qualified = ".".join(filter(None, (subject.owner, subject.name)))
    return {"symbol": subject.name, "qualified_symbol": qualified, "path": subject.path, "line": subject.line}


class _Tour:
    def __init__(
        self, record: TourRecord, server: Server, shared: SharedConnection, source: SourceTree
    ) -> None:
        self.record, self.server, self.shared, self.source = record, server, shared, source
        self._has_repeated = self._holds_back = False
        self._parts_named: set[str] = set()

    def finds(self, subject: Definition) -> bool:
        """Asks the query tool. The first answer is asked for twice, as the second call of a session."""
        query = self.server.preset.query
        if query is None or subject.path not in self.send(query, {"query": subject.name}, subject):
            return False
        if not self._has_repeated:
            self._has_repeated, first = True, self.record.calls[-1]
            again = self._record(
                f"{first.call_id} again", query.tool, self.server.fill(query, query=subject.name)
            )
            readings = (msgspec.convert(call.reading, Reading) for call in (first, again))
            if holds_back(*readings) and not again.is_error:
                # That is its design, so each further call gets a new session, as each question does.
                self.record.calls.pop()
                self._holds_back = True
        return True

    def send(self, call: ToolCall, values: Mapping[str, object], subject: Definition | None = None) -> str:
        """The response; nothing, if it was an error. No call is made twice."""
        arguments = self.server.fill(call, **values)
        call_id = (
            f"{call.tool} {json.dumps(moved(arguments, str(self.server.tree), '{tree}'), sort_keys=True)}"
        )
        made = next((each for each in self.record.calls if each.call_id == call_id), None)
        if made is None and self._may_call(call.tool):
            if self._holds_back:
                self.shared.close()
            made = self._record(call_id, call.tool, arguments)
            made.subject = subject.path if subject else None
        return made.text if made and not made.is_error else ""

    def query(self, text: str) -> str:
        query = self.server.preset.query
        assert query
        return self._call(query.tool, self.server.fill(query, query=text)).text

    def _may_call(self, tool: str) -> bool:
        own = [call for call in self.record.calls if call.tool == tool]
        query = self.server.preset.query
        has_had_enough = (
            any(call.crashed for call in own) or sum(call.seconds or 0 for call in own) > _ENOUGH_S
        )
        is_sound = sum(call.crashed for call in self.record.calls) < _MAX_CRASHES
        return is_sound and (not has_had_enough or bool(query and tool == query.tool))

    def _call(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        try:
            connection = self.shared.connection_to(self.server)
            result = call_when_ready(self.server, connection, tool, arguments)
        except ServerFailure:
            self.shared.close()
            raise
        self.record.server_s += result.seconds
        self.record.stray_line = self.record.stray_line or next(iter(connection.stray_lines), None)
        return result

    def _record(self, call_id: str, tool: str, arguments: dict[str, Any]) -> TourCall:
        root, crashed = str(self.server.tree), False
        try:
            result = self._call(tool, arguments)
        except ServerFailure as failure:
            result, crashed = ToolResult(str(failure), True, 0), True
        text = result.text.encode(errors="replace").decode()
        reading = read_response("" if result.is_error else text, index_of(self.source.root), root, arguments)
        call = TourCall(
            call_id=call_id,
            tool=tool,
            arguments=arguments,
            text=text,
            is_error=result.is_error,
            reading=msgspec.to_builtins(reading),
            seconds=result.seconds,
            crashed=crashed,
            landmarks=self._landmarks(reading, arguments),
        )
        self.record.calls.append(call)
        for path in reading.paths:
            self._parts_named.update(parts_of(path, self.source.language(path)))
        self.record.parts_named = sorted(self._parts_named)
        return call

    def _landmarks(self, reading: Reading, arguments: dict[str, Any]) -> list[tuple[str, int]]:
        words = [value for value in arguments.values() if isinstance(value, str) and value.isidentifier()]
        found = set()
        for place in reading.places[:_MAX_PLACES_CHECKED]:
            if place.line is None:
                continue
            definitions, lines = self._definitions(place.path), self.source.lines(place.path)
            text = "".join(lines[place.line - 1 : place.line])
            if any(word in text for word in words) or any(
                place.line in (each.start_line, each.line) for each in definitions
            ):
                found.add((place.path, place.line))
            if place.end_line and any(place.end_line == each.end_line for each in definitions):
                found.add((place.path, place.end_line))
        for span in reading.spans[:_MAX_PLACES_CHECKED]:
            for each in self._definitions(span.path):
                if span.first in (each.start_line, each.line) and span.first < span.last == each.end_line:
                    found |= {(span.path, span.first), (span.path, span.last)}
        return sorted(found)

    def _definitions(self, path: str) -> list[Definition]:
        facts = self.source.facts(path)
        return facts.definitions if facts else []
