"""Answers the client's hooks. They come before every call and request, so that is where the rules hold."""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from benchlib.parsers.transcripts.events import MAIN
from benchlib.runners.claude_code.budget import Budget
from benchlib.runners.claude_code.job import SUBAGENT_TOOL, Job
from benchlib.runners.claude_code.logs import SessionLogs
from benchlib.study.records import Status

ANSWER_NOW = (
    "No budget is left for tools. Answer now, in the form that was asked for, from what you have seen."
)
_LOG_DELAY_S = 10.0
# An agent that goes on calling after it was told to answer is told once more, and then stopped.
_MOST_STOP_NOTICES = 2

Json = dict[str, Any]


class Halt(NamedTuple):
    status: Status
    reason: str


class HookHandler:
    """Each hook is answered on a thread of its own. Times are seconds of the epoch, like the logs'."""

    def __init__(self, job: Job, logs: SessionLogs) -> None:
        self._job = job
        self._logs = logs
        self._lock = threading.Lock()
        self._stop_notices: Counter[str] = Counter()
        # By thread, how many replies it had when its last request was let through.
        self._asked_after: dict[str, int] = {}
        self._holds: list[tuple[float, float]] = []
        self._pauses: list[tuple[float, float]] = []
        self.budget = Budget(job, logs)
        self.closed = threading.Event()
        self.started_at: float | None = None
        # Set while the main thread has answered and nothing runs in the background.
        self.ended_at: float | None = None
        self.halted: Halt | None = None
        # The turn or call budget that has bound the agent, if one has.
        self.capped_by: str | None = None
        self.delegated = False

    def halt(self, status: Status, reason: str) -> None:
        """No further request is let through. The first reason stands."""
        self.halted = self.halted or Halt(status, reason)

    def requests_under_way(self) -> int:
        return sum(self._logs.replies(thread) <= had for thread, had in list(self._asked_after.items()))

    def is_expecting_more(self) -> bool:
        """Whether a reply is still due, or a hook is being held, whatever the screen shows."""
        return bool(self.requests_under_way() or self._job.throttle.remaining())

    def waited_s(self, until: float) -> float:
        """Time lost to rate limits and retries."""
        return self._covered(self._waits(), until)

    def working_s(self, until: float) -> float:
        """The time that was the agent's own."""
        return until - (self.started_at or until) - self._covered([*self._waits(), *self._holds], until)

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
            # The client would take a failed hook as leave to go on.
            self.halt("error", f"the client's {event} hook could not be answered: {error!r}")
        if self.halted and event in ("UserPromptSubmit", "PostToolBatch", "SubagentStart"):
            # Unanswered, the thread sends nothing more; the others finish the requests that are paid for.
            self.closed.wait()
        return {"hookSpecificOutput": {"hookEventName": event, **output}} if output else {}

    def _on_prompt(self, prompt: str) -> Json:
        """The question, or later a background subagent's report."""
        self.ended_at = None
        if self.started_at is None:
            if _visible(prompt) != _visible(self._job.prompt):
                self.halt("error", f"the question did not land as written; the client had {prompt[:200]!r}")
                return {}
            self.started_at = time.time()
        return self._before_request(MAIN)

    def _on_call(self, thread: str, hook: Json) -> Json:
        tool, arguments, agent = hook["tool_name"], hook["tool_input"], self._job.agent
        self.ended_at = None  # A user's own Stop hook can send the agent back to work.
        with self._lock:
            if agent.subagent and thread == MAIN and tool == SUBAGENT_TOOL and not self.delegated:
                self.delegated = True
                self.budget.count(hook["tool_use_id"], tool)
                return {"permissionDecision": "allow", "updatedInput": self._handed_over(arguments)}
            if refusal := self._refusal(thread, tool, arguments, Path(hook["cwd"])):
                reason = f"This call was not made: {refusal}."
                return {"permissionDecision": "deny", "permissionDecisionReason": reason}
            self.budget.count(hook["tool_use_id"], tool)
        return {}

    def _handed_over(self, arguments: Json) -> Json:
        """The subagent gets the arm's own task and model, whatever the main thread made of them."""
        task, prompt = self._job.task.strip(), str(arguments.get("prompt", ""))
        kept: Json = {
            name: arguments[name] for name in ("description", "run_in_background") if name in arguments
        }
        whole = prompt if task in prompt else f"{prompt}\n\n{task}"
        return {**kept, "subagent_type": self._job.agent.subagent, "prompt": whole}

    def _refusal(self, thread: str, tool: str, arguments: Json, cwd: Path) -> str | None:
        if self.halted:
            return "the session is ending"
        if self._stop_notices[thread]:
            return self.capped_by
        if self._job.agent.subagent and thread == MAIN:
            return f"one {self._job.agent.subagent} subagent does all the work"
        if spent := self.budget.calls_spent(of_server=tool.startswith("mcp__")):
            self.capped_by = self.capped_by or spent
            return spent
        if door := self._job.doors.tried_by(tool, arguments, cwd):
            return f"{door} is not available here"
        return None

    def _on_results(self, thread: str, calls: list[Json]) -> Json:
        with self._lock:
            for call in calls:
                if self._job.denies(call["tool_name"]):
                    self.halt(
                        "invalid", f"the agent called {call['tool_name']}, which its arm does not allow"
                    )
                # The client asks no hook about a call that it refuses itself.
                if "<tool_use_error>" in str(call.get("tool_response"))[:40]:
                    self.budget.count(call["tool_use_id"], call["tool_name"])
        self._hold_for_reply(thread, _LOG_DELAY_S)
        return self._before_request(thread)

    def _on_subagent(self, thread: str) -> Json:
        # Briefly only: the main thread may still be writing further calls.
        self._hold_for_reply(MAIN, 0.3)
        output = self._before_request(thread)
        if self._job.agent.subagent and self._job.agent.instructions:
            notes = (self._job.agent.instructions, output.get("additionalContext"))
            output["additionalContext"] = "\n\n".join(filter(None, notes))
        return output

    def _on_stop(self, thread: str, hook: Json) -> None:
        stopped_at = time.time()
        self._hold_for_reply(thread, _LOG_DELAY_S)
        self._asked_after.pop(thread, None)
        running = [task for task in hook.get("background_tasks") or [] if task.get("type") != "shell"]
        if thread == MAIN and not running:
            self.ended_at = stopped_at

    def _hold_for_reply(self, thread: str, seconds: float) -> None:
        """Waits for the log to say what the thread's last request cost."""
        logs, had, began = self._logs, self._asked_after.get(thread, -1), time.time()
        logs.wait_until(lambda: logs.replies(thread) > had or bool(logs.failures), seconds)
        self._holds.append((began, time.time()))

    def _before_request(self, thread: str) -> Json:
        self._observe_pause()
        with self._lock:
            if money := self.budget.money_spent():
                self.halt(*money)
            spent = self.budget.work_spent(self.requests_under_way())
            # A main thread that has handed its task over has only its closing words left.
            if self.delegated and thread == MAIN and self._logs.replies(MAIN) <= _MOST_STOP_NOTICES:
                spent = None
            if spent:
                self.capped_by = self.capped_by or spent
                self._stop_notices[thread] += 1
                if self._stop_notices[thread] > _MOST_STOP_NOTICES:
                    self.halt("capped", f"{self.capped_by}, and the agent would not answer")
            if not self.halted:
                self._asked_after[thread] = self._logs.replies(thread)
        return {"additionalContext": ANSWER_NOW} if spent else {}

    def _observe_pause(self) -> None:
        while (
            not self.halted and not self.closed.is_set() and (seconds := self._job.throttle.remaining()) > 0
        ):
            self._pauses.append((time.time(), time.time() + seconds))
            self.closed.wait(seconds)

    def _waits(self) -> list[tuple[float, float]]:
        return [*self._pauses, *((retry.start, retry.end) for retry in list(self._logs.retries))]

    def _covered(self, spans: Iterable[tuple[float, float]], until: float) -> float:
        """The seconds of the trial that lie in any of the spans. Threads that wait together count once."""
        total, reached = 0.0, self.started_at or until
        for start, end in sorted(spans):
            total += max(0.0, min(end, until) - max(start, reached))
            reached = max(reached, end)
        return total


def _visible(text: str) -> str:
    """The terminal UI may change white space, and drops characters that cannot be seen."""
    return "".join(character for character in text if character.isprintable() and not character.isspace())
