"""The other doors to a server: its command line and its index. They are shut to every arm of a study."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Self

from benchlib.parsers.transcripts.shell import programs_run, simple_commands
from benchlib.setup.cache import PARTS, cache_root
from benchlib.setup.workspace import Workspace
from benchlib.study.run import Run

# These only start the program that is named after them.
_LAUNCHER = re.compile(
    r"-.*|\{\w+\}|\w+=.*|env|(ba|z)?sh|node|npm|npx|pnpm|yarn|dlx|bunx?|deno|python[\d.]*|uvx?|pipx|tool"
    r"|go|cargo|java|docker|run|exec"
)
# To these a server's name is only a word to look for, or a file: many are called `server` or `index.js`.
_LOOKERS = {
    "grep", "egrep", "fgrep", "rg", "git", "ls", "tree", "cd", "cat", "head", "tail", "sed", "awk", "nl",
    "wc", "cut", "sort", "diff", "stat", "file", "echo", "printf", "find", "test", "[", "for",
}  # fmt: skip
_WORD = re.compile(r"[^\s'\"`;|&()<>]+")
_PATH_ARGUMENTS = ("file_path", "path", "notebook_path")


@dataclass(frozen=True)
class BypassGuard:
    tree: Path
    # The names of the study's servers and of their programs.
    programs: frozenset[str]
    # Indexes in the tree; outside it, builds, other arms' trees and the run with its answers.
    private: tuple[Path, ...]

    @classmethod
    def of_trial(cls, run: Run, workspace: Workspace) -> Self:
        programs = set()
        for arm, preset in run.manifest.presets.items():
            recipes = [recipe.program for recipe in (preset.install, preset.build) if recipe]
            commands = [run.study.arms[arm].command, preset.program, preset.serve.command, *recipes]
            programs |= {preset.name, *(_program_of(command) for command in commands if command)}
        private = [run.folder, *(cache_root() / part for part in PARTS)]
        private += workspace.server.private_paths if workspace.server else []
        return cls(workspace.tree.resolve(), frozenset(programs - {""}), tuple(map(Path.resolve, private)))

    @property
    def index_files(self) -> list[Path]:
        return [path for path in self.private if path.is_relative_to(self.tree)]

    def tried_by(self, tool: str, arguments: dict[str, Any], cwd: Path) -> str | None:
        """The program or path by which a built-in tool's call would go round the server, if it would."""
        if tool.startswith("mcp__"):
            return None
        command = str(arguments.get("command", ""))
        if program := next((word for word in _started_by(command) if _stem(word) in self.programs), None):
            return program
        words = [str(arguments[name]) for name in _PATH_ARGUMENTS if name in arguments]
        return next((word for word in words + _WORD.findall(command) if self._is_private(cwd / word)), None)

    def seen_in(self, output: str) -> str | None:
        """The index file whose content a recursive search has printed, if one has."""
        for path in self.index_files:
            name = re.escape(path.relative_to(self.tree).as_posix())
            if found := re.search(rf"^(?:[^\s:]*/)?({name}(/[^\s:]+)?):.", output, re.MULTILINE):
                return found[1]
        return None

    def _is_private(self, path: Path) -> bool:
        try:
            path = path.resolve()
        except (OSError, RuntimeError, ValueError):
            return False
        private = self.index_files if path.is_relative_to(self.tree) else self.private
        return any(path.is_relative_to(place) for place in private)


def _program_of(command: list[str]) -> str:
    """The name by which an agent would start a server's command; empty if it is all placeholders."""
    for word in command:
        if word == "{program}":
            break
        if not _LAUNCHER.fullmatch(PurePath(word).name):
            return _stem(word)
    return ""


def _stem(word: str) -> str:
    return re.sub(r"(@|==).*|\.(py|[cm]?js)$", "", PurePath(word).name)


def _started_by(command: str) -> Iterator[str]:
    """The words of a shell command that may name a program to start."""
    for words, _, _ in simple_commands(command):
        text = " ".join(words)
        if _LOOKERS.isdisjoint(programs_run(text)) or re.search(r"\$\(|`|-exec", text):
            yield from _WORD.findall(text)
