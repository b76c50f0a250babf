"""TOML settings files: reading them, and naming the key and line of a mistake."""

import re
import shlex
import tomllib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from benchlib.study.answer_keys import composed
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.files import read_text

MAX_SETTINGS_BYTES = 16 * 2**20
MAX_NESTING = 32


class Settings(BaseModel):
    """A table that a user types: an unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)


S = TypeVar("S", bound=Settings)
Key = tuple[str | int, ...]


def name_from(text: str, fallback: str) -> str:
    """A usable name, made from a file's name or the like."""
    return re.sub(r"[^\w.+-]+", "-", composed(text)).strip(".+-")[:60].rstrip(".") or fallback


def is_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.+#@ -]{0,79}", name)) and not name.endswith((" ", "."))


def _check_name(name: str) -> str:
    name = composed(name)
    if not is_name(name):
        raise ValueError(f'"{name}" will name a folder, so use up to 80 letters, digits and . _ - + # @')
    return name


def listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _split(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


def _joined(value: object) -> object:
    """A list of words as one line. Placeholders stay outside the quotes, since their values are quoted."""
    if not (isinstance(value, list) and all(isinstance(word, str) for word in value)):
        return value
    return re.sub(r"\{(tests|junit)\}", r"'\g<0>'", shlex.join(value))


def _filled(command: Sequence[str]) -> Sequence[str]:
    if not command:
        raise ValueError("the command is empty")
    return command


Name = Annotated[str, AfterValidator(_check_name)]
# Refers to a `Name`, however its accents were typed.
Reference = Annotated[str, AfterValidator(composed)]
Strings = Annotated[list[str], BeforeValidator(listed)]
# Split before placeholders are filled and never given to a shell, so a path with spaces stays one word.
Command = Annotated[list[str], BeforeValidator(_split), AfterValidator(_filled)]
Commands = Annotated[list[Command], BeforeValidator(listed)]
ShellLine = Annotated[str, AfterValidator(str.strip), AfterValidator(_filled), BeforeValidator(_joined)]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_SETTINGS_BYTES)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BenchlibError(f"{path}: not valid TOML: {error}{_syntax_hint(text, str(error))}") from error
    except RecursionError as error:
        raise BenchlibError(f"{path}: nested more than {MAX_NESTING} deep") from error
    for key, value in _walk(table):
        if len(key) > MAX_NESTING:
            raise BenchlibError(f"{path}: nested more than {MAX_NESTING} deep")
        # No path, command or variable can hold one.
        if isinstance(value, str) and "\0" in value:
            raise BenchlibError(f"{where(path, key)}{dotted(key)} has a NUL character (\\u0000); remove it")
    return table


def validate(model: type[S], table: dict[str, Any], path: Path | None, options: Collection[str] = ()) -> S:
    """`table` as a `model`, or one error that lists each mistake with its place in `path` or in `options`."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        mistakes: dict[Key, str] = {}
        for details in error.errors():
            key = _typed_key(table, details)
            mistakes.setdefault(key, _describe(model, key, details))
        # A union reports every branch; the deepest complaint is the useful one.
        deepest = [
            key for key in mistakes if not any(key == other[: len(key)] != other for other in mistakes)
        ]
        lines = (("--" if key and key[0] in options else where(path, key)) + mistakes[key] for key in deepest)
        raise BenchlibError("\n".join(lines)) from None


def where(path: Path | None, key: Sequence[str | int] = ()) -> str:
    """The start of a message about `key`: `study.toml:12: `."""
    if path is None:
        return ""
    line = _line_of(read_text(path), key) if path.is_file() else None
    return f"{path}:{line}: " if line else f"{path}: "


def dotted(key: Sequence[str | int]) -> str:
    return "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")


@contextmanager
def located(path: Path | None, *key: str | int) -> Iterator[None]:
    """Puts the file and the line of `key` before an error's message."""
    try:
        yield
    except BenchlibError as error:
        raise type(error)(f"{where(path, key)}{error}") from None


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of nested tables and lists, with each string changed. Nulls are left out, as TOML has none."""
    if isinstance(value, dict):
        return {key: map_strings(inner, change) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [map_strings(inner, change) for inner in value if inner is not None]
    return change(value) if isinstance(value, str) else value


def _walk(value: object, key: Key = ()) -> Iterator[tuple[Key, object]]:
    yield key, value
    if isinstance(value, dict | list):
        for part, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(child, (*key, part))


def _syntax_hint(text: str, message: str) -> str:
    found = re.search(r"line (\d+)", message)
    line = text.split("\n")[int(found[1]) - 1] if found else ""
    if line.startswith("```"):
        return "; delete the lines of the code fence"
    if re.search("[“”‘’]", line):
        return '; replace the curly quotes with straight ones (")'
    if re.search("[\u00a0\u200b\u202f\ufeff]", line):
        return "; the line has a no-break or invisible space, so type it again"
    if "\\" in line:
        return "; put text that has a backslash in single quotes"
    if re.search(r"=\s*-?\d+(,\d+|\s*%)\s*$", line):
        return "; write a number with a decimal point and no percent sign, such as 0.1"
    if re.search(r"=\s*[A-Za-z]", line):
        return "; text needs quotes, and true and false are in lower case"
    return ""


def _typed_key(table: dict[str, Any], details: ErrorDetails) -> Key:
    """The error's location, without the labels that pydantic adds for a union's branches."""
    key: list[str | int] = []
    value: Any = table
    for part in details["loc"]:
        if part in (value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()):
            key.append(part)
            value = value[part]
    return (*key, details["loc"][-1]) if details["type"] == "missing" else tuple(key)


def _describe(model: type[BaseModel], key: Key, details: ErrorDetails) -> str:
    name, message = dotted(key), details["msg"].removeprefix("Value error, ")
    if details["type"] == "extra_forbidden":
        return f"{name} is not a setting; {suggest(str(key[-1]), _fields_at(model, key[:-1]))}"
    if details["type"] == "missing":
        return f"{name} is missing"
    if details["type"] != "value_error":
        message = f"{message.removeprefix('Input ')}, not {str(details['input'])[:60]!r}"
    return f"{name}: {message}" if name else message


def _fields_at(model: type[BaseModel], key: Sequence[str | int]) -> list[str]:
    for part in key:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _line_of(text: str, key: Sequence[str | int]) -> int | None:
    """The line that sets most of `key`. tomllib keeps no positions, so headers and keys are followed here."""
    table: list[str | int] = []
    entries: dict[Key, int] = {}
    best_length, best_line = 0, None
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*(\[\[?)([^\[\],=]+)\]", line):
            place = table = [*_key_parts(header[2])]
            if header[1] == "[[":
                entries[tuple(table)] = entries.get(tuple(table), -1) + 1
                table.append(entries[tuple(table)])
        elif setting := re.match(r"""\s*([\w"'. -]+?)\s*=""", line):
            place = [*table, *_key_parts(setting[1])]
        else:
            continue
        shared = min(len(place), len(key))
        if shared > best_length and place[:shared] == list(key[:shared]):
            best_length, best_line = shared, number
    return best_line


def _key_parts(text: str) -> list[str]:
    return [part.strip("\"'") for part in re.findall(r""""[^"]*"|'[^']*'|[^.\s]+""", text)]
