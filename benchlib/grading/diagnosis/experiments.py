"""Why an agent missed a place: does the index have it, and if so, what did the agent ask?"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchlib.grading.diagnosis.index_probes import Edge, Finding, IndexProbes
from benchlib.grading.submissions import Submission
from benchlib.logs.call_kinds import split_tool
from benchlib.logs.events import Call
from benchlib.logs.timeline import Timeline
from benchlib.servers.readiness import call_when_ready
from benchlib.servers.tool_safety import may_repeat, moved
from benchlib.structure.call_graph import CallGraph
from benchlib.structure.missed import call_at, definition_at, has_word, sample_of
from benchlib.study.grade_records import Cause, LookupResult
from benchlib.study.questions import Place
from benchlib.trees.syntax import Definition

MAX_EDGES = 5
MAX_FILES_WITH_A_NAME = 200

_ABOUT_CALLS = re.compile(
    r"(?i)\b(callers|callees|called (by|from)|call (trace|graph|chain|path|tree|site)s?|(chain|tree) of calls"
    r"|(what|who|that|which \w+|does \S+) calls?)\b"
)
_ABOUT_OTHER_LINKS = re.compile(
    r"(?i)\b(usages?|depend\w*|imports?|references?|implements?|implementers?|inherit\w*|extends?|subclass\w*)\b"
)
_LABEL_ARGUMENT = re.compile(r"(?i)(node_?|symbol_?)?(label|kind|type)s?")
_CYPHER_LABEL = re.compile(r"(\(\w*):\w+")
# The labels under which an agent might fairly look for each role.
_CALLABLE = "func|method|proc|routine|paragraph|constructor|macro"
_TYPES = "class|struct|interface|type|enum|trait|record|protocol|module"
_VALUES = "var|const|field|propert|member|key"
_FAIR_LABELS = {
    **dict.fromkeys(("function", "constructor", "prototype"), _CALLABLE),
    **dict.fromkeys(("type", "extension"), _TYPES),
    **dict.fromkeys(("value", "member"), _VALUES),
}


@dataclass(frozen=True)
class _Wanted:
    """A definition or call that the index has. For a call, `other` names its other end."""

    name: str
    path: str
    role: str
    other: str | None = None

    def is_in(self, result: str, arguments: dict[str, Any]) -> bool:
        """Whether a response has it. The name alone is not enough, since a server may echo the query."""
        asked = _words(arguments)
        is_named = has_word(result, self.name) and (self.path in result or not has_word(asked, self.name))
        return is_named and (self.other is None or has_word(f"{asked}\n{result}", self.other))


@dataclass
class Experiments(IndexProbes):
    """Tests one arm's server on one target. `offered` are the tools that its agents had."""

    offered: set[str]

    def finding(self, place: Place, answer: Submission, timeline: Timeline) -> LookupResult:
        about, evidence, cause, is_indexed = self._examine(place, answer, timeline)
        return LookupResult(
            cause=cause, evidence=evidence, is_indexed=is_indexed, sample=sample_of(self.tree, about)
        )

    def _examine(self, place: Place, answer: Submission, timeline: Timeline) -> Finding:
        definition, name = definition_at(self.tree, place), place.symbol or ""
        if definition and (finding := self.why_no_definition(definition)):
            return finding
        asked = f"{answer.question.kind or ''} {answer.question.text}"
        if definition and not _ABOUT_CALLS.search(asked):
            if _ABOUT_OTHER_LINKS.search(asked) and answer.question.subject is None:
                doubt = "no probe shows whether it has the links that were asked for"
                return Finding(place, f"The index has {name}, but {doubt}.")
            return self._agents_part(place, _Wanted(name, place.path, definition.role), timeline)
        if not (definition or call_at(self.tree, place)):
            doubt = "no probe asks for anything else"
            return Finding(place, f"No definition or call of {name} was parsed there, and {doubt}.")

        edges = self._edges(place, definition, self._talked_about(answer, timeline))
        if not edges:
            has = f"The index has {name}. " if definition else ""
            evidence = f"{has}The source alone does not settle which call of or by {name} the question needs."
            return Finding(place, evidence)
        findings = []
        for edge in edges:
            if finding := self.why_no_edge(edge):
                findings.append(finding)
                continue
            # One call that the server has would have led the agent there.
            callee, caller = edge.callee.name, edge.call.caller.name if edge.call.caller else ""
            sought, known = (callee, caller) if definition is edge.callee else (caller, callee)
            return self._agents_part(place, _Wanted(sought, place.path, "function", known), timeline)
        return min(findings, key=lambda finding: finding.cause is not None)

    def _talked_about(self, answer: Submission, timeline: Timeline) -> str:
        """The text of the agent's answer and calls, which shows the function that it chose to discuss."""
        if subject := answer.question.subject:
            return subject.symbol or ""
        probes = self.server.preset.probe
        tracers = {
            call.tool for kind in probes.keys() & {"callers", "callees"} for call in probes[kind].calls
        }
        calls = [c for c in timeline.calls if c.server and (_tool(c) in tracers or not answer.text)]
        return "\n".join([answer.question.text, answer.text, *(_words(call.input) for call in calls)])

    def _edges(self, place: Place, definition: Definition | None, talk: str) -> list[Edge]:
        """The call at `place`, or the calls between its function and those that the `talk` names."""
        if definition is None:
            calls = [(place.path, call) for call in filter(None, [call_at(self.tree, place)])]
        else:
            paths = dict.fromkeys([place.path, *self._files_with(definition.name)])
            calls = [
                (facts.path, call)
                for facts in filter(None, map(self.tree.facts, paths))
                for call in facts.calls
                if call.caller and (call.caller is definition) != (call.name == definition.name)
                if has_word(talk, call.name if call.caller is definition else call.caller.name)
            ]
        edges: dict[tuple[object, ...], Edge] = {}
        for path, call in calls:
            facts, files = self.tree.facts(path), self._files_with(call.name)
            callee = CallGraph(self.tree, files).callee(facts, call) if facts and files else None
            if callee and definition in (None, callee, call.caller):
                edges.setdefault((call.caller, callee), Edge(path, call, callee))
            if len(edges) == MAX_EDGES:
                break
        return list(edges.values())

    def _files_with(self, name: str) -> list[str]:
        files = self.tree.files_mentioning(name)
        return files if len(files) <= MAX_FILES_WITH_A_NAME else []

    def _agents_part(self, place: Place, wanted: _Wanted, timeline: Timeline) -> Finding:
        cause, why = self._why_not_retrieved(wanted, timeline)
        has = f"the call between {wanted.other} and {wanted.name}" if wanted.other else wanted.name
        return Finding(place, f"The index has {has}. {why}", cause, is_indexed=True)

    def _why_not_retrieved(self, wanted: _Wanted, timeline: Timeline) -> tuple[Cause | None, str]:
        if not timeline.messages:
            return None, "The transcript is missing, so the agent's queries are not known."
        for call in timeline.calls:
            if call.kind != "subagent" and not call.is_error and wanted.is_in(call.result or "", call.input):
                return None, f"The agent got it from {_tool(call)}, so the fault may lie in the answer alone."
        calls = [call for call in timeline.calls if call.server == self.server.name]
        answered = [call for call in calls if call.is_error is False]
        if calls and not answered:
            return None, "None of the agent's server calls succeeded."
        doubt = None
        for call in answered:
            tool = _tool(call)
            arguments = moved(call.input, timeline.tree, str(self.server.tree))
            loosened = list(_without_labels(arguments, wanted))
            if not loosened and not has_word(_words(arguments), wanted.other or wanted.name):
                continue
            if not may_repeat(tool, self.server.preset, self.index):
                doubt = f"The agent's call of {tool} was not made again, since it may change the index."
            elif self._gives(tool, arguments, wanted):
                return None, f"The agent's own call of {tool} returns it now, and did not in the trial."
            elif label := next((label for label, rest in loosened if self._gives(tool, rest, wanted)), None):
                return "LABEL_MISMATCH", f"The agent's call of {tool} returns it once {label} is taken out."
        if doubt:
            return None, doubt
        if (way := self._way_to(wanted)) is None:
            return None, "No tool that the agent had was seen to return it."
        asked = "None of the agent's calls returned it" if calls else "The agent never called the server"
        return "QUERY_STRATEGY", f"{asked}; {way} does, when asked for {wanted.other or wanted.name}."

    def _way_to(self, wanted: _Wanted) -> str | None:
        """How an agent could have found it. It is not to blame if that takes a tool that it lacked."""
        preset = self.server.preset
        probe = preset.probe["callers" if wanted.other else "definition"]
        tools = dict.fromkeys(call.tool for call in probe.calls)
        if self.offered.issuperset(tools):
            return " or ".join(tools)
        if preset.query and preset.query.tool in self.offered:
            arguments = self.server.fill(preset.query, query=wanted.other or wanted.name)
            if self._gives(preset.query.tool, arguments, wanted):
                return preset.query.tool
        return None

    def _gives(self, tool: str, arguments: dict[str, Any], wanted: _Wanted) -> bool:
        result = call_when_ready(self.server, self.connection, tool, arguments)
        return not result.is_error and wanted.is_in(result.text, arguments)


def _without_labels(arguments: dict[str, Any], wanted: _Wanted) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each label filter of a call, with the call's arguments less that filter."""
    is_named = has_word(_words(arguments), wanted.name)
    for key, value in arguments.items():
        if _LABEL_ARGUMENT.fullmatch(key) and value:
            label, rest = f"{key} = {json.dumps(value)}", {k: v for k, v in arguments.items() if k != key}
            names = _words(value)
        elif isinstance(value, str) and re.match(r"(?i)\s*match\b", value) and _CYPHER_LABEL.search(value):
            names = ", ".join(found[0].partition(":")[2] for found in _CYPHER_LABEL.finditer(value))
            label, rest = f"the label {names}", arguments | {key: _CYPHER_LABEL.sub(r"\1", value)}
        else:
            continue
        if is_named or re.search(_FAIR_LABELS[wanted.role], names, re.IGNORECASE):
            yield label, rest


def _words(value: object) -> str:
    if isinstance(value, dict | list):
        return "\n".join(map(_words, value.values() if isinstance(value, dict) else value))
    return str(value)


def _tool(call: Call) -> str:
    return split_tool(call.tool)[1]
