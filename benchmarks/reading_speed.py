"""The time and memory that matching takes on a large tree, against codegraph's time to index the same tree.

python -m benchmarks.reading_speed SOURCE [--no-codegraph]

SOURCE is a folder, `npm:`, `pypi:` or a git URL. Times are CPU seconds, which other load changes little.
"""

import random
import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchlib.matching.line_index import LineIndex, index_of
from benchlib.matching.reader import read_response
from benchlib.study.records import IndexRecord
from benchlib.study.schema import Target
from benchlib.trees.pinned import fetch_tree
from tests.support import layouts

# The largest is as much as the text with the shortest lines may have.
SIZES = (4_000, 40_000, 400_000)
# Text made to be slow: each is repeated to fill the response.
HOSTILE = {"braces": "}\n", "brackets": '[{"a":', "quotes": '"\\', "fences": "```\n", "one line": "a.b/c "}


def responses(index: LineIndex) -> dict[str, str]:
    chance, chunks, size = random.Random(0), [], 0
    paths = [path for path, positions in index.positions.items() if 40 < len(positions) < 5000]
    while size < SIZES[-1]:
        lines = index.text(path := chance.choice(paths)).lines
        first = chance.randrange(len(lines) - 40)
        chunks.append((path, first + 1, lines[first : first + 40]))
        size += sum(map(len, chunks[-1][2]))
    real = {each.__name__: each(chunks) for each in (layouts.fenced, layouts.json_in_json, layouts.plain)}
    return real | {name: text * (SIZES[-1] // len(text)) for name, text in HOSTILE.items()}


def main() -> None:
    tree = fetch_tree(Target(source=sys.argv[1]))
    before, started = psutil.Process().memory_info().rss, time.process_time()
    index = index_of(tree.path)
    seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    lines = sum(filter(None, tree.lines().values()))
    print(f"{lines:,} lines: {seconds:.1f} s, {peak / 1e6:.0f} MB at the peak, {before / 1e6:.0f} MB before")
    print("Microseconds a character, for responses of", ", ".join(f"{size:,}" for size in SIZES))
    for name, text in responses(index).items():
        each = []
        for size in SIZES:
            started = time.process_time()
            read_response(text[:size], index)
            each.append(f"{(time.process_time() - started) / size * 1e6:6.2f}")
        print(f"  {name:14}", *each, flush=True)
    if "--no-codegraph" not in sys.argv:
        # Imported late, to keep it out of the memory that is measured.
        from tests.support.studies import prepared_run

        target = {"source": str(tree.path), "questions": [{"id": "q", "text": "?"}]}
        before_s = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        with tempfile.TemporaryDirectory() as folder:
            study = {"arms": {"codegraph": {"server": "codegraph"}}, "targets": {"tree": target}}
            [record] = prepared_run(study, Path(folder) / "run").all(IndexRecord)
        theirs = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before_s
        print(f"codegraph: {theirs:.0f} s ({(record.index_ms or 0) / 1000:.0f} s by the clock)")


if __name__ == "__main__":
    main()
