"""What a child process may see of the environment, and keeping secrets out of the run."""

import functools
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

from benchlib.system.errors import BenchlibError
from benchlib.system.files import write_atomically
from benchlib.system.withholding import VARIABLE, WITHHELD, may_be_secret

MODEL_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
# Anything shorter is a placeholder, and hiding it would mangle ordinary text.
_SHORTEST_SECRET = 8
# A server's JSON may hold JSON, and a transcript stores that as a JSON string again.
_JSON_DEPTH = 3

_MODEL_SETTING = re.compile(r"ANTHROPIC_.*|CLAUDE.*|.*_API_KEY")
_NEEDED_TO_RUN = re.compile(
    r"PATH|LANG|LC_\w+|TZ|TMPDIR|USER|LOGNAME|(DY)?LD_LIBRARY_PATH|(HTTPS?|ALL|NO)_PROXY"
    r"|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|(REQUESTS|CURL)_CA_BUNDLE"
    r"|(JAVA|VOLTA|RUSTUP)_HOME|(PYENV|DOTNET_|GO)_?ROOT|(ASDF|MISE)_DATA_DIR",
    re.IGNORECASE,
)
_QUIET = {"DO_NOT_TRACK": "1", "NPM_CONFIG_UPDATE_NOTIFIER": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
_PLACEHOLDER = re.compile(r"(\$?)\{(\w+)\}")

_expanded: set[str] = set()


def child_environment(home: Path) -> dict[str, str]:
    """The variables for a server or an agent: what any program needs, and none of the user's own."""
    kept = {name: value for name, value in os.environ.items() if _NEEDED_TO_RUN.fullmatch(name)}
    return {**kept, **_QUIET, "HOME": str(home)}


def user_environment() -> dict[str, str]:
    """The variables for fetching and building: the user's own, without any model's key."""
    keys = _secrets(os.environ.get(name, "") for name in MODEL_KEYS)
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (_MODEL_SETTING.fullmatch(name) or WITHHELD.fullmatch(name)) and value.strip() not in keys
    }
    return {**kept, **_QUIET}


def variable(name: str) -> str:
    """The value of a study's `${name}`, which `scrub` hides from then on unless it is ordinary text."""
    if name in MODEL_KEYS:
        raise BenchlibError(f"${{{name}}} is the agent's key, which no server is given; use another variable")
    # A line end, as from a file, would make a header illegal.
    value = os.environ.get(name, "").rstrip("\r\n")
    if not value and WITHHELD.fullmatch(name):
        raise BenchlibError(
            f"${{{name}}} stands for a value that may be secret, and that the run did not store; "
            "set that variable to it, or give the server as it was first given"
        )
    if not value:
        raise BenchlibError(
            f"${{{name}}} is used by the study or a preset, but is not set in the environment"
        )
    if may_be_secret(name, value) and not (value.startswith("/") and os.path.lexists(value)):
        # A server may print only a part, such as the password of a URL or the token after "Bearer".
        parts = re.split(r"""[\s:;@=&?,"'{}]""", value)
        _expanded.update([value, *(part for part in parts if "/" not in part and may_be_secret("", part))])
    return value


def expand(text: str) -> str:
    return VARIABLE.sub(lambda found: variable(found[1]), text)


def fill(text: str, values: Mapping[str, object], *, secrets: bool = True) -> str:
    """Fills `{name}` and `${VAR}` in one pass, so that what is put in is never filled again."""

    def replace(found: re.Match[str]) -> str:
        if found[1]:
            return variable(found[2]) if secrets else found[0]
        return str(values.get(found[2], found[0]))

    return _PLACEHOLDER.sub(replace, text)


def secret_values() -> list[str]:
    values = _secrets([*_expanded, *(os.environ.get(name, "") for name in (*MODEL_KEYS, "OPENAI_API_KEY"))])
    return sorted({form for value in values for form in _spellings(value)}, key=len, reverse=True)


@functools.cache
def _spellings(secret: str) -> frozenset[str]:
    """The forms in which a server may print a secret: as it is, in a URL, and in nested JSON strings."""
    forms = {secret, quote(secret, safe=""), repr(secret)[1:-1]}
    for _ in range(_JSON_DEPTH):
        escaped = {json.dumps(form, ensure_ascii=only)[1:-1] for form in forms for only in (True, False)}
        forms |= escaped | {form.replace("/", "\\/") for form in escaped}
    return frozenset(forms)


def _secrets(values: Iterable[str]) -> set[str]:
    """The values to hide, also without the line end that a key read from a file often has."""
    return {value for value in map(str.strip, values) if len(value) >= _SHORTEST_SECRET}


def scrub(text: str) -> str:
    """Stars out secrets, keeping the length and the lines, which are measured."""
    for value in secret_values():
        text = text.replace(value, re.sub(".", "*", value))
    return text


def unfilled(word: str) -> str:
    """A URL or a command's word, with references for withheld secrets, which `scrub` may find too short."""
    for name, value in os.environ.items():
        if name.startswith("BENCHLIB_SECRET_"):
            word = re.sub(rf"(?<![^\s=:]){re.escape(value)}(?![^\s@&])", f"${{{name}}}", word)
    return word


def scrub_folder(folder: Path) -> None:
    secrets = [value.encode() for value in secret_values()]
    for path in folder.rglob("*") if secrets else ():
        if path.is_file() and not path.is_symlink():
            cleaned = content = path.read_bytes()
            for secret in secrets:
                cleaned = cleaned.replace(secret, b"*" * len(secret))
            if cleaned != content:
                write_atomically(path, cleaned)
