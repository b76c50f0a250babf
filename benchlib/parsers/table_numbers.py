"""Numbers as spreadsheets write them: either decimal mark, grouped thousands, percent signs and units."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

Mark = Literal[".", ","]

_EMPTY = {"", "-", "--", "–", "—", "?", "na", "n/a", "n.a.", "nan", "none", "null", "#n/a", "\\n"}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?P<before>\$?)(?P<digits>[\d.,]*\d[.,]?)(?P<power>e[-+]?\d+)?(?P<after>\D*)"
)
# Could be thousands or a fraction.
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}(_\d{2,3})*_\d{3}|[1-9]\d{0,2}")
_FLAGS = {"true": 1, "yes": 1, "false": 0, "no": 0}


class NotANumber(ValueError):
    """A cell that is not a valid number. The message continues a sentence that begins with the cell."""


def is_empty(cell: str) -> bool:
    return cell.lower() in _EMPTY or bool(_SPREADSHEET_ERROR.fullmatch(cell))


def decimal_mark(cells: Iterable[str]) -> Mark | None:
    """The decimal mark, if the unambiguous cells agree on one."""
    marks: set[Mark] = set()
    for found in filter(None, map(_NUMBER.fullmatch, map(_squeezed, cells))):
        if mark := _own_mark(found["digits"], bool(found["power"])):
            marks.add(mark)
    return marks.pop() if len(marks) == 1 else None


def read_number(cell: str, mark: Mark | None, units: Iterable[str] = ()) -> float:
    """`mark` settles whether 1,234 is about one or about a thousand. A percentage becomes a fraction."""
    text = _squeezed(cell)
    if text in _FLAGS:
        return _FLAGS[text]
    found = _NUMBER.fullmatch(text)
    if found is None or {found["before"], found["after"]} - {"", "%", *units}:
        raise NotANumber("is not a number")
    digits = found["digits"]
    mark = _own_mark(digits, bool(found["power"])) or mark
    if mark is None and _EITHER.fullmatch(digits):
        raise NotANumber(
            "could have a decimal mark or a thousands separator; leave out thousands separators, "
            "or give it a fourth decimal"
        )
    whole, _, fraction = digits.partition(mark or ".")
    whole = re.sub("[.,]", "_", whole)
    if ("_" in whole and not _GROUPED.fullmatch(whole)) or not (fraction or "0").isdecimal():
        raise NotANumber("is not a number")
    # Shifting the exponent, unlike dividing, gives 78.1% the very float that 0.781 has.
    power = int((found["power"] or "e0")[1:8]) - (2 if found["after"] == "%" else 0)
    value = float(f"{found['sign']}{whole or 0}.{fraction or 0}e{power}")
    if not math.isfinite(value):
        raise NotANumber("is too large")
    return value


def _squeezed(cell: str) -> str:
    """Spaces and apostrophes group thousands; `'12` and `="12"` are how spreadsheets keep text."""
    text = unicodedata.normalize("NFKC", cell).lower().replace("−", "-").replace("–", "-")
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}(?!\d))", "", text)
    return re.sub(r"""^'|^="|"$|(?<!\d)\s+|\s+(?!\d)""", "", text)


def _own_mark(digits: str, has_power: bool) -> Mark | None:
    marks = re.findall("[.,]", digits)
    if not marks or (_EITHER.fullmatch(digits) and not has_power):
        return None
    last: Mark = "." if marks[-1] == "." else ","
    other: Mark = "," if last == "." else "."
    # A mark that comes twice groups thousands.
    return other if marks.count(last) > 1 else last
