"""One program in the only pane of a private tmux server."""

import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchlib.setup.commands import last_lines
from benchlib.setup.processes import Children
from benchlib.study.errors import BenchlibError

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
