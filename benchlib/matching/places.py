"""The files, lines and symbols in a server's response, by its preset's rules."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from benchlib.study.probe_rules import Rule

_Fields = dict[str, object]


class Hit(Struct, frozen=True):
    """One thing that a response points to. What the server left unsaid is None."""

    path: str | None = None
    line: int | None = None
    end_line: int | None = None
    symbol: str | None = None
    # Source text, starting at `line`.
    code: str | None = None
    # The size of the record that it was read from.
    chars: int = 0

    @property
    def code_lines(self) -> range:
        if self.code is None or self.line is None:
            return range(0)
        return range(self.line, self.line + self.code.removesuffix("\n").count("\n") + 1)

    def names(self, name: str | None) -> bool:
        """Whether its symbol is `name`, however the server qualifies it."""
        if not self.symbol or not name:
            return False
        return self.symbol == name or self.symbol.endswith(tuple(mark + name for mark in ".:#"))


def read_hits(text: str, rules: "Sequence[Rule]", tree: str | None = None, first_line: int = 1) -> list[Hit]:
    """What each rule finds, in order. Absolute paths inside `tree` are made relative to it."""
    document = _json_in(text)
    hits = []
    for rule in rules:
        records = _text_records(text, rule) if rule.each is None else _json_records(document, rule)
        hits += [_hit(fields, chars, tree, first_line) for fields, chars in records]
    hits = [hit for hit in hits if hit.path or hit.symbol or hit.line]
    if not hits and isinstance(document, dict) and list(document) == ["result"]:
        # Python's MCP libraries wrap a tool's value so in the structured content; rules describe the value.
        value = document["result"]
        return read_hits(value if isinstance(value, str) else json.dumps(value), rules, tree, first_line)
    return hits


def _json_in(text: str) -> object:
    """The JSON value that the text starts with. Some servers add advice after it."""
    try:
        return json.JSONDecoder().raw_decode(text.lstrip())[0]
    except (ValueError, RecursionError):
        return None


def _groups(found: re.Match[str]) -> _Fields:
    return {name: value for name, value in found.groupdict().items() if value is not None}


def _text_records(text: str, rule: "Rule") -> Iterator[tuple[_Fields, int]]:
    parts: list[tuple[str, _Fields]] = [(text, {})]
    if rule.within is not None:
        parts = [(part[0], _groups(part)) for part in re.finditer(rule.within, text, re.MULTILINE)]
    for part, shared in parts:
        for found in re.finditer(rule.pattern or "", part, re.MULTILINE):
            yield shared | _groups(found), len(found[0])


def _json_records(document: object, rule: "Rule") -> Iterator[tuple[_Fields, int]]:
    for record, outer in _descend(document, _keys(rule.each or ""), ()):
        fields: _Fields = {name: _nearest(key, (record, *outer)) for name, key in rule.fields.items()}
        chars = len(json.dumps(record, ensure_ascii=False, separators=(",", ":")))
        if rule.pattern is None:
            yield fields, chars
        elif isinstance(record, str):
            for found in re.finditer(rule.pattern, record, re.MULTILINE):
                yield fields | _groups(found), chars


def _keys(path: str) -> list[str]:
    return [key for key in path.split(".") if key]


def _descend(
    value: object, keys: list[str], outer: tuple[object, ...]
) -> Iterator[tuple[object, tuple[object, ...]]]:
    """Each value at `keys`, through any lists on the way, with the objects around it, innermost first."""
    for item in value if isinstance(value, list) else [value]:
        if not keys and item is not None:
            yield item, outer
        elif keys and isinstance(item, dict):
            yield from _descend(item.get(keys[0]), keys[1:], (item, *outer))


def _nearest(key: str, objects: tuple[object, ...]) -> object:
    for value in objects:
        for found, _ in _descend(value, _keys(key), ()):
            return found
    return None


def _hit(fields: _Fields, chars: int, tree: str | None, first_line: int) -> Hit:
    path, code = _text(fields.get("path")), fields.get("code")
    return Hit(
        path=path and from_root(path, tree),
        line=_number(fields.get("line"), first_line),
        end_line=_number(fields.get("end_line"), first_line),
        symbol=_text(fields.get("symbol")),
        code=code if isinstance(code, str) else None,
        chars=chars,
    )


def from_root(path: str, tree: str | None) -> str:
    """From the tree's root, if `path` lies in the tree."""
    path = posixpath.normpath(path.replace("\\", "/"))
    if not tree:
        return path
    root = tree.replace("\\", "/").rstrip("/") + "/"
    # macOS reaches its temporary folders through a link to /private.
    for prefix in (root, f"/private{root}", root.removeprefix("/private")):
        if path.startswith(prefix):
            return path.removeprefix(prefix)
    return path


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def _number(value: object, first_line: int) -> int | None:
    """A line number, counted from 1."""
    return (int(str(value)) + 1 - first_line or None) if re.fullmatch(r"[0-9]{1,9}", str(value)) else None
