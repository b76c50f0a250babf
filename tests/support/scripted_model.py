"""A Messages API on loopback that stands in for the paid model, for the real SDK and the real Claude Code.

    script = turns(Reply(calls=[Call("Grep", {"pattern": "etag"})]), "It is in lib/utils.js.")
    with ScriptedModel(script) as model:
        ...  # run something with model.environment
        assert model.totals()["output_tokens"] == ...

A script is a function of the request alone, so one model serves any number of agents at once.

The model is strict. It refuses what the real API refuses (api_rules.py), and the `with` block then fails,
unless the test has cleared `model.broken_rules`. It bills the cache by prefix (prompt_cache.py), and it
thinks before every reply where the real model does.
"""

import json
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchlib.runners.limits import ANSWER_NOW
from tests.support import api_rules
from tests.support.prompt_cache import PromptCache, prefixes

KEY = "sk-ant-api03-invented-for-tests-0123456789abcdefghij"
TOKENS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
EMPTY_BALANCE, OWN_LIMIT, MONTHLY_LIMIT = "empty balance", "own limit", "monthly limit"
NO_WORKSPACE, NO_RETENTION = "no workspace", "no retention"
# Each is the status, the type, the message and perhaps the error's code.
ERRORS = {
    400: (400, "invalid_request_error", "The request is not valid."),
    401: (401, "authentication_error", "invalid x-api-key"),
    404: (404, "not_found_error", "model: no such model"),
    413: (413, "request_too_large", "Request exceeds the maximum size"),
    429: (429, "rate_limit_error", "This request would exceed your rate limit."),
    500: (500, "api_error", "Internal server error"),
    529: (529, "overloaded_error", "Overloaded"),
    EMPTY_BALANCE: (400, "invalid_request_error", "Your credit balance is too low to access the API."),
    OWN_LIMIT: (400, "invalid_request_error", "You have reached your specified API usage limits."),
    MONTHLY_LIMIT: (429, "rate_limit_error", "Access resumes next month.", "enforced_spend_limit_reached"),
    NO_WORKSPACE: (
        400,
        "invalid_request_error",
        "anthropic-workspace-id is required when authenticating with an identity-linked API key",
    ),
    NO_RETENTION: (400, "invalid_request_error", "Your organization must have data retention enabled."),
}
# A model that always thinks hides a longer note before a call in its thinking.
LONGEST_NOTE_CHARS = 300


@dataclass
class Call:
    name: str
    input: dict = field(default_factory=dict)


@dataclass
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str = ""
    # Spent on thinking that is not shown. If they exceed the request's `max_tokens`, the reply has no text.
    thinking_tokens: int = 0
    # The category of a refusal, such as "cyber".
    refusal: str | None = None
    # By default the model that was asked.
    model: str | None = None
    # Exactly these counts. By default they follow from the request, the cache and the reply.
    usage: dict | None = None
    stop_reason: str | None = None
    # Before the first byte, and between the events of a stream.
    delay_s: float = 0
    event_delay_s: float = 0
    # A key of ERRORS, or a tuple like its values.
    error: int | str | tuple | None = None
    retry_after: float | None = 0
    headers: dict = field(default_factory=dict)
    # The stream stops in its first text or call: True drops the connection, "error" sends an error event,
    # and "quiet" ends the response as if it were whole.
    cut: bool | str = False
    # The key in ERRORS of that error event.
    stream_error: int | str = 529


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
        """Whether the agent has tools, and has not been told to answer now."""
        is_forbidden = self.body.get("tool_choice", {}).get("type") == "none"
        return bool(self.tools) and not is_forbidden and ANSWER_NOW not in json.dumps(self.body["messages"])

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
    """`script(request)` gives a `Reply` or its text.

    With `key=None`, any key is accepted. With a `workspace`, each request must name it in a header.
    """

    def __init__(self, script="Done.", key=KEY, workspace=None):
        self.script = script
        self.key = key
        self.workspace = workspace
        self.cache = PromptCache()
        self.broken_rules = []
        self._calls_with_thinking = set()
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
        assert error[0] or not self.broken_rules, f"the real API would refuse this: {self.broken_rules[0]}"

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
        """The request, the script's reply or the API's refusal, and the message to send, if any."""
        conversation = json.dumps([body.get("system"), body.get("tools"), body["messages"]])
        with self._lock:
            self._sent[hash(conversation)] += 1
            request = Request(body, headers, self._sent.total(), self._sent[hash(conversation)])
        parts = prefixes(body)
        reply = self._refusal(body, headers, parts[-1].tokens if parts else 0)
        reply = reply or (self.script(request) if callable(self.script) else self.script)
        reply = Reply(reply) if isinstance(reply, str) else reply
        if reply.error:
            return request, reply, None
        with self._lock:
            message = _message(body, reply, self.cache.bill(parts))
            if any(block["type"] == "thinking" for block in message["content"]):
                self._calls_with_thinking |= {block["id"] for block in message["content"] if "id" in block}
        return request, reply, message

    def _refusal(self, body, headers, input_tokens):
        offered = (headers.get("x-api-key"), headers.get("authorization", "").removeprefix("Bearer "))
        if self.key and self.key not in offered:
            return Reply(error=401)
        if self.workspace and headers.get("anthropic-workspace-id") != self.workspace:
            return Reply(error=NO_WORKSPACE)
        if int(headers["content-length"]) > api_rules.MAX_BODY_BYTES:
            return Reply(error=413)
        if api_rules.RETIRED.match(body["model"]):
            return Reply(error=404)
        for broken in api_rules.broken_rules(body, headers, input_tokens, self._calls_with_thinking):
            self.broken_rules.append(broken)
            return Reply(error=(400, "invalid_request_error", broken))
        return None


def _message(body, reply, input_usage):
    always_thinks = api_rules.ALWAYS_THINKING.match(body["model"])
    text, calls = reply.text, reply.calls
    stop_reason = reply.stop_reason or ("refusal" if reply.refusal else "tool_use" if calls else "end_turn")
    output_tokens = 5 + reply.thinking_tokens + len(reply.thinking + text) // 4 + 20 * len(calls)
    if always_thinks and calls and len(text) > LONGEST_NOTE_CHARS:
        text = ""
    if output_tokens > body["max_tokens"]:
        text = text[: max(body["max_tokens"] - reply.thinking_tokens, 0) * 4]
        calls, output_tokens, stop_reason = [], body["max_tokens"], "max_tokens"
    content = []
    if always_thinks or reply.thinking:
        signature = api_rules.signature(body, body["messages"], reply.thinking)
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": signature})
    if text:
        content.append({"type": "text", "text": text})
    for call in calls:
        content.append({"type": "tool_use", "id": _new_id("toolu"), "name": call.name, "input": call.input})
    usage = input_usage | {"output_tokens": output_tokens}
    return {
        "id": _new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": reply.model or body["model"],
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        **({"stop_details": {"type": "refusal", "category": reply.refusal}} if reply.refusal else {}),
        "usage": usage if reply.usage is None else {"input_tokens": 0, "output_tokens": 0, **reply.usage},
    }


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def _beginning(message):
    unknown_yet = {name: None for name in message if name.startswith("stop_")}
    return {**message, **unknown_yet, "content": [], "usage": {**message["usage"], "output_tokens": 1}}


def _events(message):
    yield {"type": "message_start", "message": _beginning(message)}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": line} for line in block["text"].splitlines(True)]
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": f"{part}_delta", part: block[part]} for part in empty if block[part]]
        else:
            empty, whole = {"input": {}}, json.dumps(block["input"])
            halves = (whole[: len(whole) // 2], whole[len(whole) // 2 :])
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {name: value for name, value in message.items() if name.startswith("stop_")},
        # Cumulative: a client that adds these to the first event's counts bills the input twice.
        "usage": {name: count for name, count in message["usage"].items() if name != "cache_creation"},
    }
    yield {"type": "message_stop"}


def _error(kind, message, code=None):
    details = {"details": {"error_code": code}} if code else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}}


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

    def _reply(self, request, reply, message):
        log = self.server.model.log
        if reply.error:
            status, *error = ERRORS.get(reply.error, reply.error)
            log.append(Exchange(request, status))
            time.sleep(reply.delay_s)
            has_wait = reply.retry_after is not None and reply.error != MONTHLY_LIMIT
            wait = {"retry-after": reply.retry_after} if has_wait else {}
            self._send_json(status, _error(*error), wait | reply.headers)
            return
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
            kinds = [event.get("delta", {}).get("type") for event in events]
            last = next((n for n, kind in enumerate(kinds) if kind in ("text_delta", "input_json_delta")), 0)
            events = events[: last + 1]
            events += [_error(*ERRORS[reply.stream_error][1:])] if reply.cut == "error" else []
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
