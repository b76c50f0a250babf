"""How often does the source check call a true citation wrong, and a corrupted one?

    python -m benchmarks.source_check [SOURCE...]      (from the repository root)

True citations are Universal Ctags' definitions, written in turn as prose, a table's row and JSON.
Each is then corrupted in four ways. Mistakes go to stderr. Needs Universal Ctags on PATH.
"""

import json
import random
import re
import sys
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path, PurePosixPath

from benchlib.grading.citations.check import CitationChecker
from benchmarks.real_trees import ctags, trees

TAGS_PER_TREE = 300
FAR_LINES = 30
KINDS = {
    "function",
    "func",
    "method",
    "singletonMethod",
    "member",
    "class",
    "struct",
    "interface",
    "enum",
    "type",
}
KINDS |= {"typedef", "macro", "constant", "const", "subroutine"}
STYLES = [
    "`{symbol}` is defined in `{path}:{line}`.",
    "The work happens in `{symbol}()` ({path}, line {line}), which returns early.",
    "- `{path}:{line}` — `{symbol}`",
    "See [`{symbol}`]({path}#L{line}) for the details.",
    "| Symbol | File | Line |\n|---|---|---|\n| {symbol} | {path} | {line} |",
    '```json\n{{"function": "{symbol}", "file": "{path}", "line": {line}}}\n```',
]


@cache
def text_of(file: Path) -> str:
    return file.read_text(errors="replace")


def versions(tree: Path, tag: dict, files: list[str], chance: random.Random):
    """The true citation and its corruptions. A corruption that happens to be true is drawn again."""
    name, path, line = tag["name"], tag["path"], tag["line"]
    yield "true", name, path, line
    file = PurePosixPath(path)
    yield (
        "invented file",
        name,
        str(file.with_stem(f"{file.stem}_{chance.choice(['impl', 'old2', 'kit'])}")),
        line,
    )
    yield (
        "invented symbol",
        name.rstrip("?!") + chance.choice(["_checked2", "Wrapped2", "_lazily"]),
        path,
        line,
    )

    word = re.compile(rf"\b{re.escape(name.rstrip('?!'))}\b")
    others = (other for other in chance.sample(files, len(files)) if other.endswith(file.suffix))
    if other := next((other for other in others if not word.search(text_of(tree / other))), None):
        yield "wrong file", name, other, chance.randint(1, text_of(tree / other).count("\n") + 1)

    rows = text_of(tree / path).splitlines()
    true_lines = {at + step for at, row in enumerate(rows, 1) if word.search(row) for step in range(-3, 4)}
    true_lines |= set(range(line - FAR_LINES, tag.get("end", line) + FAR_LINES))
    if far := [number for number in range(1, len(rows) + 1) if number not in true_lines]:
        yield "line far off", name, path, chance.choice(far)


def main() -> None:
    counts = defaultdict(Counter)
    for source, tree in trees().items():
        chance, checker = random.Random(1), CitationChecker(tree)
        tags = [tag for tag in ctags(tree) if tag["kind"] in KINDS and re.fullmatch(r"\w+[?!]?", tag["name"])]
        files = sorted({tag["path"] for tag in tags})
        for number, tag in enumerate(chance.sample(tags, min(TAGS_PER_TREE, len(tags)))):
            for case, symbol, path, line in versions(tree, tag, files, chance):
                text = STYLES[number % len(STYLES)].format(symbol=symbol, path=path, line=line)
                rows = checker.citations(text)
                verdicts = {row.verdict for row in rows if row.symbol or row.verdict == "wrong"}
                verdict = next((one for one in ("wrong", "confirmed") if one in verdicts), "unchecked")
                group = "true" if case == "true" else "corrupted"
                for key in {(case, "all"), (group, "all"), (group, tag["language"])}:
                    counts[key][verdict] += 1
                if verdict != ("confirmed" if case == "true" else "wrong"):
                    print(source, case, json.dumps(text), [row.reason for row in rows], file=sys.stderr)
    print("| Citations | Language | Count | Confirmed | Unchecked | Wrong |\n|---|---|--:|--:|--:|--:|")
    for (case, language), count in sorted(counts.items()):
        shares = [f"{count[verdict] / count.total():.1%}" for verdict in ("confirmed", "unchecked", "wrong")]
        print(f"| {case} | {language} | {count.total()} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
