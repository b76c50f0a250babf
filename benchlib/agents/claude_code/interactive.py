"""The `interactive` runner: Claude Code's terminal UI, in a private tmux server."""

import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchlib.agents.claude_code.login import GET_A_KEY
from benchlib.agents.claude_code.session import START_TIMEOUT_S, Session
from benchlib.runners.protocol import Check
from benchlib.study.records import Outcome
from benchlib.study.run_folder import Run
from benchlib.study.schema import Arm
from benchlib.system.environment import scrub
from benchlib.system.errors import BenchlibError, RunStopped
from benchlib.system.execute import last_lines
from benchlib.system.files import write_atomically
from benchlib.system.processes import Children

POINTER = "❯"
# The input box is drawn between two rules. A rule may carry a note, such as "↑ 6 more".
_RULE = re.compile(r"─{3}.*─{3}\s*$")
_DIALOG_FOOTER = re.compile(r"enter to (confirm|select|continue)|esc to (cancel|reject|exit)", re.IGNORECASE)
_LOGIN = re.compile(r"select login method|not logged in|run /login|paste code here", re.IGNORECASE)
# A spinner, a retry's countdown or a wait for a subagent. A finished turn reads "✻ Worked for 26s".
_WORKING = re.compile(r"[·✢✳✶✻✽*] (\S+…|.*[Rr]etrying in|Waiting for \d+ background)")
_NUMBER = re.compile(r"^\d+\.\s+")

# For each known dialog, a pattern in its text and the first words of the choice to make.
_ANSWERS = {
    r"trust this (folder|repository)|project you (created or one you )?trust|trust the files": "Yes",
    r"use this API key": "Yes",
    r"new MCP servers? found": "Continue without",
}


@dataclass(frozen=True)
class Dialog:
    choices: tuple[str, ...]
    selected: int | None
    # The choice that lets a trial go on; None in a dialog that is not known.
    wanted: int | None

    @property
    def key(self) -> str | None:
        """The next key to press, by tmux's name for it."""
        if self.wanted is None or self.selected is None:
            return None
        if self.wanted == self.selected:
            return "Enter"
        return "Down" if self.wanted > self.selected else "Up"


@dataclass(frozen=True)
class Pane:
    state: Literal["starting", "dialog", "login", "busy", "idle"]
    # The visible part of the input box.
    typed: str = ""
    dialog: Dialog | None = None


def read_pane(text: str) -> Pane:
    lines = [line.rstrip() for line in text.replace("\u00a0", " ").splitlines() if line.strip()]
    rules = [number for number, line in enumerate(lines) if _RULE.match(line)]
    # Only the bottom of the screen tells the state: above it, a question or an answer may say anything.
    bottom = lines[rules[-1] + 1 :] if rules else lines
    footer = "\n".join(bottom)
    if _LOGIN.search(footer):
        return Pane("login")
    if _DIALOG_FOOTER.search(footer):
        return Pane("dialog", dialog=_dialog(bottom))
    if len(rules) < 2:
        return Pane("starting")
    typed = "\n".join(line.removeprefix(POINTER).strip() for line in lines[rules[-2] + 1 : rules[-1]])
    return Pane("busy" if "esc to interrupt" in footer or _is_working(lines[: rules[-2]]) else "idle", typed)


def without_drawing(text: str) -> str:
    """A pane's words, without its rules and padding."""
    return "\n".join(line.strip() for line in text.splitlines() if line.strip() and not _RULE.match(line))


def _is_working(conversation: list[str]) -> bool:
    entries = [line for line in conversation if not line.startswith(" ")]
    return bool(entries) and bool(_WORKING.match(entries[-1]))


def _dialog(lines: list[str]) -> Dialog:
    pointed = [number for number, line in enumerate(lines) if line.lstrip().startswith(POINTER)]
    if not pointed:
        return Dialog((), None, None)
    # The choices are the lines that start in the same column as the selected one.
    plain = [line.replace(POINTER, " ", 1) for line in lines]
    rows = [number for number, line in enumerate(plain) if _indent(line) == _indent(plain[pointed[-1]])]
    choices = tuple(_NUMBER.sub("", plain[row].strip()) for row in rows)
    words = " ".join(lines)
    starts = tuple(start for title, start in _ANSWERS.items() if re.search(title, words, re.IGNORECASE))
    wanted = next((number for number, choice in enumerate(choices) if choice.startswith(starts)), None)
    return Dialog(choices, rows.index(pointed[-1]), wanted)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


_OLDEST = (3, 0)
_TIMEOUT_S = 60
# The session lasts only while benchlib is attached, so that a killed run's agent stops spending.
_CONFIGURATION = """\
set -g destroy-unattached on
set -g remain-on-exit on
set -g history-limit 50000
set -g status off
"""


def tmux_version() -> str:
    if shutil.which("tmux") is None:
        raise BenchlibError("tmux is not on PATH; install it for the interactive runner, or use headless")
    version = (
        subprocess.run(["tmux", "-V"], capture_output=True, text=True).stdout.removeprefix("tmux").strip()
    )
    numbers = re.search(r"(\d+)\.(\d+)", version)
    if numbers and (int(numbers[1]), int(numbers[2])) < _OLDEST:
        raise BenchlibError(f"tmux {version} is too old for the interactive runner; install 3.0 or later")
    return version


class Terminal:
    """`folder` is private. `children` ends the server and the program; call `close` after that."""

    def __init__(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], folder: Path, children: Children
    ) -> None:
        # No text of a study passes through tmux's own parser, and a relative socket path is never too long.
        script = (
            f"unset TMUX TMUX_PANE\ncd {shlex.quote(str(cwd))} && exec {shlex.join(children.wrap(command))}\n"
        )
        (folder / "start.sh").write_text(script, encoding="utf-8")
        (folder / "tmux.conf").write_text(_CONFIGURATION)
        self._tmux = ["tmux", "-u", "-S", "./tmux.socket", "-f", "tmux.conf"]
        self._folder = folder
        self._env = {name: value for name, value in env.items() if not name.startswith("TMUX")}
        with (folder / "tmux.log").open("wb") as log:
            self._client = children.spawn(
                [*self._tmux, "-C", "new-session", "-x", "160", "-y", "50", "/bin/sh", "start.sh"],
                cwd=folder,
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )
        deadline = time.monotonic() + _TIMEOUT_S
        while not (server := self._run("list-panes", "-a", "-F", "#{pid}").strip()):
            if self._client.poll() is not None or time.monotonic() > deadline:
                raise BenchlibError(f"tmux did not start{last_lines((folder / 'tmux.log').read_text())}")
            time.sleep(0.05)
        children.adopt(int(server))

    def look(self) -> tuple[str, bool]:
        """The screen, and whether the program still runs."""
        output = self._run("display-message", "-p", "#{pane_dead}", ";", "capture-pane", "-p")
        dead, _, screen = output.partition("\n")
        return screen, dead == "0"

    def history(self) -> str:
        """The screen with all that has scrolled off it."""
        return self._run("capture-pane", "-p", "-J", "-S", "-").rstrip() + "\n"

    def press(self, key: str) -> None:
        self._run("send-keys", key)

    def close(self) -> None:
        self._client.communicate()

    def _run(self, *arguments: str) -> str:
        command = [*self._tmux, *arguments]
        try:
            done = subprocess.run(
                command, cwd=self._folder, env=self._env, input=b"", capture_output=True, timeout=_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise BenchlibError(f"tmux did not answer in {_TIMEOUT_S} s") from None
        return done.stdout.decode(errors="replace")


PANE = "pane.txt"
# A screen that shows no work counts as idle once it has stayed the same for this long.
QUIET_S = 8.0
_LOOK_EVERY_S = 0.2
_PRESS_AGAIN_S = 2.0
# A paste would reach the model wrapped as quoted material, with its tabs changed. Text that comes back from
# the UI's external editor (Ctrl-G) counts as typed, so the question is given by an "editor" that copies it.
_EDITOR = '#!/bin/sh\ncat "${0%/*}/question.txt" > "$1" && : > "${0%/*}/edited"\n'


class Interactive(Session):
    runner = "interactive"
    _screen = ""
    _pressed = "", 0.0

    @classmethod
    def check_arm(cls, run: Run, arm: Arm) -> None:
        super().check_arm(run, arm)
        tmux_version()

    @classmethod
    def doctor(cls) -> list[Check]:
        return [Check.of("tmux", lambda: f"{tmux_version()}, for the interactive runner")]

    def work(self) -> Outcome:
        outcome = super().work()
        if self.limits.halted and outcome.status != "invalid":
            outcome.reason = self._with_pane(str(outcome.reason))
        return outcome

    def drive(self, command: list[str], children: Children) -> None:
        editor = self.private.folder / "editor"
        editor.write_text(_EDITOR)
        editor.chmod(0o700)
        # The space keeps a closing backslash or @name from taking the Enter key for itself.
        (self.private.folder / "question.txt").write_text(f"{self.job.prompt} ", encoding="utf-8")
        env = self.job.env | {"VISUAL": str(editor), "EDITOR": str(editor)}
        self._terminal = Terminal(command, self.tree, env, self.private.folder, children)
        self._changed_at = time.monotonic()
        with ExitStack() as ending:
            ending.callback(self._terminal.close)
            ending.callback(children.stop)
            ending.callback(self._keep_pane)
            self._ask()
            self._wait_for_end()

    def _ask(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while self.started_at is None and not self.must_stop():
            pane = self._look()
            if pane.dialog and pane.dialog.key:
                problem = "a dialog would not close"
                # Only on a screen that has settled, so that the key does not fall on another choice.
                if time.monotonic() > self._changed_at + _LOOK_EVERY_S * 2:
                    self._press(pane.dialog.key)
            elif pane.state not in ("idle", "busy"):
                problem = "the prompt never appeared"
            elif not self.has_tools:
                problem = "Claude Code never connected to the server"
            elif not (self.private.folder / "edited").exists():
                problem = "the question never landed"
                self._press("C-g")
            else:
                problem = "the work never started"
                if pane.typed:
                    self._press("Enter")
            if time.monotonic() > deadline:
                raise BenchlibError(self._with_pane(f"{problem} in {START_TIMEOUT_S:g} s"))
            time.sleep(_LOOK_EVERY_S)

    def _wait_for_end(self) -> None:
        """Waits for a Stop hook with no subagent still to report, or else for a screen that stays idle."""
        hooks = self.hooks
        while not self.must_stop():
            has_stopped = not self.logs.unreported and hooks.ended_at is not None
            is_idle = self._look().state == "idle"
            if has_stopped and (is_idle or self._is_quiet()):
                return
            if is_idle and self._is_quiet() and not hooks.is_expecting_more():
                hooks.ended_at = hooks.ended_at or self._changed_at
                return
            time.sleep(_LOOK_EVERY_S)

    def _keep_pane(self) -> None:
        self._screen = self._terminal.history()
        write_atomically(self.folder / PANE, scrub(self._screen))

    def _with_pane(self, problem: str) -> str:
        return f"{problem}; the pane is in {PANE}{last_lines(without_drawing(self._screen))}"

    def _look(self) -> Pane:
        screen, is_running = self._terminal.look()
        if screen != self._screen:
            self._screen, self._changed_at = screen, time.monotonic()
        if not is_running:
            self._screen = self._terminal.history()
            raise BenchlibError(self._with_pane("Claude Code exited"))
        pane = read_pane(screen)
        if pane.state == "login":
            raise RunStopped(self._with_pane(f"Claude Code asks for a login; {GET_A_KEY}"))
        if pane.dialog and self._is_quiet() and (not pane.dialog.key or self.started_at):
            raise BenchlibError(self._with_pane("Claude Code shows a dialog that benchlib does not know"))
        return pane

    def _is_quiet(self) -> bool:
        return time.monotonic() > self._changed_at + QUIET_S

    def _press(self, key: str) -> None:
        """The UI is drawn before it takes keys, so a key that had no effect is pressed again."""
        last_key, pressed_at = self._pressed
        if key != last_key or time.monotonic() > pressed_at + _PRESS_AGAIN_S:
            self._terminal.press(key)
            self._pressed = key, time.monotonic()
