"""A Messages API on loopback that stands in for the paid model, for the real SDK and the real Claude Code.

    script = turns(Reply(calls=[Call("Grep", {"pattern": "etag"})]), "It is in lib/utils.js.")
    with ScriptedModel(script) as model:
        ...  # run something with model.environment
        assert model.totals()["output_tokens"] == ...

A script is a function of the request alone, so one model serves any number of agents at once.
"""

import json
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-ant-api03-invented-for-tests-0123456789abcdefghij"
TOKENS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
EMPTY_BALANCE = "empty balance"
ERRORS = {
    400: (400, "invalid_request_error", "The request is not valid."),
    401: (401, "authentication_error", "invalid x-api-key"),
    404: (404, "not_found_error", "model: no such model"),
    429: (429, "rate_limit_error", "This request would exceed your rate limit."),
    500: (500, "api_error", "Internal server error"),
    529: (529, "overloaded_error", "Overloaded"),
    EMPTY_BALANCE: (400, "invalid_request_error", "Your credit balance is too low to access the API."),
}


@dataclass
class Call:
    name: str
    input: dict = field(default_factory=dict)


@dataclass
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str = ""
    # Exactly these counts. By default all four follow from the sizes of the request and the reply.
    usage: dict | None = None
    stop_reason: str | None = None
    # Before the first byte, and between the events of a stream.
    delay_s: float = 0
    event_delay_s: float = 0
    # A key of ERRORS, or (status, type, message).
    error: int | str | tuple | None = None
    retry_after: float | None = 0
    headers: dict = field(default_factory=dict)
    # The stream stops after its first delta: True drops the connection, "error" sends an error event,
    # and "quiet" ends the response as if it were whole.
    cut: bool | str = False


def text_of(content):
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content or [] if block.get("type") == "text")


@dataclass
class Request:
    body: dict
    headers: dict
    # Its place among all requests, and how often this conversation has been sent; both count from 1.
    number: int = 1
    attempt: int = 1

    @property
    def turn(self):
        """How many replies the conversation holds: 0 in an agent's first request."""
        return sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def prompt(self):
        return text_of(self.body["messages"][0]["content"])

    @property
    def last_text(self):
        """The text of the last user message."""
        return [text_of(each["content"]) for each in self.body["messages"] if each["role"] == "user"][-1]

    @property
    def system(self):
        return text_of(self.body.get("system"))

    @property
    def tools(self):
        return [tool["name"] for tool in self.body.get("tools", [])]

    @property
    def may_call(self):
        return bool(self.tools) and self.body.get("tool_choice", {}).get("type") != "none"

    @property
    def results(self):
        """The text of every tool result so far."""
        contents = [message["content"] for message in self.body["messages"]]
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        return [text_of(block.get("content")) for block in blocks if block["type"] == "tool_result"]

    @property
    def is_subagent(self):
        return "x-claude-code-agent-id" in self.headers


@dataclass
class Exchange:
    request: Request
    status: int
    # What was sent; None for an HTTP error. Of a cut stream, the message as it began.
    message: dict | None = None
    cut: bool = False

    @property
    def calls(self):
        blocks = self.message["content"] if self.message else []
        return [block for block in blocks if block["type"] == "tool_use"]


def turns(*replies):
    """A script that gives the nth reply in an agent's nth turn, and the last one from then on."""
    return lambda request: replies[min(request.turn, len(replies) - 1)]


class ScriptedModel:
    """`script(request)` gives a `Reply` or its text. With `key=None`, any key is accepted."""

    def __init__(self, script="Done.", key=KEY):
        self.script = script
        self.key = key
        self.log = []
        self._sent = Counter()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": key or KEY}

    def in_environment(self, monkeypatch):
        """Points the process's variables at this model, until the test ends."""
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)
        return self

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    @property
    def requests(self):
        return [exchange.request for exchange in self.log]

    @property
    def messages(self):
        """The replies that were sent whole."""
        return [exchange.message for exchange in self.log if exchange.message and not exchange.cut]

    def totals(self):
        """The tokens billed, those of cut streams included."""
        usages = [exchange.message["usage"] for exchange in self.log if exchange.message]
        return {name: sum(usage.get(name, 0) for usage in usages) for name in TOKENS}

    def answer(self, body, headers):
        conversation = json.dumps([body.get("system"), body.get("tools"), body["messages"]])
        with self._lock:
            self._sent[hash(conversation)] += 1
            request = Request(body, headers, self._sent.total(), self._sent[hash(conversation)])
        offered = (headers.get("x-api-key"), headers.get("authorization", "").removeprefix("Bearer "))
        if self.key and self.key not in offered:
            return request, Reply(error=401)
        reply = self.script(request) if callable(self.script) else self.script
        return request, Reply(reply) if isinstance(reply, str) else reply


def _message(request, reply):
    content = []
    if reply.thinking:
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": "c2NyaXB0ZWQ="})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    for call in reply.calls:
        content.append({"type": "tool_use", "id": _new_id("toolu"), "name": call.name, "input": call.input})
    usage = {
        "input_tokens": 10 + len(json.dumps(request.body["messages"])) // 40,
        "output_tokens": 5 + len(reply.text) // 4 + 20 * len(reply.calls),
        "cache_read_input_tokens": 1000 * request.turn,
        "cache_creation_input_tokens": 300,
    }
    return {
        "id": _new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": content,
        "stop_reason": reply.stop_reason or ("tool_use" if reply.calls else "end_turn"),
        "stop_sequence": None,
        "usage": usage if reply.usage is None else {"input_tokens": 0, "output_tokens": 0, **reply.usage},
    }


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def _beginning(message):
    return {**message, "content": [], "stop_reason": None, "usage": {**message["usage"], "output_tokens": 1}}


def _events(message):
    yield {"type": "message_start", "message": _beginning(message)}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": line} for line in block["text"].splitlines(True)]
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": f"{part}_delta", part: block[part]} for part in empty]
        else:
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None},
        "usage": {"output_tokens": message["usage"]["output_tokens"]},
    }
    yield {"type": "message_stop"}


def _error(kind, message):
    return {"type": "error", "error": {"type": kind, "message": message}}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # Tests kill clients on purpose.

    def do_GET(self):
        self._send_json(404, _error("not_found_error", "Not found"))

    def do_HEAD(self):
        self._begin(200, {"content-length": 0})

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        data = self.rfile.read(length)
        path = self.path.partition("?")[0]
        if len(data) < length:
            raise ConnectionAbortedError
        if path.endswith("/v1/messages/count_tokens"):
            self._send_json(200, {"input_tokens": len(data) // 4})
        elif path.endswith("/v1/messages"):
            headers = {name.lower(): value for name, value in self.headers.items()}
            self._reply(*self.server.model.answer(json.loads(data), headers))
        else:
            self.do_GET()

    def _reply(self, request, reply):
        log = self.server.model.log
        if reply.error:
            status, kind, words = ERRORS.get(reply.error, reply.error)
            log.append(Exchange(request, status))
            time.sleep(reply.delay_s)
            wait = {} if reply.retry_after is None else {"retry-after": reply.retry_after}
            self._send_json(status, _error(kind, words), wait | reply.headers)
            return
        message = _message(request, reply)
        log.append(Exchange(request, 200, _beginning(message) if reply.cut else message, bool(reply.cut)))
        time.sleep(reply.delay_s)
        if request.body.get("stream"):
            self._stream(message, reply)
        elif reply.cut:
            self.close_connection = True
        else:
            self._send_json(200, message, reply.headers)

    def _stream(self, message, reply):
        self._begin(
            200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"} | reply.headers
        )
        events = list(_events(message))
        if reply.cut:
            events = events[:-2][:3] + ([_error(*ERRORS[529][1:])] if reply.cut == "error" else [])
        for event in events:
            chunk = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            time.sleep(reply.event_delay_s)
        if reply.cut is True:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _send_json(self, status, value, headers=None):
        data = json.dumps(value).encode()
        self._begin(
            status, {"content-type": "application/json", "content-length": len(data), **(headers or {})}
        )
        self.wfile.write(data)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in {"request-id": _new_id("req"), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
