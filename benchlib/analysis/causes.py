"""Why an agent read a file, and which files a build no longer sends whole."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import polars as pl

from benchlib.analysis.fallbacks import READ, READ_PART, READ_UNSENT, READ_WHOLE
from benchlib.analysis.replays import Query, Replayed, SentFile
from benchlib.study.records import BuildRecord
from benchlib.study.run import Run

if TYPE_CHECKING:
    from benchlib.analysis.results import Results

Cause = Literal["build", "agent", "unknown"]


@dataclass(frozen=True)
class Fallback:
    """An agent read `path` after `query`."""

    trial: str
    arm: str
    path: str
    reads: int
    query: Query | None
    cause: Cause
    # The arm whose build sends the file otherwise; or why the cause is unknown.
    other_arm: str | None = None
    doubt: str | None = None
    was_sent_whole: bool = False


@dataclass(frozen=True)
class LostFile:
    """The baseline sends `path` whole for `query`, and `arm` does not."""

    query: Query
    arm: str
    path: str
    before: SentFile
    after: SentFile | None


def lost_files(replays: Iterable[Replayed], baseline: str) -> list[LostFile]:
    """A file that an arm sent whole for an earlier call of the trial is not lost."""
    lost: dict[tuple[str, ...], LostFile] = {}
    for replayed in replays:
        had_whole: set[tuple[str, str]] = set()
        for query in replayed.queries:
            for arm, response in query.responses.items():
                had_whole |= {(arm, path) for path, sent in response.files.items() if sent.render == "whole"}
            sent_before = query.responses[baseline].files if baseline in query.responses else {}
            for path, before in sent_before.items():
                for arm, response in query.responses.items():
                    if before.render == "whole" and (arm, path) not in had_whole:
                        file = LostFile(query, arm, path, before, response.files.get(path))
                        lost.setdefault((query.target, query.text, arm, path), file)
    return list(lost.values())


def explain_reads(results: "Results", replays: Iterable[Replayed], baseline: str) -> list[Fallback]:
    """For each trial, and each file that it read after a response: whether the builds differ on that file."""
    run, by_trial = results.run, {replayed.trial: replayed for replayed in replays}
    reads = (
        results.steps.filter(pl.col("step").is_in([READ_PART, READ_UNSENT, READ_WHOLE, READ]))
        .drop_nulls("path")
        .join(results.trials.filter("counted").select("trial", "arm"), on="trial", maintain_order="left")
        .group_by("trial", "arm", "path", maintain_order=True)
        .agg(pl.col("call_id", "step").first(), reads=pl.len())
    )
    fallbacks = []
    for trial, arm, path, call_id, step, count in reads.iter_rows():
        replayed = by_trial.get(trial, Replayed(trial, [], {}))
        queries = _queries_until(results, replayed, call_id)
        last = next((query for query in queries if query.call_id == call_id), None)
        answering = dict.fromkeys(name for query in queries for name in query.responses)
        others = [name for name in (answering | replayed.errors) if name != arm]
        others = [baseline] if baseline in others else others
        doubt = _doubt(results, replayed, queries, [arm, *others], path)
        differing = [
            (query, other)
            for query in queries
            for other in others
            if not doubt and run and not _same_build(run, arm, other) and _differ(query, path, arm, other)
        ]
        if step == READ_WHOLE:
            fallbacks.append(Fallback(trial, arm, path, count, last, "agent", was_sent_whole=True))
        elif differing:
            query, other = differing[-1]
            fallbacks.append(Fallback(trial, arm, path, count, query, "build", other))
        else:
            fallbacks.append(
                Fallback(trial, arm, path, count, last, "unknown" if doubt else "agent", doubt=doubt)
            )
    return fallbacks


def _queries_until(results: "Results", replayed: Replayed, call_id: str) -> list[Query]:
    """An earlier query may be the one that should have sent the file."""
    calls = results.calls.filter(pl.col("trial") == replayed.trial)
    last = calls.filter(pl.col("call_id") == call_id).row(0, named=True)
    is_before = (pl.col("seq") <= last["seq"]) | (pl.col("message_id") == last["message_id"])
    seen = set(calls.filter(is_before, pl.col("thread") == last["thread"])["call_id"])
    return [query for query in replayed.queries if query.call_id in seen]


def _doubt(
    results: "Results", replayed: Replayed, queries: list[Query], arms: list[str], path: str
) -> str | None:
    """`arms` begins with the trial's own."""
    for arm in arms:
        if arm in replayed.errors and not (queries and all(arm in query.responses for query in queries)):
            return f"the replay on {arm} failed: {replayed.errors[arm]}"
    if not queries or not all(arm in query.responses for arm in arms for query in queries):
        return "the run has no replay of its queries"
    if len(arms) == 1:
        return "the run has no other build of this server"
    received = results.sections.filter(pl.col("trial") == replayed.trial, pl.col("path") == path)
    for query in queries:
        sent = query.responses[arms[0]].files.get(path)
        if received.filter(pl.col("call_id") == query.call_id)["code_chars"].sum() != (
            sent.code_chars if sent else 0
        ):
            return "its own build, asked again, does not send what the agent received"
    return None


def _differ(query: Query, path: str, arm: str, other: str) -> bool:
    own, others = (query.responses[name].files.get(path) for name in (arm, other))
    if own is None or others is None:
        return own != others
    return own.fingerprint != others.fingerprint


def _same_build(run: Run, arm: str, other: str) -> bool:
    """Two indexes of one build can differ, and that is no fault of a change."""
    one, two = run.find(BuildRecord, arm), run.find(BuildRecord, other)
    same_settings = run.manifest.presets[arm] == run.manifest.presets[other]
    return one is not None and two is not None and one.identity == two.identity and same_settings
