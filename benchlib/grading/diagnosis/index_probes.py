"""Asking a server whether its index has a definition or a call that the source has."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from benchlib.matching.line_index import index_of
from benchlib.matching.places import Hit, from_root
from benchlib.servers.server import Server
from benchlib.structure.missed import has_word, place_of
from benchlib.structure.probing import ask
from benchlib.structure.question_kinds import mark
from benchlib.study.grade_records import Cause
from benchlib.study.questions import MinedKind, Place, Question, ToolCall
from benchlib.study.records import IndexRecord
from benchlib.trees.folder import SourceTree
from benchlib.trees.syntax import Call, Definition

if TYPE_CHECKING:
    from benchlib.servers.connection import Connection

# Servers cut lists at 10 results or more, so absence from one that long shows nothing.
CUT_LIST = 10
MAX_CONTROLS = 5
MAX_CONTROL_FILES = 50


class Edge(NamedTuple):
    """A call in `path` that can only mean `callee`."""

    path: str
    call: Call
    callee: Definition


class Finding(NamedTuple):
    """A `LookupResult`, before the source at its place is added."""

    place: Place
    evidence: str
    cause: Cause | None = None
    is_indexed: bool | None = None


class _Reply(NamedTuple):
    hits: list[Hit]
    text: str
    is_error: bool


@dataclass
class IndexProbes:
    """Each `why_no_...` method returns None if the index has the thing, and else what is known of why."""

    server: Server
    connection: "Connection"
    index: IndexRecord
    tree: SourceTree

    def __post_init__(self) -> None:
        pattern = self.server.preset.index.parse_errors
        self._unparsed = set(re.findall(pattern, self.index.output, re.MULTILINE)) if pattern else set()
        self._replies: dict[tuple[object, ...], _Reply] = {}

    def is_unparsed(self, path: str) -> bool:
        """Whether the indexer reported that it could not parse the file, in any copy of the tree."""
        return any(
            from_root(listed, str(self.server.tree)) == path
            or re.fullmatch(rf"/.*/[0-9a-f]{{12,}}/tree/{re.escape(path)}", listed)
            for listed in self._unparsed
        )

    def why_no_definition(self, definition: Definition) -> Finding | None:
        place, name = place_of(definition), definition.name
        if self._has(definition):
            return None
        reply = self._ask("definition", place)
        rivals = [hit for hit in reply.hits if hit.symbol is None or hit.names(name)]
        if reply.is_error:
            return Finding(place, f"Asked for {name}, the server gave an error.")
        if len(rivals) >= CUT_LIST:
            return Finding(place, f"The server's list of places named {name} may have been cut.")
        if any(hit.path in (None, place.path) for hit in rivals):
            return Finding(place, f"The server has a {name}, which may or may not be this one.")
        cause, why = self._why_absent(definition)
        absent = f"Asked for {name}, a {definition.node_type} node, the server does not give it."
        return Finding(place, f"{absent} {why}", cause, is_indexed=False if cause else None)

    def why_no_edge(self, edge: Edge) -> Finding | None:
        caller, callee = edge.call.caller, edge.callee
        site = Place(path=edge.path, line=edge.call.line, symbol=callee.name)
        for end in filter(None, (callee, caller)):
            if finding := self.why_no_definition(end):
                return finding
        if "callers" not in self.server.preset.probe:
            return Finding(site, "The server's preset has no probe for callers.")
        if caller is None:
            return Finding(site, "The call is in no function, and servers differ in how they list it.")
        reply = self._ask("callers", place_of(callee))
        if _is_among(reply.hits, "callers", place_of(caller), place_of(callee)):
            return None
        asked = f"Asked for the callers of {callee.name}, the server"
        if reply.is_error:
            return Finding(site, f"{asked} gave an error.")
        if len(reply.hits) >= CUT_LIST:
            return Finding(site, f"{asked} gives a list that may have been cut.")
        if has_word(reply.text, caller.name):
            return Finding(site, f"{asked} names {caller.name}, but not clearly as this caller.")
        lacks = f"{asked} leaves out {caller.name}, whose call is a {edge.call.node_type} node."
        if self.is_unparsed(edge.path):
            return Finding(site, f"{lacks} The file was parsed only in part, which may be why.")
        return Finding(site, f"{lacks} It has both functions.", "CALLS_MISSING", is_indexed=False)

    def _why_absent(self, definition: Definition) -> tuple[Cause | None, str]:
        """An empty reply proves absence only if the same probe finds something else."""
        tree, path = self.tree, definition.path
        if self.is_unparsed(path):
            return "PARSE_ERROR", f"Its index report lists {path} among the files that it could not parse."
        if self.index.nodes == 0:
            return "EXTRACTION_GAP", "It extracted nothing from this repository."
        if control := self._first_known(iter([path]), definition):
            return "EXTRACTION_GAP", f"It has {control.name} from the same file, so it read the file."
        language = tree.language(path)
        others = [other for other in tree.paths if other != path and tree.language(other)]
        if self._first_known((other for other in others if tree.language(other) == language), definition):
            return None, "Nothing was found from that file, which it may have skipped or failed to parse."
        if self._first_known((other for other in others if tree.language(other) != language), definition):
            tried = f"none that was tried in {language}"
            return "EXTRACTION_GAP", f"It has other languages' definitions, and {tried}."
        return None, "Nor does it give any other definition that was tried, so the probe may not work."

    def _first_known(self, paths: Iterator[str], missed: Definition) -> Definition | None:
        """Tries a few definitions, spread over the files, and plain functions and types first."""
        ranked = []
        for facts in filter(None, map(self.tree.facts, islice(paths, MAX_CONTROL_FILES))):
            others = [each for each in facts.definitions if each.name != missed.name]
            others.sort(
                key=lambda each: (each.node_type == missed.node_type, each.role not in ("function", "type"))
            )
            ranked += [(not self.tree.is_code(facts.path), rank, each) for rank, each in enumerate(others)]
        ranked.sort(key=lambda item: item[:2])
        return next((control for _, _, control in ranked[:MAX_CONTROLS] if self._has(control)), None)

    def _has(self, definition: Definition) -> bool:
        place = place_of(definition)
        return _is_among(self._ask("definition", place).hits, "definition", place, place)

    def _ask(self, kind: MinedKind, subject: Place) -> _Reply:
        """Unlike `ask_server`, this tells an error from an empty answer."""
        key = (kind, subject.path, subject.line, subject.symbol)
        if key not in self._replies:
            results = []

            def send(call: ToolCall, values: Mapping[str, object]) -> str:
                results.append(self.connection.call(call.tool, self.server.fill(call, **values)))
                return "" if results[-1].is_error else results[-1].text

            server = self.server
            hits = ask(server.preset, kind, subject, send, str(server.tree), index_of(self.tree.root))
            text = "\n".join(result.text for result in results)
            self._replies[key] = _Reply(hits, text, not results or results[-1].is_error)
        return self._replies[key]


def _is_among(hits: list[Hit], kind: MinedKind, place: Place, subject: Place) -> bool:
    return mark(Question(id="probe", text="?", subject=subject, expected=[place]), kind, hits).found[0]
