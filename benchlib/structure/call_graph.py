"""Who calls whom: from the source alone where that settles it, else by a language server's answers."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from benchlib.trees.folder import Mention, SourceTree
from benchlib.trees.grammars import grammars
from benchlib.trees.syntax import Call, Definition, FileFacts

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


# Each call costs a request, so a name with more than this is not asked about.
MAX_CALLS = 1000

# From a file of the tree, its language, and a line and UTF-16 column (from 0), to the files and lines
# (from 1) that define the name there. A path is absolute if it lies outside the tree.
FindDefinitions = Callable[[str, str, int, int], list[tuple[str, int]]]


class CallsOfMethod(NamedTuple):
    certain: list[tuple[str, Call]]
    # Calls that were not resolved, or that go through an interface or a base class.
    possible: list[tuple[str, Call]]
    # Of all calls of anything by that name, the share that was resolved to one function.
    resolved_share: float


class MethodCalls:
    def __init__(self, tree: SourceTree, paths: list[str], find_definitions: FindDefinitions) -> None:
        self._tree, self._find_definitions = tree, find_definitions
        self._files = list(filter(None, map(tree.facts, paths)))
        self._named: dict[str, list[Definition]] = defaultdict(list)
        for facts in self._files:
            for definition in facts.definitions:
                self._named[definition.name].append(definition)
        self._resolved = cache(self._resolve_calls)

    def calls_of(self, method: Definition) -> CallsOfMethod | None:
        """None unless another type has a method of that name."""
        methods = [each for each in self._named[method.name] if each.role == "function" and each.owner]
        same = [each for each in methods if _identity(each) == _identity(method)]
        # Overloads and a property's accessors are one method, which the last of them stands for.
        if same[-1:] != [method] or {each.owner for each in methods} == {method.owner}:
            return None
        if not (resolved := self._resolved(method.name)):
            return None
        bases = self._bases_of(method.owner or "")
        certain, possible = [], []
        for path, call, callee in resolved:
            if callee and _identity(callee) == _identity(method):
                certain.append((path, call))
            elif callee is None or callee.owner in bases:
                possible.append((path, call))
        share = sum(callee is not None for _, _, callee in resolved) / len(resolved)
        return CallsOfMethod(certain, possible, share)

    def _resolve_calls(self, name: str) -> list[tuple[str, Call, Definition | None]]:
        calls = [(facts, call) for facts in self._files for call in facts.calls if call.name == name]
        resolved = []
        for facts, call in calls if len(calls) <= MAX_CALLS else ():
            before = facts.source[facts.source.rfind(b"\n", 0, call.name_byte) + 1 : call.name_byte]
            column = len(before.decode(errors="replace").encode("utf-16-le")) // 2
            places = self._find_definitions(facts.path, facts.language, call.line - 1, column)
            callees = [self._function_at(path, line, name) for path, line in places]
            is_settled = len({callee and _identity(callee) for callee in callees}) == 1
            resolved.append((facts.path, call, callees[0] if is_settled else None))
        return resolved

    def _function_at(self, path: str, line: int, name: str) -> Definition | None:
        """None for an interface's method, a field or a variable, which may stand for any function."""
        tree = self._tree
        if Path(path).is_absolute():
            if not Path(path).is_file():
                return None
            tree, path = _folder_of_library(Path(path).parent), Path(path).name
        definitions = facts.definitions if (facts := tree.facts(path)) else []
        functions = (each for each in definitions if each.role == "function" and each.name == name)
        return next((each for each in functions if each.start_line <= line <= each.line), None)

    def _bases_of(self, owner: str) -> set[str]:
        """The names in a type's heading, and in theirs. They include every type that it inherits from."""
        bases: set[str] = set()
        waiting = [owner]
        while waiting:
            for each in (each for each in self._named.get(waiting.pop(), []) if each.role == "type"):
                source = (self._tree.source(each.path) or b"")[each.name_byte : each.end_byte].decode()
                names = set(re.findall(r"\w+", re.split(r"\{|:\s*(?:#.*)?\n", source)[0])) - bases - {owner}
                bases |= names
                waiting += names
        return bases


@cache
def _folder_of_library(folder: Path) -> SourceTree:
    return SourceTree(folder)


def _identity(function: Definition) -> tuple[str, str | None]:
    return function.path, function.owner
