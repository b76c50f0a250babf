"""Which line of the tree each piece of a response is. Runs of lines settle common ones."""

import heapq
import html
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import NamedTuple

from benchlib.matching.json_text import Text
from benchlib.matching.line_index import LineIndex, PathMention, squeezed, within

_NUMBER = re.compile(r"[ .>*]{0,12}L?(\d{1,9})(\t| {0,3}[|│→]|[:-]| |$)")
# Lists, quotations and tags begin like this too, so it counts only before a line of the tree.
_MARGIN = re.compile(r'\s{0,12}(?:[>|│](?: |$)|(?:[Ll]ine |[\[(]|<\w+ \w+=")?(\d{1,9})"?[\]).:>]:?)')
GREP_NUMBER = re.compile(r"[:\t-](\d{1,9})(?:[:\t-]| {0,3}[|│]| (?=\s*+\S))")
_ADDED_COMMENT = re.compile(r"\s(?://|#|--|/\*|<!--|;|%|←|<-)")
_CLOSING_TAG = re.compile(r"</([\w-]{1,40})>")
_TAG = re.compile(r"</?([\w-]{1,40})(?:\s[^<>]{0,500})?>(?:<!\[CDATA\[)?")


@dataclass(frozen=True)
class Frame:
    """A file's header and the fence below it, whose whole size counts as the file's."""

    chars: int
    code_chars: int
    render: str | None


@dataclass(eq=False)
class Listing:
    """A stretch of a response, and where it is said to come from."""

    # The files named just before it or beside it, the nearest last.
    paths: list[str] = field(default_factory=list)
    # A path that it is given and that is not in the tree.
    unknown_path: str | None = None
    line: int | None = None
    end_line: int | None = None
    # Whether all of it is presented as that file's source.
    is_source: bool = False
    # The piece that opens its fence, if it is a fence that directly follows the naming of a file.
    fence: "Piece | None" = None
    is_cut_short: bool = False
    # How many lines of it have been read.
    length: int = 0
    frame: Frame | None = None
    # If its first piece names its file: that line's punctuation, which tells one kind of header from another.
    header: str | None = None


@dataclass(eq=False, slots=True)
class Piece:
    """One line of a response, or of a string inside it."""

    text: str
    # Offsets in the response.
    start: int
    end: int
    # Source runs on only within one block: the response's own text, or one JSON string or list of strings.
    block: int
    listing: Listing
    # Without any line number, path or tag in front.
    body: str
    number: int | None = None
    separator: str = ""
    # The hashes of the lines of the tree that it may be, each with whether it then has a number.
    keys: dict[int, bool] = field(default_factory=dict)
    is_blank: bool = False
    # Whether it has its own path in front, as grep writes it.
    is_row: bool = False
    # Its line, counted on from the listing's first.
    claimed_line: int | None = None
    # Set by matching: the positions of the lines that it delivers, and whether `number` is a line number.
    positions: range = range(0)
    is_numbered: bool = False


class PieceReader:
    """Makes the pieces of one response. `kept` is its pieces so far, since a number may follow the last."""

    def __init__(self, index: LineIndex, root: str | None, kept: list[Piece]) -> None:
        self._index, self._root, self._kept = index, root, kept
        self._tags: set[str] = set()

    def learn_tags(self, text: Text) -> None:
        self._tags.update(_CLOSING_TAG.findall(text.text))

    def piece(self, text: Text, start: int, end: int, block: int, listing: Listing) -> Piece:
        line = text.text[start:end]
        piece = Piece(line, text.raw(start), text.raw(end), block, listing, line)
        if not (bare := squeezed(line).lstrip("\ufeff")):
            piece.is_blank = True
            return piece
        found = _NUMBER.match(line)
        if self._index.has(hash(bare)):
            piece.keys[hash(bare)] = False
        elif not found and (with_margin := self._with_margin(piece)):
            return with_margin
        elif not listing.is_source and (tag := _TAG.match(line.lstrip())) and tag[1] in self._tags:
            line = rest if (rest := line.lstrip()[tag.end() :]).strip() else line
            found = _NUMBER.match(line)
        if found:
            self._take_body(piece, line[found.end() :], int(found[1]), found[2].strip(" "))
        if not piece.keys and (not found or self._index.has(hash(squeezed(html.unescape(line))))):
            self._take_body(piece, line, None, "")
        return piece

    def between_tags(self, text: Text, start: int, end: int, listing: Listing) -> list[tuple[int, int]]:
        """A line that is not in the tree, cut before each XML tag."""
        tags = _TAG.finditer(text.text, start + 1, end) if self._tags else ()
        cuts = [tag.start() for tag in tags if tag[1] in self._tags]
        if cuts and self._is_source(text, start, end, listing, exactly=True):
            cuts = []
        return list(pairwise([start, *cuts, end]))

    def has_source(self, text: Text, start: int, end: int, listing: Listing) -> bool:
        """Whether a line with a bracket in it is source. One with little else may open any JSON."""
        parts = self.between_tags(text, start, end, listing)
        if text.text[start:end].lstrip().startswith(("[", "{")):
            # Tags inside a JSON string are not the response's own.
            parts = parts[:1]
        is_source = any(
            last - first > 12 and self._is_source(text, first, last, listing) for first, last in parts
        )
        return is_source or bool(_NUMBER.match(text.text, start, end))

    def take_grep_row(self, piece: Piece, mention: PathMention | None) -> bool:
        """Whether the piece is `path:12:source`."""
        if row := mention and GREP_NUMBER.match(piece.text, mention.end):
            self._take_body(piece, piece.text[row.end() :], int(row[1]), ":")
        return bool(row and (piece.keys or piece.is_blank))

    def is_next_number(self, number: int | None) -> bool:
        """Whether a line number comes right after that of the last piece."""
        return number is not None and bool(self._kept) and self._kept[-1].number == number - 1

    def _is_source(self, text: Text, start: int, end: int, listing: Listing, exactly: bool = False) -> bool:
        """Unless `exactly`, the line may have a comment added."""
        piece = self.piece(text, start, end, 0, listing)
        if not piece.keys:
            self.take_grep_row(piece, next(self._index.mentions(piece.text, self._root), None))
        is_exact = any(hash(squeezed(form)) in piece.keys for form in (piece.text, piece.body))
        return is_exact if exactly else bool(piece.keys)

    def _with_margin(self, piece: Piece) -> Piece | None:
        """The piece as a line of the tree behind a margin such as `[12]`, `12.` or `>`, if it is one."""
        if not (margin := _MARGIN.match(piece.text)):
            return None
        taken, number = replace(piece, keys={}), int(margin[1]) if margin[1] else None
        self._take_body(taken, piece.text[margin.end() :], number, "")
        is_next = number is None or self.is_next_number(number)
        return taken if taken.keys or (taken.is_blank and is_next) else None

    def _take_body(self, piece: Piece, body: str, number: int | None, separator: str) -> None:
        """Finds which lines of the tree a piece may be, once what stands before its source is gone."""
        piece.body, piece.number, piece.separator = body, number, separator
        if not body.strip():
            piece.is_blank = self.is_next_number(number) or separator == "\t" or not piece.keys
            return
        piece.is_blank = False
        for form in _forms_of(body):
            if self._index.has(key := hash(squeezed(form))):
                piece.keys.setdefault(key, number is not None)
                return


def _forms_of(body: str) -> Iterator[str]:
    """What a line may have been before a server wrapped it, escaped it or added a comment."""
    yield body.lstrip("\ufeff")
    yield body.removesuffix("]]>")
    yield html.unescape(body)
    yield from [body[: comment.start()] for comment in _ADDED_COMMENT.finditer(body[:1000])][:-5:-1]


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
    certain_to = 0
    for at, piece in enumerate(pieces):
        for position in _candidates(piece, index) if at >= certain_to else ():
            shift = position - at
            if reached.get(shift, 0) > at:
                continue
            path = index.path_at(position)
            file = index.positions[path]
            first, stop = at, at + 1
            while first > reached.get(shift, 0) and _continues(pieces, index, file, first - 1, shift):
                first -= 1
            while stop < len(pieces) and _continues(pieces, index, file, stop - 1, shift):
                stop += 1
            reached[shift] = stop
            is_exact = piece.keys[index.keys[position]] and piece.number == index.numbers[position]
            if is_exact and piece.listing.paths[-1:] == [path] and pieces[stop - 1].listing is piece.listing:
                # No run that lies inside these lines could rank higher.
                certain_to = stop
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
