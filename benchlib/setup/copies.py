"""Copies of the user's files that a server's commands name, so that it cannot write to the originals."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from benchlib.study.errors import BenchlibError
from benchlib.study.presets import COPY_OF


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
