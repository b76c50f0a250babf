"""Reading the judge's verdict from its last message."""

import hashlib
import json
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

MAX_VERDICT_CHARS = 200_000

_StrictMark = Annotated[float, Field(ge=0, le=1, strict=True)]


class MalformedVerdict(ValueError):
    pass


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Missed(_Part):
    name: str
    file: str
    line: int | None = None


class Assessment(_Part):
    correctness: _StrictMark
    completeness: _StrictMark
    specificity: _StrictMark
    reason: Annotated[str, Field(min_length=1)]
    missed: list[Missed] = Field(default_factory=list)


class Verdict(_Part):
    applies: bool
    answers: dict[str, Assessment]


def fingerprint(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def malformed(error: ValidationError) -> MalformedVerdict:
    first = error.errors()[0]
    return MalformedVerdict(f"{'.'.join(map(str, first['loc']))}: {first['msg']}")


def last_json_object(text: str, key: str) -> dict[str, Any]:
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
    try:
        verdict = Verdict.model_validate(last_json_object(text, "answers"))
    except ValidationError as error:
        raise malformed(error) from error
    if set(verdict.answers) != set(labels):
        raise MalformedVerdict(f"it should grade exactly the answers {', '.join(labels)}")
    return verdict
