"""What the paths in a user's commands mean, and pointing them at each arm's own code and data.

Code is run from where it lies. Anything else may be written to, so the server gets a copy.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from benchlib.study.presets import COPY_OF, Preset
from benchlib.study.schema import Arm
from benchlib.system.files import is_file, user_path

INTERPRETER = re.compile(r"python[\d.]*|node|bun|bunx|deno|npx|uvx?|run|env|(ba)?sh|ruby|java|go|tsx|pipx")
SCRIPT = re.compile(r"\.(py|pyz|[cm]?[jt]s|sh|rb|jar|go|php|pl|lua|dll|exe)$")
_SETTINGS = re.compile(r"conf|settings|\.(toml|ya?ml|ini|cfg|env|pem)$", re.IGNORECASE)
# What a checkout's own tools leave in it, and a copy of it does not have.
_ENVIRONMENTS = {".venv", "venv", "node_modules"}


@dataclass(frozen=True)
class Locator:
    # Where relative paths start from.
    folder: Path
    checkout: str | None = None
    # The targets' folders.
    sources: Sequence[str] = ()

    def command(self, words: Sequence[str]) -> list[str]:
        located, is_launching = [], True
        for before, word in zip(["", *words], words, strict=False):
            flag, text = found.groups() if (found := re.fullmatch(r"(--?[\w-]+=)(.*)", word)) else ("", word)
            option = flag or (before if before.startswith("-") else "")
            located.append(flag + self.path(text, option, is_code=is_launching))
            is_launching &= bool(option or word.startswith("-") or INTERPRETER.fullmatch(Path(word).name))
        return located

    def path(self, text: str, option: str = "", *, is_code: bool = False) -> str:
        """`text` as it is, unless it names something that exists. `option` is what it is the value of."""
        if text == "." or text.startswith("-") or not re.search(r"[./]", text):
            return text
        starts = [self.folder, *([Path(self.checkout)] if self.checkout else [])]
        paths = (Path(os.path.abspath(start / user_path(text))) for start in starts)  # noqa: PTH100
        if (path := next((path for path in paths if os.path.exists(path)), None)) is None:  # noqa: PTH110
            return text
        # Only folders are resolved: a virtual environment's Python is a link that must not be followed.
        real = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        # A file that an interpreter's option names, as in `node --env-file=.env`, is not the program.
        is_code = (is_code and (path.is_dir() or not option)) or _is_script(path)
        # An old commit's tree would have old code and settings, or none.
        is_of_tree = path.is_dir() or not (is_code or is_input(path, option))
        roots = [(source, "{tree}") for source in self.sources if is_of_tree]
        roots += [(self.checkout, "{build}")] if self.checkout else []
        inside = [(real.relative_to(root), name) for root, name in roots if real.is_relative_to(root)]
        relative, name = min(inside, key=lambda pair: len(pair[0].parts), default=(real, ""))
        is_installed = not _ENVIRONMENTS.isdisjoint(relative.parts)
        if name and not is_installed:
            return str(name / relative)
        if is_code or is_installed or user_path(text).is_absolute():
            return str(path)
        holds_tree = any(Path(source).is_relative_to(real) for source in self.sources)
        return "{tree}" if holds_tree else f"{COPY_OF}{path}"


def anchored_command(words: Sequence[str], folder: Path) -> list[str]:
    """For a study's or a preset's own command, in which a folder's name means a folder of the tree."""
    located = zip(words, Locator(folder).command(words), strict=True)
    return [new if is_file(folder / user_path(word)) else word for word, new in located]


def is_input(path: Path, option: str = "") -> bool:
    """Whether it is the server's code or settings, and not something that the server makes."""
    return is_file(path) and (_is_script(path) or any(map(_SETTINGS.search, (option, path.name))))


def _is_script(path: Path) -> bool:
    return path.is_file() and bool(SCRIPT.search(path.name) or (not path.suffix and os.access(path, os.X_OK)))


# Names of files that arms may share.
NO_INDEX = re.compile(r"(?i)(?<![a-z])(logs?|lock|pid|sock|socket)(?![a-z])")
_HOLDS_INDEX = re.compile(r"(?i)(?<![a-z])(data|db|database|sqlite|index|idx|store|storage)")
# These hold an index only if the index step names them too.
_MAY_HOLD_INDEX = re.compile(r"(?i)cache|state|out")


def keep_apart(preset: Preset, arm: Arm, folder: Path, env: dict[str, str]) -> None:
    """`folder` is where the commands were meant to run, and `env` the variables typed with them."""
    if arm.index:
        preset.index.commands = [_own_indexer(words, preset, arm) for words in preset.index.commands]
    _set_python_path(preset, arm, folder, env.get("PYTHONPATH"))
    _separate_data(preset, arm)


def module_flag(words: Sequence[str]) -> int | None:
    """The place of the `-m` in `python -m NAME`."""
    for place, word in enumerate(words[:-1]):
        if word == "-m":
            program = next((each for each in reversed(words[:place]) if not each.startswith("-")), "")
            return place if re.fullmatch(r"(?i)\{?python[\d.]*\}?", Path(program).name) else None
    return None


def has_module(folder: Path, module: str) -> bool:
    """A folder with no `__init__.py` counts only if it holds the very module."""
    top, path = module.partition(".")[0], module.replace(".", "/")
    names = (f"{top}.py", f"{top}/__init__.py", f"{path}.py", f"{path}/__main__.py")
    return any(os.access(folder / name, os.F_OK) for name in names)


def _set_python_path(preset: Preset, arm: Arm, folder: Path, typed: str | None) -> None:
    """Python is to import what it would in `folder`, but from the arm's copy of a checkout."""
    commands = [*_server_words(preset, arm), *preset.index.commands]
    modules = [words[flag + 1] for words in commands if (flag := module_flag(words)) is not None]
    folders = [folder] if any(has_module(folder, module) for module in modules) else []
    entries = [_in_build(each, arm) for each in folders]
    for entry in typed.split(os.pathsep) if typed else ():
        entry = entry.replace("{tree}", str(folder))
        entries.append(entry if "{" in entry else _in_build(folder / entry, arm))
    if arm.checkout:
        # After `pip install -e .`, every ref would otherwise import the working tree's package.
        is_project = any(Path(arm.checkout, name).is_file() for name in ("pyproject.toml", "setup.py"))
        entries += ["{build}/src", "{build}"] if modules or is_project else []
    if entries:
        preset.env["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(entries))


def _own_indexer(words: list[str], preset: Preset, arm: Arm) -> list[str]:
    """A program that PATH would supply to every arm is the arm's own, where the arm has one of that name."""
    name = words[0]
    if "/" in name or "{" in name:
        return words
    served = [word for command in _server_words(preset, arm) for word in command[:2]]
    if own := next((word for word in served if "/" in word and Path(word).name == name), None):
        return [own, *words[1:]]
    linked = _in_build(Path(found), arm) if (found := shutil.which(name)) else ""
    return [linked, *words[1:]] if linked.startswith("{build}") else words


def _separate_data(preset: Preset, arm: Arm) -> None:
    """An absolute path at which an index is built becomes an empty one in `{data}`."""
    served, indexed = _server_words(preset, arm), preset.index.commands
    of_server, of_index = (
        dict(each for words in step for each in _paths(words)) for step in (served, indexed)
    )
    # Each path that both steps get, and the words that say what it is.
    named = {
        path: f"{flag} {of_index.get(path, '')}"
        for path, flag in of_server.items()
        if path in of_index or not indexed
    }
    named |= {value: name for name, value in preset.env.items() if re.fullmatch(r"/[^:]+", value)}
    for number, (path, label) in enumerate(named.items()):
        exists = os.access(path, os.F_OK)
        is_index = _HOLDS_INDEX.search(label) or (
            path in of_index and (_MAY_HOLD_INDEX.search(label) or not exists)
        )
        is_ready_made = exists and not (indexed or preset.index.calls)
        if not is_index or is_ready_made or NO_INDEX.search(f"{label} {Path(path).name}"):
            continue
        own = f"{{data}}/{number}-{Path(path).name}".replace("\\", "-")
        if os.path.isdir(path):  # noqa: PTH112
            preset.index.prepare = [["mkdir", own], *preset.index.prepare]
        for words in (*served, *indexed):
            words[:] = [re.sub(rf"(?<![^=]){re.escape(path)}(?=/|$)", own, word) for word in words]
        preset.env = {name: own if value == path else value for name, value in preset.env.items()}


def _server_words(preset: Preset, arm: Arm) -> list[list[str]]:
    is_installed = arm.version or not (arm.command or preset.program)
    recipe = preset.build if arm.checkout else preset.install if is_installed else None
    return [recipe.program if recipe else arm.command or preset.program or [], preset.serve.command]


def _paths(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each absolute path among the arguments, and the flag that it follows."""
    for before, word in pairwise(words):
        flag, _, path = word.rpartition("=")
        if path.startswith("/"):
            yield path.rstrip("/"), flag or (before if before.startswith("-") else "")


def _in_build(path: Path, arm: Arm) -> str:
    return Locator(path, arm.checkout).path(str(path.resolve()), is_code=True)
