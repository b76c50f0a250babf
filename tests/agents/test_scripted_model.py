"""The stand-in for the paid model refuses and bills as the real API is documented to."""

import anthropic
import pytest

from tests.support.scripted_model import KEY, TOKENS, Call, Reply, ScriptedModel

LONG = "A long system prompt. " * 400
ASK = {"role": "user", "content": "Where is it?"}
MARK = {"cache_control": {"type": "ephemeral"}}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "find", "input": {}}]}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "Here."}
TEXT = {"type": "text", "text": "Go on."}


def tool(name="find", **schema):
    return {"name": name, "input_schema": {"type": "object", **schema}}


def after_a_call(*blocks):
    return {"messages": [ASK, USE, {"role": "user", "content": list(blocks)}]}


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(Reply("Looking.", [Call("find", {"query": "a b c"})])) as model:
        yield model


@pytest.fixture(scope="module")
def send(model):
    def send(**changes):
        base = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": [ASK]}
        with client.messages.stream(**base, extra_body=changes) as stream:
            return stream.get_final_message().to_dict(mode="json")

    with anthropic.Anthropic(base_url=model.url, api_key=KEY, max_retries=0) as client:
        yield send


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tools": [tool("a.b")]}, "should match pattern"),
        ({"tools": [tool("a" * 129)]}, "should match pattern"),
        ({"tools": [tool(), tool()]}, "must be unique"),
        ({"tools": [tool(type="array")]}, "should be 'object'"),
        ({"tools": [tool(required="query")]}, "draft 2020-12"),
        ({"tools": [tool(anyOf=[{}])]}, "at the top level"),
        ({"tools": [tool(properties={"filter[name]": {}})]}, "Property keys"),
        ({"messages": []}, "first message"),
        ({"messages": [ASK, {"role": "assistant", "content": "It is"}]}, "prefill"),
        ({"messages": [{"role": "user", "content": " "}]}, "non-whitespace"),
        (after_a_call(RESULT | {"is_error": True, "content": " "}), "cannot be empty"),
        (after_a_call(TEXT), "without `tool_result`"),
        (after_a_call(TEXT, RESULT), "without `tool_result`"),
        (after_a_call(RESULT, RESULT | {"tool_use_id": "t2"}), "unexpected `tool_use_id`"),
        ({"temperature": 0}, "temperature"),
        ({"thinking": {"type": "disabled"}}, "thinking.type.disabled"),
        ({"tools": [tool()], "tool_choice": {"type": "any"}}, "tool_choice"),
        ({"model": "claude-opus-4-5", "output_config": {"effort": "max"}}, "effort"),
        ({"max_tokens": 128_001}, "max_tokens"),
        ({"system": [TEXT | MARK] * 4, **MARK}, "Found 5"),
        ({"model": "claude-haiku-4-5", "system": LONG * 100}, "prompt is too long"),
    ],
)
def test_requests_that_the_api_refuses(model, send, changes, words):
    with pytest.raises(anthropic.BadRequestError, match=words):
        send(**changes)
    assert model.broken_rules.pop()


def test_a_retired_model_is_not_found(send):
    with pytest.raises(anthropic.NotFoundError):
        send(model="claude-sonnet-4-5-20250929")


def test_thinking_must_come_back_unchanged_after_an_unchanged_conversation(model, send):
    thinking, text, call = send()["content"]
    assert (thinking["thinking"], call["input"]) == ("", {"query": "a b c"})

    def go_on(content, **changes):
        result = {"role": "user", "content": [RESULT | {"tool_use_id": call["id"]}]}
        return send(messages=[ASK, {"role": "assistant", "content": content}, result], **changes)

    go_on([thinking, text, call], max_tokens=200, **MARK)
    for content, changes in (
        ([text, call], {}),
        ([thinking | {"thinking": "Hm."}, text, call], {}),
        ([thinking, text, call], {"system": "Another prompt."}),
        ([thinking, text, call], {"tools": [tool()]}),
    ):
        with pytest.raises(anthropic.BadRequestError, match="thinking"):
            go_on(content, **changes)
        assert model.broken_rules.pop()


def test_the_cache_is_billed_by_prefix(model, send, monkeypatch):
    def read(*later, **changes):
        request = {
            "system": LONG,
            "tools": [tool()],
            "messages": [{"role": "user", "content": [TEXT, *later]}],
        }
        usage = send(**request | MARK | changes)["usage"]
        assert usage == model.messages[-1]["usage"] | {"cache_creation": usage["cache_creation"]}
        return usage["cache_read_input_tokens"]

    assert read() == 0
    whole = read()
    assert whole == sum(model.messages[-1]["usage"][name] for name in TOKENS if name != "output_tokens")
    assert read(TEXT) == whole
    assert read(*[TEXT | {"text": "Other."}] * 20) == 0
    assert read(tool_choice={"type": "none"}) == read(output_config={"effort": "low"}) == 0
    assert read(system=LONG + "!") == read(cache_control=None) == 0
    assert read(system="Too short.") == read(system="Too short.") == 0
    six_minutes_later = model.cache.clock() + 360
    monkeypatch.setattr(model.cache, "clock", lambda: six_minutes_later)
    assert read() == 0


def test_a_broken_rule_fails_the_test_that_broke_it():
    with (
        pytest.raises(AssertionError, match="the real API would refuse"),
        ScriptedModel() as model,
        anthropic.Anthropic(base_url=model.url, api_key=KEY) as client,
        pytest.raises(anthropic.BadRequestError),
    ):
        client.messages.create(model="any", max_tokens=1, messages=[])
