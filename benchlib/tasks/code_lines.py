"""Comments, docstrings and imports follow from a change. An agent is not expected to name them."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from benchlib.trees.grammars import language_of
from benchlib.trees.syntax import parse

IMPORT = re.compile(r"""\s*(import\b|from \S+ import\b|(pub )?use \S+::|#include\b|using [\w.]+;)""")
_INCIDENTAL = re.compile(r"comment|(^|_)import(_|$)|use_declaration|preproc_include|using_directive")


def incidental_lines(path: str, source: str) -> set[int]:
    """The lines that hold nothing else. In a language with no grammar there are none."""
    data, language = source.encode(errors="replace"), language_of(path)
    root = parse(data, language) if language else None
    lines: set[int] = set()
    for node in _incidental(root) if root else ():
        before = data[node.start_byte - node.start_point.column : node.start_byte]
        if not before.strip() and node.type != "import":
            # Some comments end at the start of the next line.
            lines.update(
                range(node.start_point.row + 1, node.end_point.row + 1 + bool(node.end_point.column))
            )
    return lines


def _incidental(root: Node) -> Iterator[Node]:
    waiting = [(root, "")]
    while waiting:
        node, parent = waiting.pop()
        is_docstring = node.type == "string" and parent in ("expression_statement", "block", "module")
        if is_docstring or _INCIDENTAL.search(node.type):
            yield node
        else:
            waiting += [(child, node.type) for child in node.named_children]
