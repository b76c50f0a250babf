"""The `interactive` runner: Claude Code's terminal UI, in a private tmux server."""

import time

from benchlib.runners.claude_code.headless import destination as destination
from benchlib.runners.claude_code.job import Job
from benchlib.runners.claude_code.login import GET_A_KEY
from benchlib.runners.claude_code.panes import Pane, read_pane, without_drawing
from benchlib.runners.claude_code.session import START_TIMEOUT_S, Session, check_study, open_session
from benchlib.runners.claude_code.tmux import Terminal, tmux_version
from benchlib.runners.protocol import Assignment, Check
from benchlib.setup.commands import last_lines
from benchlib.setup.environment import scrub
from benchlib.study.errors import BenchlibError, RunStopped
from benchlib.study.files import write_atomically
from benchlib.study.records import Outcome
from benchlib.study.run import Run

PANE = "pane.txt"
# A screen that shows no work counts as idle once it has stayed the same for this long.
QUIET_S = 8.0
_LOOK_EVERY_S = 0.2
_PRESS_AGAIN_S = 2.0
# A paste would reach the model wrapped as quoted material, with its tabs changed. Text that comes back from
# the UI's external editor (Ctrl-G) counts as typed, so the question is given by an "editor" that copies it.
_EDITOR = '#!/bin/sh\ncat "${0%/*}/question.txt" > "$1" && : > "${0%/*}/edited"\n'


def check(run: Run) -> None:
    check_study(run)
    tmux_version()


def doctor() -> list[Check]:
    return [Check.of("tmux", lambda: f"{tmux_version()}, for the interactive runner")]


def play(assignment: Assignment) -> Outcome:
    with open_session(Job.of_trial(assignment)) as session:
        ui = _UI(session)
        try:
            ui.ask()
            ui.wait_for_end()
        finally:
            ui.close()
        outcome = session.outcome()
        if session.limits.halted and outcome.status != "invalid":
            outcome.reason = ui.with_pane(str(outcome.reason))
        return outcome


class _UI:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._screen = ""
        self._changed_at = time.time()
        self._pressed: tuple[str, float] = ("", 0.0)
        editor = session.private / "editor"
        editor.write_text(_EDITOR)
        editor.chmod(0o700)
        # The space keeps a closing backslash or @name from taking the Enter key for itself.
        (session.private / "question.txt").write_text(f"{session.job.prompt} ", encoding="utf-8")
        env = session.env | {"VISUAL": str(editor), "EDITOR": str(editor)}
        self._terminal = Terminal(session.command, session.job.tree, env, session.private, session.children)

    def ask(self) -> None:
        session, deadline = self._session, time.monotonic() + START_TIMEOUT_S
        while session.hooks.started_at is None and not session.must_stop():
            pane = self._look()
            if pane.dialog and pane.dialog.key:
                problem = "a dialog would not close"
                self._press_in_dialog(pane.dialog.key)
            elif pane.state not in ("idle", "busy"):
                problem = "the prompt never appeared"
            elif not session.has_tools:
                problem = "Claude Code never connected to the server"
            elif not (session.private / "edited").exists():
                problem = "the question never landed"
                self._press("C-g")
            elif pane.typed:
                problem = "the work never started"
                self._press("Enter")
            else:
                problem = "the work never started"
            if time.monotonic() > deadline:
                raise BenchlibError(self.with_pane(f"{problem} in {START_TIMEOUT_S:g} s"))
            time.sleep(_LOOK_EVERY_S)

    def wait_for_end(self) -> None:
        """Waits for a Stop hook with no subagent still to report, or else for a screen that stays idle."""
        session, hooks = self._session, self._session.hooks
        while not session.must_stop():
            has_stopped = not session.logs.unreported and hooks.ended_at is not None
            is_idle = self._look().state == "idle"
            if has_stopped and (is_idle or self._is_quiet()):
                return
            if is_idle and self._is_quiet() and not hooks.is_expecting_more():
                hooks.ended_at = hooks.ended_at or self._changed_at
                return
            time.sleep(_LOOK_EVERY_S)

    def close(self) -> None:
        try:
            self._screen = self._terminal.history()
            write_atomically(self._session.job.folder / PANE, scrub(self._screen))
        finally:
            self._session.children.stop()
            self._terminal.close()

    def with_pane(self, problem: str) -> str:
        return f"{problem}; the pane is in {PANE}{last_lines(without_drawing(self._screen))}"

    def _look(self) -> Pane:
        screen, is_running = self._terminal.look()
        if screen != self._screen:
            self._screen, self._changed_at = screen, time.time()
        if not is_running:
            self._screen = self._terminal.history()
            raise BenchlibError(self.with_pane("Claude Code exited"))
        pane = read_pane(screen)
        if pane.state == "login":
            raise RunStopped(self.with_pane(f"Claude Code asks for a login; {GET_A_KEY}"))
        if pane.dialog and self._is_quiet() and (not pane.dialog.key or self._session.hooks.started_at):
            raise BenchlibError(self.with_pane("Claude Code shows a dialog that benchlib does not know"))
        return pane

    def _is_quiet(self) -> bool:
        return time.time() > self._changed_at + QUIET_S

    def _press(self, key: str) -> None:
        """The UI is drawn before it takes keys, so a key that had no effect is pressed again."""
        last_key, pressed_at = self._pressed
        if key != last_key or time.monotonic() > pressed_at + _PRESS_AGAIN_S:
            self._terminal.press(key)
            self._pressed = key, time.monotonic()

    def _press_in_dialog(self, key: str) -> None:
        # Only on a screen that has settled, so that the key does not fall on another choice.
        if time.time() > self._changed_at + _LOOK_EVERY_S * 2:
            self._press(key)
