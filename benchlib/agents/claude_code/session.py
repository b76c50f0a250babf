"""One session of Claude Code, from its private configuration to its outcome, however it is driven."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from benchlib.agents.api_errors import RATE_LIMITS, ApiError
from benchlib.agents.claude_code.hooks import HookHandler
from benchlib.agents.claude_code.job import BUILT_IN_TOOLS, Job, Setup, tool_name
from benchlib.agents.claude_code.live_logs import Failure, SessionLogs
from benchlib.agents.claude_code.login import GET_A_KEY, Login, find_login, find_program
from benchlib.agents.loopback import serve
from benchlib.agents.private_home import private_home
from benchlib.agents.relay import Relay
from benchlib.agents.server_tools import fit_tools
from benchlib.runners.limits import Halt, Limits
from benchlib.study.records import Outcome
from benchlib.study.run_folder import Run
from benchlib.system.environment import scrub
from benchlib.system.errors import BenchlibError, QuotaSpent, suggest
from benchlib.system.processes import Children

POLL_S = 0.05
START_TIMEOUT_S = 90.0
# The user's other servers are not under test, so the trial goes on without one that takes longer.
_USERS_SERVERS_S = 45
# How long to wait for a spent quota to reset, if the client does not say.
_QUOTA_PAUSE_S = 900


def check_study(run: Run) -> None:
    find_program(run.study.claude)
    for name, arm in run.study.arms_played_by("headless", "interactive").items():
        find_login(run.study.claude, arm.base_url)
        for tool in map(tool_name, arm.tools or ()):
            # A newer client may have tools that are not known here, so only a near miss is refused.
            advice = suggest(tool, BUILT_IN_TOOLS)
            if tool not in BUILT_IN_TOOLS and (not tool[:1].isupper() or tool.title() in BUILT_IN_TOOLS):
                raise BenchlibError(f"arm {name}: Claude Code has no tool {tool}; {advice}")


@contextmanager
def open_session(job: Job) -> Iterator["Session"]:
    """The server is warm when this returns. Afterwards no process and no private file is left."""
    limits = Limits(job.agent, job.allowance_usd, job.prices)
    login = find_login(job.client, job.agent.base_url)
    job.throttle.wait()
    job.folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        setup = Setup(job, login, stack.enter_context(private_home()))
        logs = SessionLogs(setup.config / "projects", job.folder / "session")
        hooks = HookHandler(job, logs, limits)
        relay = server_url = None
        warnings: list[str] = []
        if job.server:
            connection = stack.enter_context(job.server.connect(job.folder / "server.log"))
            # The client rewrites the tools itself, but lets some through that the API refuses.
            offered, warnings = fit_tools(job.server.name, connection.tools, job.agent.server_tools)
            relay = Relay(job.server.name, connection, [tool.own_name for tool in offered], limits.halt)
            server_url = stack.enter_context(serve(relay.answer))
        command = setup.write(stack.enter_context(serve(hooks.answer_hook)), server_url)
        # These run in reverse order, so the client is ended before a held hook is answered.
        stack.callback(hooks.closed.set)
        stack.callback(logs.follow)
        children = stack.enter_context(Children())
        yield Session(job, command, logs, hooks, limits, children, login, setup, relay, warnings)


@dataclass
class Session:
    job: Job
    command: list[str]
    logs: SessionLogs
    hooks: HookHandler
    limits: Limits
    children: Children
    _login: Login
    _setup: Setup
    _relay: Relay | None
    _warnings: list[str]

    def __post_init__(self) -> None:
        self.env = self._setup.env
        self.private = self._setup.private
        self._users_servers_due = time.monotonic() + _USERS_SERVERS_S
        self._retries_seen = 0
        self._stopped_at: float | None = None

    @property
    def has_tools(self) -> bool:
        """Whether the client has fetched the tools of the arm's server and of the user's own."""
        if time.monotonic() < self._users_servers_due and self._setup.is_connecting():
            return False
        return self._relay is None or self._relay.listed.is_set()

    def must_stop(self) -> bool:
        """Called many times a second. It copies the logs, and says whether to end the client early."""
        logs, hooks, limit = self.logs, self.hooks, self.job.agent.max_seconds
        logs.follow()
        self._share_retries()
        if missing := self._missing_tools():
            self.limits.halt("error", missing)
        if logs.failures:
            self.limits.halt(*self._halt_for(logs.failures[0]))
        out_of_time = hooks.working_s(time.time()) > limit
        if out_of_time and hooks.ended_at is None:
            self.limits.run_out_of_time()
        if out_of_time or logs.failures or (self.limits.halted and not hooks.requests_under_way()):
            self._stopped_at = self._stopped_at or time.time()
        return self._stopped_at is not None

    def outcome(self) -> Outcome:
        logs, hooks = self.logs, self.hooks
        until = hooks.ended_at or self._stopped_at or time.time()
        self.must_stop()
        outcome = Outcome(
            status="ok",
            duration_s=hooks.working_s(until) if hooks.started_at else None,
            waited_s=hooks.waited_s(until),
            client=f"Claude Code {logs.version}" if logs.version else None,
            notional_cost=self._login.is_subscription,
            warnings=self._warnings,
        )
        if fault := self._fault():
            outcome.status, outcome.reason = fault.status, scrub(fault.reason)
        return outcome

    def _fault(self) -> Halt | None:
        job, hooks = self.job, self.hooks
        for call in self.logs.calls():
            if hooks.is_breach(call.tool, call.input):
                return Halt("invalid", f"the agent called {call.tool}, which its arm does not allow")
            if call.tool in ("Bash", "Grep") and (index_file := job.guard.seen_in(call.result or "")):
                return Halt("invalid", f"the agent read the server's {index_file} through {call.tool}")
        if self.limits.halted:
            return self.limits.halted
        if job.agent.subagent and not hooks.delegated:
            return Halt("invalid", f"the agent did not hand the task to the {job.agent.subagent} subagent")
        return self.limits.ending

    def _missing_tools(self) -> str | None:
        server, offered = self.job.server, self.logs.offered_tools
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
            # A login's token is refreshed after a refusal; a key stays bad.
            if retry.status and not (retry.status in (401, 403) and self.job.client.user_config):
                # Whether to try again is left to the client.
                ApiError.parse(retry.status, retry.error).ending("the model's server", GET_A_KEY)
            if retry.status in RATE_LIMITS:
                self.job.throttle.pause(retry.end - time.time())

    def _halt_for(self, failure: Failure) -> Halt:
        """How a failed request ends the trial. An error that concerns the whole run is raised."""
        if failure.is_cut:
            return Halt("capped", "a reply reached the model's limit on output")
        said, fields = scrub(failure.text), failure.fields
        quota = fields.get("quotaLimits") or {}
        if quota.get("status") == "rejected":
            resets_at = quota.get("resetsAt")
            self.job.throttle.pause(resets_at - time.time() if resets_at else _QUOTA_PAUSE_S)
            raise QuotaSpent(f"the subscription's quota is spent: {said}")
        codes = tuple(str(fields[name]) for name in ("apiErrorCode", "error") if fields.get(name))
        error = ApiError(fields.get("apiErrorStatus"), said, codes)
        return error.ending("Claude Code", GET_A_KEY) or Halt("error", said)
