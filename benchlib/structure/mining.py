"""A seeded sample of questions whose answers the source settles."""

import random
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from benchlib.structure.call_graph import CallGraph, MethodCalls
from benchlib.structure.question_kinds import KINDS, Knowledge
from benchlib.study.questions import MinedKind, Mining, Question
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.files import matches
from benchlib.trees.folder import SourceTree
from benchlib.trees.grammars import grammars, query_text, reads_calls
from benchlib.trees.syntax import Definition, FileFacts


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

    known = Knowledge(CallGraph(source, paths), {facts.path for facts in own})
    streams = deque(
        _questions(kind, known, files, random.Random(f"{seed} {kind}"))
        for kind in dict.fromkeys(mining.kinds)
    )
    questions: list[Question] = []
    with ExitStack() as stack:
        if mining.language_server:
            from benchlib.structure.language_server import definitions_from

            find_definitions = stack.enter_context(definitions_from(mining.language_server, tree))
            known.method_calls = MethodCalls(source, [facts.path for facts in files], find_definitions)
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
    can_settle = {False: bool(query_text(language)), True: reads_calls(language)}
    return [name for name, kind in KINDS.items() if can_settle[kind.needs_calls]]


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


def _questions(
    name: MinedKind, known: Knowledge, files: list[FileFacts], chance: random.Random
) -> Iterator[Question]:
    """Tests come last. Files take turns, and each offers the construct that was asked about least."""
    kind, shuffled = KINDS[name], chance.sample(files, len(files))
    asked: Counter[tuple[str, str]] = Counter()

    def subjects_of(facts: FileFacts) -> list[Definition | None]:
        subjects: list[Definition | None] = (
            [*kind.subjects(facts)] if name in kinds_in(facts.language) else []
        )
        chance.shuffle(subjects)
        return subjects

    for is_test in (False, True):
        # A large tree fills the sample in the first round, so a file's subjects are listed in its turn.
        waiting: Iterable[tuple[FileFacts, list[Definition | None]]] = (
            (facts, subjects_of(facts))
            for facts in shuffled
            if matches(facts.path, grammars().paths.tests) == is_test
        )
        while waiting:
            again = []
            for facts, subjects in waiting:
                subjects.sort(key=lambda subject: -asked[_construct(facts, subject)])
                while subjects:
                    subject = subjects.pop()
                    if subject and kind.needs_unique_name and not known.graph.is_unique(subject):
                        continue
                    key = kind.key(known, facts, subject)
                    if key and 1 <= len(key.expected) <= kind.max_answers:
                        asked[_construct(facts, subject)] += 1
                        again.append((facts, subjects))
                        yield Question(
                            id=f"{name}-{asked.total():03}",
                            kind=name,
                            language=facts.language,
                            answer=list(dict.fromkeys(place.path for place in key.expected)),
                            **key._asdict(),
                        )
                        break
            waiting = again


def _construct(facts: FileFacts, subject: Definition | None) -> tuple[str, str]:
    return facts.language, subject.node_type if subject else "file"
