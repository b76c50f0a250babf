"""Finding the fenced blocks of code in markdown."""

from typing import NamedTuple

from markdown_it import MarkdownIt

# With no other rule, a fence counts however it is indented, as models mean it.
_PARSER = MarkdownIt("zero").enable("fence").disable(["inline", "text_join"])


class Fence(NamedTuple):
    """Lines count from 0. The code lies between `opening` and `closing`, which is None if it is left open."""

    opening: int
    closing: int | None
    marker: str
    label: str


def fences(lines: list[str]) -> list[Fence]:
    text = "".join(f"{line}\n" for line in lines).replace("\r", " ")
    found = []
    for token in _PARSER.parse(text):
        if token.type == "fence" and token.map:
            opening, end = token.map
            is_closed = token.content.count("\n") == end - opening - 2
            found.append(Fence(opening, end - 1 if is_closed else None, token.markup, token.info.strip()))
    return found
