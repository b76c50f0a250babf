"""Fitting an MCP server's tools to the Messages API, as Claude Code does.

The API refuses a whole request for one tool that breaks its rules, so such a tool is rewritten or left out.
"""

import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

MAX_NAME_CHARS = 128
MAX_DESCRIPTION_CHARS = 4096
# A longer result reaches the model as a preview. A tool can raise its own limit, up to the ceiling.
MAX_RESULT_CHARS, RESULT_CEILING_CHARS = 50_000, 500_000
_RESULT_LIMIT = "anthropic/maxResultSizeChars"
_PARAMETER_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_COMBINATORS = {"allOf": "all", "anyOf": "at least one", "oneOf": "exactly one"}

Json = dict[str, Any]


class ServerTool(NamedTuple):
    # The server's name for it, and the model's.
    own_name: str
    name: str
    description: str
    input_schema: Json
    max_result_chars: int


def fit_tools(
    server: str, listed: Sequence[Json], chosen: Sequence[str] | None
) -> tuple[list[ServerTool], list[str]]:
    """The chosen tools that the model can be offered, and a warning for each one rewritten or left out."""
    tools: dict[str, ServerTool] = {}
    warnings = []
    for definition in listed:
        if chosen is not None and definition["name"] not in chosen:
            continue
        tool = _fitted(server, definition)
        if tool.name in tools:
            mistake: str | None = f'its name clashes with that of "{tools[tool.name].own_name}"'
        elif len(tool.name) > MAX_NAME_CHARS:
            mistake = f"its full name is longer than {MAX_NAME_CHARS} characters"
        else:
            mistake = _schema_mistake(json.dumps(tool.input_schema))
        about = f'the server\'s tool "{tool.own_name}"'
        if mistake:
            warnings.append(f"{about} was left out, because the Messages API would refuse it: {mistake}")
            continue
        tools[tool.name] = tool
        if merged := [name for name in _COMBINATORS if name in definition["inputSchema"]]:
            warnings.append(f"{about} had its top-level {merged[0]} flattened, as the Messages API requires")
    return list(tools.values()), warnings


def _fitted(server: str, definition: Json) -> ServerTool:
    schema, constraints = _flattened(definition["inputSchema"])
    description = "\n\n".join([*constraints, definition.get("description", "")]).strip()
    if len(description) > MAX_DESCRIPTION_CHARS:
        description = f"{description[:MAX_DESCRIPTION_CHARS]}… [truncated]"
    wanted = definition.get("_meta", {}).get(_RESULT_LIMIT)
    limit = min(wanted, RESULT_CEILING_CHARS) if isinstance(wanted, int) and wanted > 0 else MAX_RESULT_CHARS
    # MCP allows dots and slashes in a name, and the API does not.
    name = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server}__{definition['name']}")
    return ServerTool(definition["name"], name, description, schema, limit)


def _flattened(schema: Json) -> tuple[Json, list[str]]:
    """One object with the parameters of all its top-level branches, and sentences on how they combine."""
    flat = {key: value for key, value in schema.items() if key not in _COMBINATORS} | {"type": "object"}
    constraints = []
    for combinator, how_many in _COMBINATORS.items():
        if not schema.get(combinator):
            continue
        try:
            branches = [_resolved(branch, schema) for branch in schema[combinator]]
            needs = [list(branch.get("required", [])) for branch in branches]
            flat["properties"] = _merged_properties([flat, *branches], combinator)
            needed = [name for need in needs for name in need]
            always = (
                needed if combinator == "allOf" else [n for n in needed if all(n in need for need in needs)]
            )
            flat["required"] = list(dict.fromkeys([*flat.get("required", []), *always]))
            groups = [
                need or branch.get("properties", {}) for need, branch in zip(needs, branches, strict=True)
            ]
            listed = "; ".join(f"({', '.join(group)})" for group in groups)
        except (AttributeError, LookupError, TypeError):
            return schema, []
        constraints.append(f"Give {how_many} of these groups of parameters: {listed}.")
    return flat, constraints


def _resolved(branch: Json, schema: Json) -> Json:
    """A branch may be a reference, such as `#/$defs/ByName`."""
    if "$ref" not in branch:
        return branch
    for key in branch["$ref"].split("/")[1:]:
        schema = schema[key]
    return schema


def _merged_properties(branches: list[Json], combinator: str) -> Json:
    forms: dict[str, list[Json]] = {}
    for branch in branches:
        for name, form in branch.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    inner = "allOf" if combinator == "allOf" else "anyOf"
    return {name: found[0] if len(found) == 1 else {inner: found} for name, found in forms.items()}


@cache
def _schema_mistake(schema_json: str) -> str | None:
    from jsonschema import Draft202012Validator, SchemaError

    schema = json.loads(schema_json)
    try:
        # Patterns are JavaScript's, which Python would misjudge.
        Draft202012Validator.check_schema(schema, format_checker=None)
    except SchemaError as error:
        return f"its schema is not valid JSON Schema 2020-12, at {error.json_path}"
    if schema.keys() & _COMBINATORS.keys():
        return "its top-level branches cannot be merged into one object"
    for name in schema.get("properties", {}):
        if not _PARAMETER_NAME.fullmatch(name):
            return f'the parameter name "{name}" is not 1 to 64 letters, digits, dots, dashes or underscores'
    return None
