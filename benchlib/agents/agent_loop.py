"""An agent on the Messages API: ask the model, make its calls, and again, until it answers."""

import json
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import anthropic
import httpx2

from benchlib.agents.agent_trial import AgentTrial
from benchlib.agents.api_errors import ApiError, with_retries
from benchlib.agents.providers import AUTH_TOKEN, TIMEOUT
from benchlib.logs.events import Usage
from benchlib.runners.file_tools import page_of_saved_result, path_in
from benchlib.runners.limits import ANSWER_NOW, context_full, not_made
from benchlib.runners.tool import Tool, ToolError
from benchlib.runners.transcript import Transcript
from benchlib.system.errors import BenchlibError, RunStopped

CLIENT = f"anthropic {anthropic.__version__}"
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
# Loading the system's certificates costs more than all the rest of a request, so trials share them.
_certificates = cache(httpx2.create_ssl_context)

Json = dict[str, Any]


@dataclass
class AgentLoop:
    """One conversation, written to the trial's transcript as it happens."""

    trial: AgentTrial
    system: str
    tools: Sequence[Tool]
    # Built-in tools that this agent's arm does not allow. A call to one makes the trial invalid.
    forbidden: Collection[str]
    # The whole text of each result that was cut, by path. Any agent may read these.
    saved_results: Mapping[str, str]

    def __post_init__(self) -> None:
        trial, provider = self.trial, self.trial.provider(self.trial.arm)
        variable, key = provider.key()
        client = anthropic.Anthropic(
            # Without a URL and a credential, the SDK would look for profiles on disk.
            base_url=str(provider.base_url),
            api_key=None if variable == AUTH_TOKEN else key or "no-key",
            auth_token=key if variable == AUTH_TOKEN else None,
            http_client=anthropic.DefaultHttpxClient(verify=_certificates()),
            max_retries=0,
            timeout=TIMEOUT,
            open_telemetry=False,
        )
        # The SDK imports this on first use, which must not fall inside a trial's time.
        self._api = trial.stack.enter_context(client).messages
        self._arm, self._limits = trial.arm, trial.limits
        self._transcript = Transcript(trial.folder, trial.tree)
        self._messages: list[Json] = [{"role": "user", "content": []}]
        self._calls = count()

    def run(self) -> float:
        """Returns when it ended. Only `RunStopped` is raised; any other failure halts the trial."""
        self.trial.start_clock()
        try:
            self._converse()
        except RunStopped:
            raise
        except BenchlibError as error:
            self._limits.halt("error", str(error))
        return time.monotonic()

    def _converse(self) -> None:
        only_server_tools = all(tool.name.startswith("mcp__") for tool in self.tools)
        self._tell(self.trial.assignment.prompt)
        turns = count(1)
        while (reply := with_retries(self.trial, self._send)) and (calls := self._calls_in(reply)):
            results = [self._make(call) for call in calls if self._may_go_on()]
            self._messages.append({"role": "user", "content": results})
            if self._limits.must_answer(next(turns), only_server_tools) and self._may_go_on():
                # Only words tell it so. Taking its tools away, or `tool_choice`, would lose the prompt cache.
                self._tell(ANSWER_NOW)

    def _may_go_on(self) -> bool:
        if self.trial.time_left() <= 0:
            self._limits.run_out_of_time()
        return not self._limits.halted

    def _tell(self, text: str) -> None:
        self._messages[-1]["content"].append({"type": "text", "text": text})
        self._transcript.user(text)

    def _calls_in(self, reply: Json) -> list[Json]:
        """Adds the reply to the conversation, and halts the trial if the reply ends it."""
        # The API refuses an empty text block, though models send them.
        content = [block for block in reply["content"] if block["type"] != "text" or block["text"].strip()]
        self._messages.append({"role": "assistant", "content": content})
        calls, halt = [block for block in content if block["type"] == "tool_use"], self._limits.halt
        for call in calls:
            if call["name"] in self.forbidden and path_in(call["input"]) not in self.saved_results:
                halt("invalid", f"the agent called {call['name']}, which its arm does not allow")
        if reply["stop_reason"] == "max_tokens":
            halt("capped", f"a reply reached max_output_tokens ({self._arm.max_output_tokens})")
        if reply["stop_reason"] == "model_context_window_exceeded":
            halt(*context_full("its reply was cut short"))
        if reply["stop_reason"] == "refusal":
            category = (reply.get("stop_details") or {}).get("category")
            halt("error", "the model refused to go on" + (f" ({category})" if category else ""))
        return calls

    def _request(self) -> Json:
        request: Json = {
            "model": self.trial.model,
            "max_tokens": self._arm.max_output_tokens,
            "system": self.system,
            "messages": self._messages,
        }
        if self.tools:
            request["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
                for tool in self.tools
            ]
        if self._arm.effort:
            request["output_config"] = {"effort": self._arm.effort}
        if self._arm.caching:
            request |= _BREAKPOINT | {"messages": _with_previous_request_marked(self._messages)}
        return request

    def _send(self) -> Json | None:
        """A whole reply, or None if the time ran out."""
        if not self._may_go_on():
            return None
        reader = _StreamReader(self._api, self._request())
        reader.start()
        try:
            reader.join(min(self.trial.time_left(), threading.TIMEOUT_MAX))
            out_of_time = reader.is_alive()
        finally:
            reader.abandoned = True
        reply: Json = reader.message.to_dict(mode="json", warnings=False) if reader.message else {}
        is_whole = reply.get("stop_reason") and not (out_of_time or reader.error)
        if reply and not is_whole:
            # A broken reply is billed, but its content is dropped. One cut by the time limit keeps its text.
            reply["content"] = [each for each in reply["content"] if out_of_time and each["type"] == "text"]
        if reply:
            self._transcript.assistant(reply)
            self.trial.charge(reply.get("model"), Usage.from_api(reply.get("usage") or {}))
        if out_of_time:
            self._limits.run_out_of_time()
            return None
        if isinstance(refusal := reader.error, anthropic.APIStatusError):
            body = json.dumps(refusal.body) if isinstance(refusal.body, dict) else refusal.message
            raise ApiError.parse(refusal.status_code, body, refusal.response.headers)
        if not is_whole:
            raise ApiError(None, str(reader.error or "its stream ended before the message was whole"))
        return reply

    def _make(self, call: Json) -> Json:
        started = time.monotonic()
        try:
            text, is_error = self._call(call["name"], call["input"]), False
        except ToolError as error:
            text, is_error = str(error), True
        text = text.encode(errors="replace").decode() if text.strip() else "(no output)"
        self._transcript.tool_result(call["id"], text, is_error, time.monotonic() - started)
        return {"type": "tool_result", "tool_use_id": call["id"], "content": text, "is_error": is_error}

    def _call(self, name: str, arguments: object) -> str:
        if refusal := self._limits.refusal(name):
            raise ToolError(not_made(refusal))
        # Not by the call's own id, which a local model may repeat.
        self._limits.count_call(str(next(self._calls)), name)
        if not isinstance(arguments, dict):
            raise ToolError("A tool's input must be a JSON object.")
        for tool in self.tools:
            if tool.name == name:
                return tool.call(arguments)
        if name == "Read" and (saved := self.saved_results.get(path_in(arguments))):
            return page_of_saved_result(saved, arguments)
        raise ToolError(f"No such tool available: {name}")


class _StreamReader(threading.Thread):
    """The SDK hides a stream's pings, so only another thread can hold a slow reply to a time limit."""

    def __init__(self, api: anthropic.resources.Messages, request: Json) -> None:
        super().__init__(daemon=True)
        self._api, self._request = api, request
        self.message: anthropic.types.Message | None = None
        self.error: Exception | None = None
        self.abandoned = False

    def run(self) -> None:
        try:
            with self._api.stream(**self._request) as stream:
                for event in stream:
                    if event.type == "message_start":
                        # The SDK fills this object in as the rest arrives.
                        self.message = stream.current_message_snapshot
                    if self.abandoned:
                        return
        except Exception as error:
            self.error = error


def _with_previous_request_marked(messages: list[Json]) -> list[Json]:
    """Adds a cache breakpoint where the previous request ended.

    The API looks for a cached prefix only 20 blocks back, and one turn with many calls adds more than that.
    """
    if len(messages) < 3:
        return messages
    *earlier, last = messages[-3]["content"]
    return [*messages[:-3], {"role": "user", "content": [*earlier, last | _BREAKPOINT]}, *messages[-2:]]
