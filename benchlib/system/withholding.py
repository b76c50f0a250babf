"""Taking values out of commands, URLs, headers and variables, so that a run stores only references to them.

A value is withheld unless its form shows that it is ordinary. It moves into a variable of this process,
which is named after a digest of it, so that a run still notices when it changes.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

VARIABLE = re.compile(r"\$\{(\w+)\}")
WITHHELD = re.compile(r"BENCHLIB_(SECRET|VALUE)_[0-9A-F]{8}")
# Variables that list folders of code.
CODE_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "CLASSPATH", "VIRTUAL_ENV")

# A name only ever adds to what is hidden: it catches a password that looks like a word.
_SECRET_NAME = re.compile(
    r"secret|token(?!s|iz)|pass(w|phrase)|credential|bearer|cookie|authoriz|(api|access|private).?key"
    r"|(?<![a-z])(key|pass|pwd?|pat|auth|pin)(?![a-z])",
    re.IGNORECASE,
)
_WORD = re.compile(r"([A-Za-z][a-z]{0,13}([A-Z][a-z]{2,13}){0,2}|[A-Z]{2,12})\d{0,2}")
_NUMBER = re.compile(r"v?\d{1,3}[a-zA-Z]{0,2}|20\d{6}|")
_MOST_WORDS = 3
_OPTION = re.compile(r"--[a-z][\w.-]*|-[A-Za-z]{1,3}|-[a-z-]+")
_ASSIGNMENT = re.compile(r"(-[\w.-]+|[A-Z_][A-Z0-9_]*|[A-Za-z_.]{1,24})=([^=].*)")
_PATH = re.compile(r"(~|\.{1,2}|\.?[a-z_-]+)?(/[\w.@+-]{0,30})+|\.[a-z][\w.-]*|[\w./-]+\.[a-z]{1,5}")
_URL = re.compile(r"([\w+:]+://)(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(.*)")
_PLACEHOLDER = re.compile(r"(\$?\{\w+\}|\0)")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def may_be_secret(name: str, value: str) -> bool:
    """False for what reads as words and small numbers, such as `production` or `us-east-1`."""
    if is_secret_name(name) or re.search("secret|passw", value, re.IGNORECASE):
        return True
    for item in re.split(r"[,;\s]", value):
        is_number = item.isdecimal() and len(item) <= 5
        if not is_number and not all(map(_WORD.fullmatch, _words_of(item))):
            return True
    return False


def withheld(text: str, name: str = "", *, all_values: bool = False) -> str:
    """`text` is the value of the option, variable or header `name`. With `all_values`, words go too."""
    if name in CODE_PATHS:
        return text
    if re.search(r"\s", text) and not os.path.lexists(text):
        # A script, a header's line or a phrase.
        pieces = re.split(r"(\s+)", text)
        pieces[::2] = _withheld_words(pieces[::2], name, all_values)
        return "".join(pieces)
    if (assignment := _ASSIGNMENT.fullmatch(text)) and not is_secret_name(name):
        return f"{assignment[1]}={withheld(assignment[2], assignment[1], all_values=all_values)}"
    if url := _URL.fullmatch(text):
        return _withheld_url(url, all_values)
    if _is_path(text, name) or (text.startswith("{") and _is_path(_PLACEHOLDER.sub(".", text), "")):
        return text
    return _withheld_value(text, name, all_values)


def withheld_command(words: Sequence[str], *, all_values: bool = False) -> list[str]:
    start = 0 if not words or "=" in words[0] else 1
    return [*words[:start], *_withheld_words(words[start:], "", all_values)]


def withheld_setting(value: Any) -> Any:
    """A command, or a table of variables or headers, as it was typed. A mistake is left to the schema."""
    if isinstance(value, dict):
        return {name: withheld(text, name) if isinstance(text, str) else text for name, text in value.items()}
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return withheld_command(value)
    if isinstance(value, str):
        with suppress(ValueError):
            words = shlex.split(value)
            return value if (kept := withheld_command(words)) == words else shlex.join(kept)
    return value


def withhold_in(table: Any) -> None:
    """Changes an arm's table, or a preset's or one of its own, in place."""
    for key, value in table.items() if isinstance(table, dict) else ():
        if key in ("env", "headers", "command", "program"):
            table[key] = withheld_setting(value)
        elif key in ("index", "build", "commands") and not isinstance(value, dict):
            table[key] = [*map(withheld_setting, value)] if type(value) is list else withheld_setting(value)
        elif key == "url" and isinstance(value, str):
            table[key] = withheld(value)
        elif key in ("serve", "index"):
            withhold_in(value)


def referred_to(text: str) -> dict[str, str | None]:
    """Each withheld value that `text` refers to, by its variable; None if this process lacks it."""
    return {found[0]: os.environ.get(found[0]) for found in WITHHELD.finditer(text)}


def with_ordinary_values(text: str) -> str:
    """`text`, with those values put back that were withheld only for being in a settings file."""
    for name, value in referred_to(text).items():
        if value and not may_be_secret(name, value) and not re.search(r"""["'\\]""", value):
            text = text.replace(f"${{{name}}}", value)
    return text


def _withheld_words(words: Sequence[str], name: str, all_values: bool) -> list[str]:
    kept = []
    for before, word in zip(["", *words], words, strict=False):
        is_value = bool(_OPTION.fullmatch(before)) or before.endswith(":") or before.lower() == "bearer"
        is_module = before == "-m" and re.fullmatch(r"[a-z_][a-z0-9_.]*", word)
        own_name = f"{name} {before}" if is_value else name
        if is_module or (_OPTION.fullmatch(word) and not is_secret_name(name)):
            kept.append(word)
        else:
            # A word that follows no option is a subcommand, if it reads like one.
            kept.append(withheld(word, own_name, all_values=all_values and bool(own_name)))
    return kept


def _withheld_url(url: re.Match[str], all_values: bool) -> str:
    scheme, login, host, path, query = url.groups()
    if login is not None:
        user, colon, password = login.partition(":")
        host = (
            f"{_withheld_value(user, '', False)}{colon}{_withheld_value(password, 'password', True)}@{host}"
        )
    path = re.sub(r"[^/@]+", lambda part: _withheld_value(part[0], "", False), path)
    query = re.sub(
        r"([\w.-]{1,30}=(?=[^=&]))?([^?&#]+)",
        lambda pair: (pair[1] or "") + _withheld_value(pair[2], pair[1] or "", all_values),
        query,
    )
    return scheme + host + path + query


def _withheld_value(text: str, name: str, all_values: bool) -> str:
    pieces = _PLACEHOLDER.split(text)
    for place in range(0, len(pieces), 2):
        piece = pieces[place]
        is_wording = piece in ("Bearer", "Basic") or not re.search(r"\w", piece)
        may_be_passphrase = any(len(_words_of(item)) > _MOST_WORDS for item in piece.split(","))
        if not is_wording and (all_values or may_be_passphrase or may_be_secret(name, piece)):
            variable = f"BENCHLIB_{'SECRET' if is_secret_name(name) else 'VALUE'}_{_digest(piece)}"
            os.environ[variable] = piece
            pieces[place] = f"${{{variable}}}"
    return "".join(pieces)


def _words_of(text: str) -> list[str]:
    return [part for part in re.split(r"[\W_]", text) if not _NUMBER.fullmatch(part)]


def _is_path(text: str, name: str) -> bool:
    if text.startswith("/"):
        # A key in base 64 can begin with a slash, but not with a real folder. The rest may not exist yet.
        has_form = bool(top := text.split("/")[1]) and os.path.lexists(f"/{top}")
    else:
        has_form = bool(_PATH.fullmatch(text))
    return os.path.lexists(text) or (has_form and not is_secret_name(name))


@cache
def _digest(value: str) -> str:
    # Slow and short, so that it is of little use for guessing the value.
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), b"benchlib", 20_000, 4).hex().upper()
