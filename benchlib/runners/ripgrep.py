"""Searching with ripgrep, as Claude Code does, and the results that the built-in search gives too."""

import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from benchlib.runners.tool import Grep, ToolError
from benchlib.system.environment import child_environment

TIMEOUT_S = 20.0
MAX_COLUMNS = 500
VERSION_CONTROL = (".git", ".hg", ".svn", ".bzr", ".jj", ".sl")


@dataclass(frozen=True)
class Scope:
    """The files to search. No symlink is followed, and no ignore file is read."""

    # Globs and results are from this folder.
    base: Path
    path: Path
    private: Sequence[Path]
    globs: Sequence[str] = ()
    type: str = ""


def too_slow() -> ToolError:
    return ToolError(f"The search was stopped after {TIMEOUT_S:g} seconds. Narrow the pattern or the path.")


_MAX_FILES_AS_ARGUMENTS = 1_000


class Ripgrep:
    def __init__(self, program: str) -> None:
        self._program = program
        self.name = "ripgrep"

    def files(self, scope: Scope) -> list[str]:
        return self._names(scope, ["--files"])

    def matching_files(self, scope: Scope, asked: Grep) -> list[str]:
        return self._names(scope, [*_pattern(asked), "--files-with-matches"])

    def counts(self, scope: Scope, asked: Grep) -> list[tuple[str, int]]:
        printed = self._run(scope, [*_pattern(asked), "--count", "--with-filename", "--null"], [scope.path])
        found = re.findall(r"([^\0]+)\0(\d+)\n", os.fsdecode(b"".join(printed)))
        counts = [(name.removeprefix("./"), int(count)) for name, count in found]
        return sorted(counts, key=lambda pair: pair[0].split("/"))

    def lines(self, scope: Scope, asked: Grep, wanted: int) -> list[str]:
        """The first `wanted` lines of what ripgrep prints."""
        before, after = asked.lines_around
        options = [*_pattern(asked), "--sort=path", f"--max-columns={MAX_COLUMNS}"]
        options += [f"--before-context={before}", f"--after-context={after}"]
        options += ["--line-number"] if asked.numbered else []
        options += ["--only-matching"] if asked.only_match else []
        options += ["--with-filename"] if scope.path.is_dir() else []
        paths = [scope.path]
        if scope.path.is_dir() and wanted <= _MAX_FILES_AS_ARGUMENTS:
            # A sorted search has one thread, so a parallel one first finds the files that it must read.
            paths = [scope.base / name for name in self.matching_files(scope, asked)[:wanted]]
        printed = self._run(scope, options, paths, wanted) if paths else []
        lines = [line.decode(errors="replace").rstrip("\r\n") for line in printed]
        return [line.removeprefix("./") for line in lines] if scope.path.is_dir() else lines

    def _names(self, scope: Scope, options: list[str]) -> list[str]:
        printed = os.fsdecode(b"".join(self._run(scope, [*options, "--null"], [scope.path])))
        names = [name.removeprefix("./") for name in printed.split("\0") if name]
        return sorted(names, key=lambda name: name.split("/"))

    def _run(
        self, scope: Scope, options: list[str], paths: list[Path], wanted: int | None = None
    ) -> list[bytes]:
        private = [path.relative_to(scope.base) for path in scope.private if path.is_relative_to(scope.base)]
        # The last glob that matches a path wins, so the exclusions come after the model's own.
        globs = [*scope.globs, *(f"!{name}" for name in VERSION_CONTROL), *map(_exclusion, private)]
        command = [self._program, "--no-config", "--no-ignore", "--no-messages", "--hidden", *options]
        command += [f"--glob={glob}" for glob in globs] + ([f"--type={scope.type}"] if scope.type else [])
        command += [f"./{path.relative_to(scope.base)}" for path in paths if path != scope.base]
        return _output(command, scope.base, wanted)


def _pattern(asked: Grep) -> list[str]:
    options = ["--regexp", asked.pattern]
    options += ["--ignore-case"] if asked.any_case else []
    return options + (["--multiline", "--multiline-dotall"] if asked.multiline else [])


def _exclusion(path: Path) -> str:
    return "!/" + re.sub(r"([*?\[\]{}\\ ])", r"\\\1", path.as_posix())


def _output(command: list[str], folder: Path, wanted: int | None) -> list[bytes]:
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            command,
            cwd=folder,
            env=child_environment(Path.home()),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as process,
    ):
        assert process.stdout is not None
        timer = threading.Timer(TIMEOUT_S, process.kill)
        timer.start()
        try:
            lines = list(islice(process.stdout, wanted))
            if len(lines) == wanted:
                return lines
            status = process.wait()
        finally:
            timer.cancel()
            process.kill()
        if status < 0:
            raise too_slow()
        errors.seek(0)
        if not lines and (complaint := errors.read(2000).decode(errors="replace").strip()):
            raise ToolError(f"Search failed:\n{complaint}")
        return lines
