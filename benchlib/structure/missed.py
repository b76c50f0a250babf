"""What a failed answer should have found: only names that the source really has at that place."""

import re
from collections.abc import Iterable
from functools import partial

from benchlib.study.grade_records import Sample
from benchlib.study.questions import Place
from benchlib.trees.folder import SourceTree
from benchlib.trees.syntax import Call, Definition

MAX_MISSED = 5
LINE_TOLERANCE = 5


def places_near(tree: SourceTree, path: str, name: str, line: int | None) -> list[Place]:
    """Where the name really is, at that line or close to it, the nearest first. It parses nothing."""
    path, name = path.removeprefix(f"{tree.root}/").removeprefix("./"), name.removesuffix("()")
    places = []
    # The source may spell out `res.send` and still define `send`.
    for symbol in filter(None, dict.fromkeys((name, re.split(r"\.|::|#|->", name)[-1]))):
        lines = sorted(
            (each.line for each in tree.mentions(path, symbol)), key=lambda at: abs(at - (line or 0))
        )
        near = [at for at in lines if abs(at - (line or at)) <= LINE_TOLERANCE]
        places += [Place(path=path, line=at, symbol=symbol) for at in near]
    return places


def verified_places(tree: SourceTree, claimed: Iterable[Place]) -> list[Place]:
    """The first few that are true, each once and with its node type."""
    found: dict[tuple[object, ...], Place] = {}
    for claim in claimed:
        if near := places_near(tree, claim.path, claim.symbol or "", claim.line):
            place = min(near, key=partial(_unlikeliness, tree, claim.line))
            place.node_type = tree.node_type_at(place.path, place.line or 1, place.symbol)
            found.setdefault((place.path, place.line, place.symbol), place)
        if len(found) == MAX_MISSED:
            break
    return list(found.values())


def definition_at(tree: SourceTree, place: Place) -> Definition | None:
    definitions = facts.definitions if (facts := tree.facts(place.path)) else []
    return next((each for each in definitions if (each.line, each.name) == (place.line, place.symbol)), None)


def call_at(tree: SourceTree, place: Place) -> Call | None:
    calls = facts.calls if (facts := tree.facts(place.path)) else []
    return next((each for each in calls if (each.line, each.name) == (place.line, place.symbol)), None)


def place_of(definition: Definition) -> Place:
    lines = {"line": definition.line, "start_line": definition.start_line, "end_line": definition.end_line}
    return Place(path=definition.path, symbol=definition.name, node_type=definition.node_type, **lines)


def sample_of(tree: SourceTree, place: Place) -> Sample:
    """`place` is one that was verified."""
    excerpt = tree.excerpt(place.path, place.line or 1, place.symbol)
    assert excerpt is not None
    return Sample(
        place=Place(path=place.path, line=place.line, symbol=place.symbol, node_type=excerpt.node_type),
        construct_kind=_construct_kind(tree, place),
        language=tree.language(place.path),
        start_line=excerpt.start_line,
        code=excerpt.code,
    )


def has_word(text: str, name: str | None) -> bool:
    return bool(name and re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", text))


def _construct_kind(tree: SourceTree, place: Place) -> str:
    if definition := definition_at(tree, place):
        return definition.role
    if call_at(tree, place):
        return "call"
    imports = facts.imports if (facts := tree.facts(place.path)) else []
    return "import" if any(each.line == place.line for each in imports) else "text"


def _unlikeliness(tree: SourceTree, line: int | None, place: Place) -> tuple[bool, int]:
    """A definition or a call on the very line comes first; then a definition, a call, and a mere mention."""
    rank = 0 if definition_at(tree, place) else 1 if call_at(tree, place) else 2
    return place.line != line or rank == 2, rank
