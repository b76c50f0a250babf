"""Line precision and recall of `read_response`, against an exact parse of each server's own layout.

python -m benchmarks.reading_accuracy RUN...

It reads the runs' responses again with today's code, so their trees must be in the cache or fetchable.
The truth is the non-blank lines that the layout says were sent and that are those lines of the tree.
"""

import json
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain

from benchlib.logs.timeline import trial_timeline
from benchlib.matching.line_index import LineIndex, index_of, squeezed
from benchlib.matching.reader import read_response
from benchlib.study.run_folder import Run
from benchlib.trees.pinned import pinned_tree

Claim = tuple[str, int, str]

# For each JSON server: the keys of the path, of the first line and of source, and the first line's number.
JSON_KEYS = {
    "code-index-mcp": (["file", "file_path"], ["line"], ["code", "text", "signature"], 1),
    "tree-sitter-analyzer": (
        ["file", "file_path"],
        ["start_line", "line"],
        ["content", "code", "context"],
        1,
    ),
    "cocoindex-code": (["file_path"], ["start_line"], ["content"], 1),
    "serena": (["relative_path"], ["start_line"], ["body"], 0),
}
NUMBERED = ("codegraph", "bm25", "ranked-grep", "query-blind")


def numbered_claims(text: str) -> Iterator[Claim]:
    """codegraph's layouts, and the baselines'."""
    for place in re.finditer(r"\*\*Location:\*\* (.+):(\d+)\n\*\*Signature:\*\* `((?s:.*?))`$", text, re.M):
        yield from ((place[1], n, line) for n, line in enumerate(place[3].split("\n"), int(place[2])))
    path = None
    for line in text.split("\n"):
        if header := re.match(
            r"\*\*`(.+?)`\*\*|#### (\S+) —|\*\*Location:\*\* (.+):\d+$|\*\*(.+)\*\* — \d", line
        ):
            path = header[header.lastindex or 0]
        elif path and (numbered := re.match(r"(\d+)\t(.*)", line)):
            yield path, int(numbered[1]), numbered[2].lstrip("\ufeff")


def json_claims(value: object, server: str, path: str | None = None) -> Iterator[Claim]:
    path_keys, line_keys, code_keys, first_line = JSON_KEYS[server]
    if isinstance(value, str) and value[:1] in ("[", "{"):
        try:
            value = json.loads(value)
        except ValueError:
            return
    if isinstance(value, dict):
        fields = value | value.get("body_location", {})
        path = next((fields[key] for key in path_keys if isinstance(fields.get(key), str)), path)
        start = next((fields[key] for key in line_keys if isinstance(fields.get(key), int)), None)
        for code in (fields[key] for key in code_keys if isinstance(fields.get(key), str)):
            if path and start is not None:
                yield from (
                    (path, n, line) for n, line in enumerate(code.split("\n"), start + 1 - first_line)
                )
        value = [part for key, part in value.items() if key not in code_keys]
    for part in value if isinstance(value, list) else ():
        yield from json_claims(part, server, path)


def summary_claims(text: str, index: LineIndex) -> Iterator[Claim]:
    """code-index-mcp's summary of a file has docstrings and exports with no line, so the file is searched."""
    summary = json.loads(text) if text.startswith('{"file_path"') else {}
    if (path := summary.get("file_path")) not in index.positions:
        return
    symbols = [each for kind in ("functions", "classes", "methods") for each in summary[kind]]
    lines = [squeezed(line) for line in index.text(path).lines]
    source = "\n".join(lines)
    for part in filter(None, [*summary["exports"], *(each["docstring"] for each in (summary, *symbols))]):
        if (start := source.find("\n".join(map(squeezed, part.split("\n"))))) >= 0:
            yield from (
                (path, n, line) for n, line in enumerate(part.split("\n"), source.count("\n", 0, start) + 1)
            )


def reference_claims(text: str) -> Iterator[Claim]:
    """serena lists references by file and kind, each with the lines around it, numbered from 0."""
    if '"content_around_reference"' not in text:
        return
    for path, kinds in json.loads(text).items():
        for reference in chain.from_iterable(kinds.values()):
            around = reference["content_around_reference"]
            for number, code in re.findall(r"^(?:\.\.\.|  >) *(\d+):(.*)", around, re.M):
                yield path, int(number) + 1, code


def main() -> None:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for run in map(Run.open, sys.argv[1:]):
        for record in run.trials():
            preset, version = run.manifest.presets.get(record.arm), run.study.arms[record.arm].version
            if preset is None or preset.name not in (*JSON_KEYS, *NUMBERED):
                continue
            index = index_of(pinned_tree(run, record.target))
            timeline, total = trial_timeline(run, record), totals[f"{preset.name} {version or ''}"]
            for call in (call for call in timeline.calls if call.server and call.is_error is False):
                text, started = call.result or "", time.process_time()
                reading = read_response(text, index, timeline.tree, call.input)
                total["microseconds"] += round((time.process_time() - started) * 1e6)
                claims = json_claims(text, preset.name) if preset.name in JSON_KEYS else numbered_claims(text)
                claims = chain(claims, summary_claims(text, index), reference_claims(text))

                def real(path: str, line: int) -> str:
                    return squeezed("".join(index.text(path).lines[line - 1 : line]))  # noqa: B023

                claimed = ((timeline.relative(path), line, squeezed(code)) for path, line, code in claims)
                true = {(path, line) for path, line, code in claimed if code and code == real(path, line)}
                read = {(s.path, line) for s in reading.spans for line in s.lines if real(s.path, line)}
                total.update(responses=1, true=len(true), read=len(read), both=len(true & read))
                total["wrong"] += reading.wrong_lines
                if true != read or reading.wrong:
                    differences = sorted(true - read)[:3], sorted(read - true)[:3], reading.wrong[:1]
                    print(record.trial, "missed, extra, wrong:", *differences, file=sys.stderr)
    print("| Server | Responses | True lines | Precision | Recall | Called wrong | CPU ms a response |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for server, total in totals.items():
        if total["true"]:
            print(
                f"| {server} | {total['responses']:,} | {total['true']:,} "
                f"| {total['both'] / max(total['read'], 1):.4f} | {total['both'] / total['true']:.4f} "
                f"| {total['wrong']:,} | {total['microseconds'] / total['responses'] / 1000:.1f} |"
            )


if __name__ == "__main__":
    main()
