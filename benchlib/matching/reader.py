"""Reading a response against the tree: the lines that it delivered, the places it named, and wrong source."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import groupby

from msgspec.structs import replace

from benchlib.matching.align import Frame, Listing, Piece, match
from benchlib.matching.layout import Layout
from benchlib.matching.line_index import LineIndex
from benchlib.matching.readings import Delivery, NamedPlace, Reading, Span, WrongSource
from benchlib.matching.wrong_source import Fault, faults_in
from benchlib.system.environment import scrub

MAX_RESPONSE_CHARS, MAX_RESPONSE_LINES = 4_000_000, 200_000
# Absolute paths would otherwise cost a server more of a budget on one machine than on another.
ROOT_CHARS = 20
MAX_EXAMPLE_CHARS = 200


def read_response(
    text: str, index: LineIndex, root: str | None = None, arguments: Mapping[str, object] | None = None
) -> Reading:
    """`root` is where the server had the tree. It need not repeat a path in the call's `arguments`."""
    asked = [found.path for value in (arguments or {}).values() for found in index.mentions(str(value), root)]
    return _read(text, index, root, tuple(asked))


# Replay reads a response to choose its follow-up reads, and again to store the trial.
@lru_cache(maxsize=1)
def _read(text: str, index: LineIndex, root: str | None, asked: tuple[str, ...]) -> Reading:
    counted = _budget_offsets(text, root)
    lines = text.count("\n") + text.count("\\n")
    for size, unit, limit in (
        (len(text), "characters", MAX_RESPONSE_CHARS),
        (lines, "lines", MAX_RESPONSE_LINES),
    ):
        if size > limit:
            why = f"it has {size:,} {unit}, and benchlib reads at most {limit:,}"
            return Reading(counted(len(text)), refused=why)
    layout = Layout(text.encode(errors="replace").decode(), index, root, list(asked))
    match(layout.pieces, index)
    listings: dict[Listing, list[Piece]] = defaultdict(list, {fence: [] for fence in layout.fences})
    for piece in layout.pieces:
        listings[piece.listing].append(piece)
    # A server may name a file in a way of its own, such as by its last part alone.
    is_named = cache(lambda path: path.rpartition("/")[2] in text)
    faults = [f for f in faults_in(listings, index) if not (f.kind == "no path" and is_named(f.path))]
    return Reading(
        chars=counted(len(text)),
        spans=_spans(layout.pieces, index, counted),
        places=[replace(place, arrival=counted(place.arrival)) for place in _places(layout, asked)],
        wrong=_wrong_source(faults),
        sections=_sections(listings, {fault.piece for fault in faults}, index),
        from_zero=_counts_from_zero(layout.pieces, index),
        starts_early=_starts_early(listings, index),
    )


def as_budgeted(text: str, root: str | None) -> str:
    """A response as budgets count it, with the root at its fixed length. Arrivals are offsets in this."""
    return text.replace(root, "/" * ROOT_CHARS) if root and root != "/" else text


def _budget_offsets(text: str, root: str | None) -> Callable[[int], int]:
    """From an offset in the text to the characters so far, with the root at its fixed length."""
    ends = [found.end() for found in re.finditer(re.escape(root), text)] if root and root != "/" else []
    return lambda offset: offset - bisect_right(ends, offset) * (len(root or "") - ROOT_CHARS)


def _spans(pieces: list[Piece], index: LineIndex, counted: Callable[[int], int]) -> list[Span]:
    spans: list[Span] = []
    previous, blanks = -2, []
    for piece in pieces:
        if piece.is_blank:
            blanks.append(counted(piece.end))
        for position in piece.positions:
            path, line = index.path_at(position), index.numbers[position]
            # Joined lines end one after another, so that only a line that was not sent shares its arrival.
            arrival = counted(piece.end) - (piece.positions[-1] - position)
            if position == previous + 1 and spans[-1].path == path:
                between = line - spans[-1].last - 1
                spans[-1].arrivals += [*(blanks if len(blanks) == between else [arrival] * between), arrival]
                spans[-1].last = line
            else:
                spans.append(Span(path, line, line, [arrival]))
            previous, blanks = position, []
    return spans


def _counts_from_zero(pieces: list[Piece], index: LineIndex) -> bool:
    matched = [piece for piece in pieces if piece.positions]
    low = sum(
        (piece.number if piece.is_numbered else piece.claimed_line)
        == index.numbers[piece.positions.start] - 1
        for piece in matched
    )
    return 2 * low > len(matched)


def _starts_early(listings: dict[Listing, list[Piece]], index: LineIndex) -> bool:
    firsts = (next((piece for piece in pieces if piece.positions), None) for pieces in listings.values())
    early = [
        not piece.is_numbered and index.numbers[piece.positions.start] < (piece.listing.line or 0)
        for piece in firsts
        if piece
    ]
    return 2 * sum(early) > len(early)


def _places(layout: Layout, asked: tuple[str, ...]) -> Iterator[NamedPlace]:
    """Each once. A file is listed bare only if it never has a line, and the call did not name it."""
    places = [place for place, piece in layout.places if piece is None or not piece.positions or piece.number]
    placed = {place.path for place in places if place.line is not None}
    seen = set()
    for place in sorted(places, key=lambda place: place.arrival):
        key = (place.path, place.line, place.end_line)
        if key not in seen and (place.line is not None or not (place.path in placed or place.path in asked)):
            seen.add(key)
            yield place


def _wrong_source(faults: list[Fault]) -> list[WrongSource]:
    """One for each file and kind. A line that is wrong in two ways counts once."""
    grouped: dict[tuple[str, str], WrongSource] = {}
    seen: set[Piece | None] = set()
    for piece, path, kind, line, real in faults:
        # A transcript has stars in place of secrets, and an example must not bring one back.
        if (piece is None or piece not in seen) and scrub(real or "") == (real or ""):
            seen.add(piece)
            sent = (piece.body if piece else "")[:MAX_EXAMPLE_CHARS]
            example = WrongSource(path, kind, 0, line, sent, real and real[:MAX_EXAMPLE_CHARS])
            grouped.setdefault((path, kind), example).lines += 1
    return list(grouped.values())


def _sections(
    listings: dict[Listing, list[Piece]], wrong: set[Piece | None], index: LineIndex
) -> list[Delivery]:
    """One for each header with its fence, and one for each file's lines elsewhere."""
    sections = []
    elsewhere: dict[str, list[Piece]] = defaultdict(list)
    for listing, pieces in listings.items():
        by_file = _by_file(pieces, index)
        if listing.frame and by_file:
            path = Counter({path: len(own) for path, own in by_file.items()}).most_common(1)[0][0]
            own = by_file.pop(path)
            others = [piece for rest in by_file.values() for piece in rest]
            others += [piece for piece in pieces if piece in wrong and not piece.positions]
            frame = Frame(
                listing.frame.chars - sum(piece.end - piece.start + 1 for piece in others),
                listing.frame.code_chars - sum(len(piece.text) + 1 for piece in others),
                listing.frame.render,
            )
            sections.append((own[0].start, _section(path, own, frame, index)))
        for path, own in by_file.items():
            elsewhere[path] += own
    for path, own in elsewhere.items():
        chars = sum(piece.end - piece.start + 1 for piece in own) - 1
        frame = Frame(chars, sum(len(piece.text) + 1 for piece in own) - 1, None)
        sections.append((own[0].start, _section(path, own, frame, index)))
    return [section for _, section in sorted(sections, key=lambda pair: pair[0])]


def _by_file(pieces: list[Piece], index: LineIndex) -> dict[str, list[Piece]]:
    """The matched pieces, with the blank lines between them and the numbered blank lines beside them."""
    by_file: dict[str, list[Piece]] = defaultdict(list)
    for _, group in groupby(pieces, key=lambda piece: bool(piece.positions or piece.is_blank)):
        stretch = list(group)
        matched = [at for at, piece in enumerate(stretch) if piece.positions]
        if not matched:
            continue
        path = index.path_at(stretch[matched[0]].positions.start)
        for at, piece in enumerate(stretch):
            path = index.path_at(piece.positions.start) if piece.positions else path
            is_between = matched[0] <= at <= matched[-1] and not stretch[matched[0]].is_numbered
            if piece.positions or piece.number is not None or is_between:
                by_file[path].append(piece)
    return by_file


def _section(path: str, pieces: list[Piece], frame: Frame, index: LineIndex) -> Delivery:
    # By position, so that a line sent twice counts once. Joined lines bring the blank ones between them.
    lengths = {
        piece.positions: index.numbers[piece.positions[-1]] - index.numbers[piece.positions[0]] + 1
        for piece in pieces
        if piece.positions
    }
    lines = sum(lengths.values()) + len({piece.number or piece for piece in pieces if piece.is_blank})
    is_whole = len({at for piece in pieces for at in piece.positions}) == len(index.positions[path])
    return Delivery(
        path, frame.chars, frame.code_chars, lines, "whole" if is_whole else frame.render or "clusters"
    )
