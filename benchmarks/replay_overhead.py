"""How much time does benchlib add to the servers' own, on a replay of mined questions?

    python -m benchmarks.replay_overhead [STUDY] [--out DIR]

The servers' own time is their indexing, their start and warm-up, and their calls, all read from the run.
Downloads and builds come first, untimed. The run is kept in DIR, with no report. Needs a quiet machine.
"""

import argparse
import tempfile
import time
from pathlib import Path

import polars as pl

import benchlib
from benchlib.running.plan import make_plan
from benchlib.running.start import carry_out
from benchlib.servers.builds import build_for
from benchlib.study.records import TourRecord
from benchlib.study.run_folder import Run
from benchlib.trees.pinned import fetch_tree


def download(study: str, folder: Path) -> None:
    run = Run.create(folder, make_plan(study).manifest)
    for target in run.study.targets.values():
        fetch_tree(target)
    for arm in run.manifest.presets:
        build_for(run, arm)


def seconds_by_arm(folder: Path) -> pl.DataFrame:
    """An arm's trials on one target run back to back, on a server that the first of them starts."""
    results = benchlib.load(folder)
    trials = results.trials.select("trial", "target", "arm", "repeat", trial_started_at="started_at")
    calls = results.calls.join(trials, on="trial").sort("started_at")

    def since_first_trial(moment: pl.Expr) -> pl.Expr:
        return (moment - pl.col("trial_started_at").first()).dt.total_microseconds() / 1e6

    stretches = calls.group_by("target", "arm", "repeat").agg(
        start=since_first_trial(pl.col("started_at").first()),
        calls=pl.col("duration_s").sum(),
        replaying=since_first_trial(pl.col("started_at").last()) + pl.col("duration_s").last(),
    )
    indexing = results.indexes.group_by("arm").agg(index=pl.col("index_ms").sum() / 1000)
    by_arm = stretches.group_by("arm").agg(pl.col("start", "calls", "replaying").sum())
    tours = [(tour.arm, tour.server_s) for tour in results.run.all(TourRecord)] if results.run else []
    touring = pl.DataFrame(tours, {"arm": pl.String, "tour": pl.Float64}, orient="row").group_by("arm").sum()
    return (
        by_arm.join(indexing, on="arm", how="left")
        .join(touring, on="arm", how="left")
        .fill_null(0)
        .sort("arm")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", default="probe-comparison")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    if options.out and options.out.exists():
        parser.error(f"{options.out} exists, and a resumed run would time nothing")
    with tempfile.TemporaryDirectory() as scratch:
        download(options.study, Path(scratch) / "downloads")
        folder = options.out or Path(scratch) / "run"
        started = time.perf_counter()
        carry_out(make_plan(options.study), folder, report=False, quiet=True)
        whole = time.perf_counter() - started
        by_arm = seconds_by_arm(folder)

    with pl.Config(float_precision=1, tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True):
        print(by_arm)
    total = by_arm.drop("arm").sum().row(0, named=True)
    answering = total["start"] + total["calls"]
    own = answering + total["index"] + total["tour"]
    added = total["replaying"] / answering - 1
    print(
        f"Replaying: {total['replaying']:.1f} s, {added:.0%} over the servers' {answering:.1f} s (limit: 20%)"
    )
    print(f"The whole run: {whole:.1f} s, {whole / own - 1:.0%} over the servers' {own:.1f} s with indexing")


if __name__ == "__main__":
    main()
