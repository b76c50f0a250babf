"""A response in any layout, split into pieces that may be source, with the places that it claims."""

import re
from dataclasses import replace
from itertools import accumulate, count, pairwise

from benchlib.matching.align import GREP_NUMBER, Frame, Listing, Piece, PieceReader
from benchlib.matching.claims import (
    END_ALONE,
    LINES_AFTER_PATH,
    LINES_ALONE,
    holds_source,
    json_claims,
    line_range,
    looks_like_path,
    whole_path,
)
from benchlib.matching.columns import Columns
from benchlib.matching.envelope import TRUNCATION, end_of_code, fence_header, render_hint
from benchlib.matching.json_text import Document, Text, decoded, read_json
from benchlib.matching.line_index import LineIndex, PathMention, squeezed
from benchlib.matching.readings import NamedPlace

MAX_JSON_DEPTH = 3
# How many of the files named just before some source it may belong to.
MAX_CLAIMED_PATHS = 8

_ANY_PATH = re.compile(r"(?<![\w./-])[\w./-]{1,200}\.\w+")
_WORDS = re.compile(r"[\w./ -]+")
_FENCE = re.compile(r"\s{0,12}(`{3,}+|~{3,}+)[^`]*+$")
_JSON_START = re.compile(r'\A\s*+(?!\[\d+\])[\[{]|\[?\{\s*+"|\["')
_JSON_STRING = re.compile(r'\s*+"((?>(?:[^"\\\n]++|\\.)*))"\s*+')


def _line_starts(lines: list[str]) -> list[int]:
    """The offset of each line, and of the one that would follow the last."""
    return [0, *accumulate(len(line) + 1 for line in lines)]


class Layout:
    """The `pieces` of a response, the `places` that it names and the listings of its `fences`."""

    def __init__(self, text: str, index: LineIndex, root: str | None, asked_about: list[str]) -> None:
        self.pieces: list[Piece] = []
        # Each with the piece that names it, since a name inside delivered source is no place.
        self.places: list[tuple[NamedPlace, Piece | None]] = []
        self.fences: list[Listing] = []
        self._index, self._root, self._blocks = index, root, count()
        self._listing = Listing(asked_about[-MAX_CLAIMED_PATHS:])
        # The files named since the last source.
        self._named: list[str] = []
        self._reader = PieceReader(index, root, self.pieces)
        self._columns = Columns(index, root)
        response = Text(text, lambda offset: offset)
        if quoted := _JSON_STRING.fullmatch(text):
            response = decoded(response, *quoted.span(1))
        self._read_text(response, 0, next(self._blocks))

    def _read_text(self, text: Text, depth: int, block: int) -> None:
        # Not splitlines(): form feeds and U+2028 occur inside lines of source.
        lines = text.text.split("\n")
        starts = _line_starts(lines)
        self._reader.learn_tags(text)
        at = json_tried = fence_end = 0
        while at < len(lines):
            start, end = starts[at], starts[at + 1] - 1
            if at >= fence_end and _FENCE.match(lines[at]):
                at, fence_end = self._read_fence(text, lines, starts, at, block)
                continue
            opener = _JSON_START.search(lines[at]) if start >= json_tried and depth < MAX_JSON_DEPTH else None
            if opener and not self._reader.has_source(text, start, end, self._listing):
                document = read_json(text, start + opener.start())
                json_tried = document.end
                if self._is_layout(text, start, lines[at], document):
                    self._read_line(text, start, start + opener.start(), block)
                    self._read_json(document, depth + 1)
                    while starts[at + 1] <= document.end:
                        at += 1
                    start, end, block = document.end, starts[at + 1] - 1, next(self._blocks)
            self._read_line(text, start, end, block)
            at += 1

    def _is_layout(self, text: Text, start: int, first_line: str, document: Document) -> bool:
        """Whether JSON is the response's own, and not a file of the tree that it delivers."""
        lines = [line for line in map(squeezed, text.text[start : document.end].split("\n")) if line]
        known = sum(self._index.has(hash(line)) for line in (lines if lines[1:] else [squeezed(first_line)]))
        is_cut = len(document.values) > 1 or document.end == len(text.text)
        is_json = bool(document.values) and (document.is_closed or is_cut)
        return is_json and known < 0.9 * len(lines)

    def _read_fence(
        self, text: Text, lines: list[str], starts: list[int], opening: int, block: int
    ) -> tuple[int, int]:
        """Returns the line to go on from, and the first line that may open another fence."""
        self._read_line(text, starts[opening], starts[opening + 1] - 1, block)
        listing = replace(
            self._listing,
            is_source=self._listing.line is not None,
            fence=self.pieces[-1],
            length=0,
            header=None,
        )
        header = fence_header(lines, opening)
        if header and (named := whole_path(header.path, self._index, self._root)):
            listing = replace(listing, paths=[named], is_source=True)
        elif header and looks_like_path(header.path, self._index) and ("/" in header.path or not self._named):
            listing = Listing(unknown_path=header.path, is_source=True, fence=listing.fence)
        elif not self._named or self._names_its_own_files(text, starts[opening + 1 : opening + 3]):
            # Nothing says that it holds source, so its lines are read like any others.
            return opening + 1, self._fence_end(lines, opening, [])[0] + 1
        end, closed = self._fence_end(lines, opening, listing.paths)
        listing.is_cut_short = not closed
        if header:
            after = end + closed + (closed and end + 1 < len(lines) and not lines[end + 1].strip())
            code = "\n".join(lines[opening + 1 : end])
            listing.frame = Frame(
                text.raw(min(starts[after], len(text.text))) - text.raw(starts[header.at]),
                len(code if closed else code.rstrip("\n")),
                render_hint(header.suffix),
            )
        self.fences.append(listing)
        for at in range(opening + 1, end):
            self._add(self._reader.piece(text, starts[at], starts[at + 1] - 1, block, listing))
        self._listing, self._named = Listing(listing.paths), []
        return end, end + 1

    def _names_its_own_files(self, text: Text, starts: list[int]) -> bool:
        """Whether a fence begins with a path or with JSON, and so is not the file that was named above it."""
        if len(starts) < 2 or self._reader.piece(text, starts[0], starts[1] - 1, 0, self._listing).keys:
            return False
        line = text.text[starts[0] : starts[1]]
        return line.lstrip().startswith(('{"', "[{")) or any(self._index.mentions(line, self._root))

    def _fence_end(self, lines: list[str], opening: int, paths: list[str]) -> tuple[int, bool]:
        mark = _FENCE.findall(lines[opening])[0]
        if lines[opening].startswith("`") and any(mark in self._index.text(p).squeezed for p in paths[-1:]):
            # The file has fences of its own, so the first one may not be the end.
            return end_of_code(lines, opening)
        for at in range(opening + 1, len(lines)):
            if lines[at].startswith(TRUNCATION) or lines[at].strip() == mark:
                return at, lines[at].strip() == mark
        return len(lines), False

    def _read_line(self, text: Text, start: int, end: int, block: int) -> None:
        """A line outside any fence: source, a header, or prose."""
        for first, last in self._reader.between_tags(text, start, end, self._listing):
            piece = self._reader.piece(text, first, last, block, self._listing)
            if not piece.is_blank:
                self._read_claims(piece)
            self._add(piece)

    def _read_claims(self, piece: Piece) -> None:
        """Notes the places that a line names, and takes the last of them for the source that follows."""
        is_next_line = self._reader.is_next_number(piece.number)
        is_in_named_file = any(
            self._index.has(key, path) for key in piece.keys for path in piece.listing.paths
        )
        is_source = is_in_named_file or (piece.keys and piece.number)
        mentions = [] if is_source else list(self._index.mentions(piece.text, self._root))
        if mentions and (piece.keys or is_next_line):
            # Source names files too. A header is little more than the path.
            lead = piece.body[: mentions[0].start - len(piece.text) + len(piece.body)]
            is_header = not piece.keys or len(piece.text.strip()) <= mentions[0].end - mentions[0].start + 12
            mentions = mentions if is_header and not re.search(r"\w[ (=]", lead) else []
        if mentions and self._read_grep_row(piece, mentions[0]):
            return
        if not piece.keys and not is_next_line and (row := self._columns.read_line(piece.text, piece.end)):
            self.places.append((row, piece))
            self._named = [row.path]
            piece.listing = self._listing = Listing(self._named, None, row.line, row.end_line)
            return
        if not mentions:
            if not piece.keys and not is_next_line:
                self._read_unknown_path(piece)
                self._read_lines_alone(piece)
            elif piece.number or len(piece.text) > 8:
                self._named = []
            return
        for mention in mentions:
            found = LINES_AFTER_PATH.match(piece.text, mention.end)
            place = NamedPlace(mention.path, *line_range(found), piece.end)
            self.places.append((place, piece))
            self._named = [*self._named, mention.path][-MAX_CLAIMED_PATHS:]
        if mentions[0].path not in self._named:
            # A header may go on to list many files that use its own.
            self._named[0] = mentions[0].path
        header = _WORDS.sub("", piece.text)
        piece.listing = self._listing = Listing(self._named, None, place.line, place.end_line, header=header)

    def _read_grep_row(self, piece: Piece, mention: PathMention) -> bool:
        """Rows for consecutive lines of a file are one listing, so that a wrong one among them is seen."""
        is_source = self._reader.take_grep_row(piece, mention)
        row = GREP_NUMBER.match(piece.text, mention.end)
        follows = row and self._reader.is_next_number(int(row[1])) and not piece.body[:1].isdigit()
        if not (follows and self._listing.paths[-1:] == [mention.path]):
            if not is_source:
                return False
            self._listing = Listing([mention.path])
        piece.listing, piece.is_row = self._listing, True
        self.places.append((NamedPlace(mention.path, piece.number, None, piece.end), None))
        return True

    def _read_unknown_path(self, piece: Piece) -> None:
        """A header that gives lines of a file which the tree does not have."""
        for path in () if self._named else _ANY_PATH.finditer(piece.text):
            if LINES_AFTER_PATH.match(piece.text, path.end()) and looks_like_path(path[0], self._index):
                piece.listing = self._listing = Listing(self._listing.paths, path[0])

    def _read_lines_alone(self, piece: Piece) -> None:
        """`lines: 10-20` below a path, or a row of a table that is grouped by file."""
        listing = self._listing
        if not listing.paths:
            return
        if found := LINES_ALONE.search(piece.text):
            line, end_line = line_range(found)
            self.places.append((NamedPlace(listing.paths[-1], line, end_line, piece.end), piece))
            piece.listing = self._listing = Listing(listing.paths, None, line, end_line)
        elif (found := END_ALONE.match(piece.text)) and listing.line and self.places:
            listing.end_line = self.places[-1][0].end_line = int(found[1])

    def _read_json(self, document: Document, depth: int) -> None:
        outer, claims = self._listing, json_claims(document, self._index, self._root)
        for container, claim in claims.items():
            cells = [value.text.text for value in container.values]
            end = container.values[-1].text.raw(len(cells[-1])) if cells else 0
            if cells and claim.paths and claim.line is not None:
                self.places.append((NamedPlace(claim.paths[-1], claim.line, claim.end_line, end), None))
            elif container.is_array and (row := self._columns.read_cells(cells, end)):
                self.places.append((row, None))
        block, previous = 0, None
        for value in document.values:
            if not value.is_string:
                continue
            if not (value.container.is_array and value.container is previous):
                block = next(self._blocks)
                claim = claims[value.container]
                is_source = holds_source(value) and bool(claim.paths or claim.unknown_path)
                self._listing = replace(claim, paths=claim.paths or outer.paths, is_source=is_source)
                self._named = []
            previous = value.container
            if self._listing.is_source and not _FENCE.match(value.text.text.partition("\n")[0]):
                for start, after in pairwise(_line_starts(value.text.text.split("\n"))):
                    self._add(self._reader.piece(value.text, start, after - 1, block, self._listing))
            else:
                self._listing.is_source = False
                self._read_text(value.text, depth, block)
        self._listing, self._named = Listing(outer.paths), []

    def _add(self, piece: Piece) -> None:
        listing = piece.listing
        if listing.line is not None and (not self.places or self.places[-1][1] is not piece):
            piece.claimed_line, listing.length = listing.line + listing.length, listing.length + 1
        self.pieces.append(piece)
