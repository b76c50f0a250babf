"""What one response of a tour holds, in terms that do not depend on its layout."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from benchlib.gating.checks.arms import MIN_SOURCE_SHARE
from benchlib.matching.readings import Reading
from benchlib.study.records import TourCall

# A file, one of its lines, or a symbol's name.
Fact = tuple[str, int | None] | str
_NAME_FIELD = re.compile(r"(?i)(name|symbol)$")


def reading_of(call: TourCall) -> Reading:
    return msgspec.convert(call.reading, Reading)


class Contents:
    def __init__(self, call: TourCall) -> None:
        self.call, reading = call, reading_of(call)
        self.lines_sent = {(span.path, line) for span in reading.spans for line in span.lines}
        ends = ((place.path, line) for place in reading.places for line in (place.line, place.end_line))
        self.lines_named = {(path, line) for path, line in ends if line is not None}
        self.lines_named |= {(span.path, line) for span in reading.spans for line in (span.first, span.last)}
        # Its files, the lines that the tree confirms, and the symbols that it lists by name.
        self.facts: set[Fact] = {(path, None) for path in reading.paths}
        self.facts.update(call.landmarks)
        # A signature beside a place is no fact, so it may be dropped.
        if sum(section.code_chars for section in reading.sections) >= MIN_SOURCE_SHARE * reading.chars:
            self.facts |= self.lines_sent
        # For JSON: how many values each field has that are neither null nor empty.
        self.filled = Counter[str]()
        with suppress(ValueError, RecursionError):
            for field, value in _walk(json.loads(call.text), ""):
                self.filled[field] += value not in (None, "", [], {})
                if isinstance(value, str) and value.isidentifier() and _NAME_FIELD.search(field):
                    self.facts.add(value)

    def lacking_in(self, other: "Contents") -> set[Fact]:
        """The facts that `other` does not hold in any form."""
        rest = self.facts - other.facts - other.lines_sent
        return rest and rest - set(re.findall(r"\w+", other.call.text))


def _walk(value: object, field: str) -> Iterator[tuple[str, object]]:
    yield field, value
    if isinstance(value, list):
        yield from (leaf for item in value for leaf in _walk(item, f"{field}[]"))
        if not value:
            yield f"{field}[]", None
    elif isinstance(value, dict):
        yield from (
            leaf for key, inner in value.items() for leaf in _walk(inner, f"{field}.{key}".lstrip("."))
        )
