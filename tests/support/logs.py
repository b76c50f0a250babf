"""Claude Code logs written by hand."""

import json
from datetime import UTC, datetime, timedelta

MODEL = "claude-sonnet-4-5"
START = datetime(2026, 5, 4, 9, 0, tzinfo=UTC)
EXPLORE = "mcp__codegraph__codegraph_explore"


def record(kind, second=0, session="s1", **fields):
    timestamp = (START + timedelta(seconds=second)).isoformat().replace("+00:00", "Z")
    return {"type": kind, "sessionId": session, "cwd": "/src/app", "timestamp": timestamp, **fields}


def ask(text="How does it work?", second=0, **fields):
    return record("user", second, message={"role": "user", "content": text}, **fields)


def reply(message_id, *blocks, second=1, tokens=(10, 50), model=MODEL, usage=None, **fields):
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    usage = {"input_tokens": tokens[0], "output_tokens": tokens[1], **(usage or {})}
    message = {"id": message_id, "role": "assistant", "model": model, "content": content, "usage": usage}
    return record("assistant", second, message=message, **fields)


def use(call_id, tool, **arguments):
    return {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}


def result_of(call_id, content="ok", second=2, is_error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}
    return record("user", second, message={"role": "user", "content": [block]}, **fields)


def session(name="s1", tool="Read", content="ok", answer="It works."):
    """One call and an answer, in 5 s, for 30 input and 120 output tokens."""
    records = [
        ask(),
        reply(f"{name}-m1", use(f"{name}-c1", tool, file_path="/src/app/a.py")),
        result_of(f"{name}-c1", content),
        reply(f"{name}-m2", answer, second=5, tokens=(20, 70)),
    ]
    return [each | {"sessionId": name} for each in records]


def streamed(records, servers=(), name="s1"):
    """As a stream has them: after an `init`, with placeholder output counts."""
    listed = [{"name": server, "status": status} for server, status in dict(servers).items()]
    lines = [
        {"type": "system", "subtype": "init", "session_id": name, "cwd": "/src/app", "mcp_servers": listed}
    ]
    for each in records:
        line = {key: value for key, value in each.items() if key not in ("sessionId", "cwd")}
        if each["type"] == "assistant":
            line["message"] = each["message"] | {"usage": each["message"]["usage"] | {"output_tokens": 1}}
        lines.append(line | {"session_id": name})
    return lines


def ending(cost=0.5, tokens=(30, 120), name="s1", model=MODEL, basis="list", **fields):
    used = {"inputTokens": tokens[0], "outputTokens": tokens[1], "costUSD": cost, "costBasis": basis}
    line = {
        "type": "result",
        "subtype": "success",
        "is_error": False,
        "session_id": name,
        "duration_ms": 5000,
    }
    return line | {"total_cost_usd": cost, "modelUsage": {model: used}} | fields


def response(**files):
    """A server's response that delivers these lines of these Python files."""
    return "".join(
        f"**`{name}.py`** — things\n\n```python\n" + "".join(f"{line}\tpass\n" for line in lines) + "```\n\n"
        for name, lines in files.items()
    )


def text_of(records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records)


def write_log(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text_of(records).encode(errors="backslashreplace"))
    return path
