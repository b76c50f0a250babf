"""The kinds of mined question: what each asks about, its known answer, and how a response is marked.

To add a kind, name it in `study.questions.MinedKind` and give it an entry in `KINDS`.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from statistics import harmonic_mean
from typing import Any, NamedTuple

from msgspec.structs import replace

from benchlib.matching.places import Hit
from benchlib.structure.call_graph import CallGraph, MethodCalls
from benchlib.structure.missed import has_word, place_of
from benchlib.study.questions import MinedKind, Place, Question
from benchlib.trees.syntax import Call, Definition, FileFacts


@dataclass(frozen=True)
class Marks:
    # For each of the question's `expected` places.
    found: list[bool]
    # An item is a place that the response lists, or a line of source that it delivers.
    right_items: int
    wrong_items: int

    @property
    def recall(self) -> float:
        return sum(self.found) / len(self.found)

    @property
    def precision(self) -> float | None:
        items = self.right_items + self.wrong_items
        return self.right_items / items if items else None

    @property
    def f1(self) -> float:
        return harmonic_mean([self.recall, self.precision or 0])


def by_place(matches: Callable[[Hit, Place, Place], bool]) -> Callable[[Question, list[Hit]], Marks]:
    """Marks each item by `matches(item, place, subject)`. One that is only tolerated counts neither way."""

    def mark(question: Question, items: list[Hit]) -> Marks:
        subject = question.subject or question.expected[0]
        found = [False] * len(question.expected)
        right = wrong = 0
        for item in items:
            met = [index for index, place in enumerate(question.expected) if matches(item, place, subject)]
            for index in met:
                found[index] = True
            right += bool(met)
            wrong += not met and not any(matches(item, place, subject) for place in question.tolerated)
        return Marks(found, right, wrong)

    return mark


def by_calls(question: Question, items: list[Hit]) -> Marks:
    """Of the source, only calls by that name are items, so precision is about telling them apart."""
    subject = question.subject or question.expected[0]
    call = re.compile(rf"(?:\.|->|::)\s*{re.escape(subject.symbol or '')}\s*[(<\[]")
    sites = {(place.path, place.line) for place in question.expected}
    calls = [
        item
        for item in items
        if item.code is None or call.search(item.code) or (item.path, item.line) in sites
    ]
    return by_place(is_caller)(question, calls)


def items_of(hits: Iterable[Hit], question: Question) -> list[Hit]:
    """Source is taken line by line, so that sending a whole file is as imprecise as listing all its lines."""
    subject = question.subject or question.expected[0]
    items: list[Hit] = []
    for hit in hits:
        path = hit.path or (subject.path if hit.line else None)
        if hit.code_lines:
            lines = zip(hit.code_lines, (hit.code or "").split("\n"), strict=False)
            items += [Hit(path, number, code=code) for number, code in lines]
        else:
            items.append(replace(hit, path=path, chars=0))
    return list(dict.fromkeys(items))


def by_lines(question: Question, items: list[Hit]) -> Marks:
    """Found takes every line from the name to the end. Decorators above the name are optional."""
    delivered = {(item.path, item.line) for item in items if item.code is not None}
    found = [
        all((place.path, line) in delivered for line in _lines(place) if line >= (place.line or 0))
        for place in question.expected
    ]
    right = len(delivered & {(place.path, line) for place in question.expected for line in _lines(place)})
    return Marks(found, right, len(delivered) - right)


def _lines(place: Place) -> range:
    first = place.start_line or place.line or 1
    return range(first, (place.end_line or place.line or first) + 1)


def is_definition(item: Hit, place: Place, subject: Place) -> bool:
    if item.path != place.path:
        return False
    lines = _lines(place)
    if item.code is not None:
        return item.line == (place.line or lines[0])
    if item.line is None:
        return item.names(place.symbol)
    if item.names(place.symbol):
        # Servers start a definition at its comment, its decorator or its name.
        return item.line <= lines[-1] and (item.end_line or item.line) >= lines[0]
    return lines[0] <= item.line <= (place.line or lines[0])


def is_caller(item: Hit, place: Place, subject: Place) -> bool:
    if item.path is None:
        return item.names(place.symbol)
    if item.path != place.path:
        return False
    if item.code is not None:
        return item.line in _lines(place) and has_word(item.code, subject.symbol)
    if place.symbol is None and _is_the_file(item):
        return True
    # One file may have several functions of one name, so a line decides where there is one.
    return item.names(place.symbol) if item.line is None else item.line in _lines(place)


def _is_the_file(item: Hit) -> bool:
    return item.symbol is not None and PurePosixPath(item.symbol).name == PurePosixPath(item.path or "").name


def is_callee(item: Hit, place: Place, subject: Place) -> bool:
    if item.code is not None:
        in_body = item.path == subject.path and item.line in _lines(subject)
        return in_body and has_word(item.code, place.symbol)
    if item.symbol is not None:
        return item.names(place.symbol)
    return place.line is not None and is_definition(item, place, subject)


def is_import(item: Hit, place: Place, subject: Place) -> bool:
    if item.path == place.path and item.line in _lines(place):
        return True
    # Servers add what is taken from the module, drop leading dots, or give the whole statement.
    module = re.escape((place.symbol or "").lstrip("."))
    return bool(
        module and item.symbol and re.search(rf"(?:^\.*|[\s'\"<(]\.*){module}(?![\w/-])", item.symbol)
    )


SOURCE_LINES = range(3, 151)
# A shorter name is no fair search, and one with other signs cannot be quoted as it is.
_ASKABLE_NAME = re.compile(r"(?!__\w+__$)[\w$#*][\w$.*/ -]{2,79}[?!']?")
_NOUNS = {"function": "the function or method ", "type": "the type ", "value": ""}


@dataclass
class Knowledge:
    """What known answers are worked out from."""

    graph: CallGraph
    # The files that are neither generated nor vendored.
    own_paths: set[str]
    # None unless the study names a language server.
    method_calls: MethodCalls | None = None
    # The definitions whose place or source has been asked for.
    located: set[Definition] = field(default_factory=set)


class Key(NamedTuple):
    """A question's text and its known answer, as the fields of a `Question`."""

    text: str
    subject: Place
    expected: list[Place]
    tolerated: list[Place]
    resolved_share: float | None = None


@dataclass(frozen=True)
class Kind:
    # What a file offers to ask about. None stands for the file itself.
    subjects: Callable[[FileFacts], list[Definition] | list[None]]
    # From a file and one of those subjects. None if the source does not settle the answer.
    key: Callable[[Knowledge, FileFacts, Any], Key | None]
    mark: Callable[[Question, list[Hit]], Marks]
    # The places that an agent listed, as a server would give them.
    from_agent: Callable[[list[Hit], str | None], list[Hit]]
    # Whether the language's query must find calls and imports.
    needs_calls: bool = True
    # Whether a subject is asked about only if nothing else has its name.
    needs_unique_name: bool = True
    max_answers: int = 25
    # Whether the answer has blank lines, which count as delivered even if a layout leaves them out.
    needs_blank_lines: bool = False


def mark(question: Question, kind: MinedKind, hits: Iterable[Hit]) -> Marks:
    return KINDS[kind].mark(question, items_of(hits, question))


def _definitions(facts: FileFacts) -> list[Definition]:
    return [
        definition
        for definition in facts.definitions
        if definition.role in _NOUNS
        and _ASKABLE_NAME.fullmatch(definition.name)
        and not facts.has_error_in(definition.start_line, definition.end_line)
    ]


def _short_definitions(facts: FileFacts) -> list[Definition]:
    return [each for each in _definitions(facts) if each.end_line - each.start_line + 1 in SOURCE_LINES]


def _functions(facts: FileFacts) -> list[Definition]:
    return [each for each in _definitions(facts) if each.role == "function"]


def _located(known: Knowledge, definition: Definition, text: str) -> Key | None:
    # One call often gives both a definition's place and its source, so a shared subject would count twice.
    if definition in known.located:
        return None
    known.located.add(definition)
    return Key(text, place_of(definition), [place_of(definition)], [])


def _definition(known: Knowledge, facts: FileFacts, definition: Definition) -> Key | None:
    return _located(known, definition, f"Where is {_NOUNS[definition.role]}`{definition.name}` defined?")


def _source(known: Knowledge, facts: FileFacts, definition: Definition) -> Key | None:
    return _located(known, definition, f"Show the whole source of `{definition.name}` (in `{facts.path}`).")


def _callers(known: Knowledge, facts: FileFacts, function: Definition) -> Key:
    return _callers_key(known, function, function.name, known.graph.calls_of(function) or [])


def _ambiguous_callers(known: Knowledge, facts: FileFacts, method: Definition) -> Key | None:
    if not (calls := known.method_calls and known.method_calls.calls_of(method)):
        return None
    key = _callers_key(known, method, f"{method.owner}.{method.name}", calls.certain)
    key.subject.owner = method.owner
    key.tolerated.extend(_call_place(path, call) for path, call in calls.possible)
    return key._replace(resolved_share=calls.resolved_share)


def _callers_key(known: Knowledge, function: Definition, name: str, calls: list[tuple[str, Call]]) -> Key:
    callers: dict[Definition, Place] = {}
    tolerated = []
    for path, call in calls:
        if call.caller is None or call.caller is function or path not in known.own_paths:
            tolerated.append(_call_place(path, call))
        else:
            callers.setdefault(call.caller, _call_place(path, call))
    text = f"Which functions or methods, tests included, call `{name}` (in `{function.path}`) directly?"
    return Key(text, place_of(function), list(callers.values()), tolerated)


def _call_place(path: str, call: Call) -> Place:
    caller = call.caller
    return Place(
        path=path,
        line=call.line,
        start_line=caller.start_line if caller else call.line,
        end_line=caller.end_line if caller else call.line,
        symbol=caller.name if caller else None,
        node_type=call.node_type,
    )


def _callees(known: Knowledge, facts: FileFacts, function: Definition) -> Key:
    callees: dict[str, Place] = {}
    others: dict[str, Place] = {}
    for call in facts.calls:
        if function.start_byte <= call.name_byte < function.end_byte and call.name not in callees:
            callee = known.graph.callee(facts, call) if call.caller is function else None
            if callee and callee is not function and callee.path in known.own_paths:
                callees[call.name] = place_of(callee)
            else:
                others.setdefault(call.name, Place(path=facts.path, line=call.line, symbol=call.name))
    described = f"`{function.name}` (in `{facts.path}`)"
    text = f"Which functions or methods of this repository does {described} call directly?"
    tolerated = [others[name] for name in others if name not in callees]
    return Key(text, place_of(function), list(callees.values()), tolerated)


def _imports(known: Knowledge, facts: FileFacts, subject: None) -> Key | None:
    # `from . import a` and `use {a, b}` have no module that an answer could name.
    if facts.errors or not all(re.match(r"[^{\w]*\w", item.module) for item in facts.imports):
        return None
    modules: dict[str, Place] = {}
    for item in facts.imports:
        lines = {"line": item.line, "start_line": item.start_line, "end_line": item.end_line}
        modules.setdefault(
            item.module, Place(path=facts.path, symbol=item.module, node_type=item.node_type, **lines)
        )
    text = f"Which modules or files does `{facts.path}` import?"
    return Key(text, Place(path=facts.path), list(modules.values()), [])


def _named_as_asked(hits: list[Hit], symbol: str | None) -> list[Hit]:
    """An agent need not repeat the name that it was asked about."""
    return [replace(hit, symbol=symbol) for hit in hits if hit.path]


def _ranges_as_source(hits: list[Hit], symbol: str | None) -> list[Hit]:
    ranges = [(hit, (hit.end_line or hit.line) - hit.line + 1) for hit in hits if hit.line]
    return [replace(hit, code="\n" * length) for hit, length in ranges if 0 < length <= 100_000]


def _without_subject(hits: list[Hit], symbol: str | None) -> list[Hit]:
    """An agent may repeat the name that it was asked about."""
    return [hit for hit in hits if hit.path or not hit.names(symbol)]


def _files_as_modules(hits: list[Hit], symbol: str | None) -> list[Hit]:
    """A module that is written as `lua.h` or `./util.js` was read as that file, if the tree has it."""
    return [hit if hit.line or hit.symbol else Hit(symbol=_spellings(hit.path or "")) for hit in hits]


def _spellings(path: str) -> str:
    """Each way to write a file from one of the folders above it."""
    parts = path.split("/")
    endings = ("/".join(parts[first:]) for first in range(len(parts)))
    return " ".join(f"{ending} ./{ending}" for ending in endings)


KINDS: dict[MinedKind, Kind] = {
    "definition": Kind(
        _definitions, _definition, by_place(is_definition), _named_as_asked, needs_calls=False
    ),
    "source": Kind(
        _short_definitions, _source, by_lines, _ranges_as_source, needs_calls=False, needs_blank_lines=True
    ),
    "callers": Kind(_functions, _callers, by_place(is_caller), _without_subject),
    "callees": Kind(_functions, _callees, by_place(is_callee), _without_subject),
    "imports": Kind(
        lambda facts: [None], _imports, by_place(is_import), _files_as_modules, needs_unique_name=False
    ),
    "ambiguous_callers": Kind(
        _functions, _ambiguous_callers, by_calls, _without_subject, needs_unique_name=False, max_answers=100
    ),
}
