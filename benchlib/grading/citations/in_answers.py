"""Finding the citations in a whole answer: its prose, tables, JSON and blocks of code."""

import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from benchlib.grading.citations.in_prose import (
    HEDGES,
    Claim,
    folders_in,
    is_hedged,
    looks_like_code,
    paths_in,
    place_in,
    prose_claims,
    speaks_of_additions,
    speaks_of_findings,
    symbol_in,
    without_joining_slashes,
    without_links,
)
from benchlib.logs.fences import fences

MAX_NESTING = 32
# A longer line is read in pieces, since pairing compares everything in a line.
PIECE_CHARS = 4000

_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[\s|:-]+")
_LIST_ITEM = re.compile(r"[-*+|] |\d+[.)] ")
_JSON_START = re.compile(r'(?m)^[ \t]*(?=\{\s*"|\[\s*[{"])')
_LINE_KEY = re.compile(r"((start|def|definition|call) )?lines?( (number|no|start|range))?|lineno|line s")
_SYMBOL_KEY = re.compile(
    r"((qualified|symbol|function|method|class|enclosing|calling) )?"
    r"(symbol|name|function|func|fn|method|class|struct|trait|interface|caller|callee|enclosing|definition|test)"
)
_CODE_KEY = re.compile(r"(code )?(snippet|code|expression|signature|source|quote)")
_DRAWING = ("", "text", "txt", "plain", "plaintext", "markdown", "md", "mermaid", "json", "jsonc", "yaml")
_NOT_SOURCE = ("diff", "sh", "bash", "shell", "console")


def claims_of(answer: str) -> list[Claim]:
    """Each distinct claim, in the order of the answer."""
    claims: dict[Claim, Claim] = {}
    answer = without_links(answer.replace("\r\n", "\n").replace("\u00a0", " ").removeprefix("\ufeff"))
    for claim in _Reader().markdown(without_joining_slashes(answer)):
        claims.setdefault(replace(claim, text=""), claim)
    return list(claims.values())


class _Level(NamedTuple):
    """A heading, paragraph or list item, as it bears on the lines under it."""

    depth: int
    adds: bool
    finds: bool


class _Reader:
    def __init__(self) -> None:
        self._last_path: str | None = None
        # This line, and the headings, paragraph and list items above it.
        self._outline: list[_Level] = []

    def markdown(self, text: str) -> Iterator[Claim]:
        lines, done = text.split("\n"), 0
        for fence in fences(lines):
            prose, end = lines[done : fence.opening], fence.closing or len(lines)
            yield from self._mixed("\n".join(prose))
            lead = next((earlier for earlier in reversed(prose) if earlier.strip()), "")
            block = lines[fence.opening + 1 : end]
            is_listed = bool(lead) and not _JSON_START.match("\n".join(block)) and self._is_open(lead)
            yield from self._in_outline(self._block(fence.label, block, lead), is_listed)
            done = end + 1
        yield from self._mixed("\n".join(lines[done:]))

    def _block(self, label: str, block: list[str], lead: str) -> Iterator[Claim]:
        code = "\n".join(block)
        if label.lower() in _DRAWING and (paths_in(code) or folders_in(code) or _JSON_START.match(code)):
            yield from self._mixed(code)
            return
        title = re.sub(r"^\s*(//|#|--|;+|/\*)|\*/\s*$", "", block[0]) if block else ""
        introduced = [claim for claim in prose_claims(lead[-PIECE_CHARS:]) if claim.path]
        place = place_in(label.split(" ")[-1]) or place_in(title)
        if place is None and len(introduced) == 1:
            place = introduced[0]
        if code.strip():
            hedged = is_hedged(lead, len(lead), len(lead)) or label in _NOT_SOURCE
            yield replace(
                place or Claim(""), text=code, symbol=None, code=code, firm=bool(place), hedged=hedged
            )

    def _mixed(self, text: str) -> Iterator[Claim]:
        """JSON wherever it starts a line; what is not valid JSON is read as prose."""
        done, failures = 0, 0
        for start in _JSON_START.finditer(text):
            if start.end() < done or failures > 100:
                continue
            try:
                value, end = json.JSONDecoder(strict=False).raw_decode(text, start.end())
            except (ValueError, RecursionError):
                failures += 1
                continue
            yield from self._lines(text[done : start.start()].split("\n"))
            yield from self._in_outline(self._json(value, [], None))
            done = end
        yield from self._lines(text[done:].split("\n"))

    def _lines(self, lines: list[str]) -> Iterator[Claim]:
        header: list[str] = []
        for previous, line in zip(["", *lines], lines, strict=False):
            self._enter(line)
            if _TABLE_RULE.fullmatch(line[:PIECE_CHARS]):
                header = _cells(previous)
            elif header and "|" in line:
                cells = _cells(line)
                fields = list(zip(header + [""] * len(cells), cells, strict=False))
                is_listed = self._is_open(" ".join(header))
                yield from self._in_outline(self._record(fields, [], None), is_listed)
            else:
                header = []
                is_item = _is_item(line.strip())
                is_listed = is_item and len(self._outline) > 1 and self._is_open(line)
                yield from self._in_outline(self._prose(line, None), is_listed)

    def _enter(self, line: str) -> None:
        text = line.lstrip()
        if not text:
            return
        depth = len(line) - len(text) + _is_item(text)
        if text.startswith("#"):
            depth = len(text) - len(text.lstrip("#")) - 10
        self._outline = [entry for entry in self._outline if entry.depth < depth][:MAX_NESTING]
        self._outline.append(_Level(depth, speaks_of_additions(line), speaks_of_findings(line)))

    def _is_open(self, title: str) -> bool:
        """Whether a list may be of files to write. A plan can have any heading, so only findings are not."""
        return not (speaks_of_findings(title) or any(level.finds for level in self._outline))

    def _in_outline(self, claims: Iterator[Claim], is_listed: bool = False) -> Iterator[Claim]:
        proposes = is_listed or any(level.adds for level in self._outline)
        return (replace(claim, among_proposals=True) if proposes else claim for claim in claims)

    def _prose(self, line: str, path: str | None) -> Iterator[Claim]:
        for piece in (
            [line] if len(line) <= PIECE_CHARS else textwrap.wrap(line, PIECE_CHARS, break_on_hyphens=False)
        ):
            yield from prose_claims(piece, path or self._last_path, sure_of_context=path is not None)
            yield from folders_in(piece)
            self._last_path = next(reversed(paths_in(piece)), self._last_path)

    def _json(self, value: object, keys: list[str], path: str | None) -> Iterator[Claim]:
        if len(keys) > MAX_NESTING:
            return
        if keys and (named := place_in(keys[-1])):
            path = named.path
            yield named
        if isinstance(value, list):
            for item in value:
                yield from self._json(item, [*keys, ""], path)
        elif isinstance(value, dict):
            fields = [(key, str(item)) for key, item in value.items() if isinstance(item, str | int)]
            yield from self._record(fields, keys, path)
            own = [place.path for _, text in fields if (place := place_in(text))]
            for key, item in value.items():
                if isinstance(item, dict | list):
                    yield from self._json(item, [*keys, key], own[0] if own else path)
        elif isinstance(value, str):
            yield from self._record([("", value)], keys, path)

    def _record(self, fields: list[tuple[str, str]], keys: list[str], path: str | None) -> Iterator[Claim]:
        """A table's row or a JSON object: its fields' names say what goes with what."""
        places: list[Claim] = []
        subjects: list[Claim] = []
        numbers: list[int] = []
        others: list[tuple[str, str]] = []
        for written_key, text in fields:
            key, bare = _words(written_key), text.strip("`* ")
            symbol = symbol_in(bare)
            if place := place_in(text):
                places.append(replace(place, hedged=bool(HEDGES.search(key))))
            elif _LINE_KEY.fullmatch(key) and re.fullmatch(r"[~L]?\d{1,9}( ?[-–] ?L?\d{1,9})?", bare):
                numbers = numbers or [int(number) for number in re.findall(r"\d+", bare)]
            elif symbol and (_SYMBOL_KEY.fullmatch(key) or text.startswith("`")):
                sure = text.startswith("`") or looks_like_code(bare) or key not in ("name", "test")
                subjects.append(Claim(text, symbol=symbol, firm=sure, hedged=not _SYMBOL_KEY.fullmatch(key)))
            elif _CODE_KEY.fullmatch(key) and re.search(r"[(={]", bare) and not paths_in(text):
                subjects.append(Claim(text, code=bare.strip("`"), firm=key != "signature"))
            else:
                others.append((written_key, text))

        if not places and path and numbers:
            places = [Claim(path, path)]
        if places and numbers and places[0].line is None:
            places[0] = replace(places[0], line=numbers[0], end_line=max(numbers))
            places[0] = replace(places[0], text=f"{places[0].text}:{numbers[0]}")
        titles = [
            *keys[-3:],
            *(text for key, text in others if _words(key) in ("action", "change", "status")),
        ]
        hedged = bool(HEDGES.search(_words(" ".join(titles))))
        adds = any(map(speaks_of_additions, [*keys, *(text for _, text in others)]))
        # An item of a JSON array has an empty key.
        adds = adds or ("" in keys[1:] and self._is_open(" ".join(keys)))
        for claim in _paired(places, subjects):
            yield replace(claim, hedged=claim.hedged or hedged, among_proposals=adds)

        if places:
            self._last_path = places[0].path
        for key, text in others:
            yield from (place for place in [place_in(key)] if place)
            for line in text.split("\n"):
                for claim in self._prose(line, places[0].path if len(places) == 1 else path):
                    doubted = claim.hedged or hedged or bool(HEDGES.search(_words(key)))
                    yield replace(claim, hedged=doubted, among_proposals=adds)


def _paired(places: list[Claim], subjects: list[Claim]) -> Iterator[Claim]:
    """With several places or several symbols, which goes with which is a guess."""
    if not places:
        yield from (replace(subject, firm=False, hedged=False) for subject in subjects if subject.symbol)
        return
    symbols = [subject for subject in subjects if subject.symbol]
    titled = [subject for subject in symbols if not subject.hedged] or symbols
    for subject in subjects:
        alone = len(places) == 1 and (subject.code is not None or titled == [subject])
        firm = alone and subject.firm
        text = f"{subject.text} {places[0].text}"
        yield replace(places[0], text=text, symbol=subject.symbol, code=subject.code, firm=firm)
    yield from places[1:] if subjects else places


def _is_item(text: str) -> bool:
    return bool(_LIST_ITEM.match(text) or place_in(text[:PIECE_CHARS]))


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row.strip().strip("|"))]


def _words(key: str) -> str:
    """`start line`, from `startLine`, `start_line` or `**Start line**`."""
    return " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).lower()))
