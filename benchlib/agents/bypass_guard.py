"""Keeps every arm of a study from reaching a server by its command line or its index files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Self

from benchlib.logs.call_kinds import programs_run, simple_commands
from benchlib.servers.workspace import Workspace
from benchlib.study.run_folder import Run
from benchlib.system.cache import PARTS, cache_root
from benchlib.system.sandbox import Sandbox

# These only start the program that is named after them.
_LAUNCHER = re.compile(
    r"-.*|\{\w+\}|\w+=.*|env|(ba|z)?sh|node|npm|npx|pnpm|yarn|dlx|bunx?|deno|python[\d.]*|uvx?|pipx|tool"
    r"|go|cargo|java|docker|run|exec"
)
# These only look at text, so for them a server's name is a word or a file, such as `server` or `index.js`.
_LOOKERS = {
    "grep", "egrep", "fgrep", "rg", "git", "ls", "tree", "cd", "cat", "head", "tail", "sed", "awk", "nl",
    "wc", "cut", "sort", "diff", "stat", "file", "echo", "printf", "find", "test", "[", "for",
}  # fmt: skip
# The ways in which one of those does start a program.
_STARTS_A_PROGRAM = re.compile(
    r"\$\(|`|-exec"
    r"|\bfind\b.* -ok|\brg\b.* --(pre|hostname-bin)\b|\bsort\b.* --compress"
    r"""|\bawk\b.*(system\s*\(|\|&?\s*getline|\bprintf?\b[^;}]*\|)"""
    r"""|\bsed\b.*([\s'"/;{$\d]e\s|[/|#,@][gIiMmp\d]*e[gIiMmp\d]*['";}])"""
    r"|\bgit\b.* (-c \S+=|-O|--open-files|(bisect run|submodule foreach|difftool|rebase)\b)",
    re.DOTALL,
)
_SHELLS = {"sh", "bash", "zsh"}
_WORD = re.compile(r"[^\s'\"`;|&()<>]+")
_PATH_ARGUMENTS = ("file_path", "path", "notebook_path")
_EDITORS = ("Edit", "Write", "NotebookEdit")


@dataclass(frozen=True)
class BypassGuard:
    tree: Path
    # The names of the study's servers and of their programs.
    programs: frozenset[str]
    # Indexes in the tree; outside it, builds, other arms' trees and the run with its answers.
    private: tuple[Path, ...]
    sandbox: Sandbox | None = None

    @classmethod
    def of_trial(cls, run: Run, workspace: Workspace) -> Self:
        programs = set()
        for arm, preset in run.manifest.presets.items():
            recipes = [recipe.program for recipe in (preset.install, preset.build) if recipe]
            commands = [run.study.arms[arm].command, preset.program, preset.serve.command, *recipes]
            programs |= {preset.name, *(_program_of(command) for command in commands if command)}
        # A sandbox hides these itself, and lends the agent its dependencies from the cache.
        private = [] if workspace.sandbox else [run.folder, *(cache_root() / part for part in PARTS)]
        private += workspace.server.private_paths if workspace.server else []
        resolved = tuple(map(Path.resolve, private))
        return cls(workspace.tree.resolve(), frozenset(programs - {""}), resolved, workspace.sandbox)

    @property
    def index_files(self) -> list[Path]:
        return [path for path in self.private if path.is_relative_to(self.tree)]

    def tried_by(self, tool: str, arguments: dict[str, Any], cwd: Path) -> str | None:
        """The program or path by which a built-in tool's call would bypass the server, or None."""
        if tool.startswith("mcp__"):
            return None
        command = str(arguments.get("command", ""))
        for word in _started_by(command):
            # In a sandbox a stub answers to the bare name, and `test/index.js` is the project's own file.
            is_harmless = self.sandbox and Path(os.path.normpath(cwd / word)).is_relative_to(self.tree)
            if _stem(word) in self.programs and not is_harmless:
                return word
        words = [str(arguments[name]) for name in _PATH_ARGUMENTS if name in arguments]
        # A wrapper is not told what to hide.
        if not self.sandbox or self.sandbox.wrapper:
            words += _WORD.findall(command)
        return next((word for word in words if self._is_private(cwd / word)), None)

    def escape_by(self, tool: str, arguments: dict[str, Any], cwd: Path) -> str | None:
        """The path by which a file tool would get further than the sandboxed shell, as through a link."""
        if self.sandbox is None or tool.startswith("mcp__"):
            return None
        allowed = ("write",) if tool in _EDITORS else ("read", "write")
        for word in (str(arguments[name]) for name in _PATH_ARGUMENTS if name in arguments):
            spellings = (cwd / word, Path(os.path.normpath(cwd / word)))
            # The agent's own rules refuse other paths, but for the results that it has saved.
            is_ours = any(path.is_relative_to(self.tree) for path in spellings)
            if is_ours and any(self.sandbox.access_to(path) not in allowed for path in spellings):
                return word
        return None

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
    commands = [(" ".join(words), is_piped) for words, is_piped, _ in simple_commands(command)]
    feeds_a_shell = any(is_piped and text in _SHELLS for text, is_piped in commands)
    for text, _ in commands:
        if feeds_a_shell or _LOOKERS.isdisjoint(programs_run(text)) or _STARTS_A_PROGRAM.search(text):
            # The name may be joined to other text, as in `--pre=name` or `alias.x=!name`.
            yield from _WORD.findall(re.sub(r"(?<!=)=(?!=)|[!\\]| -O", " ", text))
