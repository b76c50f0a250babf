"""The part of a preset that says how to ask a server about a symbol, and how to read its responses."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Protocol, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from benchlib.study.questions import MinedKind, ToolCall
from benchlib.study.settings import Settings, read_toml, validate
from benchlib.system import resources

HitField = Literal["path", "line", "end_line", "symbol", "code"]

# The reason of a trial whose kind of question the arm has no probe for.
NOT_OFFERED = "not offered"
GREP_AND_READ = "data/grep-and-read.toml"

_SUBJECT = ("symbol", "qualified_symbol", "symbol_regex", "word_regex", "definition_regex", "path")
_FOUND = ("found_symbol", "found_line")
PROBE_VALUES = (*_SUBJECT, *_FOUND)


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
        if not names & {"path", "line", "symbol"}:
            raise ValueError("a rule must yield a path, a line or a symbol")
        return self


def _groups(setting: str, pattern: str | None) -> list[str]:
    try:
        return list(re.compile(pattern or "").groupindex)
    except re.error as error:
        raise ValueError(f"{setting} is no regular expression: {error}") from error


class Reader(Settings):
    """How source is recognised in logs that come without their tree. A run needs no rule for it."""

    read: list[Rule] = []
    """Rules that yield `path` and `code`, for responses with no file header above a fence."""
    first_line: Literal[0, 1] = 1
    """The number that the server gives to the first line of a file."""


class Probe(Settings):
    """A server's best way to answer one kind of mined question."""

    calls: Annotated[list[ToolCall], Field(min_length=1)]
    """Tried in order, until something is read from a response. That response is the answer."""
    read: list[Rule] = []
    """How the answer is read; with no rules, it is the source in the response, or else its places."""
    unless: str | None = None
    """Text that marks a response as only a part of the answer, so that the next call is tried."""
    choices: list[Rule] = []
    """How a response that asks which symbol is meant is read. The call is made again, with the `symbol` of
    the choice in the subject's file as `{symbol}`."""
    reuse_connection: bool = False
    """These calls leave no state behind, so questions may share a connection. It saves a start for each."""


def _check_probes(probes: dict[MinedKind, Probe]) -> dict[MinedKind, Probe]:
    definition = probes.get("definition")
    if definition and any(placeholders(call.arguments) & {"path", *_FOUND} for call in definition.calls):
        raise ValueError("definition asks where a symbol is, so its calls cannot use {path} or {found_...}")
    for kind, probe in probes.items():
        if definition is None and any(map(needs_definition, probe.calls)):
            raise ValueError(f"{kind} uses {{found_...}}, which needs a probe for definition")
    if "callers" in probes:
        probes.setdefault("ambiguous_callers", probes["callers"])
    return probes


Probes = Annotated[dict[MinedKind, Probe], AfterValidator(_check_probes)]


class Probing(Protocol):
    """What it takes to answer mined questions: a preset, or the baseline."""

    envelope: Reader
    probe: dict[MinedKind, Probe]


class _GrepAndRead(Settings):
    envelope: Reader = Reader()
    probe: Probes


@cache
def _grep_and_read(path: Path, modified: float) -> Probing:
    return validate(_GrepAndRead, read_toml(path), path)


def probing_of(preset: Probing | None, near: Path | None = None) -> Probing:
    """An arm's preset, or for one with no server the grep-and-read baseline."""
    if preset:
        return preset
    path = resources.find(GREP_AND_READ, near)
    return _grep_and_read(path, path.stat().st_mtime)


def needs_definition(call: ToolCall) -> bool:
    return not placeholders(call.arguments).isdisjoint(_FOUND)


def placeholders(value: object) -> set[str]:
    """The names in braces anywhere in `value`, but not a `${VARIABLE}` or a regular expression's `\\p{L}`."""
    return set(re.findall(r"(?<!\\[pP])(?<!\$)\{([a-z_]\w*)\}", str(value)))
