"""Files: reading text as people save it, writing them whole or not at all, and matching their paths."""

import json
import logging
import os
import re
import unicodedata
import uuid
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from benchlib.system.errors import BenchlibError

MAX_TEXT_BYTES = 256 * 2**20

# It would warn of every empty file that it decodes.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def decode(data: bytes) -> str:
    """Text with plain line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    # Imported late, since it would slow every `--help` and log worker.
    from bs4.dammit import UnicodeDammit

    text = (
        UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252", "latin-1"]).unicode_markup
        or ""
    )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_binary(data: bytes) -> bool:
    return "\0" in data[:8192].decode(json.detect_encoding(data), errors="replace")


def user_path(text: str | os.PathLike[str]) -> Path:
    """Expands `~` as a shell does. `Path.expanduser` would raise on a `~name` that is no user."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def is_file(path: str | os.PathLike[str]) -> bool:
    """For text that may be no path at all. `Path.is_file` raises if it is too long for one."""
    return os.path.isfile(path)  # noqa: PTH113


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A user's file, decoded; a file that cannot be read is a clear error."""
    try:
        if path.stat().st_size > max_bytes:
            raise BenchlibError(f"{path}: larger than the limit of {max_bytes // 2**20} MiB for such a file")
        return decode(path.read_bytes())
    except OSError as error:
        raise BenchlibError(f"{path}: {error.strerror}") from error


def write_atomically(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    """After a kill, a full disk or (if `durable`) a power cut, `path` has the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@lru_cache(maxsize=4096)
def _pattern(glob: str) -> re.Pattern[str]:
    glob = unicodedata.normalize("NFC", glob).strip().replace("\\", "/").removeprefix("./")
    return re.compile(as_regex(f"{glob}**" if glob.endswith("/") else glob))


def as_regex(glob: str) -> str:
    """Brackets and braces are literal, because routes are often files such as `[id].tsx`."""
    return "".join(_WILDCARDS.get(part) or re.escape(part) for part in re.split(r"(\*\*/|\*\*|\*|\?)", glob))


def matches(path: str, globs: Iterable[str]) -> bool:
    """An accent matches whether it is one character with its letter, or two as macOS may store it."""
    path = unicodedata.normalize("NFC", path)
    return any(_pattern(glob).fullmatch(path) for glob in globs)
