"""Markdown as a report's HTML: links lead to HTML pages, and tables fit the page."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

# A table is classed by the first of these widths that it fits in. The style sheet has a rule for each.
TABLE_WIDTHS = (280, 350, 480, 600, 720, 830, 930, 2000)
_CHAR_PIXELS, _PADDING_PIXELS = 7.5, 20
# A longer cell may wrap anywhere, and takes a whole line of a card.
_LONG_CHARS = 20
# The start of any tag but those that `text.py` writes.
_FOREIGN_TAG = re.compile(
    r'<(?!/?(details|summary|div|span|sub|br|a|code|strong|em)( class="[\w -]+")?( href="#[\w-]+")?>)'
)


def markdown_to_html(markdown: str, allow_html: bool = False) -> str:
    """Without `allow_html`, only benchlib's own few tags are markup."""
    rendered: str = _parser(allow_html).render(markdown)
    return re.sub(r'(<a href="[^":#]+)\.md(?=["#])', r"\1.html", rendered)


@cache
def _parser(allow_html: bool) -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    parser.core.ruler.push("fit_tables", _fit_tables)
    parser.add_render_rule("table_open", _table_open)
    parser.add_render_rule("table_close", lambda *_: "</table></div>\n")
    for kind in () if allow_html else ("html_inline", "html_block"):
        parser.add_render_rule(kind, _own_tags_only)
    return parser


def _own_tags_only(_: object, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    return _FOREIGN_TAG.sub("&lt;", tokens[index].content)


def _table_open(_: object, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    return f'<div class="table needs-{tokens[index].meta["width"]}"><table>\n'


def _fit_tables(state: StateCore) -> None:
    """Where a table is wider than the page, the style sheet shows each row as a card of labelled values."""
    rows: list[list[tuple[Token, str]]] = []
    for index, token in enumerate(state.tokens):
        if token.type == "table_open":
            table, rows = token, []
        elif token.type == "tr_open":
            rows.append([])
        elif token.type in ("th_open", "td_open"):
            rows[-1].append((token, _text(state.tokens[index + 1])))
        elif token.type == "table_close":
            needed = sum(map(_label_column, zip(*rows, strict=True)))
            table.meta["width"] = next((width for width in TABLE_WIDTHS if needed <= width), TABLE_WIDTHS[-1])


def _label_column(column: Sequence[tuple[Token, str]]) -> float:
    """Returns its least width in pixels, roughly. A number stays on one line; other text wraps."""
    (head, title), *cells = column
    is_numeric = head.attrs.get("style") == "text-align:right"
    if is_numeric:
        for cell, _ in column:
            cell.attrs = {"class": "number"}
    pieces = title.split()
    for cell, text in cells:
        first_line = text.partition("\n")[0]
        cell.attrs["data-label"] = title
        if max(len(first_line), len(text) / 3) > _LONG_CHARS:
            cell.attrs["data-long"] = ""
        pieces += text.split()
        pieces += [first_line] if is_numeric or len(first_line) > _LONG_CHARS else []
    return min(max(map(len, pieces), default=0), _LONG_CHARS) * _CHAR_PIXELS + _PADDING_PIXELS


def _text(cell: Token) -> str:
    parts = (part for part in cell.children or [] if part.type != "html_inline" or part.content == "<br>")
    return "".join("\n" if part.type == "html_inline" else part.content for part in parts)
