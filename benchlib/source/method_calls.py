"""Who calls a method whose name several types define, according to a language server."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchlib.source.facts import Call, Definition
from benchlib.source.tree import SourceTree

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
