"""Files, lines and symbols from any server's response, by the rules in its preset."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchlib.study.probing import Rule

_Fields = dict[str, object]


@dataclass(frozen=True)
class Hit:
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
        if not self.code or self.line is None:
            return range(0)
        return range(self.line, self.line + self.code.removesuffix("\n").count("\n") + 1)


def read_hits(text: str, rules: "Sequence[Rule]", values: Mapping[str, str] | None = None) -> list[Hit]:
    """What each rule finds, in order. `values` fill placeholders, such as `{symbol}`, in patterns."""
    document = _json_in(text) if any(rule.each is not None for rule in rules) else None
    hits = []
    for rule in rules:
        if rule.each is not None:
            records = _json_records(document, rule, values or {})
        else:
            records = _text_records(text, rule, values or {})
        hits += [_hit(fields, chars) for fields, chars in records]
    return [hit for hit in hits if hit.path or hit.symbol]


def _json_in(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _filled(pattern: str, values: Mapping[str, str]) -> re.Pattern[str]:
    def escaped(found: re.Match[str]) -> str:
        return re.escape(values[found[1]]) if found[1] in values else found[0]

    return re.compile(re.sub(r"\{([a-z_]+)\}", escaped, pattern), re.MULTILINE)


def _groups(found: re.Match[str]) -> _Fields:
    return {name: value for name, value in found.groupdict().items() if value is not None}


def _text_records(text: str, rule: "Rule", values: Mapping[str, str]) -> Iterator[tuple[_Fields, int]]:
    parts: list[tuple[str, _Fields]] = [(text, {})]
    if rule.within is not None:
        parts = [(part[0], _groups(part)) for part in _filled(rule.within, values).finditer(text)]
    pattern = _filled(rule.pattern or "", values)
    for part, shared in parts:
        for found in pattern.finditer(part):
            yield shared | _groups(found), len(found[0])


def _json_records(document: object, rule: "Rule", values: Mapping[str, str]) -> Iterator[tuple[_Fields, int]]:
    for record, outer in _descend(document, _keys(rule.each or ""), ()):
        fields = {name: _nearest(key, (record, *outer)) for name, key in rule.fields.items()}
        chars = len(json.dumps(record, ensure_ascii=False, separators=(",", ":")))
        if rule.pattern is None:
            yield fields, chars
        elif isinstance(record, str):
            for found in _filled(rule.pattern, values).finditer(record):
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


def _hit(fields: _Fields, chars: int) -> Hit:
    path = _text(fields.get("path"))
    return Hit(
        path=path and path.removeprefix("./"),
        line=_number(fields.get("line")),
        end_line=_number(fields.get("end_line")),
        symbol=_text(fields.get("symbol")),
        code=_text(fields.get("code")),
        chars=chars,
    )


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def _number(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"[1-9][0-9]{0,8}", str(value)) else None
