"""The rules by which the real Messages API refuses a request, for the scripted model to enforce.

They follow the SDK's source and Anthropic's documentation. None was checked against the paid API.
"""

import functools
import hashlib
import json
import re

from jsonschema import Draft202012Validator, SchemaError

MAX_BODY_BYTES = 32 * 10**6
MAX_BREAKPOINTS = 4
RETIRED = re.compile(r"claude-(3-|(sonnet-4(-5)?|opus-4(-1)?)(-0|-\d{8})?$)")
# These always think, and cannot be made to call a tool.
ALWAYS_THINKING = re.compile(r"claude-((sonnet|opus)-5-[56]|fable-5-[12])")
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_PROPERTY_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_THINKING = ("thinking", "redacted_thinking")
# Claude Code sends this as a system block. It is a header for the API, and no part of the prompt.
_BILLING_HEADER = "x-anthropic-billing-header"
_COMPACTED = "This session is being continued from a previous conversation"


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def system_blocks(body):
    return [block for block in blocks_of(body.get("system")) if not block["text"].startswith(_BILLING_HEADER)]


def canonical(block):
    """A block's JSON, without what the model does not see: key order, cache marks and empty fields."""
    kept = {
        key: value for key, value in block.items() if key != "cache_control" and value not in (None, False)
    }
    if block.get("type") == "tool_result":
        kept["content"] = [canonical(part) for part in blocks_of(block.get("content"))]
    return json.dumps(kept, sort_keys=True, ensure_ascii=False)


def signature(body, earlier_messages, thinking):
    """Ties a thinking block to its text and to all that came before it."""
    tools = sorted(canonical(tool) for tool in body.get("tools", []) if not tool.get("defer_loading"))
    history = [
        (message["role"], canonical(block))
        for message in earlier_messages
        for block in blocks_of(message["content"])
        if block["type"] not in _THINKING and (block["type"] != "text" or block["text"].strip())
    ]
    signed = [[block["text"] for block in system_blocks(body)], tools, history, thinking]
    return hashlib.sha256(json.dumps(signed).encode()).hexdigest()


def broken_rules(body, headers, input_tokens, calls_with_thinking):
    """Yields the API's message for each rule that the request breaks. Each is an error 400.

    `calls_with_thinking` holds the ids of the calls that were sent in a reply with a thinking block.
    """
    yield from _tools(body.get("tools", []))
    yield from _messages(body["messages"])
    yield from _thinking(body, calls_with_thinking)
    yield from _settings(body, headers, input_tokens)


def _tools(tools):
    if len({tool["name"] for tool in tools}) < len(tools):
        yield "tools: Tool names must be unique."
    for number, tool in enumerate(tools):
        if not _TOOL_NAME.fullmatch(tool["name"]):
            yield f"tools.{number}.custom.name: String should match pattern '^{_TOOL_NAME.pattern}$'"
        is_custom = tool.get("type") in (None, "custom")
        if is_custom and (mistake := _schema_mistake(json.dumps(tool.get("input_schema", {})))):
            yield f"tools.{number}.custom.input_schema: {mistake}"


@functools.cache
def _schema_mistake(text):
    schema = json.loads(text)
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        return "input_schema does not support oneOf, allOf, or anyOf at the top level"
    if schema.get("type") != "object":
        return "type: Input should be 'object'"
    try:
        Draft202012Validator.check_schema(schema, format_checker=None)
    except SchemaError:
        return "JSON schema is invalid. It must match JSON Schema draft 2020-12"
    if not all(map(_PROPERTY_KEY.fullmatch, schema.get("properties", {}))):
        return f"Property keys should match pattern '^{_PROPERTY_KEY.pattern}$'"
    return None


def _messages(messages):
    if not messages or messages[0]["role"] != "user":
        yield 'messages: the first message must use the "user" role'
    elif messages[-1]["role"] == "assistant":
        yield "This model does not support assistant message prefill."
    awaited = set()
    for number, message in enumerate(messages):
        blocks = blocks_of(message["content"])
        if not blocks and message["role"] != "system":
            yield f"messages.{number}: all messages must have non-empty content"
        if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield f"messages.{number}: text content blocks must contain non-whitespace text"
        results = [block for block in blocks if block["type"] == "tool_result"]
        answered = {result["tool_use_id"] for result in results}
        if answered - awaited:
            yield f"messages.{number}: unexpected `tool_use_id` found in `tool_result` blocks"
        if awaited - answered or blocks[: len(results)] != results:
            yield f"messages.{number}: `tool_use` ids were found without `tool_result` blocks"
        for result in results:
            parts = blocks_of(result.get("content"))
            if result.get("is_error") and not any(part.get("text", "").strip() for part in parts):
                yield f"messages.{number}.tool_result: content cannot be empty if `is_error` is true"
        awaited = {block["id"] for block in blocks if block["type"] == "tool_use"}


def _thinking(body, calls_with_thinking):
    messages = body["messages"]
    # Claude Code keeps its last thinking blocks when it compacts, so the real API must allow for that.
    if _COMPACTED in json.dumps(messages[:1]):
        return
    replies = [number for number, message in enumerate(messages) if message["role"] == "assistant"]
    for number in replies:
        blocks = blocks_of(messages[number]["content"])
        for block in blocks:
            if block["type"] != "thinking":
                continue
            if block.get("signature") != signature(body, messages[:number], block.get("thinking")):
                yield f"messages.{number}: Invalid `signature` in `thinking` block"
        had_thinking = any(block.get("id") in calls_with_thinking for block in blocks)
        if number == replies[-1] and had_thinking and blocks[0]["type"] not in _THINKING:
            yield f"messages.{number}: `thinking` blocks in the latest assistant message cannot be modified"


def _settings(body, headers, input_tokens):
    model, effort = body["model"], body.get("output_config", {}).get("effort")
    is_old_haiku, always_thinks = model.startswith("claude-haiku-4-5"), ALWAYS_THINKING.match(model)
    if always_thinks or headers.get("anthropic-version", "") >= "2026-10-21":
        yield from (
            f"`{name}` is not supported" for name in ("temperature", "top_p", "top_k") if name in body
        )
    if always_thinks and body.get("thinking", {}).get("type") in ("enabled", "disabled"):
        yield f'"thinking.type.{body["thinking"]["type"]}" is not supported for this model.'
    if always_thinks and body.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield 'tool_choice: type "tool" and "any" are not supported for this model.'
    if effort and (is_old_haiku or (model.startswith("claude-opus-4-5") and effort in ("xhigh", "max"))):
        yield f"This model does not support the effort parameter '{effort}'."
    most_output, window = (64_000, 200_000) if is_old_haiku else (128_000, 1_000_000)
    if body["max_tokens"] > most_output:
        yield f"max_tokens: {body['max_tokens']} > {most_output}, which is the maximum allowed for {model}"
    if input_tokens > window:
        yield f"prompt is too long: {input_tokens} tokens > {window} maximum"
    contents = [block for message in body["messages"] for block in blocks_of(message["content"])]
    markable = [body, *body.get("tools", []), *system_blocks(body), *contents]
    if (marks := sum(bool(each.get("cache_control")) for each in markable)) > MAX_BREAKPOINTS:
        yield f"A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided. Found {marks}."
