"""Choosing a server's query tool, and filling in its arguments, from the tools' schemas and descriptions."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from benchlib.servers.tool_safety import Tool, name_words, only_looks_up
from benchlib.study.call_lines import call_line
from benchlib.study.questions import ToolCall
from benchlib.system.errors import BenchlibError, suggest

QUERY = "{query}"
# Names of an argument that takes the query, with how well each suggests free text.
_QUERY_ARGUMENTS = {
    **dict.fromkeys(("query", "queries", "q", "question"), 3),
    **dict.fromkeys(("text", "search", "task", "prompt", "keyword", "keywords", "term", "terms"), 2),
    **dict.fromkeys(("pattern", "regex", "symbol", "name", "identifier"), 1),
}
_ROOT_WORDS = {"path", "paths", "dir", "directory", "folder", "root", "repo", "repository", "project"}
_ROOT_WORDS |= {"workspace", "codebase", "cwd"}
_NO_QUERY = {*_ROOT_WORDS, "file", "files", "filename", "id", "url", "uri", "key", "token", "command"}
_SEARCH_WORDS = {
    **dict.fromkeys(("search", "explore", "retrieve", "retrieval"), 3),
    **dict.fromkeys(("query", "find", "grep", "lookup", "look", "ask", "context"), 2),
}
_CODE_WORDS = {"code", "codebase", "semantic", "source", "symbol", "symbols"}
_OTHER_SUBJECTS = {"file", "files", "docs", "doc", "web", "wiki", "memory", "memories", "cross", "issues"}
_OTHER_SUBJECTS |= {"commits", "history", "references", "referencing", "callers", "callees", "sql", "cypher"}
_SAYS_IT_SEARCHES = re.compile(r"search|quer|question|find|look|retriev|source|code", re.IGNORECASE)
# The fit of a required argument that is called `query`.
_SURE_FIT = 4
_CLEAR_LEAD = 2


@dataclass(frozen=True)
class _Candidate:
    call: ToolCall
    missing: list[str]
    score: int
    # False for a tool such as `echo(text)`, which is used only if the user names it.
    is_search: bool


def choose_query(tools: list[Tool], given: ToolCall | None = None, known: Collection[str] = ()) -> ToolCall:
    """The call that asks a query. `given` is the user's choice, and `known` are values that calls keep."""
    if given:
        chosen = _candidate(tool_named(given.tool, tools), given, known)
        if chosen is None:
            raise BenchlibError(
                f"benchlib cannot tell which argument of {signature(tool_named(given.tool, tools))} takes "
                f'the query; say so with --query "{given.tool} ARGUMENT={QUERY}"'
            )
    else:
        chosen = _best(tools, known)
    if chosen.missing:
        raise BenchlibError(
            f"{signature(tool_named(chosen.call.tool, tools))} needs {' and '.join(chosen.missing)}, which "
            f"benchlib cannot fill in; give {_flag(chosen, tools)}"
        )
    return chosen.call


def tool_named(name: str, tools: list[Tool]) -> Tool:
    listed = {tool["name"]: tool for tool in tools}
    if name not in listed:
        raise BenchlibError(f"the server has no tool {name}; {suggest(name, listed)}")
    return listed[name]


def with_root(call: ToolCall, tool: Tool, *, optional_too: bool = False) -> ToolCall:
    """`call`, with the tree for each argument that wants a repository's folder and was not given."""
    roots = {
        name: ["{tree}"] if has_type(schema, "array") else "{tree}"
        for name, schema in properties(tool).items()
        if (optional_too or name in required(tool)) and is_root(name, schema)
    }
    return call.model_copy(update={"arguments": roots | call.arguments})


def required(tool: Tool) -> list[str]:
    names = tool.get("inputSchema", {}).get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def signature(tool: Tool) -> str:
    """As in `search(query, limit?)`."""
    names = [name if name in required(tool) else f"{name}?" for name in properties(tool)]
    names.sort(key=lambda name: name.endswith("?"))
    return f"{tool['name']}({', '.join(names[:6] + ['...'] * (len(names) > 6))})"


def _best(tools: list[Tool], known: Collection[str]) -> _Candidate:
    found = [(tool, _candidate(tool, ToolCall(tool=tool["name"]), known)) for tool in tools]
    safe = (each for tool, each in found if each and each.is_search and only_looks_up(tool))
    ranked = sorted(safe, key=lambda each: -each.score)
    if not ranked:
        listed = "".join(
            f"\n  {signature(tool)}{' (may write, so not tried)' * (not only_looks_up(tool))}"
            + (f"; to call it all the same: {_flag(each, tools)}" if each else "")
            for tool, each in found
        )
        raise BenchlibError(
            f'the server has no query tool that is known only to look things up; name one with --query "TOOL '
            f'ARGUMENT={QUERY}". It lists{":" + listed if listed else " no tools at all"}'
        )
    if len(ranked) > 1 and ranked[0].score - ranked[1].score < _CLEAR_LEAD:
        listed = "".join(f"\n  {_flag(candidate, tools)}" for candidate in ranked[:8])
        raise BenchlibError(f"benchlib cannot tell which tool takes a query about code; add one of:{listed}")
    return ranked[0]


def _candidate(tool: Tool, given: ToolCall, known: Collection[str]) -> _Candidate | None:
    call, fit = with_root(given, tool), 0
    call.arguments |= {
        name: f"{{{name}}}" for name in known if name in set(required(tool)) - {*call.arguments}
    }
    if QUERY not in str(call.arguments):
        free = {name: schema for name, schema in properties(tool).items() if name not in call.arguments}
        fits = {name: _fit(name, schema, name in required(tool)) for name, schema in free.items()}
        name = max(fits, key=lambda name: fits[name], default=None)
        if name is None or not (fit := fits[name]):
            return None
        call.arguments[name] = [QUERY] if has_type(free[name], "array") else QUERY
    missing = [name for name in required(tool) if name not in call.arguments]
    words = set(name_words(tool["name"]))
    search = max((_SEARCH_WORDS.get(word, 0) for word in words), default=0)
    is_search = bool(search or _SAYS_IT_SEARCHES.search(tool.get("description", "")) or fit >= _SURE_FIT)
    subject = 2 * bool(words & _CODE_WORDS) - 3 * bool(words & _OTHER_SUBJECTS)
    return _Candidate(call, missing, fit + search + subject - 2 * bool(missing), is_search)


def _fit(name: str, schema: dict[str, Any], is_required: bool) -> int:
    """How likely an argument is to be the query; 0 if it cannot be."""
    words = name_words(name)
    is_text = has_type(schema, "string") or has_type(schema, "array") or "type" not in schema
    if not (words and is_text) or "enum" in schema or not {words[0], words[-1]}.isdisjoint(_NO_QUERY):
        return 0
    return max(_QUERY_ARGUMENTS.get(word, 0) for word in (words[0], words[-1])) + is_required


def is_root(name: str, schema: dict[str, Any]) -> bool:
    words = set(name_words(name)) - {"absolute", "base", "local"}
    # A bare `path` is one file's as often as it is the repository's.
    is_file = words == {"path"} and re.search(r"(?i)^(?!.*(director|folder)).*\bfile\b", str(schema))
    return bool(words) and words <= _ROOT_WORDS and "enum" not in schema and not is_file


def _flag(candidate: _Candidate, tools: list[Tool]) -> str:
    schemas = properties(tool_named(candidate.call.tool, tools))
    values = {
        name: "|".join(map(str, schemas.get(name, {}).get("enum", ["..."]))) for name in candidate.missing
    }
    call = ToolCall(tool=candidate.call.tool, arguments=candidate.call.arguments | values)
    return f'--query "{call_line(call)}"'


def properties(tool: Tool) -> dict[str, dict[str, Any]]:
    properties = tool.get("inputSchema", {}).get("properties")
    listed = properties.items() if isinstance(properties, dict) else ()
    return {name: schema if isinstance(schema, dict) else {} for name, schema in listed}


def has_type(schema: dict[str, Any], wanted: str) -> bool:
    return any(wanted in str(option.get("type", "")) for option in options_of(schema))


def options_of(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """An optional argument's schema is often a choice between its type and null."""
    options = schema.get("anyOf") or schema.get("oneOf")
    return [each for each in options if isinstance(each, dict)] if isinstance(options, list) else [schema]
