"""Finding text that a response presents as a file's source, and that is not."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from benchlib.matching.align import Listing, Piece, before_cut, number_is_right
from benchlib.matching.line_index import LineIndex, squeezed
from benchlib.matching.readings import WrongKind

# This many lines numbered one after another are source, wherever they stand.
MIN_NUMBERED_LINES = 3
# Fewer lines than this, where source is due and none of them matches, may be a message.
MIN_INVENTED_LINES = 5

# What a server may put among unnumbered source: a comment, or a note that lines were left out.
_NOTE = re.compile(
    r"\s*+(//|#|--|/\*|<!--|;|%|[⋮⋯]|\W*+$|[\[(<].*\b(omitted|elided|truncated|more|lines?)\b)|.*(\.\.\.|…)"
)


class Fault(NamedTuple):
    """One wrong line."""

    piece: Piece | None
    path: str
    kind: WrongKind
    line: int | None
    real: str | None


def faults_in(listings: Mapping[Listing, list[Piece]], index: LineIndex) -> Iterator[Fault]:
    """`listings` has each listing's own pieces, after matching."""
    headers = _headers_of_source(listings)
    for listing, pieces in listings.items():
        yield from _faults_of_listing(listing, pieces, listing.header in headers, index)


def _headers_of_source(listings: Mapping[Listing, list[Piece]]) -> set[str]:
    """The kinds of header that this response mostly follows with bare source, and not with prose."""
    starts = [piece for pieces in listings.values() for piece in pieces if piece.positions]
    if not starts or min(starts, key=lambda piece: piece.start).listing.header is None:
        # The layout names a file below its source, if at all.
        return set()
    balance = Counter[str]()
    for listing, pieces in listings.items():
        first = next((piece for piece in pieces[1:] if not piece.is_blank), None)
        if first and listing.header is not None and not pieces[0].positions:
            balance[listing.header] += 1 if first.positions else -1
    return {header for header, count in balance.items() if count > 1}


def _faults_of_listing(
    listing: Listing, pieces: list[Piece], has_source_header: bool, index: LineIndex
) -> Iterator[Fault]:
    if listing.fence and listing.fence.positions:
        # The fence is itself a line of a document that was delivered.
        return
    files = Counter(index.path_at(piece.positions.start) for piece in pieces if piece.positions)
    is_source = listing.is_source or bool(listing.fence and files)
    shown = pieces if is_source else _numbered_source(pieces, bool(files))
    shown = shown or _plain_source(pieces, has_source_header)
    named = [path for path, _ in files.most_common() if _is_named(path, listing)] or listing.paths[-1:]
    if not named and not listing.unknown_path:
        numbered = (piece for piece in shown if piece.is_numbered)
        yield from (Fault(p, index.path_at(p.positions.start), "no path", p.number, p.body) for p in numbered)
        return
    if not named:
        path = listing.unknown_path
        shown = shown or [piece for piece in pieces if piece.positions]
        yield from (Fault(p, path, "wrong path", p.number, None) for p in shown if path and not p.is_blank)
        return
    path = named[0]
    if listing.fence and is_source and all(p.is_blank and p.number is None for p in shown):
        claimed = index.positions_of(path, listing.line or 1, listing.end_line or sys.maxsize)
        if claimed and not listing.is_cut_short:
            yield Fault(None, path, "empty", None, None)
        return
    matched = [piece for piece in shown if piece.positions]
    is_numbered = any(p.is_numbered for p in matched) or bool(_numbered_source(shown, False))
    if listing.is_cut_short:
        # The response may end just after a line's number.
        shown = shown[: max((at + 1 for at, piece in enumerate(shown) if not piece.is_blank), default=0)]
    for piece in shown:
        if kind := _fault_of(piece, path, named, is_numbered, index):
            line = piece.number if is_numbered else piece.claimed_line
            yield Fault(piece, path, kind, line, _real_line(index, path, line))
    own = [piece for piece in matched if index.path_at(piece.positions.start) == path]
    if (
        not is_numbered
        and own
        and listing.paths[-1:] == [path]
        and _range_is_wrong(listing, own, shown, index)
    ):
        real = _real_line(index, path, listing.line)
        yield from (Fault(piece, path, "wrong numbers", listing.line, real) for piece in own)
    # An outline of signatures need not keep their indentation.
    if not (listing.frame and listing.frame.render == "stub"):
        yield from _lost_indentation(path, [piece for piece in own if not piece.is_row], index)


def _is_named(path: str, listing: Listing) -> bool:
    """A server may give only the end of a path."""
    return path in listing.paths or f"/{path}".endswith(f"/{listing.unknown_path}")


def _numbered_source(pieces: list[Piece], has_matches: bool) -> list[Piece]:
    """Lists in prose are numbered too, so `1: ...` is source only beside lines that matched."""
    separators = ("\t", "|", "│", "→", *([":", ""] if has_matches else []))
    numbered = [(at, p) for at, p in enumerate(pieces) if p.number is not None and p.separator in separators]
    streaks = groupby(numbered, key=lambda pair: (pair[1].number or 0) - pair[0])
    groups = [[piece for _, piece in streak] for _, streak in streaks]
    return [piece for group in groups if len(group) >= MIN_NUMBERED_LINES for piece in group]


def _plain_source(pieces: list[Piece], has_source_header: bool) -> list[Piece]:
    """Unfenced source right below a place. It goes on over any lines that replace as many others."""
    below = pieces[1:] if has_source_header else [p for p in pieces if p.claimed_line is not None]
    filled = [piece for piece in below if not piece.is_blank]
    if has_source_header and not any(piece.positions for piece in below):
        paragraph = list(takewhile(lambda piece: not piece.is_blank, below))
        return paragraph if len(paragraph) >= MIN_INVENTED_LINES else []
    if not filled or not filled[0].positions:
        return []
    last = filled[0]
    for count, piece in enumerate(filled):
        if piece.positions and piece.positions.start != filled[0].positions.start + count:
            break
        last = piece if piece.positions else last
    return below[: below.index(last) + 1]


def _fault_of(
    piece: Piece, path: str, named: list[str], is_numbered: bool, index: LineIndex
) -> WrongKind | None:
    if piece.positions:
        if index.path_at(piece.positions.start) not in named:
            return "wrong path"
        is_right = not piece.is_numbered or number_is_right(piece, index.numbers[piece.positions.start])
        return None if is_right else "wrong numbers"
    file, sent = index.text(path), before_cut(piece.body)
    if "\ufffd" in sent or not (sent.isascii() or index.is_unicode(path)):
        # The file is not UTF-8, and the server decodes it in another way, or not at all.
        return None
    if not is_numbered:
        is_part = before_cut(piece.text) in file.squeezed or sent in file.squeezed
        return None if is_part or _NOTE.match(piece.text) else "wrong text"
    if piece.number is None or not piece.separator:
        return None
    lines = [line for line in (piece.number, piece.number + 1) if number_is_right(piece, line)]
    for line in lines:
        start, end = file.starts[line - 1 : line + 1] if 0 < line <= len(file.lines) else (0, 0)
        if piece.is_blank:
            if start == end:
                return None
        # A line may be cut, or joined with the next ones. A blank one may gain a comment.
        elif file.squeezed.find(sent, start, end + len(sent) - 1) >= 0 or (
            (start == end or not sent) and _NOTE.match(piece.body)
        ):
            return None
    return "wrong text"


def _range_is_wrong(listing: Listing, own: list[Piece], shown: list[Piece], index: LineIndex) -> bool:
    """Unnumbered source may have context around the lines claimed, and those may count from 0."""
    if listing.line is None:
        return False
    first, last = index.numbers[own[0].positions[0]], index.numbers[own[-1].positions[-1]]
    start = first - shown.index(own[0])
    if listing.end_line is not None and listing.end_line - listing.line == last - start:
        return listing.line not in (start, start - 1)
    is_all_matched = all(piece.positions or piece.is_blank for piece in shown)
    return is_all_matched and (listing.line > last or (listing.end_line or listing.line + 1) + 1 < start)


def _lost_indentation(path: str, own: list[Piece], index: LineIndex) -> Iterator[Fault]:
    """A server may dedent a whole block, and may start it in the middle of a line."""
    lines = {
        piece: index.numbers[piece.positions.start]
        for previous, piece in pairwise(own)
        if len(piece.positions) == 1 and piece.positions.start == previous.positions.stop
    }
    if len({_indent(piece.body) for piece in lines}) != 1:
        return
    real = {piece: _real_line(index, path, line) or "" for piece, line in lines.items()}
    margin = min(map(_indent, real.values()))
    for piece, text in real.items():
        if _indent(text) > margin and squeezed(text):
            yield Fault(piece, path, "lost indentation", lines[piece], text)


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _real_line(index: LineIndex, path: str, line: int | None) -> str | None:
    lines = index.text(path).lines
    return lines[line - 1] if line and line <= len(lines) else None
