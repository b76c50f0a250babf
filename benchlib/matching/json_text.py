"""The strings and numbers of JSON inside a response, with their offsets. The JSON may be cut short."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

_TOKEN = re.compile(
    r'\s*+(?:"(?P<string>(?>(?:[^"\\\n]++|\\.)*))(?:"|\\?$)(?P<colon>\s*+:)?'
    r"|(?P<number>-?\d[\d.eE+-]*+)|(?P<open>[\[{])|(?P<close>[\]}])|,|true|false|null)",
    re.MULTILINE,
)
_ESCAPE = re.compile(r'\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|u[0-9a-fA-F]{4}|["\\/bfnrt])')
_ANOTHER = re.compile(r"[ ,]*+[\[{]")


class Text(NamedTuple):
    """A response, or a decoded string inside one."""

    text: str
    # From an offset in `text` to the offset in the response.
    raw: Callable[[int], int]


@dataclass(eq=False)
class Container:
    """An object or an array."""

    parent: "Container | None"
    # The key under which it lies, through any arrays.
    key: str
    is_array: bool
    values: list["Value"] = field(default_factory=list)


class Value(NamedTuple):
    container: Container
    key: str
    text: Text
    is_string: bool


class Document(NamedTuple):
    # Parents come before their children.
    containers: list[Container]
    values: list[Value]
    end: int
    is_closed: bool


def read_json(outer: Text, start: int) -> Document:
    """From the bracket at `start`, as far as the text is JSON."""
    containers: list[Container] = []
    values: list[Value] = []
    inside, key, at = None, "", start
    while token := _TOKEN.match(outer.text, at):
        at = token.end()
        if inside and inside.is_array:
            key = inside.key
        if token["open"]:
            inside = Container(inside, key, token["open"] == "[")
            containers.append(inside)
        elif inside is None:
            continue
        elif token["close"]:
            if (inside := inside.parent) is None and not _ANOTHER.match(outer.text, at):
                break
        elif token["colon"]:
            key = decoded(outer, *token.span("string")).text
        elif token.lastgroup:
            values.append(
                Value(inside, key, decoded(outer, *token.span(token.lastgroup)), token.lastgroup == "string")
            )
            inside.values.append(values[-1])
    return Document(containers, values, at, inside is None)


def decoded(outer: Text, start: int, end: int) -> Text:
    """The JSON string whose content lies between these offsets."""
    parts, ends, shifts, at, length = [], [0], [start], start, 0
    for escape in _ESCAPE.finditer(outer.text, start, end):
        char = json.loads(f'"{escape[0]}"').encode(errors="replace").decode()
        parts += [outer.text[at : escape.start()], char]
        length += escape.start() - at + len(char)
        at = escape.end()
        ends.append(length)
        shifts.append(at - length)
    text = "".join(parts) + outer.text[at:end]
    return Text(text, lambda offset: outer.raw(offset + shifts[bisect_right(ends, offset) - 1]))
