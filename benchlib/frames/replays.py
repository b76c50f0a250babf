"""The same query on every build: from a replay run's own trials, or from the replays that a run stores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl

from benchlib.frames.sections import render_of
from benchlib.logs.call_kinds import split_tool
from benchlib.logs.timeline import Timeline, deliveries
from benchlib.matching.allocations import Allocation, read_allocations
from benchlib.matching.envelope import read_sections
from benchlib.matching.readings import Reading
from benchlib.study.records import DIAGNOSTIC, ReplayedCall, ReplayRecord
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError
from benchlib.system.files import read_text

if TYPE_CHECKING:
    from benchlib.frames.results import Results

Row = Mapping[str, Any]
# A query is a trial's `seq`th call, and a response is one arm's answer to it.
QUERY = ["trial", "seq"]
RESPONSE = [*QUERY, "arm"]
_COLUMNS = {
    **dict.fromkeys(("trial", "target", "call_id", "arm", "path", "render"), pl.String),
    **dict.fromkeys(("seq", "chars", "code_chars"), pl.Int64),
    **dict.fromkeys(("is_error", "is_answer"), pl.Boolean),
    # In a replay run: the arm's own trial, which holds its response.
    "own_trial": pl.String,
    # In a stored replay: the query, a hash of the file's source alone, and why the replay failed.
    "query": pl.String,
    "fingerprint": pl.Int64,
    "error": pl.String,
}
_FILE = ("path", "chars", "code_chars", "render", "fingerprint")
_STORED_CALLS: dict[str, Any] = {
    **{name: dtype for name, dtype in _COLUMNS.items() if name not in _FILE},
    "tool": pl.String,
    **dict.fromkeys(("result_chars", "places", "wrong_lines"), pl.Int64),
    "has_source": pl.Boolean,
    "files": pl.List(pl.Struct({name: _COLUMNS[name] for name in _FILE})),
}


def stored_replays(results: "Results") -> pl.DataFrame:
    """A row for each call of a counted trial that was made again on an `arm`'s build, with its `files`.

    A replay that failed has one more row, with only its `error`.
    """
    return pl.DataFrame(list(_stored(results, results.run)) if results.run else [], schema=_STORED_CALLS)


def sent_files(results: "Results") -> pl.DataFrame:
    """A row for each query, arm and file sent. A response with no file has a row with no `path`."""
    run = results.run
    if run is None or run.study.uses_model:
        rows = stored_replays(results).explode("files", empty_as_null=True).unnest("files").select(*_COLUMNS)
    else:
        rows = pl.concat([pl.DataFrame(schema=_COLUMNS), _replayed(results, run)], how="diagonal_relaxed")
    is_whole = (pl.col("render") == "whole").any()
    return rows.group_by(*RESPONSE, "path", maintain_order=True).agg(
        pl.exclude("chars", "code_chars", "render").first(),
        pl.col("chars", "code_chars").sum(),
        render=pl.when(is_whole).then(pl.lit("whole")).otherwise(pl.col("render").first()),
    )


def query_of(results: "Results", row: Row) -> str:
    """The query of a row of `sent_files`. In a replay run this reads a transcript, so ask only for a few."""
    if row["query"] is not None:
        return str(row["query"])
    timeline = results.timeline(row["own_trial"])
    call = timeline.calls[row["seq"] - 1]
    return query_text(split_tool(call.tool)[1], call.input, timeline.tree)


def query_text(tool: str, arguments: dict[str, Any], tree: str | None = None) -> str:
    """A call as people would name it: by its query, or by its tool and arguments."""
    shown = {name: str(value) for name, value in arguments.items() if value != tree}
    shown = {name: value.replace(f"{tree}/", "") if tree else value for name, value in shown.items()}
    query = shown.pop("query", None)
    rest = ", ".join(f"{name}={value}" for name, value in shown.items())
    if query is None:
        return f"{tool}({rest})"
    return f"{query} ({rest})" if rest else query


def allocation_of(results: "Results", run: Run, row: Row) -> Allocation | None:
    """What the build's own diagnostic says of the response in a row of `sent_files`."""
    if row["own_trial"] is None and (record := run.find(ReplayRecord, row["trial"], row["arm"])):
        diagnostic, calls = record.diagnostic, [call.arguments for call in record.calls]
    elif row["own_trial"] and (file := run.trial_folder(row["own_trial"]) / DIAGNOSTIC).is_file():
        diagnostic, calls = read_text(file), [call.input for call in results.timeline(row["own_trial"]).calls]
    else:
        return None
    unclaimed, found = read_allocations(diagnostic), None
    for arguments in calls[: row["seq"]]:
        if found := next((each for each in unclaimed if each.query in arguments.values()), None):
            unclaimed.remove(found)
    return found


def _replayed(results: "Results", run: Run) -> pl.DataFrame:
    """Each written question's first round. Its first arm's trial names the queries for all arms."""
    mined = {
        f"{target}/{task.id}"
        for target in run.study.targets
        for task in run.tasks(target)
        if any(question.expected for question in task.questions)
    }
    # A server in whose responses no source was ever recognised may only have a form of its own.
    sending, presets = (
        set(results.trials.join(results.sections, on="trial", how="semi")["arm"]),
        run.manifest.presets,
    )
    servers = {preset.name for arm, preset in presets.items() if arm in sending}
    trials = results.trials.filter(
        "counted",
        pl.col("arm").is_in([arm for arm, preset in presets.items() if preset.name in servers]),
        ~pl.format("{}/{}", "target", "task").is_in(mined),
    ).unique(["target", "task", "arm"], keep="first", maintain_order=True)
    calls = results.calls.select("trial", "seq", "call_id", "is_error")
    files = results.sections.select("trial", "call_id", "path", "chars", "code_chars", "render", "is_answer")
    return (
        trials.select("trial", "target", "arm", first=pl.col("trial").first().over("target", "task"))
        .join(calls, on="trial", maintain_order="left_right")
        .join(files, on=["trial", "call_id"], how="left", maintain_order="left_right")
        .rename({"trial": "own_trial", "first": "trial"})
    )


def _stored(results: "Results", run: Run) -> Iterator[Row]:
    file_lines = cache(run.file_lines)
    for trial, target in results.trials.filter("counted").select("trial", "target").iter_rows():
        own = run.trial(trial)
        for arm in run.manifest.presets:
            try:
                record = run.find(ReplayRecord, trial, arm)
            except BenchlibError:
                record = ReplayRecord(trial=trial, arm=arm, error="its stored replay is damaged")
            if record is None:
                continue
            replay = {"trial": trial, "target": target, "arm": arm}
            if record.error:
                yield replay | {"error": record.error}
            for seq, call in enumerate(record.calls, 1):
                query = query_text(call.tool, call.arguments, own.tree_path if own else None)
                asked = {"seq": seq, "call_id": call.call_id, "tool": call.tool, "query": query}
                yield replay | asked | _response(run, record, call, file_lines(target))


def _response(
    run: Run, record: ReplayRecord, call: ReplayedCall, file_lines: Mapping[str, int | None]
) -> dict[str, Any]:
    preset, tree = run.manifest.presets.get(record.arm), Timeline([], [], [], tree=record.tree_path)
    # What each file's source was: the lines that matched or, with no reading, the text as it was sent.
    source: dict[str, list[object]] = defaultdict(list)
    if call.reading is None:
        # A response that was not matched is taken to hold source.
        content: Row = {"has_source": bool(call.text)}
        reader = preset.envelope if preset else None
        sections = deliveries(call.text, reader)
        for claimed in read_sections(call.text, reader):
            code = [line for line in claimed.code.split("\n") if not line.startswith(("...", "…"))]
            source[tree.relative(claimed.path)] += [claimed.lines, *code]
    else:
        reading = msgspec.convert(call.reading, Reading)
        sections = tuple(reading.sections)
        content = {
            "has_source": bool(reading.spans),
            "places": len(reading.places),
            "wrong_lines": reading.wrong_lines,
        }
        for span in reading.spans:
            source[span.path] += span.lines
    files = [
        {"path": path, "chars": section.chars, "code_chars": section.code_chars}
        | {"render": render_of(section.render, section.lines, file_lines.get(path))}
        | {"fingerprint": hash(tuple(source[path]))}
        for section in sections
        if (path := tree.relative(section.path))
    ]
    return {"is_error": call.is_error, "result_chars": len(call.text), "files": files, **content}
