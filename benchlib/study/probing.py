"""The part of a preset that says how to ask a server about a symbol, and how to read its responses."""

import re
from typing import Literal, Self, get_args

from pydantic import model_validator

from benchlib.study.questions import ToolCall
from benchlib.study.settings import Settings

HitField = Literal["path", "line", "end_line", "symbol", "code"]


class Rule(Settings):
    """One way in which a response names places. It yields `path`, `line`, `end_line`, `symbol` and `code`."""

    pattern: str | None = None
    """A regular expression with those names as groups. With `each`, it is applied to each string there."""
    within: str | None = None
    """Apply `pattern` only inside matches of this expression, whose groups its matches share."""
    each: str | None = None
    """For JSON: the dotted path to the records, through any lists; `""` is the response itself."""
    fields: dict[HitField, str] = {}
    """For JSON: each name's dotted path in a record, or else in the nearest object around it."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.pattern is None and not self.fields:
            raise ValueError("a rule needs a pattern, or each and fields")
        if self.fields and self.each is None:
            raise ValueError('fields needs each, the path to the records; each = "" is the response itself')
        if self.within is not None and self.each is not None:
            raise ValueError("within is for text and each is for JSON; keep one")
        names = {*self.fields, *_groups("pattern", self.pattern), *_groups("within", self.within)}
        if unknown := sorted(names - set(get_args(HitField))):
            raise ValueError(f"the group {unknown[0]} is none of {', '.join(get_args(HitField))}")
        if not names & {"path", "symbol"}:
            raise ValueError("a rule must yield a path or a symbol")
        return self


def _groups(setting: str, pattern: str | None) -> list[str]:
    try:
        return list(re.compile(pattern or "").groupindex)
    except re.error as error:
        raise ValueError(f"{setting} is no regular expression: {error}") from error


class Reader(Settings):
    """How source is recognised in responses. A file's header above a code fence needs no rule."""

    read: list[Rule] = []
    """Rules that yield `path` and `code`, for responses with no such fences."""


class Probe(Settings):
    """A server's best way to answer one kind of mined question."""

    calls: list[ToolCall]
    """The calls to make."""
