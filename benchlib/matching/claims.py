"""How a response says which file and lines it means: in words after a path, or in JSON's keys."""

import re
from pathlib import PurePosixPath

from benchlib.matching.align import Listing
from benchlib.matching.json_text import Container, Document, Value
from benchlib.matching.line_index import LineIndex

RANGE = r"L?(\d{1,9})(?: ?[-–] ?L?(\d{1,9})|\W{1,3}(?:end_?line|line_?end|end)\W{1,3}(\d{1,9}))?"
_LINE_WORD = r"(?:(?:start|begin|first)[_ ]?(?:line)?|line[_ ]?(?:start|number|num|no|range)|lines?|range)"
LINES_AFTER_PATH = re.compile(
    rf"(?:[`*]{{0,3}}[:#]|\W{{1,6}}{_LINE_WORD}\W{{1,4}}|\W{{1,5}}(?=L\d|\d+ ?[-–] ?\d)){RANGE}",
    re.IGNORECASE,
)
LINES_ALONE = re.compile(
    rf"^\W{{0,12}}{_LINE_WORD}\W{{1,4}}{RANGE}|(?<!\S)(\d{{1,9}})-(\d{{1,9}})(?!\S)", re.IGNORECASE
)
END_ALONE = re.compile(r"\W{0,12}(?:end[_ ]?line|line[_ ]?end)\W{1,4}(\d{1,9})", re.IGNORECASE)
LINE_KEY, END_KEY = re.compile(_LINE_WORD, re.IGNORECASE), re.compile(r"(?i)(end|last)_?(line)?|line_?end")
PATH_KEY = re.compile(r"(?i)(file|rel|relative)?_?path|file(_?name)?")
_CODE_KEY = re.compile(r"(?i)(source|code)?_?(code|snippet)")
_TEXT_KEY = re.compile(r"(?i)(\w+_)?(content|text|body|chunk)|source")


def line_range(found: re.Match[str] | None) -> tuple[int | None, int | None]:
    numbers = [int(group) for group in found.groups() if group] if found else []
    return (numbers[0] if numbers else None), (numbers[1] if numbers[1:] else None)


def whole_path(text: str, index: LineIndex, root: str | None) -> str | None:
    """The file, if the text is its path and at most some lines after that."""
    for mention in index.mentions(text, root) if len(text) < 1000 else ():
        is_first = not text[: mention.start] or text[mention.start - 1] in "/\\"
        if is_first and re.fullmatch(rf"([:#]{RANGE})?", text[mention.end :]):
            return mention.path
    return None


def looks_like_path(text: str, index: LineIndex) -> bool:
    return PurePosixPath(text).suffix in index.extensions and "\n" not in text


def json_claims(document: Document, index: LineIndex, root: str | None) -> dict[Container, Listing]:
    """The file and lines of each object: its own, those of a part such as `location`, or its parent's."""
    claims = {container: _own_claim(container, index, root) for container in document.containers}
    for container in reversed(document.containers):
        own, parent = claims[container], container.parent
        if parent and not parent.is_array and (not container.is_array or not own.paths):
            shared = claims[parent]
            if own.line is not None and shared.line is None and not (own.paths and shared.paths):
                shared.paths = own.paths or shared.paths
                shared.line, shared.end_line = own.line, own.end_line
            elif END_KEY.fullmatch(container.key) and shared.end_line is None:
                shared.end_line = own.line
    for container, claim in claims.items():
        if container.parent and not (claim.paths or claim.unknown_path):
            inherited = claims[container.parent]
            claim.paths, claim.unknown_path = inherited.paths, inherited.unknown_path
            if container.is_array and not container.parent.is_array and claim.line is None:
                claim.line, claim.end_line = inherited.line, inherited.end_line
    return claims


def _own_claim(container: Container, index: LineIndex, root: str | None) -> Listing:
    claim = Listing()
    if (
        container.parent
        and not container.parent.is_array
        and (path := whole_path(container.key, index, root))
    ):
        claim.paths = [path]
    for value in container.values:
        text = value.text.text
        numbers = re.fullmatch(RANGE, text)
        is_second = container.is_array and claim.line is not None and LINE_KEY.fullmatch(value.key)
        if numbers and (is_second or END_KEY.fullmatch(value.key)):
            claim.end_line = int(numbers[1])
        elif numbers and (_is_line_key(value) or (container.is_array and numbers[2])):
            claim.line, claim.end_line = int(numbers[1]), line_range(numbers)[1] or claim.end_line
        elif container.is_array and holds_source(value):
            continue
        elif path := whole_path(text.partition("::")[0], index, root):
            is_first = PATH_KEY.fullmatch(value.key) or not claim.paths
            claim.paths = [*claim.paths[-2:], path] if is_first else [path, *claim.paths[-2:]]
        elif PATH_KEY.fullmatch(value.key) and looks_like_path(text, index):
            claim.unknown_path = text
    return claim


def _is_line_key(value: Value) -> bool:
    """`n` may be a count or a rank, unless the object is only a number and a text."""
    is_pair = len(value.container.values) == 2 and value.key in ("n", "no", "ln", "num", "number")
    return is_pair or bool(LINE_KEY.fullmatch(value.key))


def holds_source(value: Value) -> bool:
    """These keys also hold a message, an error's code or the start of a graph's edge, but on one line."""
    text, key = value.text.text.strip(), value.key
    if "\n" in text:
        return bool(_CODE_KEY.fullmatch(key) or _TEXT_KEY.fullmatch(key))
    is_name = re.fullmatch(r"[\w ./-]*|\S*::\S*[^;\s]", text)
    return bool(_CODE_KEY.fullmatch(key)) and not is_name
