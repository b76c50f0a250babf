"""Frames for tracing a fallback to its cause: the files that a build lost, its identity and its budgets."""

from typing import TYPE_CHECKING

import polars as pl

from benchlib.frames.replays import QUERY, RESPONSE, allocation_of, sent_files
from benchlib.gating.evidence import Evidence
from benchlib.study.records import BuildRecord

if TYPE_CHECKING:
    from benchlib.frames.results import Results


def lost_files(results: "Results") -> pl.DataFrame:
    """The rows of `sent_files` that a `baseline` sends whole and `arm` does not.

    `chars` is what the arm sends of the file, and `baseline_chars` what the baseline does. A file that the
    arm sent whole for an earlier call of the trial is not lost.
    """
    evidence, sent = Evidence(results), results.shown(sent_files(results))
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


def arm_builds(results: "Results") -> pl.DataFrame:
    """Each `arm`, its `baseline`, and a `build` that two arms share only if their servers were alike."""
    evidence, run, rows = Evidence(results), results.run, []
    presets = run.manifest.presets if run else {}
    for arm in dict.fromkeys([*evidence.arms, *presets]):
        record = run.find(BuildRecord, arm) if run and arm in presets else None
        build = f"{record.identity} {presets[arm].model_dump_json()}" if record else arm
        rows.append((arm, evidence.baseline_of(arm), build))
    return pl.DataFrame(rows, dict.fromkeys(("arm", "baseline", "build"), pl.String), orient="row")


def file_budgets(results: "Results", responses: pl.DataFrame) -> pl.DataFrame:
    """For these rows of `sent_files`, what each build's own diagnostic `reserved` and `spent` for a file."""
    rows = []
    for response in responses.iter_rows(named=True):
        allocation = allocation_of(results, results.run, response) if results.run else None
        files = allocation.files if allocation else []
        rows += [(response["arm"], file.path, file.reserved, file.spent) for file in files]
    columns = {"arm": pl.String, "path": pl.String, "reserved": pl.Float64, "spent": pl.Float64}
    return pl.DataFrame(rows, columns, orient="row").drop_nulls("reserved")
