"""Report text, in HTML and markdown at once. A plain `str` is always data, and is shown as typed."""

import hashlib
import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from string import Formatter
from typing import Literal
from urllib.parse import quote

from markdown_it import MarkdownIt

from benchlib.reporting.numbers import MISSING, is_missing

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
_MARKUP = re.compile(r"[\\`*\[\]<>&|~$]|(?<![^\W_])_|_(?![^\W_])|^[#=]|^[-+](?![\d.])|(?<!\w)#")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_MENTION = re.compile(r"(?<!\w)@(?=\w)")


@dataclass(frozen=True)
class Rich:
    """Finished markup. As a cell's value, or in `display`, it shows in JupyterLab and in reports."""

    markdown: str
    html: str

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        # The classes keep JupyterLab from reading two dollar amounts as mathematics.
        return {
            "text/html": f'<div class="benchlib tex2jax_ignore mathjax_ignore">{self.html}</div>',
            "text/markdown": self.markdown,
        }

    def __repr__(self) -> str:
        return self.markdown


def as_text(rich: Rich) -> str:
    """For a terminal, with code in backticks."""
    return html.unescape(re.sub("<[^>]*>", "", re.sub("</?code>", "`", rich.html)))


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
    text = MISSING if is_missing(value) else str(value)
    return Rich(escape_markdown(text), escape_html(text))


def markdown_to_html(markdown: str, allow_html: bool = False) -> str:
    rendered: str = _parser(allow_html).render(markdown)
    return re.sub(r'(<a href="[^":#]+)\.md(?=["#])', r"\1.html", rendered)


def say(template: str, /, **values: object) -> Rich:
    """Your own markdown, with values that stay text: `say("**{arm}** read {n:,} files.", arm=arm, n=n)`.

    Never build the template from data with an f-string.
    """
    return _fill(template, values, whole_blocks=True)


def phrase(template: str, /, **values: object) -> Rich:
    """Like `say`, for a part of a sentence or a table's cell."""
    return _fill(template, values, whole_blocks=False)


def code(text: object) -> Rich:
    """A path, a name or a query, in a sentence or a table's cell."""
    if is_missing(text) or not str(text).strip():
        return plain(None)
    line = printable(" ".join(str(text).splitlines()))
    ticks = "`" * (_longest_ticks(line) + 1)
    padding = " " if "`" in line else ""
    return Rich(f"{ticks}{padding}{line}{padding}{ticks}", f"<code>{escape_html(line)}</code>")


def code_block(text: str, language: str = "") -> Rich:
    """Text of several lines, exactly as it is: a command, source, a model's answer."""
    body = printable(text).rstrip("\n")
    fence = "`" * max(3, _longest_ticks(body) + 1)
    name = re.sub(r"[^\w+-]", "", language)
    return Rich(f"{fence}{name}\n{body}\n{fence}", f"<pre><code>{escape_html(body)}</code></pre>")


def link(text: object, page: str) -> Rich:
    """A link to another page of the report, such as `go.md`; in HTML it leads to `go.html`."""
    label, address = plain(text), quote(page, safe="/#")
    in_html = re.sub(r"\.md(?=#|$)", ".html", address)
    return Rich(f"[{label.markdown}]({address})", f'<a href="{in_html}">{label.html}</a>')


def trial_anchor(trial: str) -> str:
    return "trial-" + hashlib.sha256(trial.encode(errors="replace")).hexdigest()[:12]


def trial_link(trial: str, text: object = None) -> Rich:
    """Opens the trial's timeline in an HTML report; elsewhere it is just the text."""
    label = code(trial) if text is None else plain(text)
    return Rich(label.markdown, f'<a class="trial" href="#{trial_anchor(trial)}">{label.html}</a>')


def badge(word: str | None, tone: Tone | None = None) -> Rich:
    """A verdict or a status, in colour. Common words such as `pass` and `worse` need no `tone`."""
    if word is None:
        return plain(None)
    label, tone = plain(word), tone or _TONES.get(word.lower(), "plain")
    markdown = f"**{label.markdown}**" if tone == "bad" else label.markdown
    return Rich(markdown, f'<span class="badge {tone}">{label.html}</span>')


def join(parts: Iterable[object], separator: str = ", ", last: str | None = None) -> Rich:
    """Parts on one line: `join(names, last=" and ")`."""
    items = [plain(part) for part in parts]
    if last and len(items) > 1:
        return join([join(items[:-1], separator), items[-1]], last)
    return Rich(separator.join(item.markdown for item in items), separator.join(item.html for item in items))


def two_lines(first: object, second: object | None) -> Rich:
    """A table's cell with a line of small print under it."""
    top, under = plain(first), plain(second)
    if second is None:
        return top
    return Rich(
        f"{top.markdown}<br><sub>{under.markdown}</sub>", f"{top.html}<br><small>{under.html}</small>"
    )


def bullets(items: Iterable[object]) -> Rich:
    lines = [plain(item) for item in items]
    if not lines:
        return stack()
    listed = "".join(f"<li>{line.html}</li>" for line in lines)
    return Rich("\n".join(f"- {line.markdown}" for line in lines), f"<ul>{listed}</ul>")


def stack(*blocks: Rich | None) -> Rich:
    """Blocks one under another. Empty blocks and None are skipped."""
    shown = [block for block in blocks if block and block.html]
    return Rich("\n\n".join(block.markdown for block in shown), "\n".join(block.html for block in shown))


def note(template: str, /, **values: object) -> Rich:
    """Like `say`, in small print: a caption or a caveat."""
    text = say(template, **values)
    return Rich(text.markdown, f'<div class="note">{text.html}</div>')


def callout(*blocks: Rich | None, tone: Tone = "plain") -> Rich:
    """The report's answer, set apart."""
    body = stack(*blocks)
    quoted = "\n".join(f"> {line}".rstrip() for line in body.markdown.split("\n"))
    return Rich(quoted, f'<div class="callout {tone}">{body.html}</div>')


def details(summary: object, *blocks: Rich | None) -> Rich:
    """Folded away until the reader opens it."""
    body, title = stack(*blocks), " ".join(plain(summary).html.split())
    if not body.html:
        return body
    opening = f"<details><summary>{title}</summary>"
    return Rich(f"{opening}\n\n{body.markdown}\n\n</details>", f"{opening}{body.html}</details>")


def _fill(template: str, values: dict[str, object], whole_blocks: bool) -> Rich:
    """Values go in after the template is rendered, so that no value is ever read as markup."""
    skeleton, filled = "", list[Rich]()
    for literal, name, spec, _ in Formatter().parse(template):
        skeleton += literal
        if name is not None:
            value = Formatter().get_field(name, (), values)[0]
            skeleton += f"\ue000{len(filled)}\ue001"
            filled.append(plain(format(value, spec) if spec and not is_missing(value) else value))
    rendered = markdown_to_html(skeleton).strip() if whole_blocks else _parser(False).renderInline(skeleton)
    slot = re.compile("\ue000(\\d+)\ue001")
    return Rich(
        slot.sub(lambda found: filled[int(found[1])].markdown, skeleton),
        slot.sub(lambda found: filled[int(found[1])].html, rendered),
    )


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


@cache
def _parser(allow_html: bool) -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": allow_html}).enable(["table", "strikethrough"])
