"""An agent's program, as this machine has it."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from benchlib.agents.private_home import private_home
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import run_command
from benchlib.system.files import user_path


class Program(NamedTuple):
    title: str
    command: str
    npm_package: str
    tested_version: str
    # Variables that keep it from contacting its makers.
    quiet: Mapping[str, str] = {}

    def find(self) -> str:
        if found := shutil.which(user_path(self.command)):
            return str(Path(found).absolute())
        advice = f"install it with `npm install -g {self.npm_package}`"
        raise BenchlibError(f"{self.title} ({self.command}) was not found; {advice}")

    def describe(self) -> str:
        """What `doctor` shows. Even `--version` writes to the home."""
        with private_home() as private:
            what, env = f"starting {self.title}", private.environment(private.folder, self.quiet)
            version = run_command([self.find(), "--version"], what=what, env=env, timeout_s=60).stdout.strip()
        found = f"{version} at {self.find()}"
        return found if self.tested_version in version else f"{found}; tested with {self.tested_version}"
