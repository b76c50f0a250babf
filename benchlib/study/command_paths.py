"""What the paths in a server's command mean, once it starts in its own copy of the tree.

Code is run from where it lies. Anything else may be written to, so the server gets a copy.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchlib.study.files import is_file, user_path
from benchlib.study.presets import COPY_OF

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
