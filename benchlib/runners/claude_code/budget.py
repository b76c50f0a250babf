"""An agent's turns, calls and money, counted from the client's hooks and logs."""

from benchlib.parsers.transcripts.prices import no_price
from benchlib.runners.claude_code.job import Job
from benchlib.runners.claude_code.logs import SessionLogs
from benchlib.study.records import Status


class Budget:
    def __init__(self, job: Job, logs: SessionLogs) -> None:
        self._job = job
        self._logs = logs
        # The tool of each call so far, by the call's id.
        self._calls: dict[str, str] = {}

    def count(self, call_id: str, tool: str) -> None:
        self._calls[call_id] = tool

    def calls_spent(self, of_server: bool) -> str | None:
        """Why one more call may not be made, if it may not."""
        agent = self._job.agent
        # Handing the task over was the study's wish, not the agent's.
        made = len(self._calls) - (1 if agent.subagent else 0)
        if agent.max_calls is not None and made >= agent.max_calls:
            return f"max_calls ({agent.max_calls}) was reached"
        made = sum(tool.startswith("mcp__") for tool in self._calls.values())
        if of_server and agent.max_server_calls is not None and made >= agent.max_server_calls:
            return f"max_server_calls ({agent.max_server_calls}) was reached"
        return None

    def work_spent(self, requests_under_way: int) -> str | None:
        """Why the agent must answer now, if it must."""
        limit = self._job.agent.max_turns
        if self._logs.replies() + requests_under_way >= limit:
            return f"max_turns ({limit}) was reached"
        return self.calls_spent(of_server=set(self._job.tools) <= {"Agent", "ToolSearch"})

    def money_spent(self) -> tuple[Status, str] | None:
        """Why no further request may be sent, if none may."""
        job, costs = self._job, self._logs.costs(self._job.prices)
        spent = sum(cost or 0 for _, cost in costs)
        if spent >= job.agent.max_cost_usd:
            return "capped", f"max_cost_usd ({job.agent.max_cost_usd:g}) was reached"
        if job.allowance_usd is None:
            return None
        if unpriced := [model for model, cost in costs if cost is None]:
            return "error", no_price(unpriced[0])
        return ("incomplete", "--max-cost was reached") if spent >= job.allowance_usd else None
