"""Report text, as markdown and as HTML. A plain `str` is always data, and is shown as typed."""

import hashlib
import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from string import Formatter
from typing import Any, Literal
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

from benchlib.frames.numbers import MISSING, is_missing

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


Tone = Literal["good", "bad", "unsure", "plain"]

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("pass", "better", "ok", "confirmed"), "good"),
    **dict.fromkeys(("fail", "worse", "error", "invalid", "wrong", "dropped", "clipped"), "bad"),
    **dict.fromkeys(("inconclusive", "undecided", "partial", "capped", "incomplete"), "unsure"),
}
# Control characters, lone surrogates, and the marks that reverse the order of text.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufffe\uffff]"
)
# An underscore inside a word means nothing to markdown, so names such as read_file stay searchable.
_MARKUP = re.compile(r"[\\`*\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_])|^[#=]|^[-+](?![\d.])|(?<!\w)#")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_MENTION = re.compile(r"(?<!\w)@(?=\w)")
# Tags that only a page needs lie between these marks, which no value can hold.
_PAGE_START, _PAGE_END = "\x02", "\x03"


@dataclass(frozen=True)
class Rich:
    """Finished markdown. As a cell's value, or in `display`, it shows in JupyterLab and in reports."""

    source: str = ""

    @property
    def markdown(self) -> str:
        return re.sub(f"{_PAGE_START}[^{_PAGE_END}]*{_PAGE_END}", "", self.source)

    @property
    def html(self) -> str:
        unmarked = re.sub(f"[{_PAGE_START}{_PAGE_END}]|(?<=@)\u200b", "", self.source)
        return markdown_to_html(unmarked).strip()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        # The classes keep JupyterLab from reading two dollar amounts as mathematics.
        return {
            "text/html": f'<div class="benchlib tex2jax_ignore mathjax_ignore">{self.html}</div>',
            "text/markdown": self.markdown,
        }

    def __bool__(self) -> bool:
        return bool(self.source)

    def __repr__(self) -> str:
        return self.markdown


def as_text(rich: Rich) -> str:
    """For a terminal: list items and small print are indented, and code is in backticks."""
    text = re.sub("</?code>", "`", re.sub("<pre><code[^>]*>|</code></pre>", "", rich.html))
    text = re.sub("<[^>]*>", "", text.replace("<li>", "  ").replace("<br>", "\n      "))
    return html.unescape("\n".join(line for line in text.split("\n") if line.strip()))


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def escape_html(text: str) -> str:
    return html.escape(printable(text))


def escape_markdown(text: str) -> str:
    """Escapes text as one line for GitHub's markdown, so that it is not markup and @-mentions nobody."""
    escaped = _MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split())))
    return _MENTION.sub("@\u200b", _LIST_NUMBER.sub(r"\1\\\2", escaped))


def plain(value: object) -> Rich:
    """Any value as escaped text. A `Rich` is returned unchanged."""
    if isinstance(value, Rich):
        return value
    return Rich(escape_markdown(MISSING if is_missing(value) else str(value)))


def say(template: str, /, **values: object) -> Rich:
    """Your own markdown, with values that stay text: `say("**{arm}** read {n:,} files.", arm=arm, n=n)`.

    Never build the template from data with an f-string.
    """
    source = ""
    for literal, name, spec, _ in Formatter().parse(template):
        source += literal
        if name is not None:
            value = Formatter().get_field(name, (), values)[0]
            source += plain(format(value, spec) if spec and not is_missing(value) else value).source
    return Rich(source)


# For a part of a sentence or a table's cell.
phrase = say


def code(text: object) -> Rich:
    """A path, a name or a query, in a sentence or a table's cell."""
    if is_missing(text) or not str(text).strip():
        return plain(None)
    line = printable(" ".join(str(text).splitlines()))
    ticks = "`" * (_longest_ticks(line) + 1)
    padding = " " if "`" in line else ""
    return Rich(f"{ticks}{padding}{line}{padding}{ticks}")


def code_block(text: str, language: str = "") -> Rich:
    """Text of several lines, exactly as it is: a command, source, a model's answer."""
    body = printable(text).rstrip("\n")
    fence = "`" * max(3, _longest_ticks(body) + 1)
    name = re.sub(r"[^\w+-]", "", language)
    return Rich(f"{fence}{name}\n{body}\n{fence}")


def link(text: object, page: str) -> Rich:
    """A link to another page of the report, such as `go.md`; in HTML it leads to `go.html`."""
    return Rich(f"[{plain(text).source}]({quote(page, safe='/#')})")


def commit_link(repository: str, commit: str) -> Rich:
    """Just the commit's id, unless the repository is on the web."""
    if not repository.startswith("https://"):
        return code(commit)
    address = f"{repository.rstrip('/').removesuffix('.git')}/commit/{commit}"
    return Rich(f"[{code(commit).source}]({quote(address, safe='/:')})")


def trial_anchor(trial: str) -> str:
    return "trial-" + hashlib.sha256(trial.encode(errors="replace")).hexdigest()[:12]


def trial_link(trial: str, text: object = None) -> Rich:
    """Opens the trial's timeline in an HTML report; elsewhere it is just the text."""
    label = code(trial) if text is None else plain(text)
    return _on_page(f'<a class="trial" href="#{trial_anchor(trial)}">', label, "</a>")


def tone_of(word: str) -> Tone:
    return _TONES.get(word.lower(), "plain")


def badge(word: str | None, tone: Tone | None = None) -> Rich:
    """A verdict or a status, in colour. Common words such as `pass` and `worse` need no `tone`."""
    if word is None:
        return plain(None)
    label, tone = plain(word), tone or tone_of(word)
    label = say("**{label}**", label=label) if tone == "bad" else label
    return _on_page(f'<span class="badge {tone}">', label, "</span>")


def join(parts: Iterable[object], separator: str = ", ", last: str | None = None) -> Rich:
    """Parts on one line: `join(names, last=" and ")`."""
    items = [plain(part) for part in parts]
    if last and len(items) > 1:
        return join([join(items[:-1], separator), items[-1]], last)
    return Rich(separator.join(item.source for item in items))


def two_lines(first: object, second: object | None) -> Rich:
    """A table's cell, or a list's item, with a line of small print under it."""
    return plain(first) if second is None else say("{top}<br><sub>{under}</sub>", top=first, under=second)


def bullets(items: Iterable[object]) -> Rich:
    return Rich("\n".join(f"- {plain(item).source}" for item in items))


def stack(*blocks: Rich | None) -> Rich:
    """Blocks one under another. Empty blocks and None are skipped."""
    return Rich("\n\n".join(block.source for block in blocks if block))


def note(template: str, /, **values: object) -> Rich:
    """Like `say`, in small print: a caption or a caveat."""
    return _on_page('<div class="note">\n\n', say(template, **values), "\n\n</div>")


def callout(*blocks: Rich | None, tone: Tone = "plain") -> Rich:
    """The report's answer, set apart."""
    quoted = "\n".join(f"> {line}".rstrip() for line in stack(*blocks).source.split("\n"))
    return _on_page(f'<div class="callout {tone}">\n\n', Rich(quoted), "\n\n</div>")


def details(summary: object, *blocks: Rich | None) -> Rich:
    """Folded away until the reader opens it."""
    # Markdown is not read within a summary.
    body, title = stack(*blocks), " ".join(re.sub("</?p>", "", plain(summary).html).split())
    return Rich(f"<details><summary>{title}</summary>\n\n{body.source}\n\n</details>") if body else body


def _on_page(opening: str, body: Rich, closing: str) -> Rich:
    """`body` within tags that the markdown file does without."""
    return Rich(f"{_PAGE_START}{opening}{_PAGE_END}{body.source}{_PAGE_START}{closing}{_PAGE_END}")


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
