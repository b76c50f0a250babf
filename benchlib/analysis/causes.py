"""Why an agent read a file, and which files a build no longer sends whole."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import polars as pl

from benchlib.analysis.evidence import Evidence
from benchlib.analysis.fallbacks import READ, READ_PART, READ_UNSENT, READ_WHOLE
from benchlib.analysis.replays import QUERY, RESPONSE, sent_files
from benchlib.study.records import BuildRecord
from benchlib.study.run import Run

if TYPE_CHECKING:
    from benchlib.analysis.results import Results


@dataclass(frozen=True, eq=False)
class Fallback:
    """An agent read `path` after a query."""

    trial: str
    arm: str
    path: str
    reads: int
    # That query's rows of `sent_files`; empty if it was not replayed.
    responses: pl.DataFrame
    cause: Literal["build", "agent", "unknown"]
    # The arm whose build sends the file differently; or why the cause is unknown.
    other_arm: str | None = None
    doubt: str | None = None
    was_sent_whole: bool = False


def lost_files(results: "Results") -> pl.DataFrame:
    """The rows of `sent_files` that a `baseline` sends whole and `arm` does not.

    `chars` is what the arm sends of the file, and `baseline_chars` what the baseline does. A file that the
    arm sent whole for an earlier call of the trial is not lost.
    """
    evidence, sent = Evidence(results), sent_files(results)
    pairs = [(arm, evidence.baseline_of(arm)) for arm in evidence.compared_arms]
    whole = sent.filter(render="whole")
    first_whole = whole.group_by("trial", "arm", "path").agg(whole_since=pl.min("seq"))
    return (
        whole.rename({"arm": "baseline", "chars": "baseline_chars"})
        .join(
            pl.DataFrame(pairs, {"arm": str, "baseline": str}, orient="row"),
            on="baseline",
            maintain_order="left_right",
        )
        .join(sent, on=RESPONSE, how="semi", maintain_order="left")
        .join(first_whole, on=["trial", "arm", "path"], how="left", maintain_order="left")
        .filter((pl.col("whole_since") > pl.col("seq")).fill_null(True))
        .join(
            sent.select(*RESPONSE, "path", "chars"), on=[*RESPONSE, "path"], how="left", maintain_order="left"
        )
        .with_columns(pl.col("chars").fill_null(0), asked=pl.coalesce("query", pl.concat_str(QUERY)))
        .unique(["target", "asked", "arm", "path"], keep="first", maintain_order=True)
    )


def explain_reads(results: "Results") -> list[Fallback]:
    """For each trial, and each file that it read after a response: whether the builds differ on that file."""
    reads = (
        results.steps.filter(pl.col("step").is_in([READ_PART, READ_UNSENT, READ_WHOLE, READ]))
        .drop_nulls("path")
        .join(results.trials.filter("counted").select("trial", "arm"), on="trial", maintain_order="left")
        .group_by("trial", "arm", "path", maintain_order=True)
        .agg(pl.col("call_id", "step").first(), reads=pl.len())
    )
    evidence, sent, fallbacks = Evidence(results), sent_files(results), []
    for trial, arm, path, call_id, step, count in reads.iter_rows():
        replayed = sent.filter(trial=trial)
        errors = dict(replayed.drop_nulls("error").select("arm", "error").iter_rows())
        seen = replayed.filter(pl.col("call_id").is_in(_calls_until(results, trial, call_id)))
        others = [name for name in dict.fromkeys([*seen["arm"], *errors]) if name != arm]
        others = [evidence.baseline_of(arm)] if evidence.baseline_of(arm) in others else others
        doubt = _doubt(results, seen, errors, [arm, *others], path)
        source = {
            (row["call_id"], row["arm"]): row["fingerprint"] for row in seen.filter(path=path).to_dicts()
        }
        differing = [
            (call, other)
            for call in seen["call_id"].unique(maintain_order=True)
            for other in others
            if source.get((call, arm)) != source.get((call, other))
            and not doubt
            and results.run
            and not _same_build(results.run, arm, other)
        ]
        read, last = (trial, arm, path, count), seen.filter(call_id=call_id)
        if step == READ_WHOLE:
            fallbacks.append(Fallback(*read, last, "agent", was_sent_whole=True))
        elif differing:
            call, other = differing[-1]
            fallbacks.append(Fallback(*read, seen.filter(call_id=call), "build", other))
        else:
            fallbacks.append(Fallback(*read, last, "unknown" if doubt else "agent", doubt=doubt))
    return fallbacks


def _calls_until(results: "Results", trial: str, call_id: str) -> list[str]:
    """The calls whose responses the agent had seen. An earlier one may have lacked the file."""
    calls = results.calls.filter(trial=trial)
    last = calls.filter(call_id=call_id).row(0, named=True)
    is_before = (pl.col("seq") <= last["seq"]) | (pl.col("message_id") == last["message_id"])
    return calls.filter(is_before, thread=last["thread"])["call_id"].to_list()


def _doubt(
    results: "Results", seen: pl.DataFrame, errors: dict[str, str], arms: list[str], path: str
) -> str | None:
    """Why the builds cannot be compared on this file, if so. `arms` begins with the trial's own."""
    queries = seen["call_id"].n_unique()
    incomplete = [arm for arm in arms if not queries or seen.filter(arm=arm)["call_id"].n_unique() < queries]
    if failed := next((arm for arm in incomplete if arm in errors), None):
        return f"the replay on {failed} failed: {errors[failed]}"
    if incomplete:
        return "the run has no replay of its queries"
    if len(arms) == 1:
        return "the run has no other build of this server"
    received = results.sections.join(seen, on=["trial", "call_id"], how="semi").filter(path=path)
    sent_then, sent_again = (
        dict(files.group_by("call_id").agg(pl.sum("code_chars")).filter(pl.col("code_chars") > 0).iter_rows())
        for files in (received, seen.filter(arm=arms[0], path=path))
    )
    return (
        None
        if sent_then == sent_again
        else "its own build, asked again, does not send what the agent received"
    )


def _same_build(run: Run, arm: str, other: str) -> bool:
    """Whether two arms ran one build. Their indexes can still differ, through no fault of a change."""
    one, two = run.find(BuildRecord, arm), run.find(BuildRecord, other)
    same_settings = run.manifest.presets[arm] == run.manifest.presets[other]
    return one is not None and two is not None and one.identity == two.identity and same_settings
