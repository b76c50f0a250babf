"""Noticing an edit behind a launcher, by the code that lies beside a command's scripts.

A new digest shows that something changed. The same digest proves nothing: a program can load code from
anywhere.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from benchlib.setup import cache
from benchlib.study.run import MANIFEST

_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".php", ".pl", ".lua", ".sh")
_MAX_FILES_LISTED = 5000
_LAUNCHER_BYTES = 4096
_ABSOLUTE_PATH = re.compile(r"""(?<![\w$}.])/[^\s"';]+""")


def nearby_code_digest(words: Sequence[str]) -> str:
    """Covers the folders of the scripts among `words`, and of the scripts that those name by full path."""
    scripts = _scripts(words)
    for launcher in list(scripts):
        with launcher.open("rb") as file:
            scripts |= _scripts(_ABSOLUTE_PATH.findall(file.read(_LAUNCHER_BYTES).decode(errors="replace")))
    digest = hashlib.sha256()
    for folder in sorted({script.parent for script in scripts}):
        for path in islice(files_in(folder), _MAX_FILES_LISTED):
            with suppress(OSError):
                if path.suffix in _CODE and path.is_file():
                    digest.update(os.fsencode(path.relative_to(folder)) + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]


def _scripts(words: Sequence[str]) -> set[Path]:
    scripts = set()
    for path in (Path(word) for word in words if word.startswith("/")):
        with suppress(OSError, ValueError):
            if path.is_file():
                with path.open("rb") as file:
                    if path.suffix in _CODE or file.read(2) == b"#!":
                        scripts.add(path.resolve())
    return scripts


def files_in(folder: Path) -> Iterator[Path]:
    """In a fixed order, without hidden folders and without what benchlib writes itself."""
    for parent, folders, names in os.walk(folder):
        inner = (Path(parent, name) for name in sorted(folders) if not name.startswith((".", "__pycache__")))
        folders[:] = [
            path.name
            for path in inner
            if path != cache.cache_root() and not os.access(path / MANIFEST, os.F_OK)
        ]
        yield from (Path(parent, name) for name in sorted(names))
