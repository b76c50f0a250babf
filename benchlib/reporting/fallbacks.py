"""Why it failed: from an agent's Read back to the query, and what each build sends for that query."""

from collections import Counter

import polars as pl

from benchlib.analysis import causes
from benchlib.analysis.causes import Fallback
from benchlib.analysis.evidence import Evidence
from benchlib.analysis.fallbacks import STEPS
from benchlib.analysis.replays import Query, Response, replayed_trials
from benchlib.analysis.results import Results
from benchlib.parsers.allocations import FileBudget
from benchlib.reporting.envelopes import file_table
from benchlib.reporting.numbers import number, percent, plural
from benchlib.reporting.tables import table
from benchlib.reporting.text import (
    Rich,
    badge,
    bullets,
    code,
    details,
    join,
    note,
    phrase,
    say,
    stack,
    trial_link,
)

MAX_QUERIES = 20
MAX_READS = 50

_SENT_COLUMNS = {"path": pl.String, "arm": pl.String, "chars": pl.Int64, "render": pl.String}


def next_steps(results: Results) -> Rich:
    """For each arm, how many responses were followed first by each kind of step."""
    counted = results.trials.filter("counted")
    first = results.steps.unique(["trial", "call_id"], keep="first").join(counted["trial", "arm"], on="trial")
    seen = [step for step in STEPS if step in first["step"]]
    rows = []
    for arm in counted["arm"].unique(maintain_order=True):
        steps = Counter(first.filter(pl.col("arm") == arm)["step"])
        if total := steps.total():
            cells = {
                step.capitalize(): f"{steps[step]:,} ({percent(steps[step] / total, 0)})" for step in seen
            }
            rows.append({"Arm": arm, "Responses": total, **cells})
    return (
        stack(say("What the agent did first after each of the server's responses."), table(rows))
        if rows
        else stack()
    )


def lost_files(results: Results, limit: int = 100) -> Rich:
    """Each file that the baseline sends whole for a query, and another build clips or drops."""
    baseline = Evidence(results).baseline
    rows = [
        {
            "Target": file.query.target,
            "Query": code(file.query.text),
            "File": code(file.path),
            "Arm": file.arm,
            "Now": badge("clipped" if file.after else "dropped"),
            "Characters": f"{file.before.chars:,} to {file.after.chars if file.after else 0:,}",
        }
        for file in causes.lost_files(replayed_trials(results), baseline)
    ]
    if not rows:
        return stack()
    heading = say("{arm} sends these files whole, and another build does not.", arm=baseline)
    return stack(heading, table(rows, limit=limit))


def why_it_failed(results: Results) -> Rich:
    """Each file that an agent read after a response, with the cause, under the query's per-file table."""
    baseline = Evidence(results).baseline
    if results.steps.is_empty():
        return stack()
    fallbacks = causes.explain_reads(results, replayed_trials(results), baseline)
    if not fallbacks:
        return say("No agent read a file after a server's response.")
    fallbacks.sort(key=lambda fallback: (fallback.cause != "build", fallback.arm == baseline))
    by_query: dict[tuple[str, str], tuple[Query, list[Fallback]]] = {}
    for fallback in fallbacks:
        if query := fallback.query:
            by_query.setdefault((query.target, repr((query.text, query.responses))), (query, []))[1].append(
                fallback
            )

    blocks = [_summary(fallbacks)]
    for query, its_fallbacks in list(by_query.values())[:MAX_QUERIES]:
        blocks += [
            say("**{target}** {query}", target=query.target, query=code(query.text)),
            _sentences(its_fallbacks),
            _files(query, baseline),
            _budgets(query),
        ]
    if len(by_query) > MAX_QUERIES:
        blocks.append(
            note("{rest} not shown.", rest=plural(len(by_query) - MAX_QUERIES, "more query", "more queries"))
        )
    if rest := [fallback for fallback in fallbacks if fallback.query is None]:
        blocks.append(details("Reads after a call that was not replayed", _sentences(rest)))
    return stack(*blocks)


def allocations(results: Results) -> Rich:
    """For a replay run: reserved against spent, for each query on which a build gave its diagnostic."""
    is_replay = results.run is not None and not results.run.study.uses_model
    queries = [query for each in replayed_trials(results) for query in each.queries] if is_replay else []
    tables = [(query, budgets) for query in queries if (budgets := _budgets(query)).html]
    return stack(
        *(
            details(f"Reserved and spent: {query.target}, {query.text}", budgets)
            for query, budgets in tables[:MAX_QUERIES]
        )
    )


def _summary(fallbacks: list[Fallback]) -> Rich:
    tally = Counter(fallback.cause for fallback in fallbacks)
    words = {"build": "the build", "agent": "the agent", "unknown": "unknown"}
    parts = [f"{words[cause]} for {files:,}" for cause, files in tally.items()]
    return say(
        "An agent read a file after a server's response in {cases}. The cause is {causes}: it is the build "
        "where the queries, replayed with no agent, bring that file otherwise on another build.",
        cases=plural(len(fallbacks), "case"),
        causes=join(parts, last=" and "),
    )


def _sentences(fallbacks: list[Fallback]) -> Rich:
    """Trials that read one file for one reason share a sentence."""
    alike: dict[tuple[str, str, Rich], list[Fallback]] = {}
    for fallback in fallbacks:
        alike.setdefault((fallback.arm, fallback.path, _cause(fallback)), []).append(fallback)
    sentences = [
        phrase(
            "{trials} read {path}. {cause}",
            trials=join(map(_reader, group), last=" and "),
            path=code(path),
            cause=cause,
        )
        for (_, path, cause), group in list(alike.items())[:MAX_READS]
    ]
    rest = note("{rest} not shown.", rest=plural(len(alike) - MAX_READS, "more file"))
    return stack(bullets(sentences), rest if len(alike) > MAX_READS else None)


def _reader(fallback: Fallback) -> Rich:
    template = "{trial}" if fallback.reads == 1 else "{trial} ({reads} times)"
    return phrase(template, trial=trial_link(fallback.trial), reads=fallback.reads)


def _cause(fallback: Fallback) -> Rich:
    if fallback.doubt:
        return phrase("The cause is unknown: {doubt}.", doubt=fallback.doubt.split("\n")[0][:300])
    if fallback.query is None or fallback.other_arm is None:
        reason = (
            "it had been sent whole" if fallback.was_sent_whole else "the builds do not differ on this file"
        )
        return phrase("The cause is the agent: {reason}.", reason=reason)
    own, other = (fallback.query.responses[arm] for arm in (fallback.arm, fallback.other_arm))
    sentence = "**The cause is the build:** {arm} {own}, and {other_arm} {other}."
    if _code_chars(own, fallback.path) > _code_chars(other, fallback.path):
        sentence += " With less of it, the agent might have read it too."
    return phrase(
        sentence,
        arm=fallback.arm,
        own=_sends(own, fallback.path),
        other_arm=fallback.other_arm,
        other=_sends(other, fallback.path),
    )


def _code_chars(response: Response, path: str) -> int:
    return response.files[path].code_chars if path in response.files else 0


def _sends(response: Response, path: str) -> str:
    sent = response.files.get(path)
    if sent is None:
        return "answers with an error" if response.is_error else "does not send it"
    how = {"whole": "whole", "clusters": "in clusters", "stub": "as a stub"}.get(sent.render or "", "in part")
    return f"sends it {how} ({sent.chars:,} characters)"


def _files(query: Query, baseline: str) -> Rich:
    rows = [
        (path, arm, sent.chars, sent.render)
        for arm, response in query.responses.items()
        for path, sent in response.files.items()
    ]
    sections = pl.DataFrame(rows, schema=_SENT_COLUMNS, orient="row").with_columns(is_answer=False)
    return file_table(sections, list(query.responses), baseline)


def _budgets(query: Query) -> Rich:
    """The diagnostic counts characters in its own way, so its figures are not those of the envelope."""
    rows: list[dict[str, object]] = []
    for arm, response in query.responses.items():
        listed = response.allocation.files if response.allocation else []
        if files := [file for file in listed if file.reserved is not None]:
            spent = [file.spent for file in files if file.spent is not None]
            total = FileBudget(
                "",
                sum(file.reserved or 0 for file in files),
                sum(spent) if len(spent) == len(files) else None,
            )
            rows += [
                {"Arm": arm, "File": code(file.path) if file.path else phrase("**All files**")}
                | {"Reserved": file.reserved, "Spent": file.spent, "Unspent": file.unspent}
                for file in (*files, total)
            ]
    if not rows:
        return stack()
    caption = note("Characters, by the build's own diagnostic. One file can spend what another left.")
    return stack(table(rows, dict.fromkeys(("Reserved", "Spent", "Unspent"), number)), caption)
