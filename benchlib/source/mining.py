"""A seeded sample of questions whose answers the source settles."""

import random
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchlib.source.call_graph import CallGraph
from benchlib.source.facts import Call, Definition, FileFacts
from benchlib.source.grammars import grammars, query_text, reads_calls
from benchlib.source.tree import SourceTree
from benchlib.study.errors import BenchlibError, suggest
from benchlib.study.globs import matches
from benchlib.study.questions import MinedKind, Mining, Place, Question

MAX_ANSWERS = 25
SOURCE_LINES = range(3, 151)
# A shorter name is no fair search, and one with other signs cannot be quoted as it is.
_ASKABLE_NAME = re.compile(r"(?!__\w+__$)[\w$#*][\w$.*/ -]{2,79}[?!']?")
_NOUNS = {"function": "the function or method ", "type": "the type ", "value": ""}


class _Subject(NamedTuple):
    """A definition, or else its whole file."""

    facts: FileFacts
    definition: Definition | None

    @property
    def construct(self) -> tuple[str, str]:
        return self.facts.language, self.definition.node_type if self.definition else "file"


class _Key(NamedTuple):
    text: str
    expected: list[Place]
    tolerated: list[Place]


def mine(tree: Path, mining: Mining, seed: int, generated: list[str]) -> list[Question]:
    """Up to `mining.count` questions, shared evenly among the kinds; fewer if the tree settles fewer."""
    source = SourceTree(tree)
    paths = [path for path in source.paths if not matches(path, grammars().paths.ignored)]
    code = [path for path in paths if source.is_code(path)]
    if languages := {_minable(name) for name in mining.languages}:
        paths = [path for path in paths if source.is_code(path) or source.language(path) in languages]
    elif any(facts.definitions or facts.imports for facts in filter(None, map(source.facts, code))):
        paths = code
    parsed = filter(None, map(source.facts, paths))
    own = [facts for facts in parsed if not _is_generated(source, facts, generated)]
    files = [facts for facts in own if not languages or facts.language in languages]

    miner = _Miner(CallGraph(source, paths), {facts.path for facts in own})
    streams = deque(
        miner.questions(kind, files, random.Random(f"{seed} {kind}")) for kind in dict.fromkeys(mining.kinds)
    )
    questions: list[Question] = []
    while streams and len(questions) < mining.count:
        if question := next(stream := streams.popleft(), None):
            questions.append(question)
            streams.append(stream)
    if not questions:
        found = sorted({facts.language for facts in own})
        raise BenchlibError(
            f"{tree}: no question can be mined. Outside generated, vendored and built code it has "
            f"{', '.join(found) or 'no source that benchlib can parse'}; check the target's mining settings"
        )
    return [
        question for kind in dict.fromkeys(mining.kinds) for question in questions if question.kind == kind
    ]


@cache
def kinds_in(language: str) -> list[MinedKind]:
    """The kinds of question that a language's query can settle."""
    kinds: list[MinedKind] = ["definition", "source"] if query_text(language) else []
    return [*kinds, "callers", "callees", "imports"] if reads_calls(language) else kinds


def _minable(name: str) -> str:
    known = [language for language in grammars().languages if kinds_in(language)]
    if name.lower() not in known:
        raise BenchlibError(f'mining.languages: "{name}" cannot be mined; {suggest(name, known)}')
    return name.lower()


def _is_generated(source: SourceTree, facts: FileFacts, globs: list[str]) -> bool:
    rules = grammars().paths
    if matches(facts.path, [*globs, *rules.generated]):
        return True
    first_code = min((definition.start_byte for definition in facts.definitions), default=1000)
    head = (source.source(facts.path) or b"")[: min(first_code, 1000)]
    return bool(rules.generated_marker.search(head.decode(errors="ignore")))


class _Miner:
    def __init__(self, graph: CallGraph, own_paths: set[str]) -> None:
        self._graph = graph
        self._own_paths = own_paths
        self._located: set[Definition] = set()

    def questions(self, kind: MinedKind, files: list[FileFacts], chance: random.Random) -> Iterator[Question]:
        """Tests come last. Files take turns, and each offers the construct that was asked about least."""
        asked: Counter[tuple[str, str]] = Counter()
        shuffled = chance.sample(files, len(files))
        for is_test in (False, True):
            # A large tree fills the sample in the first round, so a file's subjects are listed in its turn.
            waiting: Iterable[list[_Subject]] = (
                _subjects(kind, facts, chance)
                for facts in shuffled
                if matches(facts.path, grammars().paths.tests) == is_test
            )
            while waiting:
                again = []
                for subjects in waiting:
                    subjects.sort(key=lambda subject: -asked[subject.construct])
                    while subjects:
                        subject = subjects.pop()
                        if key := self._key(kind, subject):
                            asked[subject.construct] += 1
                            again.append(subjects)
                            yield _question(kind, asked.total(), subject, key)
                            break
                waiting = again

    def _key(self, kind: MinedKind, subject: _Subject) -> _Key | None:
        facts, definition = subject
        if definition is None:
            key = _imports(facts)
        elif not self._graph.is_unique(definition):
            return None
        elif kind == "callers":
            key = self._callers(definition)
        elif kind == "callees":
            key = self._callees(facts, definition)
        else:
            key = self._location(kind, definition)
        return key if key and 1 <= len(key.expected) <= MAX_ANSWERS else None

    def _location(self, kind: MinedKind, definition: Definition) -> _Key | None:
        # One call often answers both kinds, so a shared subject would count twice.
        if definition in self._located:
            return None
        self._located.add(definition)
        text = (
            f"Where is {_NOUNS[definition.role]}`{definition.name}` defined?"
            if kind == "definition"
            else f"Show the whole source of {_described(definition)}."
        )
        return _Key(text, [_place(definition)], [])

    def _callers(self, function: Definition) -> _Key | None:
        callers: dict[Definition, Place] = {}
        tolerated = []
        for path, call in self._graph.calls_of(function) or []:
            if call.caller is None or call.caller is function or path not in self._own_paths:
                tolerated.append(_call_place(path, call))
            else:
                callers.setdefault(call.caller, _call_place(path, call))
        text = f"Which functions or methods, tests included, call {_described(function)} directly?"
        return _Key(text, list(callers.values()), tolerated)

    def _callees(self, facts: FileFacts, function: Definition) -> _Key | None:
        callees: dict[str, Place] = {}
        others: dict[str, Place] = {}
        for call in facts.calls:
            if function.start_byte <= call.name_byte < function.end_byte and call.name not in callees:
                callee = self._graph.callee(facts, call) if call.caller is function else None
                if callee and callee is not function and callee.path in self._own_paths:
                    callees[call.name] = _place(callee)
                else:
                    others.setdefault(call.name, Place(path=facts.path, line=call.line, symbol=call.name))
        text = f"Which functions or methods of this repository does {_described(function)} call directly?"
        return _Key(text, list(callees.values()), [others[name] for name in others if name not in callees])


def _subjects(kind: MinedKind, facts: FileFacts, chance: random.Random) -> list[_Subject]:
    if kind not in kinds_in(facts.language):
        return []
    if kind == "imports":
        return [_Subject(facts, None)]
    subjects = [
        _Subject(facts, definition)
        for definition in facts.definitions
        if definition.role in (("function",) if kind in ("callers", "callees") else _NOUNS)
        and _ASKABLE_NAME.fullmatch(definition.name)
        and (kind != "source" or definition.end_line - definition.start_line + 1 in SOURCE_LINES)
        and not facts.has_error_in(definition.start_line, definition.end_line)
    ]
    chance.shuffle(subjects)
    return subjects


def _imports(facts: FileFacts) -> _Key | None:
    # `from . import a` and `use {a, b}` have no module that an answer could name.
    if facts.errors or not all(re.match(r"[^{\w]*\w", item.module) for item in facts.imports):
        return None
    modules: dict[str, Place] = {}
    for item in facts.imports:
        lines = {"line": item.line, "start_line": item.start_line, "end_line": item.end_line}
        modules.setdefault(
            item.module, Place(path=facts.path, symbol=item.module, node_type=item.node_type, **lines)
        )
    return _Key(f"Which modules or files does `{facts.path}` import?", list(modules.values()), [])


def _question(kind: MinedKind, number: int, subject: _Subject, key: _Key) -> Question:
    return Question(
        id=f"{kind}-{number:03}",
        text=key.text,
        kind=kind,
        language=subject.facts.language,
        subject=_place(subject.definition) if subject.definition else Place(path=subject.facts.path),
        expected=key.expected,
        tolerated=key.tolerated,
        answer=list(dict.fromkeys(place.path for place in key.expected)),
    )


def _described(definition: Definition) -> str:
    return f"`{definition.name}` (in `{definition.path}`)"


def _place(definition: Definition) -> Place:
    return Place(
        path=definition.path,
        line=definition.line,
        start_line=definition.start_line,
        end_line=definition.end_line,
        symbol=definition.name,
        node_type=definition.node_type,
    )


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
