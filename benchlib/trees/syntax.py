"""What one file of source defines, calls and imports, read with tree-sitter."""

import re
import sys
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from msgspec import Struct
from tree_sitter import Node, Parser, QueryCursor

from benchlib.system.tuning import collector_paused
from benchlib.trees.grammars import compiled, grammars, reads_calls

MAX_PARSED_BYTES = 2 * 2**20
MAX_LINE_BYTES = 20_000

# A name that several patterns capture takes the earliest of these roles.
ROLES = ("callback", "function", "constructor", "type", "value", "extension", "prototype", "member")
_USES = ("import", "call", "local", "bare")
_SCRIPT = re.compile(rb"(?ms)^<script\b[^>]*>(.*?)(?:</script>|\Z)")


# A large tree has millions of these. They form no cycles, so the garbage collector need not visit them.
class Definition(Struct, eq=False, gc=False):
    """A named construct. `role` is one of `ROLES`; `owner` is the type that a method belongs to."""

    path: str
    name: str
    role: str
    node_type: str
    line: int
    start_line: int
    end_line: int
    name_byte: int
    start_byte: int
    end_byte: int
    owner: str | None = None
    parent: "Definition | None" = None

    @property
    def has_calls(self) -> bool:
        return self.role in ("function", "constructor")


class Call(Struct, gc=False):
    """A call of `name`. `caller` is the innermost named function around it."""

    name: str
    line: int
    name_byte: int
    node_type: str
    caller: Definition | None


class Import(Struct, gc=False):
    """An import of `module`, as written."""

    module: str
    line: int
    start_line: int
    end_line: int
    node_type: str


@dataclass(eq=False)
class FileFacts:
    """One file's facts, each list in the order of the source. Lines count from 1; bytes are UTF-8's."""

    path: str
    language: str
    source: bytes = field(repr=False)
    definitions: list[Definition] = field(default_factory=list)
    imports: list[Import] = field(default_factory=list)
    errors: list[tuple[int, int]] = field(default_factory=list)
    """The first and last line of each stretch that the grammar could not parse."""
    prose_edges: "array[int]" = field(default_factory=lambda: array("I"))
    """Where each comment or string starts and ends, in turn."""
    sites: dict[str, list[tuple[int, int, str]]] = field(default_factory=dict)
    """For the captures `call`, `local` and `bare`: where each name starts and ends, and the node type."""

    @cached_property
    def calls(self) -> list[Call]:
        """Worked out on first use, since most files' calls are never asked for."""
        calls = self._named_at("call")
        if lone := self._named_at("bare"):
            # In Ruby, a lone name is a call unless it is a variable of the same method.
            taken = {item.name_byte for item in calls} | {item.name_byte for item in self.definitions}
            variables = {(item.name, item.caller) for item in self._named_at("local")}
            calls += [
                item
                for item in lone
                if item.name_byte not in taken and (item.name, item.caller) not in variables
            ]
        return sorted(calls, key=attrgetter("name_byte"))

    def in_prose(self, byte: int) -> bool:
        """Whether a byte is in a comment or a string."""
        return bisect_right(self.prose_edges, byte) % 2 == 1

    def has_error_in(self, first_line: int, last_line: int) -> bool:
        return any(start <= last_line and first_line <= end for start, end in self.errors)

    def _named_at(self, capture: str) -> list[Call]:
        starts = [definition.start_byte for definition in self.definitions]
        calls, line, counted = [], 1, 0
        for start, end, node_type in sorted(self.sites.get(capture, [])):
            line += self.source.count(b"\n", counted, start)
            counted = start
            index = bisect_right(starts, start)
            around = self.definitions[index - 1] if index else None
            while around and not (start < around.end_byte and around.has_calls):
                around = around.parent
            calls.append(
                Call(self.source[start:end].decode(errors="replace"), line, start, node_type, around)
            )
        return calls


def parse(source: bytes, language: str) -> Node | None:
    """A file's syntax tree, or None if it has no grammar or is past the limits on size."""
    if len(source) > MAX_PARSED_BYTES or max(map(len, source.split(b"\n"))) > MAX_LINE_BYTES:
        return None
    if (tools := compiled(language)) is None:
        return None
    settings = grammars().languages[language]
    if settings.unsafe and settings.unsafe.search(source.decode(errors="replace")):
        return None
    if settings.script_only:
        source = _scripts_alone(source)
    return Parser(tools[0]).parse(source + settings.padding.encode()).root_node


@collector_paused()
def read_facts(path: str, source: bytes, language: str) -> FileFacts | None:
    """Parses a file. Its syntax tree, many times its size, is not kept."""
    if (root := parse(source, language)) is None or (tools := compiled(language)) is None:
        return None
    found: dict[str, list[dict[str, list[Node]]]] = defaultdict(list)
    role_of_pattern: dict[int, str] = {}
    for pattern, captures in QueryCursor(tools[1]).matches(root):
        if captures:
            if pattern not in role_of_pattern:
                role_of_pattern[pattern] = next(
                    role for role in (*ROLES, *_USES, "prose") if role in captures
                )
            found[role_of_pattern[pattern]].append(captures)

    facts = FileFacts(path, language, source, errors=sorted(_errors(root)))
    prose_starts = {}
    for start, end in sorted([captures["prose"][0].byte_range for captures in found["prose"]]):
        if not facts.prose_edges or start >= facts.prose_edges[-1]:
            facts.prose_edges.extend((start, end))
            prose_starts[end] = start
    definitions = _definitions(path, source, found, prose_starts)
    facts.definitions = _nested(definitions, grammars().languages[language].clauses)
    if reads_calls(language):
        facts.imports = _imports(source, found["import"])
        for use in ("call", "local", "bare"):
            facts.sites[use] = [
                (*captures["name"][0].byte_range, sys.intern(captures[use][0].type))
                for captures in found[use]
            ]
    return facts


def _scripts_alone(source: bytes) -> bytes:
    """All but the scripts is blanked, so that lines and bytes keep their places."""
    blanked = bytearray(re.sub(rb"[^\n]", b" ", source))
    for script in _SCRIPT.finditer(source):
        blanked[script.start(1) : script.end(1)] = script[1]
    return bytes(blanked)


def _text(source: bytes, node: Node) -> str:
    return sys.intern(source[node.start_byte : node.end_byte].decode(errors="replace").strip("\"'`: \t\n"))


def _first_line(node: Node) -> int:
    return node.start_point[0] + 1


def _last_line(source: bytes, node: Node, prose_starts: dict[int, int]) -> int:
    """Some grammars end a node after the blank lines and comments that follow it."""
    start, end = node.byte_range
    if end > len(source):
        return source.rstrip().count(b"\n") + 1
    last = end
    while last > start and (last in prose_starts or source[last - 1] in b" \t\n"):
        last = min(prose_starts.get(last, last), last - 1)
    return node.end_point[0] + 1 - source.count(b"\n", last, end)


def _errors(root: Node) -> Iterator[tuple[int, int]]:
    waiting = [root] if root.has_error else []
    while waiting:
        node = waiting.pop()
        inner = [] if node.is_error else [child for child in node.children if child.has_error]
        waiting += inner
        if not inner:
            yield _first_line(node), node.end_point[0] + 1


def _definitions(
    path: str, source: bytes, found: dict[str, list[dict[str, list[Node]]]], prose_starts: dict[int, int]
) -> list[Definition]:
    definitions: dict[tuple[str, int], Definition] = {}
    for role in ROLES:
        for captures in found[role]:
            name, node = captures["name"][0], captures[role][0]
            last = captures["end"][0] if "end" in captures else node
            line = _first_line(name)
            definition = Definition(
                path=path,
                name=_text(source, name),
                role=role,
                node_type=sys.intern(node.type),
                line=line,
                start_line=_first_line(node),
                end_line=max(_last_line(source, last, prose_starts), line),
                name_byte=name.start_byte,
                start_byte=node.start_byte,
                end_byte=last.end_byte,
                owner=_owner_name(_text(source, captures["owner"][0])) if "owner" in captures else None,
            )
            if definition.name:
                definitions.setdefault((definition.name, definition.line), definition)
    return sorted(definitions.values(), key=lambda definition: (definition.start_byte, -definition.end_byte))


def _owner_name(written: str) -> str | None:
    """`Tree`, from `*Tree[T]` or `shapes.Tree.prototype`."""
    words = re.findall(r"[\w$]+", written.split("[")[0].removesuffix(".prototype"))
    return words[-1] if words and words[-1] not in ("exports", "this") else None


def _nested(definitions: list[Definition], clauses: bool) -> list[Definition]:
    """Gives each definition its parent and owner, and joins those that are one construct."""
    kept: list[Definition] = []
    for definition in definitions:
        parent = previous = kept[-1] if kept else None
        if clauses and previous and (previous.name, previous.role) == (definition.name, definition.role):
            previous.end_line, previous.end_byte = definition.end_line, definition.end_byte
            continue
        while parent and not parent.start_byte < definition.start_byte < parent.end_byte:
            parent = parent.parent
        # `exports.parse = function parser() {}` is one function, known by its outer name.
        same_lines = parent and (parent.line, parent.end_byte) == (definition.line, definition.end_byte)
        if parent and same_lines and parent.role == definition.role == "function":
            continue
        definition.parent = parent
        if parent and parent.role in ("type", "extension"):
            definition.owner = definition.owner or parent.name
        kept.append(definition)
    return kept


def _imports(source: bytes, found: list[dict[str, list[Node]]]) -> list[Import]:
    imports = []
    for captures in found:
        name, node = captures["name"][0], captures["import"][0]
        module = _text(source, name).strip("<>")
        imports.append(
            Import(module, _first_line(name), _first_line(node), _last_line(source, node, {}), node.type)
        )
    return sorted(imports, key=attrgetter("line"))
