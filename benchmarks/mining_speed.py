"""The CPU time and memory of mining, against only parsing the same files with tree-sitter.

    python -m benchmarks.mining_speed [SOURCE...]      (from the repository root)

The sources are copied into one tree; the default ones have over a million lines.
"""

import resource
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tree_sitter import Parser

from benchlib.structure.mining import mine
from benchlib.study.questions import Mining
from benchlib.system.files import matches
from benchlib.trees.folder import SourceTree
from benchlib.trees.grammars import compiled, grammars
from benchmarks.real_trees import trees

SOURCES = ["pypi:sympy==1.13.3", "pypi:twisted==24.11.0"]
# CPU time drifts on a busy machine, so the two take turns.
ROUNDS = 5


def parse_alone(tree: Path) -> tuple[int, float]:
    """Lines of code, and the CPU seconds spent inside the parser."""
    source, lines, seconds = SourceTree(tree), 0, 0.0
    for path in source.paths:
        if source.is_code(path) and not matches(path, grammars().paths.ignored):
            text, tools = source.source(path), compiled(source.language(path))
            if text and tools:
                parser = Parser(tools[0])
                start = time.process_time()
                parser.parse(text)
                seconds += time.process_time() - start
                lines += text.count(b"\n")
    return lines, seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for number, tree in enumerate(trees(SOURCES).values()):
            shutil.copytree(tree, Path(folder, str(number)), symlinks=True)
        ratios = []
        for _ in range(ROUNDS):
            lines, parsing = parse_alone(Path(folder))
            start = time.process_time()
            questions = mine(Path(folder), Mining(), 1, [])
            mining = time.process_time() - start
            ratios.append(mining / parsing)
            print(f"parsing {parsing:.1f} s, mining {mining:.1f} s of CPU: {ratios[-1]:.2f} times")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{lines:,} lines of code, {len(questions)} questions")
    print(f"median {statistics.median(ratios):.2f} times (at most 3)")
    print(f"peak memory {peak / 1e6:.0f} MB (under 1,000)")


if __name__ == "__main__":
    main()
