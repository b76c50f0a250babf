"""Asking a server about a symbol or a file, in the way that its preset's probes say."""

import re
from collections.abc import Callable, Mapping

from benchlib.matching.line_index import LineIndex
from benchlib.matching.places import Hit, read_hits
from benchlib.matching.reader import read_response
from benchlib.structure.hits import hits_in
from benchlib.study.probe_rules import Probing, needs_definition
from benchlib.study.questions import MinedKind, Place, ToolCall

# Fills a call's placeholders, makes it, and gives the response's text; nothing, if it was an error.
Send = Callable[[ToolCall, Mapping[str, object]], str]

# Lines that look like the definition of NAME, in syntax that Python, ripgrep and most others share.
_MODIFIERS = (
    r"((export|default|pub\S*|async|static|public|private|protected|abstract|final|typedef|unsafe) )*"
)
_KEYWORDS = (
    "def|class|func|fn|type|struct|enum|union|trait|interface|module|mod|record|const|let|var|macro_rules!"
)
_DEFINITIONS = (
    rf"^\s*{_MODIFIERS}({_KEYWORDS}|# *define) +(\S*\(.*\) *|\w+\.)?NAME(\W|$)",
    r"function[ *]+NAME\s*[(<]",
    # A type or nothing, the name, its parameters, and then a body.
    r"^\s*([\w<>\[\],*&]+[ *]+)*NAME\s*\([^();]*\)[^();]*\{",
    # C's way, at the margin, with the body on a later line.
    r"^(\w+[ *]+)*NAME\([^;]*$",
    r"(^|\W)NAME\s*[=:]\s*(async +)?(function\W|\(.*\)\s*=>)",
    r"^(\} *)?NAME\s*[=:;]",
)
# With Unicode classes or \b, ripgrep would spend most of a search's time compiling this pattern.
_DEFINITION = (
    "|".join(_DEFINITIONS)
    .replace(r"[\w", "[A-Za-z0-9_")
    .replace(r"\w", "[A-Za-z0-9_]")
    .replace(r"\W", "[^A-Za-z0-9_]")
    .replace(r"\s", r"[ \t]")
    .replace(r"\S", r"[^ \t]")
)


def ask(
    preset: Probing,
    kind: MinedKind,
    subject: Place,
    send: Send,
    tree: str,
    index: LineIndex | None = None,
    cannot_fill: Callable[[ToolCall], object] | None = None,
) -> list[Hit]:
    """Calls hold only what the question states, the subject's name and file, and what came back before."""
    probe, values = preset.probe[kind], _values(subject)
    hits: list[Hit] = []
    for call in probe.calls:
        if needs_definition(call) and "found_line" not in values:
            found = _subject_among(ask(preset, "definition", subject, send, tree, index), subject)
            if found is None:
                if cannot_fill:
                    cannot_fill(call)
                break
            values |= {"found_symbol": found.symbol or values["symbol"], "found_line": found.line or 1}
        text = send(call, values)
        if meant := _subject_among(read_hits(text, probe.choices, tree), subject):
            text = send(call, values | {"symbol": meant.symbol})
        reading = read_response(text, index, tree, {"path": subject.path}) if index else None
        hits = hits_in(text, reading, kind, preset, tree, subject.path)
        if hits and not (probe.unless and probe.unless in text):
            break
    return hits


def _values(subject: Place) -> dict[str, object]:
    symbol = subject.symbol or ""
    escaped = re.escape(symbol)
    # A name such as `empty?` or `$el` has no word boundary at that end.
    start, end = (r"\b" if re.match(r"\w", edge) else "" for edge in (symbol[:1], symbol[-1:]))
    word = f"{start}{escaped}{end}"
    return {
        "symbol": symbol,
        "qualified_symbol": f"{subject.owner}.{symbol}" if subject.owner else symbol,
        "symbol_regex": escaped,
        "word_regex": word,
        "definition_regex": _DEFINITION.replace("NAME", escaped),
        "path": subject.path,
    }


def _subject_among(hits: list[Hit], subject: Place) -> Hit | None:
    """A reader can tell a definition from a use, so a hit on the subject's own line comes first."""
    in_file = [hit for hit in hits if hit.path == subject.path or not subject.path]
    named = [hit for hit in in_file if hit.symbol is None or hit.names(subject.symbol)]
    return min(named, key=lambda hit: hit.line != subject.line, default=None)
