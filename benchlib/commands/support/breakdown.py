"""Trials as plain text for a terminal: what was called, by whom, and what it cost."""

import json
from collections import Counter
from itertools import groupby
from typing import Any

import polars as pl

from benchlib.frames.metrics import format_of
from benchlib.frames.numbers import amount, dollars, number, percent, plural, seconds
from benchlib.frames.results import Results
from benchlib.logs.call_kinds import SHELL, split_tool
from benchlib.logs.events import MAIN, Call
from benchlib.logs.timeline import Timeline
from benchlib.logs.totals import has_placeholder
from benchlib.pages.aligned import aligned
from benchlib.pages.run_tables import total
from benchlib.pages.text import printable
from benchlib.study.loading import read_preset
from benchlib.system import resources

MAX_TRIALS_LISTED = 30
MAX_TOOLS_LISTED = 20
MAX_STEPS_LISTED = 40
MAX_FILES_LISTED = 20
MAX_PROBLEMS_LISTED = 10

_OVERVIEW = ["trial", "status", "calls", "server_calls", "reads", "searches", "tokens", "cost_usd"]
_OVERVIEW += ["answer_share", "generated_share", "answers_missed"]

Row = dict[str, Any]


def summary(results: Results) -> str:
    """One trial in full, or an overview of many; then the problems."""
    trials = results.trials
    if trials.height == 1:
        body = f"{results.path}\n{trial_breakdown(results, trials['trial'][0])}"
    else:
        body = _overview(results)
    return printable("\n\n".join(filter(None, (_problems(results), body))))


def trial_breakdown(results: Results, trial: str) -> str:
    """Its subagents, context, tokens, tools by thread and in order, envelope, and the VERDICT line."""
    row = results.trials.row(by_predicate=pl.col("trial") == trial, named=True)
    timeline = results.timeline(trial)
    facts = (row["status"] + (f" ({row['reason']})" if row["reason"] else ""), row["model"], row["client"])
    delegated = [call for call in timeline.calls if call.thread != MAIN]
    blocks = [
        [" · ".join(filter(None, facts)), *_subagents(timeline, row["status"] == "ok"), *_figures(row)],
        _tools("Main thread", [call for call in timeline.calls if call.thread == MAIN]),
        _tools("Subagents", delegated) if timeline.threads[1:] else [],
        _envelope(results.sections.filter(trial=trial), row),
        [*_sequence(timeline.calls), *_lookups(row), _verdict(results, trial, timeline)],
    ]
    return printable("\n\n".join("\n".join(block) for block in blocks if block))


def _verdict(results: Results, trial: str, timeline: Timeline) -> str:
    """`VERDICT: codegraph_explore used 3x | Read 8 | Grep/Bash 1`, over all threads."""
    tools = Counter(call.tool for call in timeline.calls)
    server, usual = _server_under_test(results, trial, timeline)
    used = Counter(split_tool(call.tool)[1] for call in timeline.calls if server and call.server == server)
    # Of a server with many tools, the agent may prefer another than the usual one.
    tool = usual if usual in used or not used else used.most_common(1)[0][0]
    name = tool or server or "MCP"
    others = f"Read {tools['Read']} | Grep/Bash {tools['Grep'] + tools[SHELL]}"
    return f"VERDICT: {name} used {used[name]}x | {others}"


def overview_by_arm(results: Results) -> str:
    trials, rows = results.trials, [("arm", "trials", "calls", "cost")]
    for (arm,), own in trials.group_by("arm", maintain_order=True):
        rows.append((arm, _statuses(own), f"{own['calls'].sum():,}", total(own, "cost_usd")))
    heading = f"{plural(trials.height, 'trial')} on {plural(trials['target'].n_unique(), 'target')}"
    table = "\n".join([heading, *aligned(rows, texts=2)])
    return printable("\n\n".join(filter(None, (_problems(results), table))))


def as_json(results: Results) -> str:
    """The frames `trials`, `sections` and `problems`, and each trial's calls by tool as its `tools`."""
    tools: dict[str, dict[str, int]] = {}
    for trial, tool, calls in results.calls.group_by("trial", "tool", maintain_order=True).len().iter_rows():
        tools.setdefault(trial, {})[tool] = calls
    shown = {
        name: json.loads(results.frames[name].write_json()) for name in ("trials", "sections", "problems")
    }
    for row in shown["trials"]:
        row["tools"] = tools.get(row["trial"], {})
    return json.dumps(shown, indent=1)


def _server_under_test(results: Results, trial: str, timeline: Timeline) -> tuple[str | None, str | None]:
    """Its name and its query tool: the arm's, or in a log the server that was called most."""
    record = results.run.trial(trial) if results.run else None
    preset = results.run.manifest.presets.get(record.arm) if results.run and record else None
    if preset is None or (results.run and results.run.manifest.imported):
        called = Counter(call.server for call in timeline.calls if call.server)
        offered = [each.name for log in timeline.logs for each in log.servers if each.status != "needs-auth"]
        server = next(iter([*(name for name, _ in called.most_common()), *offered]), None)
        if server is None or server not in resources.available("servers"):
            return server, None
        preset = read_preset(str(resources.available("servers")[server]))
    return preset.name, preset.query.tool if preset.query else None


def _subagents(timeline: Timeline, finished: bool) -> list[str]:
    lines = []
    starters = {call.subagent: call for call in timeline.calls}
    for thread in timeline.threads[1:]:
        messages = [message for message in timeline.messages if message.thread == thread]
        calls = sum(call.thread == thread for call in timeline.calls)
        tokens = sum(message.usage.context + message.usage.output for message in messages)
        is_partial = any(map(has_placeholder, messages))
        parts = [plural(calls, "tool use"), f"{amount(number(tokens), is_partial)} tokens"]
        starter = starters.get(thread)
        if starter and starter.at and messages and messages[-1].at:
            # A background subagent's call returns at once.
            parts.append(seconds(max(messages[-1].at - starter.at, starter.duration_s or 0)))
        name = (starter.input.get("subagent_type") if starter else None) or thread
        lines.append(f"Subagent {name}{': Done' if finished else ''} ({' · '.join(parts)})")
    return lines


def _figures(row: Row) -> list[str]:
    time = f"Time: {seconds(row['duration_s'])}"
    if row["waited_s"]:
        time += f", and {seconds(row['waited_s'])} waiting to retry"
    if row["input_tokens"] is None:
        return [time]
    is_partial = row["output_is_lower_bound"] and row["tokens"] is not None
    kinds = ("input", "output", "cache_read", "cache_write")
    parts = ", ".join(f"{number(row[f'{kind}_tokens'])} {kind.replace('_', ' ')}" for kind in kinds)
    cost = "unknown" if row["cost_usd"] is None else amount(dollars(row["cost_usd"]), is_partial)
    return [
        f"Context: {number(row['context_tokens'])} tokens in the main thread at the end",
        f"Tokens: {amount(number(row['tokens']), is_partial)} in {plural(row['turns'], 'message')} ({parts})",
        f"Cost: {cost}{' (notional: a subscription paid)' if row['notional_cost'] else ''}",
        time,
    ]


def _tools(title: str, calls: list[Call]) -> list[str]:
    names = Counter(
        f"{SHELL} ({call.kind})" if call.tool == SHELL and call.kind != "shell" else call.tool
        for call in calls
    )
    rows = [(tool, str(count)) for tool, count in names.most_common()]
    return [f"{title}: {plural(len(calls), 'call')}", *aligned(rows)]


def _sequence(calls: list[Call]) -> list[str]:
    """Over all threads, with a run of calls to one tool as one step."""
    runs = [(tool, len(list(run))) for tool, run in groupby(split_tool(call.tool)[1] for call in calls)]
    steps = [tool if count == 1 else f"{tool} {count}x" for tool, count in runs[:MAX_STEPS_LISTED]]
    if rest := sum(count for _, count in runs[MAX_STEPS_LISTED:]):
        steps.append(f"and {plural(rest, 'more call')}")
    return [f"In order: {', '.join(steps)}"] if steps else []


def _lookups(row: Row) -> list[str]:
    if row["reads"] is None or row["bash_reads"] is None:
        return []
    led = "a read or search through Bash" if row["first_tool"] == SHELL else row["first_tool"]
    return [
        f"Reads: {row['reads']} ({row['bash_reads']} through Bash). "
        f"Searches: {row['searches']} ({row['bash_searches']} through Bash).",
        f"Led with: {led or 'nothing: no server call, read or search'}",
    ]


def _envelope(sections: pl.DataFrame, row: Row) -> list[str]:
    if not row["envelope_chars"] and row["answers_missed"] is None:
        return []
    parts = [f"{row['envelope_chars']:,} characters"]
    parts += [
        f"{name} share {percent(row[f'{name}_share'])}"
        for name in ("answer", "generated")
        if row[f"{name}_share"] is not None
    ]
    if row["answers_missed"] is not None:
        parts.append(f"{plural(row['answers_missed'], 'answer glob')} missed")
    role = pl.when("is_answer").then(pl.lit("answer")).when("is_generated").then(pl.lit("generated"))
    files = sections.group_by("path", role.otherwise(pl.lit("")).alias("role")).agg(pl.col("chars").sum())
    rows = [
        (path, role, f"{chars:,}", percent(chars / row["envelope_chars"]))
        for path, role, chars in files.sort("chars", "path", descending=[True, False]).iter_rows()
    ]
    return [f"Envelope: {', '.join(parts)}", *_first(aligned(rows, texts=2), MAX_FILES_LISTED)]


def _overview(results: Results) -> str:
    trials = results.trials
    if trials.is_empty():
        return f"{results.path} has no trials yet."
    columns = [name for name in _OVERVIEW if trials[name].count()]
    shown = {name: format_of(name) for name in columns} | {"trial": str, "status": str}
    last = trials.tail(MAX_TRIALS_LISTED).iter_rows(named=True)
    table = aligned([columns, *([shown[name](row[name]) for name in columns] for row in last)], texts=2)
    if trials.height > MAX_TRIALS_LISTED:
        table.append(f"  (the last {MAX_TRIALS_LISTED}; --json has all)")
    tools = aligned((tool, f"{count:,}") for tool, count in Counter(results.calls["tool"]).most_common())
    totals = [f"{plural(trials.height, 'trial')}: {_statuses(trials)}"]
    if trials["tokens"].null_count() < trials.height:
        totals.append(f"Tokens: {total(trials, 'tokens')}. Cost: {total(trials, 'cost_usd')}.")
    if led := trials["led_with_server"].drop_nulls().to_list():
        totals.append(f"Led with a server: {sum(led):,} of the {len(led):,} that looked anything up.")
    by_tool = ["Calls by tool", *_first(tools, MAX_TOOLS_LISTED)]
    return "\n\n".join("\n".join(block) for block in (table, by_tool if tools else [], totals) if block)


def _problems(results: Results) -> str:
    root = results.path if results.path.is_dir() else results.path.parent
    lines = [
        f"  {(file or '').removeprefix(f'{root}/')}{f':{line}' if line else ''}: {message}"
        for file, line, message in results.problems.iter_rows()
    ]
    return "\n".join([plural(len(lines), "problem"), *_first(lines, MAX_PROBLEMS_LISTED)]) if lines else ""


def _statuses(trials: pl.DataFrame) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in Counter(trials["status"]).most_common())


def _first(lines: list[str], most: int) -> list[str]:
    return [*lines[:most], f"  and {len(lines) - most:,} more"] if lines[most:] else lines
