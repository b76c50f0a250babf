"""A blocking MCP connection. Its event loop has a thread of its own, so it also works in a notebook."""

import json
import logging
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError
from mcp_types import (
    CallToolResult,
    EmbeddedResource,
    ListRootsResult,
    ResourceLink,
    TextContent,
    TextResourceContents,
)
from pydantic import ValidationError

from benchlib.study.presets import Serve
from benchlib.system.environment import scrub, unfilled
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import last_lines
from benchlib.system.processes import Children, require_program


@dataclass(frozen=True)
class Launch:
    # With a `url`, the command is empty.
    command: list[str] = field(repr=False)
    # The whole environment, with no model's key in it.
    env: dict[str, str] = field(repr=False)
    cwd: Path
    url: str | None = field(repr=False)
    headers: dict[str, str] = field(repr=False)


_ATTEMPTS = 7
_FIRST_WAIT_S = 0.5
_LONGEST_WAIT_S = 60
_MAX_STRAY_LINES, _STRAY_LINE_CHARS = 10, 200


class PatientClient(httpx2.AsyncClient):
    def __init__(self, launch: Launch, timeout_s: float) -> None:
        super().__init__(headers=launch.headers, timeout=httpx2.Timeout(timeout_s, read=None))
        self._url = unfilled(launch.url or "")
        self.refusals: list[str] = []
        self.waited_s = 0.0

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        for retry in range(_ATTEMPTS - 1):
            asked = response.headers.get("retry-after", "")
            wait_s = int(asked) if asked.isdecimal() else _FIRST_WAIT_S * 2**retry
            if response.status_code != 429 or wait_s > _LONGEST_WAIT_S:
                break
            await response.aclose()
            await anyio.sleep(wait_s)
            self.waited_s += wait_s
            response = await super().send(request, **options)
        status = response.status_code
        if request.method == "POST" and (status in (401, 403, 404, 405, 429) or status >= 500):
            advice = "; check the token in its headers" if status in (401, 403) else ""
            self.refusals.append(f"HTTP {status} {response.reason_phrase} from {self._url}{advice}")
        return response


# The SDK logs tracebacks for faults that are reported here as one message.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class ServerFailure(BenchlibError):
    """The server never connected, died or hung. A tool that answers with an error is no such failure."""


@dataclass(frozen=True)
class ToolResult:
    # What a model is shown.
    text: str
    is_error: bool
    seconds: float
    # The result as it came, with every block. A protocol error is put as a result that is an error.
    raw: dict[str, Any] = field(default_factory=dict, repr=False)
    # The text blocks, even where a model is shown the structured content in their place.
    content: str = field(default="", repr=False)


@dataclass
class Connection:
    children: Children
    # As the server lists them, less the preset's `hidden_tools`: `name`, `description`, `inputSchema`...
    tools: list[dict[str, Any]]
    instructions: str | None
    server_name: str | None
    server_version: str | None
    # What it has written on stdout that is no MCP message.
    stray_lines: list[str]
    _portal: BlockingPortal = field(repr=False)
    _client: Client = field(repr=False)
    _call_timeout_s: float
    failure: Callable[[str], ServerFailure] = field(repr=False)
    _http: PatientClient | None = field(repr=False)
    # A lookup had to wait for an index that the server was building in the background.
    was_indexing: bool = False

    def call(self, tool: str, arguments: dict[str, Any], timeout_s: float | None = None) -> ToolResult:
        """Calls a tool. Several threads may do so at once."""
        timeout_s = timeout_s or self._call_timeout_s
        started = self._clock()
        try:
            result = self._portal.call(partial(self._client.call_tool, tool, arguments, timeout_s))
        except RequestTimeoutError:
            raise self.failure(f"did not answer {tool} in {timeout_s:g} s") from None
        except ConnectionClosedError:
            raise self.failure(f"died or closed the connection during {tool}") from None
        except MCPError as error:
            if self._http and self._http.refusals:
                raise self.failure(f"refused {tool}") from None
            result = CallToolResult(content=[TextContent(type="text", text=error.message)], is_error=True)
        except ValidationError as error:
            raise self.failure(f"answered {tool} with something that is no tool result") from error
        seconds = max(self._clock() - started, 0)
        text = content = "\n".join(_texts(result))
        # Claude Code shows the model the structured content alone, as compact JSON, unless the call failed.
        if result.structured_content is not None and not (result.is_error and content):
            text = json.dumps(result.structured_content, ensure_ascii=False, separators=(",", ":"))
        raw = json.loads(scrub(result.model_dump_json(by_alias=True, exclude_none=True)))
        return ToolResult(scrub(text), bool(result.is_error), seconds, raw, scrub(content or text))

    def _clock(self) -> float:
        """It stands still while a rate limit is waited out, which says nothing of a server's speed."""
        return time.perf_counter() - (self._http.waited_s if self._http else 0)


def _texts(result: CallToolResult) -> Iterator[str]:
    for block in result.content:
        if isinstance(block, TextContent):
            yield block.text
        elif isinstance(block, EmbeddedResource) and isinstance(block.resource, TextResourceContents):
            yield f"[Resource at {block.resource.uri}]\n{block.resource.text}"
        elif isinstance(block, ResourceLink):
            yield f"[Resource link: {block.name}] {block.uri}"


@contextmanager
def connect(
    name: str, launch: Launch, serve: Serve, stderr_path: Path | None = None, root: Path | None = None
) -> Iterator[Connection]:
    """`root` is the folder that a server gets if it asks the client for its roots."""
    http = PatientClient(launch, serve.start_timeout_s) if launch.url else None
    refusals = http.refusals if http else []
    # An arm that gives only a command or a URL has no preset to name its server.
    who = "the server" if name == "server" else f"the server {name}"
    with ExitStack() as stack:
        stderr = stack.enter_context(tempfile.TemporaryFile("a+", errors="replace"))

        def stderr_text() -> str:
            stderr.seek(0)
            return scrub(stderr.read())

        def failure(problem: str) -> ServerFailure:
            refused = f": {refusals[-1]}" if refusals else ""
            return ServerFailure(scrub(f"{who} {problem}{refused}{last_lines(stderr_text())}"))

        @stack.callback
        def keep_stderr() -> None:
            if stderr_path and (text := stderr_text()):
                stderr_path.write_text(text)

        children = stack.enter_context(Children())
        portal = stack.enter_context(start_blocking_portal())
        if not launch.url:
            require_program(launch.command[0], launch.env, launch.cwd)
        stray_lines: list[str] = []
        opening = portal.wrap_async_context_manager(
            _client(launch, serve, children, stderr, http, root or launch.cwd, stray_lines)
        )
        try:
            client, tools = opening.__enter__()
        except Exception as error:
            raise failure(f"never connected ({_cause(error, serve)})") from None
        # Not told of the body's error, which the SDK's task groups would wrap in a group.
        stack.callback(opening.__exit__, None, None, None)
        stack.callback(children.refresh)
        children.refresh()
        refusals.clear()
        info = client.server_info
        yield Connection(
            children,
            tools,
            client.instructions,
            info.name if info else None,
            info.version if info else None,
            stray_lines,
            portal,
            client,
            serve.call_timeout_s,
            failure,
            http,
        )


@asynccontextmanager
async def _client(
    launch: Launch,
    serve: Serve,
    children: Children,
    stderr: TextIO,
    http: PatientClient | None,
    root: Path,
    stray_lines: list[str],
) -> AsyncIterator[tuple[Client, list[dict[str, Any]]]]:
    async def list_roots(context: object) -> ListRootsResult:
        return ListRootsResult.model_validate({"roots": [{"uri": root.as_uri(), "name": root.name}]})

    async def note_stray_line(message: object) -> None:
        if isinstance(message, ValidationError) and not launch.url and len(stray_lines) < _MAX_STRAY_LINES:
            line = scrub(str(message.errors()[0]["input"])).strip()[:_STRAY_LINE_CHARS]
            stray_lines.extend(filter(None, [line]))

    async with AsyncExitStack() as stack:
        if http:
            await stack.enter_async_context(http)

        async def open_client(mode: str) -> Client:
            if launch.url:
                transport = streamable_http_client(
                    launch.url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
                )
            else:
                program, *arguments = children.wrap(launch.command)
                process = StdioServerParameters(
                    command=program, args=arguments, env=launch.env, cwd=launch.cwd
                )
                transport = stdio_client(process, errlog=stderr)
            client = Client(
                transport,
                mode=mode,
                read_timeout_seconds=serve.start_timeout_s,
                validate_tool_results=False,
                list_roots_callback=list_roots,
                message_handler=note_stray_line,
            )
            return await stack.enter_async_context(client)

        try:
            # The handshake first: many servers stall or crash on the newer discovery request.
            client = await open_client("legacy")
        except Exception as error:
            if type(_innermost(error)) is not MCPError:
                raise
            client = await open_client("auto")
        with anyio.fail_after(serve.start_timeout_s):
            tools = await _list_tools(client)
        yield client, [tool for tool in tools if tool["name"] not in serve.hidden_tools]


async def _list_tools(client: Client) -> list[dict[str, Any]]:
    """Some servers repeat a cursor, so the list ends at the first one that comes a second time."""
    tools: dict[str, dict[str, Any]] = {}
    used: set[str | None] = set()
    cursor = None
    while cursor not in used:
        used.add(cursor)
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            tools[tool.name] = tool.model_dump(mode="json", by_alias=True, exclude_none=True)
        cursor = page.next_cursor or None
    return list(tools.values())


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _cause(error: BaseException, serve: Serve) -> str:
    error = _innermost(error)
    if type(error) is TimeoutError:
        return f"its list of tools did not end in {serve.start_timeout_s:g} s"
    if isinstance(error, RequestTimeoutError):
        return f"no answer in {serve.start_timeout_s:g} s"
    if isinstance(error, ConnectionClosedError) and not serve.url:
        return "it exited"
    return f"{error} at {serve.url}" if isinstance(error, ConnectionClosedError) else str(error)
