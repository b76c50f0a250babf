"""The api runner and the real Claude Code treat a server's tools, large results and limits alike."""

import json
import re

import pytest

from benchlib.runners.limits import ANSWER_NOW
from tests.support.claude_trials import play
from tests.support.echo_server import echo_arm
from tests.support.scripted_model import Call, Reply, turns

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("runner", ["api", "headless"])]


def needs(**types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": list(types)}


SIZED = {"name": "sized", "inputSchema": needs(chars="integer")}
ROOMY = SIZED | {"name": "roomy", "_meta": {"anthropic/maxResultSizeChars": 70_000}}


def sized(chars, tool="sized"):
    return Call(f"mcp__server__{tool}", {"chars": chars})


def test_a_tool_that_the_api_would_refuse_is_rewritten_or_left_out_and_named(tmp_path, runner):
    by_name = {
        "$defs": {"ByName": needs(name="string")},
        "oneOf": [{"$ref": "#/$defs/ByName"}, needs(id="integer")],
    }
    schemas = {
        "either": {"anyOf": [needs(a="string"), needs(a="integer", b="integer")]},
        "both": {"allOf": [needs(a="string"), needs(b="integer")]},
        "one": by_name,
        "a.b": {},
        "a_b": {},
        "bracket": needs(**{"filter[name]": "string"}),
        "misspelt": needs(a="strnig"),
        "tuple": {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": {"items": [{}]}}},
        "dangling": {"anyOf": [{"$ref": "#/nowhere"}]},
        "long" * 40: {},
    }
    tools = [{"name": name, "inputSchema": {"type": "object"} | schema} for name, schema in schemas.items()]
    script = turns(Reply(calls=[Call("mcp__server__a_b")]), "Done.")
    played = play(tmp_path, script, runner=runner, arm=echo_arm(tmp_path, tools, tools=[]))

    last = played.model.requests[-1]
    offered = {
        tool["name"].removeprefix("mcp__server__"): tool["input_schema"] for tool in last.body["tools"]
    }
    assert (played.record.status, last.results) == ("ok", ['["a.b", {}]'])
    assert {
        name: (sorted(s.get("properties", {})), s.get("required", [])) for name, s in offered.items()
    } == {
        "either": (["a", "b"], ["a"]),
        "both": (["a", "b"], ["a", "b"]),
        "one": (["id", "name"], []),
        "a_b": ([], []),
    }
    assert offered["either"]["properties"]["a"] == {"anyOf": [{"type": "string"}, {"type": "integer"}]}
    said = re.findall(
        r'arm only: .*?tool "(.+?)" (was left out|had its)', "\n".join(played.results.problems["message"])
    )
    assert dict(said) == {
        name: "had its" if name in ("either", "both", "one") else "was left out"
        for name in schemas.keys() - {"a.b"}
    }


@pytest.mark.parametrize("tools", [[], ["Read", "Grep"]], ids=["server only", "with file tools"])
def test_a_large_result_is_cut_counted_and_can_be_read(tmp_path, runner, tools):
    def script(request):
        if request.turn == 0:
            return Reply(calls=[sized(60_000)])
        path = re.search(r"saved to: (\S+)", request.results[0])[1]
        read = Call("Read", {"file_path": path, "offset": 2001, "limit": 1})
        grep = Call("Grep", {"path": path, "pattern": "line 2222 ", "output_mode": "content"})
        later = [[read], [sized(50_000)], [sized(60_000, "roomy")], [grep] if tools else [], []]
        return Reply("Noted.", later[request.turn - 1])

    played = play(tmp_path, script, runner=runner, arm=echo_arm(tmp_path, [SIZED, ROOMY], tools=tools))

    preview, _, at_the_limit, roomy, *searched = played.model.requests[-1].results
    assert played.record.status == "ok"
    assert 2000 < len(preview) < 2400 and (len(at_the_limit), len(roomy)) == (50_000, 60_000)
    assert r"2001\tline 2000 of the result" in json.dumps(played.model.requests[2].body["messages"][-2:])
    assert searched == ["2223:line 2222 of the result"] * bool(tools)
    assert played.results.trials["cut_results"].item() == 1
    assert "saw at most a preview" in played.results.problems["message"].item()


def test_an_arm_that_reaches_its_call_limit_keeps_its_cache(tmp_path, runner):
    script = turns(Reply(calls=[sized(40_000)]), Reply(calls=[sized(40_001)]), "Done.")
    played = play(tmp_path, script, runner=runner, arm=echo_arm(tmp_path, [SIZED], max_calls=2))

    *_, before, last = (message["usage"] for message in played.model.messages)
    assert played.record.status == "capped" and ANSWER_NOW in json.dumps(played.model.requests[-1].body)
    assert (
        last["cache_read_input_tokens"]
        == before["cache_read_input_tokens"] + before["cache_creation_input_tokens"]
    )


def test_a_reply_from_another_model_is_named(tmp_path, runner):
    script = turns(Reply(calls=[sized(9)]), Reply("Done.", model="claude-opus-4-8"))
    played = play(tmp_path, script, runner=runner, arm=echo_arm(tmp_path, [SIZED]))
    assert "claude-opus-4-8 gave 1 of its 2 replies" in played.results.problems["message"].item()
