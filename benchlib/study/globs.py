"""Path globs, in which `**` crosses folders and `*` does not."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@lru_cache(maxsize=4096)
def glob_pattern(glob: str) -> str:
    """A regular expression for the whole path, valid in Python and in polars.

    Brackets and braces are literal, because routes are often files such as `[id].tsx`.
    """
    glob = glob.strip().replace("\\", "/").removeprefix("./")
    if glob.endswith("/"):
        glob += "**"
    return f"^{as_regex(glob)}$"


def as_regex(glob: str) -> str:
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", glob)
    literal = re.compile(r"([.^$+(){}\[\]|])")
    return "".join(_WILDCARDS.get(part) or literal.sub(r"\\\1", part) for part in parts)


def matches(path: str, globs: Iterable[str]) -> bool:
    """An accent matches whether it is one character with its letter, or two as macOS may store it."""
    path = unicodedata.normalize("NFC", path)
    return any(re.match(glob_pattern(unicodedata.normalize("NFC", glob)), path) for glob in globs)
