"""One session of Claude Code, from its private configuration to its outcome, however it is driven."""

import time

from benchlib.agents.agent_trial import AgentTrial
from benchlib.agents.api_errors import RATE_LIMITS, ApiError
from benchlib.agents.claude_code.hooks import HookHandler
from benchlib.agents.claude_code.job import BUILT_IN_TOOLS, Job, tool_name
from benchlib.agents.claude_code.live_logs import Failure, SessionLogs
from benchlib.agents.claude_code.login import GET_A_KEY, find_login, find_program
from benchlib.agents.loopback import serve
from benchlib.agents.relay import Relay
from benchlib.agents.server_tools import fit_tools
from benchlib.logs.timeline import SESSION_FOLDER
from benchlib.runners.limits import Halt
from benchlib.study.records import Outcome
from benchlib.study.run_folder import Run
from benchlib.study.schema import Arm
from benchlib.system.environment import scrub
from benchlib.system.errors import BenchlibError, QuotaSpent, suggest
from benchlib.system.processes import Children

POLL_S = 0.05
START_TIMEOUT_S = 90.0
# The user's other servers are not under test, so the trial goes on without one that takes longer.
_USERS_SERVERS_S = 45
# How long to wait for a spent quota to reset, if the client does not say.
_QUOTA_PAUSE_S = 900


class Session(AgentTrial):
    _relay: Relay | None = None
    _retries_seen = 0
    _stopped_at: float | None = None

    def drive(self, command: list[str], children: Children) -> None:
        """Starts the client, gives it the question, and returns once it has answered or `must_stop`."""
        raise NotImplementedError

    @classmethod
    def check_arm(cls, run: Run, arm: Arm) -> None:
        find_program(run.study.claude)
        find_login(run.study.claude, arm.base_url)
        for tool in map(tool_name, arm.tools or ()):
            # A newer client may have tools that are not known here, so only a near miss is refused.
            if tool not in BUILT_IN_TOOLS and (not tool[:1].isupper() or tool.title() in BUILT_IN_TOOLS):
                raise BenchlibError(f"Claude Code has no tool {tool}; {suggest(tool, BUILT_IN_TOOLS)}")

    def work(self) -> Outcome:
        self.job, stack, server_url = Job(self), self.stack, None
        self.observe_pause()
        self.logs = logs = SessionLogs(self.job.config / "projects", self.folder / SESSION_FOLDER)
        self.hooks = HookHandler(self, self.job, logs)
        if server := self.server:
            # The client rewrites the tools itself, but lets some through that the API refuses.
            offered, self.warnings = fit_tools(server.name, self.connection.tools, self.arm.server_tools)
            self._relay = Relay(self, server.name, [tool.own_name for tool in offered])
            server_url = stack.enter_context(serve(self._relay.answer))
        command = self.job.write(stack.enter_context(serve(self.hooks.answer_hook)), server_url)
        # These run in reverse order, so the client is ended before a held hook is answered.
        stack.callback(self.closed.set)
        stack.callback(logs.follow)
        self._users_servers_due = time.monotonic() + _USERS_SERVERS_S
        self.drive(command, stack.enter_context(Children()))
        until = self.hooks.ended_at or self._stopped_at or time.monotonic()
        self.must_stop()
        outcome = self.outcome(until, self._fault(), logs.version and f"Claude Code {logs.version}")
        outcome.notional_cost = self.job.login.is_subscription
        return outcome

    @property
    def has_tools(self) -> bool:
        """Whether the client has fetched the tools of the arm's server and of the user's own."""
        if time.monotonic() < self._users_servers_due and self.job.is_connecting():
            return False
        return self._relay is None or self._relay.listed.is_set()

    def must_stop(self) -> bool:
        """Called many times a second. It copies the logs, and says whether to end the client early."""
        logs, hooks = self.logs, self.hooks
        logs.follow()
        self._share_retries()
        if missing := self._missing_tools():
            self.limits.halt("error", missing)
        if logs.failures:
            self.limits.halt(*self._halt_for(logs.failures[0]))
        out_of_time = self.time_left() < 0
        if out_of_time and hooks.ended_at is None:
            self.limits.run_out_of_time()
        if out_of_time or logs.failures or (self.limits.halted and not hooks.requests_under_way()):
            self._stopped_at = self._stopped_at or time.monotonic()
        return self._stopped_at is not None

    def _fault(self) -> Halt | None:
        for call in self.logs.calls():
            if breach := self.hooks.breach(call.tool, call.input):
                return breach
            if call.tool in ("Bash", "Grep") and (index_file := self.guard.seen_in(call.result or "")):
                return Halt("invalid", f"the agent read the server's {index_file} through {call.tool}")
        if self.limits.halted:
            return self.limits.halted
        if self.arm.subagent and not self.hooks.delegated:
            return Halt("invalid", f"the agent did not hand the task to the {self.arm.subagent} subagent")
        return self.limits.ending

    def _missing_tools(self) -> str | None:
        server, offered = self.server, self.logs.offered_tools
        if server is None or self._relay is None or not self._relay.tools:
            return None
        is_offered = offered is None or any(tool.startswith(f"mcp__{server.name}__") for tool in offered)
        if server.name in self.logs.pending_servers or not (is_offered or self.job.client.tool_search):
            return f"the client asked the model without the tools of {server.name}"
        return None

    def _share_retries(self) -> None:
        """A rate limit that this client met pauses the whole run, and a lasting error stops it."""
        retries = self.logs.retries[self._retries_seen :]
        self._retries_seen += len(retries)
        for retry in retries:
            self.waits.append((retry.start, retry.end))
            # A login's token is refreshed after a refusal; a key stays bad.
            if retry.status and not (retry.status in (401, 403) and self.job.client.user_config):
                # Whether to try again is left to the client.
                ApiError.parse(retry.status, retry.error).ending("the model's server", GET_A_KEY)
            if retry.status in RATE_LIMITS:
                self.throttle.pause(retry.end - time.monotonic())

    def _halt_for(self, failure: Failure) -> Halt:
        """How a failed request ends the trial. An error that concerns the whole run is raised."""
        if failure.is_cut:
            return Halt("capped", "a reply reached the model's limit on output")
        said, fields = scrub(failure.text), failure.fields
        quota = fields.get("quotaLimits") or {}
        if quota.get("status") == "rejected":
            resets_at = quota.get("resetsAt")
            self.throttle.pause(resets_at - time.time() if resets_at else _QUOTA_PAUSE_S)
            raise QuotaSpent(f"the subscription's quota is spent: {said}")
        codes = tuple(str(fields[name]) for name in ("apiErrorCode", "error") if fields.get(name))
        error = ApiError(fields.get("apiErrorStatus"), said, codes)
        return error.ending("Claude Code", GET_A_KEY) or Halt("error", said)
