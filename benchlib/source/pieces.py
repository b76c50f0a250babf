"""The pieces of a response, and which lines of the tree each may be once its number, path or tag is gone."""

import html
import re
from dataclasses import dataclass, field, replace
from itertools import pairwise

from benchlib.source.json_text import Text
from benchlib.source.line_index import LineIndex, PathMention, squeezed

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
        if self._index.has(hash(bare)):
            piece.keys[hash(bare)] = False
        elif with_margin := self._with_margin(piece):
            return with_margin
        elif (tag := _TAG.match(line.lstrip())) and tag[1] in self._tags and not listing.is_source:
            line = rest if (rest := line.lstrip()[tag.end() :]).strip() else line
        if found := _NUMBER.match(line):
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
        if _NUMBER.match(piece.text) or not (margin := _MARGIN.match(piece.text)):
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
        forms = [body.lstrip("\ufeff"), body.removesuffix("]]>"), html.unescape(body)]
        forms += [body[: comment.start()] for comment in _ADDED_COMMENT.finditer(body[:1000])][:-5:-1]
        if key := next(filter(self._index.has, map(hash, map(squeezed, dict.fromkeys(forms)))), None):
            piece.keys.setdefault(key, number is not None)
