"""How the reports of a language benchmark show a row of `failures`. An entry quotes source."""

from collections.abc import Mapping
from typing import Any

from benchlib.pages.text import Rich, code, code_block, join, note, say, stack
from benchlib.study.grade_records import UNDETERMINED

Row = Mapping[str, Any]

MEANINGS = {
    "EXTRACTION_GAP": "The index has no node for the construct.",
    "PARSE_ERROR": "The server could not parse the file.",
    "CALLS_MISSING": "The index has both functions, but not the call between them.",
    "LABEL_MISMATCH": "The index has it under another label than the agent filtered by.",
    "QUERY_STRATEGY": "The index has it, and the agent's queries did not reach it.",
    UNDETERMINED: "The evidence does not settle it.",
}
_BASES = {"experiment": "by experiment", "judge": "the judge's opinion"}


def cause(failure: Row) -> Rich:
    """The cause and its basis, so that the judge's opinion is not taken for the result of an experiment."""
    if failure["basis"] is None:
        return say(UNDETERMINED)
    return say("{cause} ({basis})", cause=code(failure["cause"]), basis=_BASES[failure["basis"]])


def entry(failure: Row) -> Rich:
    """The cause, the source that shows it, and what the experiments and the judge made of it."""
    sample = stack(
        code_block(failure["code"] or "", failure["language"].lower()),
        note(
            "The node type of {name} at {place} is {node_type}.",
            name=code(failure["symbol"]),
            place=code(f"{failure['path']}:{failure['line']}"),
            node_type=code(failure["node_type"]) if failure["node_type"] else "not known",
        ),
    )
    return stack(
        say("**Root cause**: {cause}", cause=cause(failure)),
        sample if failure["code"] else None,
        say("**Assessment**: {assessment}", **failure),
        say("**The judge's view**: {opinion}", **failure) if failure["opinion"] else None,
        say("**Suggested fix**: {fix}", fix=fix(failure)) if failure["fix"] else None,
    )


def fix(failure: Row) -> Rich:
    """The judge's suggestion, with its file and effort where it gave them."""
    known: list[object] = [code(failure["spec_file"])] if failure["spec_file"] else []
    known += [f"Effort {failure['effort']}"] if failure["effort"] else []
    return say("{fix} ({known}.)" if known else "{fix}", fix=failure["fix"], known=join(known, ". "))
