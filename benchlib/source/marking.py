"""Which of a mined question's known answers a response has, and how much else it has."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from statistics import harmonic_mean

from msgspec.structs import replace

from benchlib.parsers.responses import Hit
from benchlib.source.missed import has_word
from benchlib.study.questions import Place, Question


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
