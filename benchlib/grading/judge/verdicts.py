"""Reading the judge's replies: its verdict on answers, and its opinion of a failure."""

import hashlib
import json
from collections.abc import Collection
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from benchlib.study.grade_records import UNDETERMINED, Opinion

MAX_VERDICT_CHARS = 200_000

_StrictMark = Annotated[float, Field(ge=0, le=1, strict=True)]
M = TypeVar("M", bound=BaseModel)


class MalformedVerdict(ValueError):
    pass


class Missed(BaseModel, defer_build=True):
    name: str
    file: str
    line: int | None = None


class Assessment(BaseModel, defer_build=True):
    correctness: _StrictMark
    completeness: _StrictMark
    specificity: _StrictMark
    reason: Annotated[str, Field(min_length=1)]
    missed: list[Missed] = Field(default_factory=list)


class Verdict(BaseModel, defer_build=True):
    applies: bool
    answers: dict[str, Assessment]


def fingerprint(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _validated(kind: type[M], fields: dict[str, Any]) -> M:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise MalformedVerdict(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def _last_json_object(text: str, key: str) -> dict[str, Any]:
    """The last outermost JSON object that has `key`. An earlier one may be quoted from an answer."""
    if len(text) > MAX_VERDICT_CHARS:
        raise MalformedVerdict(f"it is longer than {MAX_VERDICT_CHARS:,} characters")
    decoder, found = json.JSONDecoder(strict=False), None
    start = text.find("{")
    while start >= 0:
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # What lies inside a broken object is no verdict of its own.
            value, end = {}, max(error.pos, start + 1)
        except (RecursionError, ValueError) as error:
            raise MalformedVerdict("its JSON is nested too deeply, or has too long a number") from error
        if key in value:
            found = value
        start = text.find("{", end)
    if found is None:
        raise MalformedVerdict(f'it has no JSON object with "{key}"')
    return dict(found)


def read_verdict(text: str, labels: Collection[str]) -> Verdict:
    verdict = _validated(Verdict, _last_json_object(text, "answers"))
    if set(verdict.answers) != set(labels):
        raise MalformedVerdict(f"it should grade exactly the answers {', '.join(labels)}")
    return verdict


def read_opinion(text: str) -> Opinion:
    fields = _last_json_object(text, "assessment")
    if fields.get("cause") == UNDETERMINED:
        fields["cause"] = None
    opinion = _validated(Opinion, fields)
    if not opinion.assessment.strip():
        raise MalformedVerdict("its assessment is empty")
    return opinion
