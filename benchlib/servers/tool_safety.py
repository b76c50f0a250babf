"""Whether benchlib may call a server's tool of its own accord, or make an agent's call again."""

import json
import re
from typing import Any

from benchlib.study.presets import Preset
from benchlib.study.records import IndexRecord

Tool = dict[str, Any]

_LOOKS_UP = (
    "search|find|get|list|read|show|view|describe|explore|retrieve|grep|locate|lookup|look|trace|traverse|"
    "inspect|explain|return"
)
# A name that has no verb may say what it gives.
_GIVES = "callers|callees|references|definitions?|outline|symbols?|nodes?|files|status|impact|context"
# These say what is looked up, or how. Any other word before the verb could be the real verb.
_QUALIFIES = r"code\w*|semantic|hybrid|vector|keyword|text|fuzzy|regex|graph|repo|cross|quick|fast|deep"
_WRITES = (
    "add|append|apply|clear|commit|create|delete|destroy|discard|drop|edit|erase|evict|exec|execute|fix|"
    "forget|insert|install|kill|manage|modify|move|overwrite|patch|prune|purge|push|refactor|remove|rename|"
    "replace|reset|rewrite|save|set|store|truncate|update|upload|wipe|write"
)
_SAYS_IT_WRITES = re.compile(
    # The verb opens a sentence or a clause: "Permanently deletes", "Finds matches and deletes them".
    # A later "Add" or "Set" tells the caller about arguments.
    r"(^|[.;:]\s+(?!add |set )|\b(and|then|or|can|may|will|also|\w+ly)\s+)"
    rf"({_WRITES}|modifie)(e?s)?\b"
    r"|\b(permanently|irreversibl[ey]|cannot be undone)\b",
    re.IGNORECASE,
)
# "Searches the code", "Quick symbol search", "Query the index"; not "Closes a search" or "Query in SQL".
_SAYS_IT_LOOKS_UP = re.compile(
    rf"(?!.*\b(sql|cypher)\b)(({_QUALIFIES}|symbol|full)\W+)*({_LOOKS_UP}|query|querie|answer)(e?s)?\b",
    re.IGNORECASE,
)
_SECOND_CLAUSE = re.compile(rf"(\b(and|then)|[.;])\s+(?!({_LOOKS_UP}|use)(e?s)?\b)\w", re.IGNORECASE)


def only_looks_up(tool: Tool, preset: Preset | None = None) -> bool:
    """Whether there is positive evidence that a tool changes nothing, or the user or the preset named it.

    `tool` is as the server lists it. Where only a log knows of it, a `name` is enough.
    """
    if preset and tool["name"] in _named_tools(preset):
        return True
    words, hints = name_words(tool["name"]), tool.get("annotations") or {}
    summary = " ".join((tool.get("description") or "").strip().partition("\n\n")[0].split())
    if any(map(is_writing_word, words)) or (preset and tool["name"] in preset.serve.hidden_tools):
        return False
    if hints.get("readOnlyHint"):
        return not _SAYS_IT_WRITES.search(summary.partition(". ")[0])
    # MCP's defaults, not read-only and destructive, are no evidence. This pair says that it adds something.
    if (hints.get("readOnlyHint"), hints.get("destructiveHint")) == (False, False):
        return False
    if _SAYS_IT_WRITES.search(summary) or {"and", "or", "then"} & set(words):
        return False
    own_name = name_words(preset.name) if preset else []
    verb = next((word for word in words if word not in own_name and not _is(word, _QUALIFIES)), "")
    if _is(verb, _LOOKS_UP) or (verb == "".join(words[-1:]) and _is(verb, _GIVES)):
        return True
    if any(_is(word, f"{_LOOKS_UP}|query|ask") for word in words):
        return bool(_SAYS_IT_LOOKS_UP.match(summary))
    # With nothing in its name, it must be described as a search and as nothing more.
    is_search = _SAYS_IT_LOOKS_UP.match(summary) and not re.match(r"(?i)get|return|list|show", summary)
    return bool(is_search) and not _SECOND_CLAUSE.search(summary)


def is_writing_word(word: str) -> bool:
    return _is(word, _WRITES)


def name_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _named_tools(preset: Preset) -> set[str]:
    probes = (*preset.probe.values(), *preset.unlisted_probe.values())
    calls = (preset.query, *(call for probe in probes for call in probe.calls))
    return {call.tool for call in calls if call}


def _is(word: str, choices: str) -> bool:
    return bool(re.fullmatch(choices, word))


def may_repeat(tool: str, preset: Preset, index: IndexRecord | None) -> bool:
    listed = (each for each in (index.tools if index else ()) if each["name"] == tool)
    return only_looks_up(next(listed, {"name": tool}), preset)


def moved(arguments: dict[str, Any], old_tree: str | None, new_tree: str) -> dict[str, Any]:
    """A call's arguments for another copy of the tree. A path into the old one would ask another index."""
    if not old_tree:
        return arguments
    old, new = json.dumps(old_tree)[1:-1], json.dumps(new_tree)[1:-1]
    return dict(json.loads(json.dumps(arguments).replace(old, new)))
