"""Seeded, mechanical faults in Python source: a flipped condition, a dropped statement, an off-by-one."""

import ast
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

KINDS = ("flipped", "dropped", "off-by-one")
_BOUNDS: dict[type[ast.cmpop], ast.cmpop] = {
    ast.Lt: ast.LtE(),
    ast.LtE: ast.Lt(),
    ast.Gt: ast.GtE(),
    ast.GtE: ast.Gt(),
}


class Mutant(NamedTuple):
    kind: str
    path: str
    node: ast.stmt | ast.expr
    replacement: str

    def __str__(self) -> str:
        return f"{self.path}:{self.node.lineno} {ast.unparse(self.node)[:70]!r} -> {self.replacement[:30]!r}"

    def applied_to(self, source: bytes) -> bytes:
        lines, node = source.splitlines(keepends=True), self.node
        start = len(b"".join(lines[: node.lineno - 1])) + node.col_offset
        end = len(b"".join(lines[: (node.end_lineno or 0) - 1])) + (node.end_col_offset or 0)
        return source[:start] + self.replacement.encode() + source[end:]


def draw(folder: Path, lines_run: set[str], count: int, seed: int) -> list[Mutant]:
    """The kinds take turns. `lines_run` are as in `package/module.py:12`."""
    found = [
        mutant
        for path in sorted({place.rpartition(":")[0] for place in lines_run})
        for mutant in _mutants(path, ast.parse((folder / path).read_bytes()))
        if f"{path}:{mutant.node.lineno}" in lines_run
    ]
    chance = random.Random(seed)
    by_kind = [[each for each in found if each.kind == kind] for kind in KINDS]
    shuffled = [chance.sample(mutants, len(mutants)) for mutants in by_kind]
    return [mutant for turn in zip(*shuffled, strict=False) for mutant in turn][:count]


def _mutants(path: str, module: ast.Module) -> Iterator[Mutant]:
    functions = (
        node for node in ast.walk(module) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    )
    inside = (node for function in functions for statement in function.body for node in ast.walk(statement))
    for node in dict.fromkeys(inside):
        match node:
            case ast.If(test=test) | ast.IfExp(test=test) | ast.While(test=test):
                yield Mutant("flipped", path, test, f"(not ({ast.unparse(test)}))")
            case ast.Expr(value=ast.Call(func=called)) if not ast.unparse(called).startswith("log"):
                yield Mutant("dropped", path, node, "pass")
            case ast.Assign() | ast.AugAssign() | ast.Continue() | ast.Break():
                yield Mutant("dropped", path, node, "pass")
            case ast.Constant(value=int(value)) if not isinstance(value, bool):
                yield Mutant("off-by-one", path, node, str(value + 1))
            case ast.Compare(ops=[bound]) if type(bound) in _BOUNDS:
                moved = ast.Compare(node.left, [_BOUNDS[type(bound)]], node.comparators)
                yield Mutant("off-by-one", path, node, f"({ast.unparse(moved)})")
