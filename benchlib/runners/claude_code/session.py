"""One session of Claude Code, from its private configuration to its outcome, however it is driven."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchlib.parsers.transcripts.prices import no_price
from benchlib.runners.claude_code.hooks import Halt, HookHandler
from benchlib.runners.claude_code.job import BUILT_IN_TOOLS, Job, tool_name
from benchlib.runners.claude_code.login import GET_A_KEY, Login, find_login, find_program
from benchlib.runners.claude_code.logs import Record, SessionLogs, text_of
from benchlib.runners.claude_code.setup import Setup
from benchlib.runners.loopback import serve
from benchlib.runners.relay import Relay
from benchlib.setup.environment import scrub
from benchlib.setup.processes import Children
from benchlib.study.errors import BenchlibError, QuotaSpent, RunStopped, suggest
from benchlib.study.records import Outcome
from benchlib.study.run import Run

POLL_S = 0.05
START_TIMEOUT_S = 90.0
# The user's other servers are not under test, so the trial goes on without one that takes longer.
_USERS_SERVERS_S = 45
# For a spent quota whose end the client was not told.
_QUOTA_PAUSE_S = 900


def check_study(run: Run) -> None:
    find_program(run.study.claude)
    for name, arm in run.study.arms_played_by("headless", "interactive").items():
        find_login(run.study.claude, arm.base_url)
        for tool in map(tool_name, arm.tools or ()):
            # A newer client may have tools that are not known here, but a near miss is a slip.
            advice = suggest(tool, BUILT_IN_TOOLS)
            if tool not in BUILT_IN_TOOLS and (not tool[:1].isupper() or tool.title() in BUILT_IN_TOOLS):
                raise BenchlibError(f"arm {name}: Claude Code has no tool {tool}; {advice}")


@contextmanager
def open_session(job: Job) -> Iterator["Session"]:
    """The server is warm when this returns. Afterwards no process and no private file is left."""
    if job.allowance_usd is not None and job.prices.price(job.agent.model) is None:
        raise RunStopped(no_price(job.agent.model))
    login = find_login(job.client, job.agent.base_url)
    job.throttle.wait()
    job.folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        private = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="benchlib-", ignore_cleanup_errors=True)
        )
        setup = Setup(job, login, Path(private).resolve())
        logs = SessionLogs(setup.config / "projects", job.folder / "session")
        referee = HookHandler(job, logs)
        relay = server_url = None
        if job.server:
            connection = stack.enter_context(job.server.connect(job.folder / "server.log"))
            relay = Relay(job.server.name, connection, job.agent.server_tools, referee.halt)
            server_url = stack.enter_context(serve(relay.answer))
        command = setup.write(stack.enter_context(serve(referee.answer_hook)), server_url)
        # In reverse: the client is ended before a held hook is let go.
        stack.callback(referee.closed.set)
        stack.callback(logs.follow)
        children = stack.enter_context(Children())
        yield Session(job, login, setup, command, logs, referee, relay, children)


class Session:
    def __init__(
        self,
        job: Job,
        login: Login,
        setup: Setup,
        command: list[str],
        logs: SessionLogs,
        referee: HookHandler,
        relay: Relay | None,
        children: Children,
    ) -> None:
        self.job = job
        self.command = command
        self.env = setup.env
        self.private = setup.private
        self.logs = logs
        self.referee = referee
        self.children = children
        self._login = login
        self._setup = setup
        self._users_servers_due = time.monotonic() + _USERS_SERVERS_S
        self._relay = relay
        self._retries_seen = 0
        self._stopped_at: float | None = None

    @property
    def has_tools(self) -> bool:
        """Whether the client has fetched the tools of the arm's server and of the user's own."""
        if time.monotonic() < self._users_servers_due and self._setup.is_connecting():
            return False
        return self._relay is None or self._relay.listed.is_set()

    def must_stop(self) -> bool:
        """Called many times a second. It keeps the logs, and says when the client is to be ended early."""
        logs, referee, limit = self.logs, self.referee, self.job.agent.max_seconds
        logs.follow()
        self._share_retries()
        if missing := self._missing_tools():
            referee.halt("error", missing)
        if logs.failures:
            referee.halt(*self._meaning(logs.failures[0]))
        out_of_time = referee.working_s(time.time()) > limit
        if out_of_time and referee.ended_at is None:
            referee.halt("capped", f"max_seconds ({limit:g}) was reached")
        if out_of_time or logs.failures or (referee.halted and not referee.requests_under_way()):
            self._stopped_at = self._stopped_at or time.time()
        return self._stopped_at is not None

    def outcome(self) -> Outcome:
        logs, referee = self.logs, self.referee
        until = referee.ended_at or self._stopped_at or time.time()
        self.must_stop()
        outcome = Outcome(
            status="ok",
            duration_s=referee.working_s(until) if referee.started_at else None,
            waited_s=referee.waited_s(until),
            client=f"Claude Code {logs.version}" if logs.version else None,
            notional_cost=self._login.is_subscription,
        )
        if fault := self._fault():
            outcome.status, outcome.reason = fault.status, scrub(fault.reason)
        return outcome

    def _fault(self) -> Halt | None:
        job, referee = self.job, self.referee
        for call in self.logs.calls.values():
            if job.denies(call.name):
                return Halt("invalid", f"the agent called {call.name}, which its arm does not allow")
            if call.name in ("Bash", "Grep") and (index_file := job.doors.seen_in(call.result)):
                return Halt("invalid", f"the agent read the server's {index_file} through {call.name}")
        if referee.halted:
            return referee.halted
        if job.agent.subagent and not referee.delegated:
            return Halt("invalid", f"the agent did not hand the task to the {job.agent.subagent} subagent")
        return Halt("capped", referee.capped_by) if referee.capped_by else None

    def _missing_tools(self) -> str | None:
        server, offered = self.job.server, self.logs.offered_tools
        if server is None or self._relay is None or not self._relay.tools:
            return None
        is_offered = offered is None or any(tool.startswith(f"mcp__{server.name}__") for tool in offered)
        if server.name in self.logs.pending_servers or not (is_offered or self.job.client.tool_search):
            return f"the client asked the model without the tools of {server.name}"
        return None

    def _share_retries(self) -> None:
        retries = self.logs.retries[self._retries_seen :]
        self._retries_seen += len(retries)
        for retry in retries:
            # A login's token is refreshed after a refusal; a key stays bad.
            if retry.status == 401 and not self.job.client.user_config:
                raise RunStopped(f"the model's server refused the key (401); {GET_A_KEY}")
            if retry.status in (429, 529):
                self.job.throttle.pause(retry.end - time.time())

    def _meaning(self, failure: Record) -> Halt:
        """What a failed request means for the trial. If it means more, for the whole run, that is raised."""
        if failure["message"].get("stop_reason") == "max_tokens":
            return Halt("capped", "a reply reached the model's limit on output")
        said = scrub(text_of(failure["message"]["content"]))
        quota = failure.get("quotaLimits") or {}
        if quota.get("status") == "rejected":
            resets_at = quota.get("resetsAt")
            self.job.throttle.pause(resets_at - time.time() if resets_at else _QUOTA_PAUSE_S)
            raise QuotaSpent(f"the subscription's quota is spent: {said}")
        if failure.get("error") == "authentication_failed":
            raise RunStopped(f"Claude Code says: {said}; {GET_A_KEY}")
        if failure.get("error") == "billing_error":
            raise RunStopped(f"Claude Code says: {said}; add credit, then run the same command again")
        if failure.get("error") == "model_not_found":
            raise RunStopped(f"Claude Code says: {said} Check the model's name and base_url.")
        if "too long" in said:
            return Halt("capped", f"the model's context is full: {said}")
        return Halt("error", said)
