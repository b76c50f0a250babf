"""What a server's commands and processes use: whose code they run, and where they keep data."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path

import psutil

from benchlib.servers.builds import files_in
from benchlib.study.own_code import NO_INDEX, has_module, module_flag

_RUNS_OTHERS = re.compile(
    r"(?i)python[\d.]*|node|bun|deno|tsx|ruby|perl|php|java|dotnet|go|uv|run|env|(ba|da|z)?sh"
)
_RUN_MODULE = (
    "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)
_LAUNCHER_BYTES = 2048
_IMPORT = re.compile(r"^\s*(?:from|import) (\w+)", re.MULTILINE)


def not_importing_cwd(command: list[str]) -> list[str]:
    """`python -m` looks in the working folder first, and only from 3.11 has a flag against that."""
    flag = module_flag(command)
    return command if flag is None else [*command[:flag], "-c", _RUN_MODULE, *command[flag + 1 :]]


def code_run_by(words: Sequence[str], env: Mapping[str, str], cwd: Path) -> Iterator[Path]:
    """The program, the script that an interpreter is given, and the Python packages that those start."""
    search = [cwd / entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if env.get("PYTHONPATH")]
    modules = [module for word, module in pairwise(words) if word == _RUN_MODULE]
    if (flag := module_flag(words)) is not None:
        modules = [words[flag + 1]]
        is_safe = env.get("PYTHONSAFEPATH") or {"-P", "-I"} & set(words[:flag])
        search = search if is_safe else [cwd, *search]
    # By name too, since two installed modules share their interpreter.
    yield from map(Path, modules)
    for path in _programs(words, env, cwd):
        yield path
        with suppress(OSError), path.open("rb") as file:
            # A console script only imports its package, which may lie anywhere.
            if (start := file.read(_LAUNCHER_BYTES)).startswith(b"#!") and len(start) < _LAUNCHER_BYTES:
                modules += _IMPORT.findall(start.decode(errors="replace"))
    for module in modules:
        yield from [folder / module.partition(".")[0] for folder in search if has_module(folder, module)][:1]


def _programs(words: Sequence[str], env: Mapping[str, str], cwd: Path) -> Iterator[Path]:
    """The interpreters that open the command, and the first word that is their script or program."""
    for before, word in pairwise(["", *words]):
        if word in ("-c", "-m", "-e"):
            return
        if word.startswith("-") or re.match(r"\w+=", word):
            continue
        is_interpreter, is_value = _RUNS_OTHERS.fullmatch(Path(word).name), before.startswith("-")
        is_here = (before or "/" in word) and not is_interpreter and os.access(cwd / word, os.F_OK)
        found = word if is_here or "/" in word else shutil.which(word, path=env.get("PATH"))
        # After `uv run --frozen acme`, the tree is only an argument.
        is_argument = found and cwd / found == cwd and not _RUNS_OTHERS.fullmatch(Path(before).name)
        if found and not is_argument and os.access(cwd / found, os.F_OK):
            yield Path(os.path.normpath(cwd / found))
        if not (is_interpreter or is_value) or (is_here and (cwd / word).is_file()):
            return


_MAX_FILES_WATCHED = 2000
# A daemon may be left from the step before.
_DAEMON_AGE_S = 30
_SETTINGS = (".json", ".toml", ".yaml", ".yml", ".ini", ".cfg", ".txt", ".md", ".env")


class Usage:
    """Of one step. Paths in the arm's build and tree begin with `{build}` and `{tree}`."""

    def __init__(self, tree: Path, build: Path, state: Sequence[Path]) -> None:
        self.code: set[str] = set()
        self._places = {"{tree}": tree, "{build}": build}
        self._state, self._own = state, [tree, build, *state]
        self._named: dict[Path, object] = {}
        self._open_to_write: set[Path] = set()
        self._started = time.time()

    def note_command(self, command: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        """Call this before it starts. A short command may end before its process is looked at."""
        self.code |= self._code(command, env, cwd)
        given = [word.rpartition("=")[2] for word in (*" ".join(command).split(), *command, *_settings(env))]
        for path in {Path(word) for word in given if word.startswith("/")}:
            if self._is_outside(path) and not any(own.is_relative_to(path) for own in self._own):
                self._named.setdefault(path, _state_of(path))

    def look(self, family: list[psutil.Process]) -> list[psutil.Process]:
        """Notes what these processes use. Returns the daemons that have left them and hold their files."""
        daemons = [each for each in psutil.process_iter() if each not in family and self._is_daemon(each)]
        for process in family + daemons:
            with suppress(psutil.Error, OSError):
                code = self._code(process.cmdline(), process.environ(), Path(process.cwd()))
                # Other programs, such as git, come and go between samples, and would differ by chance.
                self.code |= {path for path in code if path.startswith("{")}
                files = (each for each in process.open_files() if getattr(each, "mode", "r") not in "ra")
                self._open_to_write |= {Path(each.path) for each in files}
        return daemons

    def written_outside(self, *, folders_only: bool = False) -> set[str]:
        """What was written that is not the arm's own, among the paths that commands name or hold open."""
        changed = {path for path, state in self._named.items() if _state_of(path) != state}
        changed = {path for path in changed if not folders_only or os.path.isdir(path)}  # noqa: PTH112
        return {str(path) for path in changed | self._open_to_write if self._is_outside(path)}

    def _code(self, words: Sequence[str], env: Mapping[str, str], cwd: Path) -> set[str]:
        code = {self._placed(path) for path in code_run_by(words, env, cwd)}
        build = str(self._places["{build}"])
        # As in `java -cp {build}/lib Main`, or a script for `sh -c`.
        if any(build in word and not word.endswith(_SETTINGS) for word in (*words, *_settings(env))):
            code.add("{build}")
        return code

    def _placed(self, path: Path) -> str:
        for name, folder in self._places.items():
            if path.is_relative_to(folder):
                return str(name / path.relative_to(folder))
        return str(path)

    def _is_outside(self, path: Path) -> bool:
        is_own = any(path.is_relative_to(own) for own in self._own)
        return not (is_own or NO_INDEX.search(path.name) or path.is_relative_to("/dev"))

    def _is_daemon(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.create_time() > self._started - _DAEMON_AGE_S:
                held = (Path(each.path) for each in process.open_files())
                return any(path.is_relative_to(folder) for path in held for folder in self._state)
        return False


def _settings(env: Mapping[str, str]) -> Iterable[str]:
    """Variables that may name a server's own files; not those that say where programs are looked for."""
    is_search = re.compile(
        r"(PYTHON|GEM_|.*LIBRARY_)?PATH|PYTHONUSERBASE|(MISE|ASDF|RUSTUP)_.*|.*ENV_ROOT|TMPDIR|PWD"
    )
    return (value for name, value in env.items() if not is_search.fullmatch(name))


def _state_of(path: Path) -> object:
    state = []
    for file in (path, *islice(files_in(path), _MAX_FILES_WATCHED)):
        with suppress(OSError):
            if file.is_file() and not NO_INDEX.search(file.name):
                state.append((file, file.stat().st_mtime_ns))
    return state
