"""Scorecards, `<language>-mcp.md` and `<language>-explorer.md`, whoever wrote them."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchlib.frames import frame_schema
from benchlib.frames.results import Results
from benchlib.logs.answers import Answer, answers_in, tally
from benchlib.study.languages import Tally, known_languages, language_targets
from benchlib.system.errors import BenchlibError
from benchlib.system.files import read_text

MAX_SCORECARD_BYTES = 16 * 2**20
USUAL_QUESTIONS = tuple(f"Q{number}" for number in range(1, 13))

_FILE_NAME = re.compile(r"(?!\._)(.+)[-_](mcp|explorer)\.md", re.IGNORECASE)
_NUMBER = r"(\d{1,3}(?:[,. \u00a0\u202f]\d{3}){1,4}|\d{1,15})(?![\dkKM]|\.\d)"


@dataclass
class Scorecard:
    """Its figures are as the file gives them. Counts of ratings come from the answers, not the summary."""

    answers: list[Answer]
    tally: Tally
    figures: dict[str, int | None]
    problems: list[tuple[int | None, str]] = field(default_factory=list)


def parse_scorecard(text: str) -> Scorecard:
    found = answers_in(text, USUAL_QUESTIONS, rated=True)
    counted = tally(found.answers, len(USUAL_QUESTIONS))
    top = re.split(r"(?i)\b(?:q|question )0?1\b|\banswer\W{0,2}:", text[:2000])[0]
    header = "\n".join(re.findall(r"(?im)^\W{0,6}(?:repo|repository|loc|nodes|edges)\b.*", top))
    totals = next(iter(re.findall(r"(?i)total tool calls.*", found.summary)), "")
    grep, glob = _figure("grep", totals), _figure("glob", totals)
    figures = {
        **{name: _figure(name, header) for name in ("loc", "nodes", "edges")},
        "calls": _figure("total tool calls", totals),
        "reads": _figure("read", totals),
        "searches": None if grep is None or glob is None else grep + glob,
    }
    return Scorecard(found.answers, counted, figures, found.problems + _miscounts(found.summary, counted))


def scorecard_results(path: Path) -> Results | None:
    """Of the scorecard at `path`, or those under it. A language's second for an arm is its second repeat."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    names = {file: named for file in files if (named := _FILE_NAME.fullmatch(file.name))}
    if not names:
        return None
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    repeats: Counter[tuple[str, str]] = Counter()
    tags: dict[str, dict[str, str | None]] = defaultdict(dict)
    for file, named in names.items():
        target, arm = named[1].lower(), named[2].lower()
        try:
            card = parse_scorecard(read_text(file, MAX_SCORECARD_BYTES))
        except BenchlibError as error:
            rows["problems"].append({"file": str(file), "message": str(error).removeprefix(f"{file}: ")})
            continue
        repeats[target, arm] += 1
        trial = _trial_row(target, arm, repeats[target, arm], card)
        rows["trials"].append(trial)
        rows["answers"] += [{"trial": trial["trial"], **vars(answer)} for answer in card.answers]
        rows["problems"] += [{"file": str(file), "line": line, "message": why} for line, why in card.problems]
        if arm == "mcp":
            rows["indexes"].append({"target": target, "arm": arm, **card.figures})
        tags[target] = {answer.question: answer.tag for answer in card.answers} | tags[target]
    rows["questions"] = _question_rows(tags)
    return Results.of(path, {name: frame_schema.frame(name, its) for name, its in rows.items()})


def _trial_row(target: str, arm: str, repeat: int, card: Scorecard) -> dict[str, Any]:
    return {
        "trial": f"{target}/all/{arm}/{repeat}.1",
        "target": target,
        "task": "all",
        "arm": arm,
        "repeat": repeat,
        "attempt": 1,
        "runner": "scorecard",
        "counted": bool(card.answers),
        "status": "ok" if card.answers else "incomplete",
        "reason": None if card.answers else "the scorecard has no answers",
        "confidence_score": card.tally.confidence_score if card.answers else None,
        **card.figures,
    }


def _question_rows(tags: dict[str, dict[str, str | None]]) -> list[dict[str, Any]]:
    """A scorecard does not say what was asked, but a listed language's questions have known types."""
    listed = language_targets([target for target in known_languages().languages if target in tags])
    rows = []
    for target, tag_of in tags.items():
        kinds = {asked["id"]: asked.get("kind") for asked in listed.get(target, {}).get("questions", [])}
        rows += [
            {"target": target, "question": question, "kind": kinds.get(question), "tag": tag_of.get(question)}
            for question in USUAL_QUESTIONS
        ]
    return rows


def _figure(name: str, line: str) -> int | None:
    found = re.search(rf"(?i:\b{name})[*_]*\s?:[*_\s]*{_NUMBER}", line)
    return int(re.sub(r"\D", "", found[1])) if found else None


def _miscounts(summary: str, counted: Tally) -> list[tuple[int | None, str]]:
    actual = {
        "HIGH": counted.high,
        "MEDIUM": counted.medium,
        "LOW": counted.low,
        "zero": counted.zero_results,
    }
    overall = next(iter(re.findall(r"(?i)overall.*", summary)), "")
    problems: list[tuple[int | None, str]] = []
    for label, count in actual.items():
        claimed = re.search(rf"(?i)\b{label}[*_]*:[*_ ]*(\d{{1,6}})", overall) or re.search(
            rf"(?i)(?<![\d/])(\d{{1,6}})[*_ ]{{1,5}}{label}\b", overall
        )
        if claimed and int(claimed[1]) != count:
            name = "zero-result" if label == "zero" else label
            problems.append((None, f"the summary claims {claimed[1]} {name}, but the answers have {count}"))
    return problems
