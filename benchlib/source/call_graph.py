"""Who calls whom, wherever the source settles it without a type checker."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from benchlib.source.facts import Call, Definition, FileFacts
from benchlib.source.grammars import grammars
from benchlib.source.tree import Mention, SourceTree

_SELF = ("self", "this", "Self", "cls")
# What stands before a method's name: `shape.`, `shape?.`, `shape->`, `Shape::`, `make().`, `this.<T>`.
_RECEIVER = re.compile(r"([\w$@]*)\s*(?:[?&!]?(?<!\.)\.|->|::)\s*(?:<[\w\s,.?]*>)?$")
_RENAMED = re.compile(rb"\w+(\s+as\s|\s*:)")
_DEFAULT_EXPORT = re.compile(r"export default|module\.exports\s*=")


class CallGraph:
    """The definitions in `paths`, and the calls that can only mean one of them."""

    def __init__(self, tree: SourceTree, paths: list[str]) -> None:
        self._tree = tree
        self._named: dict[tuple[str, str], list[Definition]] = defaultdict(list)
        self._groups: dict[str, str] = {}
        for path in paths:
            if (language := tree.language(path)) is None:
                continue
            # A key in a JSON file does not make a function of that name ambiguous.
            group = self._groups[path] = language if grammars().languages[language].supporting else "code"
            for definition in facts.definitions if (facts := tree.facts(path)) else []:
                if definition.role not in ("constructor", "extension", "prototype"):
                    self._named[group, definition.name].append(definition)

    def is_unique(self, definition: Definition) -> bool:
        """Whether nothing else has this name, nor could have in source that was not understood."""
        if self._named.get((self._groups[definition.path], definition.name)) != [definition]:
            return False
        for path in self._files_mentioning(definition):
            facts = self._tree.facts(path)
            if facts is None:
                return False
            if facts.errors:
                mentions = self._tree.mentions(path, definition.name)
                if any(facts.has_error_in(mention.line, mention.line) for mention in mentions):
                    return False
        return True

    def calls_of(self, function: Definition) -> list[tuple[str, Call]] | None:
        """Every call of a unique function, with its file; None if some use of the name is in doubt.

        A name that is passed on, renamed or used in a macro may be called where no query can see it.
        """
        if _DEFAULT_EXPORT.search(self._tree.lines(function.path)[function.start_line - 1]):
            return None
        found = []
        for path in self._files_mentioning(function):
            if (facts := self._tree.facts(path)) is None:
                return None
            calls = {call.name_byte: call for call in facts.calls if call.name == function.name}
            for mention in self._tree.mentions(path, function.name):
                if (call := calls.get(mention.byte)) and self._means(facts, call, function):
                    found.append((path, call))
                elif call or not self._is_harmless(facts, mention, function):
                    return None
        return found

    def callee(self, facts: FileFacts, call: Call) -> Definition | None:
        """The tree's function that a call means, if the source settles it."""
        named = self._named.get(("code", call.name), [])
        if len(named) != 1 or named[0].role != "function":
            return None
        return named[0] if self._means(facts, call, named[0]) and self.is_unique(named[0]) else None

    def _files_mentioning(self, definition: Definition) -> list[str]:
        group = self._groups[definition.path]
        return [
            path for path in self._tree.files_mentioning(definition.name) if self._groups.get(path) == group
        ]

    def _is_harmless(self, facts: FileFacts, mention: Mention, function: Definition) -> bool:
        """A comment, a declaration, an import under the same name, or part of a name such as `empty?`."""
        if facts.in_prose(mention.byte):
            return True
        if any(item.name_byte == mention.byte for item in facts.definitions):
            return True
        if any(call.name_byte == mention.byte for call in facts.calls):
            return True
        if (facts.path, mention.line) == (function.path, function.line):
            return True
        imported = any(item.start_line <= mention.line <= item.end_line for item in facts.imports)
        return imported and not _RENAMED.match(self._tree.source(facts.path) or b"", mention.byte)

    def _means(self, facts: FileFacts, call: Call, function: Definition) -> bool:
        """Whether a call is of `function`, and not of a library's function that has the same name."""
        if _family(facts.language) != _family(self._tree.language(function.path) or facts.language):
            return False
        language = grammars().languages[facts.language]
        same_language = self._tree.language(function.path) == facts.language
        same_folder = PurePosixPath(facts.path).parent == PurePosixPath(function.path).parent
        source = self._tree.source(facts.path) or b""
        before = source[max(call.name_byte - 120, 0) : call.name_byte].decode(errors="ignore")
        # A comment on the line above may end in a full stop.
        found = _RECEIVER.search(before)
        if found and facts.in_prose(call.name_byte - len(before[found.end(1) :].lstrip().encode())):
            found = None
        receiver = found[1] if found else None

        if function.owner is None:
            if receiver in _SELF:
                return facts.path == function.path and not (call.caller and call.caller.owner)
            if receiver is not None:
                return receiver in _module_names(function.path) and self._imports(facts, receiver, function)
            if function.parent and function.parent.has_calls:
                outer = function.parent
                return facts.path == function.path and outer.start_byte <= call.name_byte < outer.end_byte
            in_reach = language.visible == "tree" or (language.visible == "folder" and same_folder)
            return (
                facts.path == function.path
                or (in_reach and same_language)
                or self._imports(facts, function.name, function)
            )
        if receiver is None or receiver in _SELF:
            knows_owner = bool(self._tree.mentions(facts.path, function.owner))
            return knows_owner and (receiver is not None or language.implicit_self)
        if receiver == function.owner:
            return True
        if language.private and language.private.match(function.name):
            return same_language
        return bool(receiver) and _declared_as(source, receiver, function.owner)

    def _imports(self, facts: FileFacts, name: str, function: Definition) -> bool:
        """Whether a file imports `name` from this tree's side, rather than from a library."""
        lines = {mention.line for mention in self._tree.mentions(facts.path, name)}
        folders = set(re.findall(r"\w+", function.path.replace("-", "_"))[:-1]) | {"crate", "super", "self"}
        return any(
            item.module.startswith(".") or folders & (set(re.findall(r"\w+", item.module)) - {function.name})
            for item in facts.imports
            if lines & set(range(item.start_line, item.end_line + 1))
        )


def _family(language: str) -> str:
    """TypeScript can call JavaScript by name. A call from Python to Java goes through a bridge."""
    extended = grammars().languages[language].extends
    return _family(extended) if extended else language


def _module_names(path: str) -> tuple[str, str]:
    file = PurePosixPath(path)
    return file.stem, file.parent.name


def _declared_as(source: bytes, variable: str, owner: str) -> bool:
    """Whether the file has `Shape s`, `s *Shape`, `s: &Shape`, `s = Shape(`, `s := NewShape(` or the like."""
    name, kind = re.escape(variable), re.escape(owner)
    type_first = rf"\b{kind}(<[^()\n]*>)?[ *&]+{name}\b"
    name_first = rf"(?<!\w){name}( |: ?| ?:?= ?)(new |New|mut |[*&\"']|\w+\.|\w+::)*{kind}\b"
    lines = (line for line in source.decode().split("\n") if owner in line and variable in line)
    return any(re.search(f"{type_first}|{name_first}", line) for line in lines)
