"""Traces each file that an agent read back to a query, and shows what each build sends for that query."""

from collections import Counter
from itertools import islice

import polars as pl

from benchlib.analysis import causes
from benchlib.analysis.causes import Fallback
from benchlib.analysis.evidence import Evidence
from benchlib.analysis.fallbacks import STEPS
from benchlib.analysis.replays import QUERY, allocation_of, query_of, sent_files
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
    """Each file that a baseline sends whole for a query, and another build clips or drops."""
    lost = causes.lost_files(results).sort(~pl.col("is_answer"), maintain_order=True)
    if lost.is_empty():
        return stack()
    rows = [
        {
            "Target": file["target"],
            "Query": code(query_of(results, file)),
            "File": code(file["path"]),
            "Arm": file["arm"],
            "Now": badge("clipped" if file["chars"] else "dropped"),
            "Characters": f"{file['baseline_chars']:,} to {file['chars']:,}",
            **({} if file["is_answer"] is None else {"Holds the answer": file["is_answer"]}),
        }
        for file in lost.head(limit).iter_rows(named=True)
    ]
    baselines = join(lost["baseline"].unique(maintain_order=True), " or ")
    return stack(
        say("{baselines} sends these files whole, and another build does not.", baselines=baselines),
        table(rows),
        note("{rest} not shown.", rest=plural(lost.height - limit, "more row"))
        if lost.height > limit
        else None,
    )


def why_it_failed(results: Results) -> Rich:
    """Each file that an agent read after a response, with the cause, under the query's per-file table."""
    if results.steps.is_empty() or results.run is None or results.run.manifest.imported:
        return stack()
    evidence, fallbacks = Evidence(results), causes.explain_reads(results)
    if not fallbacks:
        return say("No agent read a file after a server's response.")
    fallbacks.sort(key=lambda each: (each.cause != "build", each.arm not in evidence.compared_arms))
    # Trials that asked the same and were sent the same share a table.
    by_query: dict[tuple[object, ...], list[Fallback]] = {}
    for fallback in fallbacks:
        if key := fallback.responses.select("target", "query", "arm", "path", "chars", "fingerprint").rows():
            by_query.setdefault(tuple(key), []).append(fallback)

    blocks = [_summary(fallbacks)]
    for its_fallbacks in list(by_query.values())[:MAX_QUERIES]:
        sent, baseline = its_fallbacks[0].responses, evidence.baseline_of(its_fallbacks[0].arm)
        blocks += [
            say("**{target}** {query}", target=sent["target"][0], query=code(sent["query"][0])),
            _sentences(its_fallbacks),
            file_table(sent.drop_nulls("path"), sent["arm"].unique(maintain_order=True).to_list(), baseline),
            _budgets(results, sent),
        ]
    if len(by_query) > MAX_QUERIES:
        blocks.append(
            note("{rest} not shown.", rest=plural(len(by_query) - MAX_QUERIES, "more query", "more queries"))
        )
    if rest := [fallback for fallback in fallbacks if fallback.responses.is_empty()]:
        blocks.append(details("Reads after a call that was not replayed", _sentences(rest)))
    return stack(*blocks)


def allocations(results: Results) -> Rich:
    """For a replay run: reserved against spent, for each query on which a build gave its diagnostic."""
    if results.run is None or results.run.study.uses_model:
        return stack()
    tables = (
        details(
            f"Reserved and spent: {sent['target'][0]}, {query_of(results, sent.row(0, named=True))}", budgets
        )
        for _, sent in sent_files(results).group_by(QUERY, maintain_order=True)
        if (budgets := _budgets(results, sent)).html
    )
    return stack(*islice(tables, MAX_QUERIES))


def _summary(fallbacks: list[Fallback]) -> Rich:
    tally = Counter(fallback.cause for fallback in fallbacks)
    words = {"build": "the build", "agent": "the agent", "unknown": "unknown"}
    parts = [f"{words[cause]} for {files:,}" for cause, files in tally.items()]
    return say(
        "An agent read a file after a server's response in {cases}. The cause is {causes}. We blame the "
        "build when another build sends that file differently for the same query.",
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
    if fallback.other_arm is None:
        reason = (
            "it had been sent whole" if fallback.was_sent_whole else "the builds do not differ on this file"
        )
        return phrase("The cause is the agent: {reason}.", reason=reason)
    own, other = (fallback.responses.filter(arm=arm) for arm in (fallback.arm, fallback.other_arm))
    sentence = "**The cause is the build:** {arm} {own}, and {other_arm} {other}."
    if (
        own.filter(path=fallback.path)["code_chars"].sum()
        > other.filter(path=fallback.path)["code_chars"].sum()
    ):
        sentence += " With less of it, the agent might have read it too."
    return phrase(
        sentence,
        arm=fallback.arm,
        own=_sends(own, fallback.path),
        other_arm=fallback.other_arm,
        other=_sends(other, fallback.path),
    )


def _sends(response: pl.DataFrame, path: str) -> str:
    sent = response.filter(path=path)
    if sent.is_empty():
        return "answers with an error" if response["is_error"].any() else "does not send it"
    how = {"whole": "whole", "clusters": "in clusters", "stub": "as a stub"}.get(sent["render"][0], "in part")
    return f"sends it {how} ({sent['chars'][0]:,} characters)"


def _budgets(results: Results, sent: pl.DataFrame) -> Rich:
    """The diagnostic counts characters in its own way, so its figures are not those of the envelope."""
    rows: list[dict[str, object]] = []
    for response in sent.unique("arm", keep="first", maintain_order=True).iter_rows(named=True):
        allocation = results.run and allocation_of(results, results.run, response)
        arm, listed = response["arm"], allocation.files if allocation else []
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
