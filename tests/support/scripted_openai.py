"""OpenAI's Responses and Chat Completions APIs on loopback, for the real Codex and the real OpenCode.

A script is a function from a `Request` to a `Reply` or its text, as for `ScriptedModel`. A call named `exec`
is Codex's code mode, and its input is JavaScript. Any other name may be `namespace.name`.
"""

import json
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.scripted_model import Reply

KEY = "sk-proj-invented-for-tests-0123456789abcdefghij"


@dataclass
class Request:
    body: dict
    number: int

    @property
    def items(self):
        return self.body.get("input") or self.body["messages"]

    @property
    def text(self):
        return json.dumps(self.body)

    @property
    def is_subagent(self):
        """Tests begin a subagent's task with SUBTASK."""
        return any(_is_subtask(item) for item in self.items)

    @property
    def results(self):
        """What the model was shown of each of this thread's calls, without the history that it inherited."""
        start = max((place for place, item in enumerate(self.items) if _is_subtask(item)), default=0)
        outputs = [
            item["content"] if item.get("role") == "tool" else item.get("output", "")
            for item in self.items[start:]
            if item.get("role") == "tool" or item.get("type", "").endswith("_output")
        ]
        return [each if isinstance(each, str) else "".join(part["text"] for part in each) for each in outputs]

    @property
    def turn(self):
        """Right for scripts that make one call in each reply."""
        return len(self.results)

    @property
    def tools(self):
        added = [tool for item in self.items for tool in item.get("tools", [])]
        groups = [tool.get("tools", [tool]) for tool in [*self.body.get("tools", []), *added]]
        return [tool.get("function", tool).get("name") for group in groups for tool in group]


def _is_subtask(item):
    is_task = item.get("role") == "user" or item.get("type") == "agent_message"
    return is_task and "SUBTASK" in json.dumps(item["content"])


class ScriptedOpenAI:
    def __init__(self, script, key=KEY):
        self.script, self.key = script, key
        self.requests, self.usages, self.calls = [], [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def totals(self):
        """What was billed, as the four columns of `trials`."""
        sent, cached, written, _ = (sum(column) for column in zip(*self.usages, strict=True))
        return {
            "input_tokens": sent - cached,
            "cache_read_tokens": cached,
            "cache_write_tokens": 0,
            "output_tokens": written,
        }


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(body, len(model.requests) + 1)
        model.requests.append(request)
        if model.key and self.headers.get("authorization") != f"Bearer {model.key}":
            reply = Reply(error=401)
        else:
            reply = model.script(request)
        reply = Reply(reply) if isinstance(reply, str) else reply
        time.sleep(reply.delay_s)
        with suppress(ConnectionError):
            self._refuse(reply) if reply.error else self._stream(request, reply)

    def _refuse(self, reply):
        self.send_response(reply.error)
        self.send_header("retry-after", str(reply.retry_after))
        self.end_headers()
        self.wfile.write(json.dumps({"error": {"message": reply.text or "Refused."}}).encode())

    def _stream(self, request, reply):
        # Input with the cached part, the cached part, output with reasoning, and reasoning.
        usage = [
            base + step * request.number for base, step in ((9000, 1000), (4000, 100), (100, 10), (30, 1))
        ]
        events = list((_response if self.path == "/v1/responses" else _completion)(reply, *usage))
        if not reply.cut:
            self.server.model.usages.append(usage)
            self.server.model.calls += reply.calls
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events[:1] if reply.cut else events:
            self.wfile.write(f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode())


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _response(reply, sent, cached, written, reasoning):
    response = {"id": _new_id("resp")}
    yield {"type": "response.created", "response": response}
    text = {"type": "output_text", "text": reply.text, "annotations": []}
    items = [{"type": "message", "id": _new_id("msg"), "role": "assistant", "content": [text]}] * bool(
        reply.text
    )
    for call in reply.calls:
        namespace, _, name = call.name.rpartition(".")
        item = {"id": _new_id("fc"), "call_id": _new_id("call"), "name": name, "namespace": namespace or None}
        if name == "exec":
            items.append(item | {"type": "custom_tool_call", "input": call.input})
        else:
            items.append(item | {"type": "function_call", "arguments": json.dumps(call.input)})
    for index, item in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        if item["type"] == "message":
            yield {"type": "response.output_text.delta", "item_id": item["id"], "delta": reply.text}
        yield {
            "type": "response.output_item.done",
            "output_index": index,
            "item": item | {"status": "completed"},
        }
    usage = {
        "input_tokens": sent,
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": reasoning},
        "total_tokens": sent + written,
    }
    yield {"type": "response.completed", "response": response | {"usage": usage}}


def _completion(reply, sent, cached, written, reasoning):
    chunk = {"id": _new_id("chatcmpl"), "object": "chat.completion.chunk"}
    calls = [
        {
            "index": index,
            "id": _new_id("call"),
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.input)},
        }
        for index, call in enumerate(reply.calls)
    ]
    delta = {"role": "assistant", "content": reply.text, "tool_calls": calls}
    yield chunk | {"choices": [{"index": 0, "delta": delta}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}]}
    usage = {
        "prompt_tokens": sent,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens": written,
        "completion_tokens_details": {"reasoning_tokens": reasoning},
        "total_tokens": sent + written,
    }
    yield chunk | {"choices": [], "usage": usage}
    yield "[DONE]"
