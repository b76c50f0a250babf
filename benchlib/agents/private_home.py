"""A temporary home for an agent's program, with none of the user's settings."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchlib.system.environment import child_environment
from benchlib.system.execute import run_command


class PrivateHome:
    """Only this user can read `folder`. A runner puts `commands` first on the PATH of its agent's shell."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.home, self.commands, self._temporary = folder / "home", folder / "bin", folder / "tmp"
        for each in (self.home, self.commands, self._temporary):
            each.mkdir()

    def add_command(self, name: str, script: str) -> None:
        (self.commands / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.commands / name).chmod(0o700)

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


@contextmanager
def private_home() -> Iterator[PrivateHome]:
    with tempfile.TemporaryDirectory(prefix="benchlib-", ignore_cleanup_errors=True) as folder:
        yield PrivateHome(Path(folder).resolve())


def version_of(program: str, title: str, settings: Mapping[str, str]) -> str:
    """What `program --version` prints. Even that writes to the home."""
    with private_home() as private:
        env = private.environment(private.folder, settings)
        printed = run_command([program, "--version"], what=f"starting {title}", env=env, timeout_s=60)
    return printed.stdout.strip()
