"""How a report shows a failed or missed answer. What quotes source belongs in private cells."""

import json
import shlex
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from benchlib.frames.numbers import plural
from benchlib.frames.results import Results
from benchlib.pages.text import (
    Rich,
    bullets,
    code,
    code_block,
    details,
    join,
    link,
    note,
    phrase,
    say,
    stack,
    trial_link,
)
from benchlib.study.grade_records import UNDETERMINED, FailureRecord, Returned, Sample
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError
from benchlib.trees.folder import SourceTree
from benchlib.trees.pinned import pinned_tree

Row = Mapping[str, Any]

MEANINGS = {
    "EXTRACTION_GAP": "The index has no node for the construct.",
    "PARSE_ERROR": "The server could not parse the file.",
    "CALLS_MISSING": "The index has both functions, but not the call between them.",
    "LABEL_MISMATCH": "The index has it under another label than the agent filtered by.",
    "QUERY_STRATEGY": "The index has it, and the agent's queries did not reach it.",
    UNDETERMINED: "The evidence does not settle it.",
}
_ORIGINS = {
    "known answer": "from the known answer",
    "judge": "named by the judge",
    "other arm": "cited by an arm that did better",
}
_BASES = {"experiment": "by experiment", "judge": "the judge's opinion"}
_SHOWN_RESULT_CHARS = 600


def cause(failure: Row) -> Rich:
    """The cause and its basis, so that the judge's opinion is not taken for the result of an experiment."""
    if failure["basis"] is None:
        return phrase(UNDETERMINED)
    return phrase("{cause} ({basis})", cause=code(failure["cause"]), basis=_BASES[failure["basis"]])


def cited(questions: Iterable[Row]) -> Rich:
    """`Go Q1, Q5; Rust Q3`, from rows with `target`, `language` and `question`. † marks an opinion."""
    by_language: dict[tuple[str, str], dict[str, bool]] = {}
    for row in questions:
        own = by_language.setdefault((row["language"], row["target"]), {})
        own[row["question"]] = own.get(row["question"], True) and row.get("basis") == "judge"
    return join(
        (
            phrase(
                "{language} {questions}",
                language=link(language, f"{target}.md"),
                questions=join(name + "†" * is_opinion for name, is_opinion in own.items()),
            )
            for (language, target), own in by_language.items()
        ),
        "; ",
    )


def entry(results: Results, failure: Row, brief: bool = False) -> Rich:
    """One row of `results.failures`, with its evidence. A `brief` one has only the cause and the code."""
    record = results.run.find(FailureRecord, failure["trial"], failure["question"]) if results.run else None
    sample = record.leading.sample if record and record.leading else None
    return stack(
        *((_returned(record), _missed(record)) if record and not brief else ()),
        say("**Root cause**: {cause}", cause=cause(failure)),
        _sample(sample) if sample else None,
        say("**Assessment**: {assessment}", **failure),
        say("**The judge's view**: {opinion}", **failure) if failure["opinion"] else None,
        say("**Suggested fix**: {fix}", fix=fix(failure)) if failure["fix"] else None,
    )


def fix(failure: Row) -> Rich:
    """The judge's suggestion, with its file and effort where it gave them."""
    known: list[object] = [code(failure["spec_file"])] if failure["spec_file"] else []
    known += [f"Effort {failure['effort']}"] if failure["effort"] else []
    return phrase("{fix} ({known}.)" if known else "{fix}", fix=failure["fix"], known=join(known, ". "))


def missed_symbol(miss: Row, run: Run, public: bool) -> Rich:
    """A row of `expected` with its `target`: what was missed, its source, and the command that replays it."""
    tree = None if public else _source_of(run, miss["target"])
    excerpt = tree.excerpt(miss["path"], miss["line"] or 1, miss["symbol"]) if tree else None
    heading = say(
        "**{language}, {kind}, {node_type}**: {trial} missed {symbol} at {place}.",
        **{**miss, "trial": trial_link(miss["trial"]), "symbol": code(miss["symbol"])},
        place=code(f"{miss['path']}:{miss['line']}"),
    )
    command = ["benchlib", "replay", "RUN" if public else str(run.folder), miss["trial"]]
    return stack(
        heading,
        code_block(excerpt.code, miss["language"] or "") if excerpt else None,
        None if run.study.uses_model else code_block(shlex.join(command), "sh"),
    )


@cache
def _source_of(run: Run, target: str) -> SourceTree | None:
    try:
        return SourceTree(pinned_tree(run, target))
    except BenchlibError:
        return None


def _returned(record: FailureRecord) -> Rich:
    if not record.returned:
        return say("**What its tools returned**: nothing; the transcript has no server call.")
    shown = (
        ""
        if record.server_calls == len(record.returned)
        else f", of which the first {len(record.returned)} are here"
    )
    return stack(
        say(
            "**What its tools returned** ({calls} in the trial{shown}):",
            calls=plural(record.server_calls, "server call"),
            shown=shown,
        ),
        *map(_call, record.returned),
    )


def _call(call: Returned) -> Rich:
    size = (
        "no result"
        if call.chars is None
        else "an error"
        if call.is_error
        else plural(call.chars, "character")
    )
    title = f"{call.tool} {json.dumps(call.arguments, ensure_ascii=False)[:200]}: {size}"
    rest = "\n…" if (call.chars or 0) > _SHOWN_RESULT_CHARS else ""
    return details(title, code_block((call.text[:_SHOWN_RESULT_CHARS] or "(empty)") + rest))


def _missed(record: FailureRecord) -> Rich:
    if record.origin is None:
        return say("**What should have been found**: not known.")
    places = [
        phrase(
            "{name} at {place} ({node_type}){evidence}",
            name=code(place.symbol),
            place=code(f"{place.path}:{place.line}"),
            node_type=code(place.node_type) if place.node_type else "no grammar",
            evidence=f". {finding.evidence}" if finding.evidence and len(record.missed) > 1 else "",
        )
        for place, finding in zip(record.missed, record.findings, strict=True)
    ]
    title = say(
        "**What should have been found** ({origin}; verified in the source):", origin=_ORIGINS[record.origin]
    )
    return stack(title, bullets(places))


def _sample(sample: Sample) -> Rich:
    last, place = sample.start_line + sample.code.count("\n"), sample.place
    return stack(
        code_block(sample.code, sample.language or ""),
        note(
            "{lines}. The node type of {name} at line {line} is {node_type}.",
            lines=code(f"{place.path}:{sample.start_line}-{last}"),
            name=code(place.symbol),
            line=place.line,
            node_type=code(place.node_type)
            if place.node_type
            else "not known, since the file was not parsed",
        ),
    )
