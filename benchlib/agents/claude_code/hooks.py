"""Answers the client's hooks. One comes before every call and request, so the trial's limits apply here."""

import threading
import time
from pathlib import Path
from typing import Any

from benchlib.agents.agent_trial import AgentTrial
from benchlib.agents.claude_code.job import SUBAGENT_TOOL, Job
from benchlib.agents.claude_code.live_logs import SessionLogs
from benchlib.logs.events import MAIN
from benchlib.logs.totals import cost_of_messages
from benchlib.runners.file_tools import page_of_saved_result, path_in
from benchlib.runners.limits import ANSWER_NOW, MAX_ANSWER_NOTICES, Halt, not_made
from benchlib.runners.tool import ToolError

_LOG_DELAY_S = 10.0

Json = dict[str, Any]


class HookHandler:
    """Each hook is answered on a thread of its own."""

    def __init__(self, trial: AgentTrial, job: Job, logs: SessionLogs) -> None:
        self._trial, self._arm, self._limits = trial, trial.arm, trial.limits
        self._job, self._logs = job, logs
        self._lock = threading.Lock()
        # By thread, how many replies it had when its last request was let through.
        self._asked_after: dict[str, int] = {}
        # Set while the main thread has answered and nothing runs in the background.
        self.ended_at: float | None = None
        self.delegated = False

    def requests_under_way(self) -> int:
        return sum(self._logs.replies(thread) <= had for thread, had in list(self._asked_after.items()))

    def is_expecting_more(self) -> bool:
        """Whether a reply is still due, or a hook is being held, whatever the screen shows."""
        return bool(self.requests_under_way() or self._trial.throttle.remaining())

    def answer_hook(self, hook: Json) -> Json:
        event, thread = hook["hook_event_name"], hook.get("agent_id") or MAIN
        output: Json = {}
        try:
            if event == "UserPromptSubmit":
                output = self._on_prompt(hook["prompt"])
            elif event == "PreToolUse":
                output = self._on_call(thread, hook)
            elif event == "PostToolBatch":
                output = self._on_results(thread, hook["tool_calls"])
            elif event == "SubagentStart":
                output = self._on_subagent(thread)
            else:
                self._on_stop(thread, hook)
        except Exception as error:
            # If the hook itself failed, the client would simply go on.
            self._limits.halt("error", f"the client's {event} hook could not be answered: {error!r}")
        if self._limits.halted and event in ("UserPromptSubmit", "PostToolBatch", "SubagentStart"):
            # With no answer this thread sends nothing more. Others finish the requests already paid for.
            self._trial.closed.wait()
        return {"hookSpecificOutput": {"hookEventName": event, **output}} if output else {}

    def breach(self, tool: str, arguments: object) -> Halt | None:
        """For a call to a tool that the arm does not allow. Any agent may read a saved result."""
        if self._job.denies(tool) and not self._logs.saved_result(path_in(arguments)):
            return Halt("invalid", f"the agent called {tool}, which its arm does not allow")
        return None

    def _on_prompt(self, prompt: str) -> Json:
        """The question, or later a background subagent's report."""
        self.ended_at = None
        if self._trial.started_at is None:
            if _visible(prompt) != _visible(self._job.prompt):
                self._limits.halt("error", f"the question arrived changed; the client had {prompt[:200]!r}")
                return {}
            self._trial.start_clock()
        return self._before_request(MAIN)

    def _on_call(self, thread: str, hook: Json) -> Json:
        tool, arguments, agent = hook["tool_name"], hook["tool_input"], self._arm
        self.ended_at = None  # A user's own Stop hook can send the agent back to work.
        with self._lock:
            if agent.subagent and thread == MAIN and tool == SUBAGENT_TOOL and not self.delegated:
                self.delegated = True
                # The study asked for this call, so it does not count against the agent's limit.
                return {"permissionDecision": "allow", "updatedInput": self._handed_over(arguments)}
            if refusal := self._refusal(thread, tool, arguments, Path(hook["cwd"])):
                return {"permissionDecision": "deny", "permissionDecisionReason": not_made(refusal)}
            self._limits.count_call(hook["tool_use_id"], tool)
        return {}

    def _handed_over(self, arguments: Json) -> Json:
        """The subagent gets the arm's own task and model, whatever the main thread asked for."""
        task, prompt = self._trial.assignment.prompt.strip(), str(arguments.get("prompt", ""))
        kept: Json = {
            name: arguments[name] for name in ("description", "run_in_background") if name in arguments
        }
        whole = prompt if task in prompt else f"{prompt}\n\n{task}"
        return {**kept, "subagent_type": self._arm.subagent, "prompt": whole}

    def _refusal(self, thread: str, tool: str, arguments: Json, cwd: Path) -> str | None:
        if self._arm.subagent and thread == MAIN:
            return f"one {self._arm.subagent} subagent does all the work"
        if refusal := self._limits.refusal(tool, thread):
            return refusal
        guard = self._trial.guard
        if bypass := guard.tried_by(tool, arguments, cwd) or guard.escape_by(tool, arguments, cwd):
            return f"{bypass} is not available here"
        return None

    def _on_results(self, thread: str, calls: list[Json]) -> Json:
        with self._lock:
            for call in calls:
                if breach := self.breach(call["tool_name"], call["tool_input"]):
                    self._limits.halt(*breach)
                # The client asks no hook about a call that it refuses itself.
                if "<tool_use_error>" in str(call.get("tool_response"))[:40]:
                    self._limits.count_call(call["tool_use_id"], call["tool_name"])
        self._hold_for_reply(thread, _LOG_DELAY_S)
        return self._before_request(thread, self._saved_page(calls))

    def _saved_page(self, calls: list[Json]) -> str:
        """The client refuses a Read if the arm has none, so the hook's answer carries the saved result."""
        for call in calls:
            path = self._logs.saved_result(path_in(call["tool_input"]))
            if path and call["tool_name"] == "Read" and self._job.denies("Read"):
                try:
                    page = page_of_saved_result(path.read_text("utf-8", "replace"), call["tool_input"])
                except (OSError, ToolError) as error:
                    page = str(error)
                return f"Read does work for a saved result. It gave:\n{page}"
        return ""

    def _on_subagent(self, thread: str) -> Json:
        # Briefly only: the main thread may still be writing further calls.
        self._hold_for_reply(MAIN, 0.3)
        return self._before_request(thread, self._arm.instructions if self._arm.subagent else "")

    def _on_stop(self, thread: str, hook: Json) -> None:
        stopped_at = time.monotonic()
        self._hold_for_reply(thread, _LOG_DELAY_S)
        self._asked_after.pop(thread, None)
        running = [task for task in hook.get("background_tasks") or [] if task.get("type") != "shell"]
        if thread == MAIN and not running:
            self.ended_at = stopped_at

    def _hold_for_reply(self, thread: str, seconds: float) -> None:
        """Waits for the log to say what the thread's last request cost."""
        logs, had, began = self._logs, self._asked_after.get(thread, -1), time.monotonic()
        logs.wait_until(lambda: logs.replies(thread) > had or bool(logs.failures), seconds)
        self._trial.holds.append((began, time.monotonic()))

    def _before_request(self, thread: str, note: str = "") -> Json:
        """Applies the limits. The answer passes `note` on to the model."""
        self._trial.observe_pause()
        with self._lock:
            spending = cost_of_messages(self._logs.messages(), self._trial.prices)
            self._limits.check_cost(spending.priced_usd, sorted(spending.unpriced))
            turns = len(self._logs.messages()) + self.requests_under_way()
            only_server_tools = set(self._job.tools) <= {SUBAGENT_TOOL, "ToolSearch"}
            # A main thread that has handed its task over only has to say that it is done.
            is_done = self.delegated and thread == MAIN and self._logs.replies(MAIN) <= MAX_ANSWER_NOTICES
            must_answer = not is_done and self._limits.must_answer(turns, only_server_tools, thread)
            if not self._limits.halted:
                self._asked_after[thread] = self._logs.replies(thread)
        context = "\n\n".join(filter(None, (note, ANSWER_NOW if must_answer else "")))
        return {"additionalContext": context} if context else {}


def _visible(text: str) -> str:
    """The terminal UI may change white space, and drops characters that cannot be seen."""
    return "".join(character for character in text if character.isprintable() and not character.isspace())
