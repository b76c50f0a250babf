"""What does the source check call wrong in real agents' answers, and does it catch them when corrupted?

    python -m benchmarks.real_answers CHECKOUT REPOSITORY...      (from the repository root)

CHECKOUT is a clone of github.com/luuuc/sense, whose bench/verticals holds transcripts of several models on
pinned public repositories. Every "wrong" verdict goes to stderr, to be read: only reading tells a false alarm
from a real mistake. Then each confirmed citation of a sample is corrupted where it stands in its answer.
"""

import json
import random
import re
import sys
from collections import Counter
from pathlib import Path, PurePosixPath

from benchlib.grading.citations.check import Citation, CitationChecker
from benchlib.grading.citations.in_source import own_name
from benchlib.study.schema import Target
from benchlib.trees.pinned import fetch_tree

CORRUPTED_IN_EACH_ANSWER = 4


def last_text(transcript: Path) -> str:
    records = [json.loads(line) for line in transcript.read_text().splitlines() if line.startswith("{")]
    said = [record["message"]["content"] for record in records if record.get("type") == "assistant"]
    texts = [part["text"] for parts in said for part in parts if part["type"] == "text"]
    return texts[-1] if texts else ""


def corruptions(citation: Citation) -> dict[str, str]:
    """The citation's text with an invented file, an invented symbol, or a line past the end of the file."""
    file, text = PurePosixPath(citation.path), citation.text
    found = {"invented file": text.replace(file.name, f"{file.stem}_impl2{file.suffix}")}
    if citation.symbol:
        name = own_name(citation.symbol)
        found["invented symbol"] = re.sub(rf"(?<![\w/]){name}(?![\w/]|\.\w)", f"{name}_lazily2", text)
    found["line past the end"] = re.sub(rf"(?<![\w.-]){citation.line}(-\d+)?\b", "98765", text, count=1)
    return {kind: changed for kind, changed in found.items() if changed != text}


def main() -> None:
    bench = Path(sys.argv[1]) / "bench"
    pins = json.loads((bench / "PINNED_COMMITS.json").read_text())
    verdicts, corrupted, caught, answers = Counter(), Counter(), Counter(), 0
    for name in sys.argv[2:]:
        tree = fetch_tree(Target(source=pins[name]["url"]), commit=pins[name]["commit"])
        checker, chance = CitationChecker(tree.path), random.Random(1)
        for transcript in sorted(bench.glob(f"verticals/*/results/*/*/{name}/*/transcript.json")):
            answer = last_text(transcript)
            citations = checker.citations(answer)
            answers += bool(citations)
            verdicts.update(citation.verdict for citation in citations)
            wrong = [citation for citation in citations if citation.verdict == "wrong"]
            for citation in wrong:
                print(json.dumps([str(transcript.relative_to(bench)), *citation]), file=sys.stderr)
            true = [each for each in citations if each.verdict == "confirmed" and each.line]
            true = [each for each in true if answer.count(each.text) == 1]
            for citation in chance.sample(true, min(CORRUPTED_IN_EACH_ANSWER, len(true))):
                for kind, text in corruptions(citation).items():
                    after = checker.citations(answer.replace(citation.text, text))
                    corrupted[kind] += 1
                    caught[kind] += any(each.verdict == "wrong" and each not in wrong for each in after)
    print(f"{answers} answers, {verdicts.total():,} citations: {dict(verdicts)}")
    for kind, count in [*corrupted.items(), ("all", corrupted.total())]:
        print(f"{kind}: {caught.get(kind, caught.total()) / count:.1%} of {count:,} caught")


if __name__ == "__main__":
    main()
