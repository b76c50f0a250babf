"""Which line of the tree each piece of a response is. Runs of lines settle common ones such as `}`."""

import heapq
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from benchlib.source.line_index import LineIndex, squeezed, within
from benchlib.source.pieces import Piece

# A line that is commoner than this starts a run only in a file named beside it. It keeps the work linear.
MAX_CANDIDATES = 30
# The characters, without whitespace, that unnumbered lines need to count: under their file's name, or not.
MIN_NAMED_CHARS, MIN_UNNAMED_CHARS = 10, 30

_CUT = re.compile(r"…|\.\.\.|[\[(<](?:line)?(?:truncated|omitted)")


class _Run(NamedTuple):
    """Consecutive pieces that are consecutive non-blank lines of one file. The best sorts first."""

    rank: tuple[int, ...]
    first: int
    stop: int
    # The position in the tree of the first piece.
    position: int


def match(pieces: list[Piece], index: LineIndex) -> None:
    """Sets `positions` and `is_numbered` on each piece that delivers lines of the tree."""
    pieces = [piece for piece in pieces if not piece.is_blank]
    runs = [run for found in _find_runs(pieces, index) if (run := _ranked(pieces, index, *found))]
    heapq.heapify(runs)
    tied: set[int] = set()
    while runs:
        best = [heapq.heappop(runs)]
        while runs and runs[0][:3] == best[0][:3]:
            best.append(heapq.heappop(runs))
        taken = range(best[0].first, best[0].stop)
        free = [at for at in taken if not pieces[at].positions and at not in tied]
        if len(free) < len(taken):
            # Better runs took some of it. What is left competes again, as shorter runs.
            for _, group in groupby(enumerate(free), key=lambda pair: pair[1] - pair[0]):
                part = [at for _, at in group]
                for run in best:
                    position = run.position + part[0] - run.first
                    if shorter := _ranked(pieces, index, part[0], part[-1] + 1, position):
                        heapq.heappush(runs, shorter)
        elif len({run.position for run in best}) > 1:
            tied.update(taken)
        else:
            for position, at in enumerate(taken, best[0].position):
                pieces[at].positions = range(position, position + 1)
                pieces[at].is_numbered = pieces[at].keys[index.keys[position]]
    for piece in pieces:
        if not piece.keys and piece.listing.paths and " " in piece.body:
            piece.positions = _joined_lines(piece, index)


def before_cut(text: str) -> str:
    """A line without whitespace, up to any mark that the rest was left out."""
    return _CUT.split(squeezed(text), maxsplit=1)[0]


def number_is_right(piece: Piece, line: int) -> bool:
    """Some servers count from 0. Those that copy `cat -n`, with its tab, do not."""
    return piece.number == line or (piece.number == line - 1 and piece.separator != "\t")


def _find_runs(pieces: list[Piece], index: LineIndex) -> Iterator[tuple[int, int, int]]:
    """From each piece with few candidates, as far both ways as pieces and lines agree."""
    # For each alignment of the pieces with the tree, the end of its latest run.
    reached: dict[int, int] = {}
    for at, piece in enumerate(pieces):
        for position in _candidates(piece, index):
            shift = position - at
            if reached.get(shift, 0) > at:
                continue
            file = index.positions[index.path_at(position)]
            first, stop = at, at + 1
            while first > reached.get(shift, 0) and _continues(pieces, index, file, first - 1, shift):
                first -= 1
            while stop < len(pieces) and _continues(pieces, index, file, stop - 1, shift):
                stop += 1
            reached[shift] = stop
            yield first, stop, first + shift


def _candidates(piece: Piece, index: LineIndex) -> Iterator[int]:
    for key in piece.keys:
        everywhere = index.find(key)
        if len(everywhere) <= MAX_CANDIDATES:
            yield from everywhere
            continue
        for path in piece.listing.paths:
            in_file = within(everywhere, index.positions[path])
            line = piece.claimed_line if piece.number is None else piece.number
            if len(in_file) <= MAX_CANDIDATES:
                yield from in_file
            elif line is not None:
                yield from within(in_file, index.positions_of(path, line, line + 1))


def _continues(pieces: list[Piece], index: LineIndex, file: range, at: int, shift: int) -> bool:
    """Whether the piece at `at` and the next are neighbouring lines of a file, with numbers in step."""
    piece, following, position = pieces[at], pieces[at + 1], at + shift
    if piece.block != following.block or position not in file or position + 1 not in file:
        return False
    numbered = piece.keys.get(index.keys[position]), following.keys.get(index.keys[position + 1])
    if numbered == (True, True):
        step = index.numbers[position + 1] - index.numbers[position]
        is_other_file = following.is_row and following.listing.paths[-1:] != piece.listing.paths[-1:]
        return (following.number or 0) - (piece.number or 0) == step and not is_other_file
    return numbered == (False, False)


def _ranked(pieces: list[Piece], index: LineIndex, first: int, stop: int, position: int) -> _Run | None:
    """None if there is too little evidence. A lone line needs its file's name and its number beside it."""
    piece, path, length = pieces[first], index.path_at(position), stop - first
    listing, line, last_line = piece.listing, index.numbers[position], index.numbers[position + length - 1]
    chars = sum(len(squeezed(each.body)) for each in pieces[first:stop])
    is_named = path in listing.paths or path in pieces[stop - 1].listing.paths
    if piece.keys[index.keys[position]]:
        is_placed, is_exact = number_is_right(piece, line), piece.number == line
    elif listing.line is not None and piece.claimed_line is not None:
        is_inside = listing.line <= last_line and line <= (listing.end_line or listing.line) + 1
        is_exact = line == piece.claimed_line
        is_near = line in (piece.claimed_line + 1, listing.line, listing.line + 1)
        is_placed = is_exact or is_near or (is_inside and chars >= MIN_NAMED_CHARS)
    else:
        is_placed = is_exact = length == len(index.positions[path])
    is_long = length > 1 and chars >= (MIN_NAMED_CHARS if is_named else MIN_UNNAMED_CHARS)
    if not (is_long or (is_named and is_placed)):
        return None
    is_nearest = listing.paths[-1:] == [path]
    # Neighbouring lines such as `end` differ only in their indentation.
    is_verbatim = length == 1 and is_placed and index.text(path).lines[line - 1 : line] == [piece.body]
    weight = 1 + is_named + (is_named and is_placed)
    evidence = (chars * weight, is_placed, is_nearest, is_verbatim, is_exact)
    return _Run(tuple(-part for part in evidence), first, stop, position)


def _joined_lines(piece: Piece, index: LineIndex) -> range:
    """The whole lines in a piece whose line ends became spaces, if it is one stretch of the named file."""
    sent, path = before_cut(piece.body), piece.listing.paths[-1]
    if len(sent) < MIN_NAMED_CHARS:
        return range(0)
    file = index.text(path)
    line = min(piece.number or piece.listing.line or 1, len(file.lines))
    start = file.squeezed.find(sent, file.starts[max(line - 1, 0)])
    if start < 0:
        return range(0)
    first, last = bisect_left(file.starts, start) + 1, bisect_right(file.starts, start + len(sent)) - 1
    positions = index.positions_of(path, first, last)
    return positions if len(positions) > 1 else range(0)
