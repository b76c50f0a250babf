"""Which files hold the code that a command line runs."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from benchlib.study.own_code import has_module, module_flag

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
