"""The frames: each column's type and meaning. The frame reference is generated from this file.

The measured columns of `trials` are described in `metrics.py`.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import polars as pl

from benchlib.frames.metrics import METRICS


class Column(NamedTuple):
    dtype: pl.DataType
    description: str


class Frame(NamedTuple):
    one_row_per: str
    columns: dict[str, Column]


def _text(description: str) -> Column:
    return Column(pl.String(), description)


def _count(description: str) -> Column:
    return Column(pl.Int64(), description)


def _number(description: str) -> Column:
    return Column(pl.Float64(), description)


def _flag(description: str) -> Column:
    return Column(pl.Boolean(), description)


def _time(description: str) -> Column:
    return Column(pl.Datetime("us", "UTC"), description)


_TRIAL = _text("The trial's id.")
_THREAD = _text("`main`, or a subagent's id.")
_TARGET = _text("The target's name.")
_QUESTION = _text("The question's id.")

TRIALS = {
    "trial": _text("Unique and stable: `target/task/arm/repeat.attempt` in a run, else the session's id."),
    "target": _text("The target's name; for a log, the name of its working folder."),
    "task": _text("The question's id, or `all` when a target's questions were asked together."),
    "arm": _text("The arm's name."),
    "repeat": _count("The round, from 1."),
    "attempt": _count("The attempt at this task, arm and repeat, from 1."),
    "retry_of": _count("The attempt whose weak answers this one retries."),
    "counted": _flag(
        "Whether this attempt stands for its task, arm and repeat: the last `ok` or `capped` one."
    ),
    "status": _text("`ok`, `capped`, `invalid`, `error` or `incomplete`."),
    "reason": _text("Why the status is not `ok`."),
    "runner": _text("What played the agent; for a Claude Code log, `headless` (a stream) or `session`."),
    "model": _text("The model that answered most of the main thread's requests."),
    "client": _text("The client's version."),
    "started_at": _time("When it began."),
    **{name: Column(metric.unit.dtype(), metric.description) for name, metric in METRICS.items()},
}

MESSAGES = {
    "trial": _TRIAL,
    "thread": _THREAD,
    "seq": _count("Its place among the trial's messages, from 1, over all threads."),
    "message_id": _text("The API's id of the message."),
    "model": _text("The model that wrote it."),
    "started_at": _time("When its first part was logged."),
    "input_tokens": TRIALS["input_tokens"],
    "output_tokens": _count("Output tokens; null in a stream, which has only placeholders."),
    "cache_read_tokens": TRIALS["cache_read_tokens"],
    "cache_write_tokens": TRIALS["cache_write_tokens"],
    "cache_write_1h_tokens": _count("The part of `cache_write_tokens` that was written for an hour."),
    "context_tokens": _count("The size of the request: input, cache read and cache write tokens."),
}

CALLS = {
    "trial": _TRIAL,
    "thread": _THREAD,
    "seq": _count("Its place among the trial's calls, from 1, over all threads."),
    "call_id": _text("The API's id of the call."),
    "message_id": _text("The message that made it."),
    "tool": _text("As Claude Code names it, for every agent: `Read`, `mcp__codegraph__codegraph_explore`."),
    "server": _text("The MCP server whose tool it is."),
    "kind": _text(
        "`server`, `read`, `search`, `edit`, `subagent`, `shell` or `other`. Bash goes by its command."
    ),
    "started_at": _time("When it was logged."),
    "duration_s": _number("Until its result was logged."),
    "is_error": _flag("Whether it failed; null if no result was logged."),
    "result_chars": _count("Characters of text in the result, as the model saw it."),
    "question": _text("Under replay, the question that it was made for."),
    "delivered_lines": _count("Lines of the tree in its response; null if the trial is not verified."),
    "wrong_lines": _count("Lines that a server presented as a file's, and that are not; null likewise."),
    "places": _count("Places in the tree that the response names outside its source; null likewise."),
    "sent_chars": _count(
        "Characters that the server sent, of which Codex and OpenCode may show the model less. "
        "Null where the log does not say."
    ),
    "loaded_tools": _text("For a tool search, the tools whose definitions it loaded, separated by spaces."),
    "budget_chars": _count(
        "What its response costs of a budget, where the tree's root has one length; null if unverified."
    ),
    "source_chars": _count("The part of that which is source from the tree; null likewise."),
}

SERVERS = {
    "trial": _TRIAL,
    "server": _text("The server's name, as its tools' names spell it."),
    "listed": _flag("Whether the log lists its servers. If not, it shows only those that were called."),
    "definition_chars": _count(
        "The size of its instructions and tool definitions in every request; null if that is not recorded. "
        "A deferred tool counts only with its name."
    ),
}

SECTIONS = {
    "trial": _TRIAL,
    "call_id": _text("The call whose response holds it."),
    "path": _text("The file, from the tree's root."),
    "chars": _count("From its header through the blank line after its closing fence. Shares use this."),
    "code_chars": _count("What lies inside the fence."),
    "lines": _count("How many lines of the file it delivers; if verified, those that match the tree."),
    "render": _text(
        "`whole`, `clusters` or `stub`; null where that takes the file's length, and it is unknown."
    ),
    "is_answer": _flag("Whether the file matches an `answer` glob; null if there are none."),
    "is_generated": _flag("Whether the file matches a `generated` glob; null if there are none."),
}

SPANS = {
    "trial": _TRIAL,
    "call_id": _text("The server call, read or search whose response holds it."),
    "path": _text("The file, from the tree's root."),
    "first_line": _count("Its first line, from 1. Neither this nor the last is blank."),
    "last_line": _count("Its last line."),
}

PLACES = {
    "trial": _TRIAL,
    "call_id": _text("The server call whose response names it."),
    "path": _text("The file, from the tree's root."),
    "line": _count("Its first line; null if benchlib found none in the response."),
    "end_line": _count("Its last line; null likewise."),
}

WRONG_SOURCE = {
    "trial": _TRIAL,
    "call_id": _text("The server call whose response holds it."),
    "path": _text("The file that it is presented as."),
    "kind": _text("`wrong text`, `wrong numbers`, `wrong path`, `no path`, `lost indentation` or `empty`."),
    "lines": _count("How many lines are wrong in that way. An empty fence counts as one."),
    "line": _count("The line that the first of them is said to be; null if the response does not say."),
    "sent": _text("That line as it was sent, up to 200 characters."),
    "real": _text("That line of the file; null if there is none."),
}

STEPS = {
    "trial": _TRIAL,
    "call_id": _text("The server call whose response it followed."),
    "step": _text(
        "`moved on`, `asked again`, `read partly sent`, `read unsent`, `read sent whole`, "
        "`read` (the log cannot tell which) or `searched`."
    ),
    "next_call_id": _text("The call that the agent made."),
    "path": _text("The file that it read."),
}

QUESTIONS = {
    "target": _TARGET,
    "question": _text("Its id, unique within the target; `Q1` to `Q12` in scorecards."),
    "kind": _text("The type of question."),
    "tag": _text("A short title."),
    "text": _text("What was asked."),
    "resolved_share": _number(
        "For `ambiguous_callers`, the share of all calls by that name that the language server resolved."
    ),
    "held_back": _flag("Whether it counts in every figure, but no report shows it or its responses."),
}

ANSWERS = {
    "trial": _TRIAL,
    "question": _QUESTION,
    "text": _text("The answer."),
    "confidence": _text("Self-reported: `HIGH`, `MEDIUM` or `LOW`. It is no measure of quality."),
    "zero_results": _flag("Whether the agent said that its tools found nothing."),
}

GRADES = {
    "trial": _TRIAL,
    "question": _QUESTION,
    "grader": _text("`source`, `judge` or `person`."),
    "correctness": _number("From 0 to 1."),
    "completeness": _number("From 0 to 1."),
    "specificity": _number("From 0 to 1."),
    "grade": _text("`PASS`, `PARTIAL` or `FAIL`; null if the grader could not decide."),
    "applies": _flag(
        "False if the question does not apply to the repository, so that it leaves every score."
    ),
    "reason": _text("The grader's reason."),
    "final": _flag("Whether this is the grade that counts for the answer."),
}

FAILURES = {
    "trial": _TRIAL,
    "target": _TARGET,
    "arm": TRIALS["arm"],
    "question": _QUESTION,
    "grade": _text("`FAIL`. A language benchmark's tables add the `PARTIAL` answers, with these columns."),
    "cause": _text(
        "`LABEL_MISMATCH`, `EXTRACTION_GAP`, `CALLS_MISSING`, `QUERY_STRATEGY`, `PARSE_ERROR` "
        "or `undetermined`."
    ),
    "basis": _text("`experiment`, or `judge` if the cause is only its opinion; null if undetermined."),
    "assessment": _text("What the experiments showed, or why there were none."),
    "symbol": _text("The name that best shows the cause, verified in the source; null if none is known."),
    "path": _text("Its file."),
    "line": _count("Its line."),
    "construct": _text("What is there: a role such as `function` or `type`, or `call`, `import` or `text`."),
    "node_type": _text("Its tree-sitter node type; null for a file with no grammar."),
    "code": _text("5 to 15 lines of source around it."),
    "opinion": _text("The judge's assessment, if it was asked."),
    "spec_file": _text("Given the server's source, the file in it that the judge would change."),
    "fix": _text("The change that the judge suggests."),
    "effort": _text("The judge's guess at its size: `S`, `M` or `L`."),
}

EXPECTED = {
    "trial": _TRIAL,
    "question": _QUESTION,
    "kind": _text("The kind of question."),
    "language": _text("The language of its subject."),
    "path": _text("The place's file, from the tree's root."),
    "line": _count("Its line, from 1."),
    "symbol": _text("Its name."),
    "node_type": _text("The construct's tree-sitter node type."),
    "found": _flag("Whether an agent's final answer names it, or a replay got it within the budget."),
    "arrived_chars": _count(
        "For a line of an `answer`, the characters of all responses up to its end; null if it never came."
    ),
    "is_test": _flag("For a mined question, whether the place is in a test, an example or the docs."),
}

INDEXES = {
    "target": _TARGET,
    "arm": _text("The arm whose server built it."),
    "files": _count("Source files in the tree."),
    "loc": _count("Their lines."),
    "language_files": _count("Those of `files` in the target's own language."),
    "language_loc": _count("Their lines."),
    "index_ms": _number("The time of a cold index."),
    "nodes": _count("Nodes, as the server reports them."),
    "edges": _count("Edges, as the server reports them."),
    "peak_memory_bytes": _count("The most memory that indexing took."),
    "catch_up": _text(
        "How soon the running server's query tool showed an edited, an added and a deleted file."
    ),
    "error": _text("Why it failed."),
}

PROBLEMS = {
    "file": _text("The file that it concerns."),
    "line": _count("The line, from 1; null if it concerns the whole file."),
    "message": _text("What was skipped or doubted, and why."),
}

FRAMES = {
    "trials": Frame("trial, session or stream", TRIALS),
    "messages": Frame("API message", MESSAGES),
    "calls": Frame("tool call", CALLS),
    "servers": Frame("MCP server that a trial had connected or called", SERVERS),
    "sections": Frame("file in a response", SECTIONS),
    "spans": Frame("run of consecutive lines of the tree that a response delivered", SPANS),
    "places": Frame("place in the tree that a server's response names outside its source", PLACES),
    "wrong_source": Frame("file and kind of fault in a server's response", WRONG_SOURCE),
    "steps": Frame("thing that an agent did after a server's response", STEPS),
    "questions": Frame("question", QUESTIONS),
    "answers": Frame("answered question", ANSWERS),
    "grades": Frame("grade of an answer", GRADES),
    "failures": Frame("failed answer of an arm with a server, in a counted trial", FAILURES),
    "expected": Frame("place or line in a question's known answer, for each trial", EXPECTED),
    "indexes": Frame("index built", INDEXES),
    "problems": Frame("thing skipped or doubted", PROBLEMS),
}


def dtypes(name: str) -> dict[str, pl.DataType]:
    return {column: described.dtype for column, described in FRAMES[name].columns.items()}


def frame(name: str, rows: Iterable[Mapping[str, Any]] = ()) -> pl.DataFrame:
    """The frame `name`, from rows that may leave columns out."""
    return pl.DataFrame(list(rows), schema=dtypes(name))


def conform(name: str, table: pl.DataFrame) -> pl.DataFrame:
    """`table` with the columns of the frame `name`, in order, null where it had none, and then its own."""
    known = dtypes(name)
    columns = (
        pl.col(column).cast(dtype) if column in table.columns else pl.lit(None, dtype).alias(column)
        for column, dtype in known.items()
    )
    if not table.columns:
        return frame(name)
    return table.with_columns(columns).select(*known, *(own for own in table.columns if own not in known))
