"""One arm's server on one target: its commands, their files and toolchains, and a warm connection."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchlib.servers.builds import Build
from benchlib.servers.connection import Launch
from benchlib.servers.process_use import Usage, not_importing_cwd
from benchlib.servers.readiness import call_when_ready
from benchlib.study.presets import COPY_OF, Preset, SetupCall
from benchlib.study.questions import ToolCall
from benchlib.system.environment import child_environment, fill
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import Finished, last_lines, run_command
from benchlib.system.files import write_atomically
from benchlib.system.toolchains import toolchain_variables


def copy_named_paths(words: Iterable[str], data: Path) -> None:
    """`data` is the server's `{data}` folder."""
    for original in {Path(word.partition(COPY_OF)[2]) for word in words if f"{COPY_OF}/" in word}:
        copy = Path(f"{COPY_OF.format(data=data)}{original}")
        copy.parent.mkdir(parents=True, exist_ok=True)
        try:
            if original.is_dir():
                shutil.copytree(original, copy, ignore_dangling_symlinks=True, dirs_exist_ok=True)
            else:
                shutil.copyfile(original, copy)
        except OSError as error:
            raise BenchlibError(f"{original} could not be copied for the server: {error}") from None


if TYPE_CHECKING:
    from benchlib.servers.connection import Connection, ToolResult

_KEPT = "kept.json"


@dataclass(frozen=True)
class Server:
    preset: Preset
    build: Build
    target: str
    tree: Path
    # Holds `{home}` and `{data}`.
    state: Path
    # `{short}`: for sockets, whose paths have a length limit.
    short: Path

    @property
    def name(self) -> str:
        return self.preset.name

    @property
    def private_paths(self) -> list[Path]:
        """The index and the server's own files, which an agent may reach only through the server."""
        inside_tree = [self.tree / name for name in self.preset.index.files]
        return [*inside_tree, self.state, self.short, self.build.folder]

    @property
    def values(self) -> dict[str, str]:
        paths = {"tree": self.tree, "home": self.state / "home", "data": self.state / "data"}
        named = {name: str(path) for name, path in paths.items()}
        return {**self._kept(), **self.build.values, **named, "short": str(self.short), "target": self.target}

    def make_folders(self) -> None:
        for name in ("home", "data"):
            (self.state / name).mkdir(parents=True)
        serve, index = self.preset.serve, self.preset.index
        commands = [self.build.program, serve.command, [serve.cwd], self.preset.env.values(), *index.commands]
        copy_named_paths(chain(*commands), self.state / "data")
        # An old commit may lack the folder.
        self.launch().cwd.mkdir(parents=True, exist_ok=True)

    def launch(self, extra_env: Mapping[str, str] | None = None) -> Launch:
        serve, values = self.preset.serve, self.values
        cwd = self.tree / fill(serve.cwd, values)
        return Launch(
            command=[] if serve.url else self._command(serve.command, cwd),
            env=self._environment() | dict(extra_env or {}),
            cwd=cwd,
            url=fill(serve.url, values) if serve.url else None,
            headers={name: fill(value, values) for name, value in serve.headers.items()},
        )

    def fill(self, call: ToolCall, **values: object) -> dict[str, Any]:
        """A call's arguments with their placeholders filled. One that stands alone keeps its value's type."""
        known = {**self.values, **values}

        def filled(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: filled(inner) for key, inner in value.items()}
            if isinstance(value, list):
                return [filled(inner) for inner in value]
            if not isinstance(value, str):
                return value
            alone = value[:1] + value[-1:] == "{}" and value[1:-1] in known
            return known[value[1:-1]] if alone else fill(value, known, secrets=False)

        return {key: filled(value) for key, value in call.arguments.items()}

    def set_up_with(
        self, connection: "Connection", call: SetupCall, timeout_s: float | None = None
    ) -> "ToolResult":
        """Makes an index or warm call, and keeps the values that later calls take from its response."""
        if self.preset.query and call.tool == self.preset.query.tool and call not in self.preset.index.calls:
            result = call_when_ready(self, connection, call.tool, self.fill(call))
        else:
            result = connection.call(call.tool, self.fill(call), timeout_s)
        for name, pattern in call.keep.items():
            found = re.search(pattern, result.content) or re.search(pattern, result.text)
            if result.is_error or not found:
                raise BenchlibError(
                    f"the response of {call.tool} has no value for {{{name}}}{last_lines(result.text)}"
                )
            write_atomically(self.state / _KEPT, json.dumps(self._kept() | {name: found[1]}), durable=False)
        return result

    def run(self, words: Sequence[str], what: str, usage: Usage | None = None) -> Finished:
        command, env = self._command(words, self.tree), self._environment()
        if usage:
            usage.note_command(command, env, self.tree)
        timeout_s, look = self.preset.index.timeout_s, usage.look if usage else None
        return run_command(command, what=what, env=env, cwd=self.tree, timeout_s=timeout_s, look=look)

    @contextmanager
    def connect(
        self,
        stderr_path: Path | None = None,
        extra_env: Mapping[str, str] | None = None,
        *,
        warm: bool = True,
    ) -> Iterator["Connection"]:
        """A fresh server process, connected and warm; afterwards, nothing of it is left running."""
        # The MCP SDK takes a second to import, which an arm with no server need not pay.
        from benchlib.servers.connection import connect

        try:
            with connect(
                self.name, self.launch(extra_env), self.preset.serve, stderr_path, self.tree
            ) as connection:
                for call in self.preset.serve.warm if warm else ():
                    self.set_up_with(connection, call)
                yield connection
        finally:
            self.stop()

    def stop(self) -> None:
        for words in self.preset.serve.stop:
            # Stopping a daemon that has already gone is no fault.
            with suppress(BenchlibError):
                self.run(words, f"stopping {self.name}")

    def _command(self, words: Sequence[str], cwd: Path) -> list[str]:
        command = self.build.command(words, self.values)
        # The tree may be an old commit of the server itself.
        return not_importing_cwd(command) if cwd.is_relative_to(self.tree) else command

    def _kept(self) -> dict[str, str]:
        # In a file, since the process that indexes is not the one that plays the trials.
        path = self.state / _KEPT
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}

    def _environment(self) -> dict[str, str]:
        # The ceiling keeps a server's git from finding a repository that the cache lies in.
        own = child_environment(self.state / "home") | {"GIT_CEILING_DIRECTORIES": str(self.tree.parent)}
        if self.build.record.origin == "command":
            # Its code lies in the user's folders, where Python would leave `__pycache__`.
            own["PYTHONDONTWRITEBYTECODE"] = "1"
        return (
            toolchain_variables()
            | own
            | {name: fill(value, self.values) for name, value in self.preset.env.items()}
        )
