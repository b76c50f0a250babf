"""Does the mined answer key agree with tools that share no code with it?

    python -m benchmarks.answer_key [SOURCE...]      (from the repository root)

A question agrees only if the other tool gives exactly the same answer. Disagreements go to stderr.
Needs Node.js, and Universal Ctags 6.2 or later: 5.9 does not tag Rust's constants.
"""

import ast
import json
import re
import subprocess
import sys
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import jedi

from benchlib.structure.mining import mine
from benchlib.study.questions import Mining, Question
from benchlib.study.schema import Target
from benchlib.trees.pinned import fetch_tree
from benchmarks.real_trees import ctags, trees

DEFINITIONS, CALLERS = 300, 100
TYPESCRIPT = "npm:typescript@5.9.3"
COMPILED = ("javascript", "typescript", "tsx")
# Tags that only mention a name: `impl` blocks, packages, imports and Go's embedded fields.
NOT_DEFINITIONS = {"implementation", "package", "packageName", "namespace", "unknown", "anonMember"}
Callers = set[tuple[str, str]]


@cache
def python_files(tree: Path) -> dict[str, ast.Module]:
    modules = {}
    for file in tree.rglob("*.py"):
        try:
            modules[file.relative_to(tree).as_posix()] = ast.parse(file.read_bytes())
        except SyntaxError:
            continue
    return modules


@cache
def ast_definitions(tree: Path) -> dict[str, list[tuple[str, int, int]]]:
    found = defaultdict(list)
    for path, module in python_files(tree).items():
        for node in ast.walk(module):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                found[node.name].append((path, node.lineno, node.end_lineno))
        for node in module.body:
            if isinstance(node, ast.Assign | ast.AnnAssign):
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    if isinstance(target, ast.Name):
                        found[target.id].append((path, node.lineno, node.end_lineno))
    return found


@cache
def ast_calls(tree: Path) -> dict[str, list[tuple[str, int, int, str]]]:
    """By called name: the file, the position of the name's end, and the function around the call."""
    found = defaultdict(list)

    def visit(node: ast.AST, path: str, caller: str | None) -> None:
        if isinstance(node, ast.Call) and caller:
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            found[name].append((path, node.func.end_lineno, node.func.end_col_offset, caller))
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for child in ast.iter_child_nodes(node):
            visit(child, path, node.name if is_function and child not in node.decorator_list else caller)

    for path, module in python_files(tree).items():
        visit(module, path, None)
    return found


def jedi_callers(tree: Path, question: Question) -> Callers:
    """The functions with a call that Jedi resolves to the subject."""
    subject = question.subject
    project = jedi.Project(tree, added_sys_path=[str(tree / "src")])
    callers = set()
    for path, line, column, caller in ast_calls(tree)[subject.symbol]:
        script = jedi.Script(path=tree / path, project=project, environment=jedi.InterpreterEnvironment())
        meant = script.goto(line, column - 1, follow_imports=True)
        if any((name.module_path, name.line) == (tree / subject.path, subject.line) for name in meant):
            callers.add((path, caller))
    return callers


@cache
def typescript_facts(tree: Path) -> dict[str, list[dict]]:
    files = [
        file.relative_to(tree) for file in tree.rglob("*") if re.fullmatch(r"\.[cm]?[jt]sx?", file.suffix)
    ]
    own = [
        file for file in files if (tree / file).is_file() and not {"dist", "node_modules"} & set(file.parts)
    ]
    script, library = (
        Path(__file__).with_name("typescript_facts.js"),
        fetch_tree(Target(source=TYPESCRIPT)).path,
    )
    return json.loads(
        subprocess.run(["node", script, library, tree, *own], stdout=subprocess.PIPE, check=True).stdout
    )


def typescript_callers(tree: Path, question: Question) -> Callers:
    """The calls that the compiler resolves to the subject. One that lies in a known caller takes its name."""
    subject, callers = question.subject, set()
    for call in typescript_facts(tree)["calls"]:
        if call["name"] == subject.symbol and [subject.path, subject.line] in call["targets"]:
            path, line = call["at"]
            around = [
                place
                for place in [*question.expected, *question.tolerated]
                if place.path == path and place.start_line <= line <= place.end_line
            ]
            inner = min(around, key=lambda place: place.end_line - place.start_line, default=None)
            callers.add((path, inner.symbol if inner else f"line {line}"))
    return callers


def ctags_callers(tree: Path, tags: list[dict], question: Question) -> Callers:
    """The functions whose extent has `name(` outside a comment line. This cannot tell namesakes apart."""
    name = question.subject.symbol
    call = re.compile(
        rf"(?<![\w\"']){re.escape(name)}" + (r"(?![\w?!])" if question.language == "ruby" else r" ?\(")
    )
    callers = set()
    for tag in tags:
        if tag["kind"] in ("function", "func", "method", "singletonMethod") and "end" in tag:
            body = file_lines(tree / tag["path"])[tag["line"] - 1 : tag["end"]]
            if any(
                name in line and call.search(line) and not re.match(r"\s*(//|/?\* |#)", line) for line in body
            ):
                callers.add((tag["path"], tag["name"]))
    return callers


@cache
def file_lines(file: Path) -> list[str]:
    return file.read_text(errors="replace").split("\n")


def is_definition(tree: Path, tag: dict) -> bool:
    """Ctags also tags `var a = require("a")`, the names in import or export lists, and constructors."""
    line = file_lines(tree / tag["path"])[tag["line"] - 1]
    listed = rf"require\(|\btype \w+( as \w+)? ?[,}}]|^\s*{re.escape(tag['name'])},?$"
    if tag["language"] in ("JavaScript", "TypeScript") and re.search(listed, line):
        return False
    is_constructor = tag["language"] == "Java" and tag.get("scope", "").split(".")[-1] == tag["name"]
    return tag["kind"] not in NOT_DEFINITIONS and not is_constructor


def compare(tree: Path):
    """Yields the check, the question, our answer and the other tool's."""
    tags = ctags(tree)
    tagged = defaultdict(set)
    for tag in tags:
        if is_definition(tree, tag):
            tagged[tag["name"]].add((tag["path"], tag["line"]))
    for question in mine(tree, Mining(count=DEFINITIONS, kinds=["definition"]), 1, []):
        place = question.subject
        if question.language in ("python", "javascript", "typescript", "go", "java", "rust", "c", "ruby"):
            yield "definitions, Ctags", question, {(place.path, place.line)}, tagged[place.symbol]
        if question.language in COMPILED:
            declared = typescript_facts(tree)["definitions"]
            theirs = {tuple(item["at"]) for item in declared if item.get("name") == place.symbol}
            yield "definitions, TypeScript compiler", question, {(place.path, place.line)}, theirs
        if place.path in python_files(tree):
            ours = [(place.path, place.line, place.end_line)]
            yield "definitions, ast", question, ours, ast_definitions(tree)[place.symbol]
    for question in mine(tree, Mining(count=CALLERS, kinds=["callers"]), 1, []):
        ours = {(place.path, place.symbol) for place in question.expected}
        optional = {(place.path, place.symbol) for place in [question.subject, *question.tolerated]} - ours
        if question.subject.path in python_files(tree):
            by_name = {(path, caller) for path, _, _, caller in ast_calls(tree)[question.subject.symbol]}
            yield "callers, ast", question, ours, by_name - optional
            yield "callers, Jedi", question, ours, jedi_callers(tree, question) - optional
        elif question.language in COMPILED:
            yield (
                "callers, TypeScript compiler",
                question,
                ours,
                typescript_callers(tree, question) - optional,
            )
        elif question.language in ("c", "go", "ruby", "java"):  # Ctags gives no extents for Rust.
            yield "callers, Ctags", question, ours, ctags_callers(tree, tags, question) - optional


def main() -> None:
    counts = defaultdict(Counter)
    for name, tree in trees().items():
        for check, question, ours, theirs in compare(tree):
            outcome = "agree" if ours == theirs else "differ" if theirs else "unseen"
            for language in (question.language, "~all"):
                counts[check, language][outcome] += 1
            if outcome != "agree":
                print(name, check, question.subject.symbol, ours, theirs, file=sys.stderr)
    print("| Check | Language | Questions | Agree | Differ | Tool found nothing | Agreement |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for (check, language), count in sorted(counts.items()):
        cells = [check, language.lstrip("~"), count.total(), count["agree"], count["differ"], count["unseen"]]
        cells.append(f"{count['agree'] / count.total():.1%}")
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
