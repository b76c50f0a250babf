"""Calls of any tool about a symbol and its file, from the names and types in the tool's schema."""

from collections.abc import Iterator
from typing import Any

from benchlib.servers.tool_choice import has_type, is_root, options_of, properties, required, with_root
from benchlib.servers.tool_safety import Tool, is_writing_word, name_words
from benchlib.study.questions import ToolCall

_FILE = {"file", "files", "filename", "filepath", "path", "paths", "glob"}
_SYMBOL = {"symbol", "symbols", "function", "method", "class", "identifier", "target", "node", "name"}
_QUERY = {"query", "queries", "q", "question", "text", "search", "task", "pattern", "regex", "term"}
_QUERY |= {"keyword", "keywords", "substring"}
_MAX_CHOICES = 8


def calls_of(tool: Tool, kept: list[str]) -> Iterator[ToolCall]:
    """With only what is required, with each listed choice, and with the optional arguments too.

    There are none if a required argument cannot be filled. `kept` are the values that set-up calls keep.
    """
    schemas = properties(tool)
    values = {name: _value(name, schema, tool) for name, schema in schemas.items()}
    values |= {name: f"{{{name}}}" for name in kept if name in schemas}
    least = {name: values.get(name) for name in required(tool)}
    least |= with_root(ToolCall(tool=tool["name"]), tool).arguments
    if None in least.values():
        return
    chosen = [least | {name: choice} for name in least for choice in _choices(schemas.get(name, {}))]
    # A choice that has a default may be a mode that does more than look up.
    optional = {name: value for name, value in values.items() if value and not _choices(schemas[name])}
    for arguments in (least, *chosen, optional | least):
        yield ToolCall(tool=tool["name"], arguments=arguments)


def is_id(argument: str) -> bool:
    return name_words(argument)[-1:] == ["id"]


def _value(name: str, schema: dict[str, Any], tool: Tool) -> object:
    words = name_words(name)
    if any("enum" in option for option in options_of(schema)):
        return next(iter(_choices(schema)), None)
    if has_type(schema, "boolean"):
        return words[:1] == ["include"] or None
    if has_type(schema, "integer") or has_type(schema, "number"):
        if is_id(name):
            return 1
        return "{line}" if words in (["line"], ["line", "number"]) else None
    if is_root(name, schema) or {"exclude", "output", "out"} & set(words):
        return None
    if words[:2] == ["name", "path"]:
        text = "{symbol}"
    elif _FILE & set(words) or (words == ["pattern"] and _FILE & set(name_words(tool["name"]))):
        text = "{path}"
    elif words and (set(words) <= _SYMBOL | {"qualified"} or words[-1] in _QUERY):
        text = "{symbol}"
    else:
        return None
    return [text] if has_type(schema, "array") else text


def _choices(schema: dict[str, Any]) -> list[object]:
    lists = (option.get("enum") for option in options_of(schema))
    choices = [each for listed in lists if isinstance(listed, list) for each in listed]
    return [each for each in choices if not any(map(is_writing_word, name_words(str(each))))][:_MAX_CHOICES]
