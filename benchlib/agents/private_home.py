"""A temporary home for an agent's program, with none of the user's settings."""

import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from benchlib.system.environment import child_environment
from benchlib.system.sandbox import Sandbox

# Set inside the sandbox, so that an agent's shell can refuse to run anywhere else.
_INSIDE = "BENCHLIB_SANDBOX"
ONLY_IN_SANDBOX = f'[ "${_INSIDE}" ] || {{ echo "the shell is not in its sandbox" >&2; exit 126; }}'


class PrivateHome:
    """Only this user can read `folder`. A runner puts `commands` first on the PATH of its agent's shell."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.home, self.commands, self._temporary = folder / "home", folder / "bin", folder / "tmp"
        for each in (self.home, self.commands, self._temporary):
            each.mkdir()

    def add_command(self, name: str, script: str) -> None:
        _write_script(self.commands / name, script)

    def inside(self, sandbox: Sandbox, *readable: Path) -> Sandbox:
        """The sandbox, with `commands` first on its PATH."""
        env = {**sandbox.env, _INSIDE: "1"}
        if path := sandbox.environment.get("PATH"):
            env["PATH"] = f"{self.commands}:{path}"
        return replace(sandbox, readable=[*sandbox.readable, self.commands, *readable], env=env)

    def sandboxed_shell(self, sandbox: Sandbox, before: str = "") -> Path:
        """A program that takes bash's arguments, and runs it in the sandbox, in its caller's folder."""
        command = self.inside(sandbox).wrap(["sh", "-c", 'cd "$0" && exec bash "$@"'])
        return _write_script(self.folder / "bash", f'{before}\nexec {shlex.join(command)} "$PWD" "$@"')

    def block(self, programs: Iterable[str]) -> None:
        """Puts a command that fails in place of each."""
        for program in programs:
            self.add_command(program, 'echo "${0##*/} is not available here" >&2; exit 127')

    def environment(self, tree: Path, login: Mapping[str, str]) -> dict[str, str]:
        """For a program that works in `tree` and reaches benchlib on loopback."""
        env = {**child_environment(self.home), **login}
        no_proxy = ",".join(filter(None, (env.get("NO_PROXY"), env.get("no_proxy"), "127.0.0.1")))
        return env | {
            "NO_PROXY": no_proxy,
            "no_proxy": no_proxy,
            "TMPDIR": str(self._temporary),
            "GIT_CEILING_DIRECTORIES": str(tree.parent),
        }


def _write_script(path: Path, script: str) -> Path:
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)
    return path


@contextmanager
def private_home() -> Iterator[PrivateHome]:
    with tempfile.TemporaryDirectory(prefix="benchlib-", ignore_cleanup_errors=True) as folder:
        yield PrivateHome(Path(folder).resolve())
