"""How much longer does the pull-request gate take than the servers' own work?

    python -m benchmarks.gate_overhead [REPO...] [--count 100]
    python -m benchmarks.gate_overhead --server S --checkout DIR --edit FILE

It times two whole `benchlib ab --gate` commands, reports included. The first measures both builds, and the
second finds the baseline's responses kept. The servers' own time is their indexing, starts and calls, all
read from the run; in the second gate it is the new build's alone.

By default the builds are two published ones of codegraph. With --checkout they are a clone's HEAD and its
working tree, and a line is added to FILE before each gate, so that the time includes building the new one.

An untimed gate first caches the installs, the questions and BM25's scores for them. The cache's kept
responses are then removed. It needs a quiet machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from benchlib.study.run_folder import Run
from benchlib.system import cache
from benchmarks.replay_overhead import seconds_by_arm
from tests.support.studies import command_line, git

REPOSITORIES = ["https://github.com/pallets/flask", "https://github.com/gin-gonic/gin"]
LIMIT = 1.25


def run_gate(arguments: list[object], folder: Path) -> float:
    started = time.perf_counter()
    done = subprocess.run(command_line("ab", *arguments, "--gate", "--out", folder), check=False)
    if done.returncode == 2:
        sys.exit("the run did not finish")
    return time.perf_counter() - started


def overhead(name: str, whole: float, folder: Path, arms: list[str]) -> float:
    by_arm = seconds_by_arm(folder).filter(pl.col("arm").is_in(arms))
    total = by_arm.drop("arm").sum().row(0, named=True)
    own = total["index"] + total["start"] + total["calls"] + total["tour"]
    kept = sum(trial.kept for trial in Run.open(folder).each_trial())
    print(f"{name}: {whole:.1f} s, {whole / own:.2f} times the servers' {own:.1f} s (limit: {LIMIT})")
    total["between calls"] = total.pop("replaying") - total["start"] - total["calls"]
    print("  " + ", ".join(f"{part} {seconds:.1f} s" for part, seconds in total.items()) + f"; {kept} kept")
    return whole / own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repositories", nargs="*", default=REPOSITORIES, metavar="REPO")
    parser.add_argument("--count", type=int, default=100, help="questions from each repository")
    parser.add_argument("--server", default="codegraph@1.6.1")
    parser.add_argument("--base", default="1.4.1", help="the baseline, where there is no --checkout")
    parser.add_argument("--checkout", help="the server's git repository")
    parser.add_argument("--edit", metavar="FILE", help="a source file of --checkout")
    parser.add_argument("--out", type=Path, help="keep the runs in this new folder")
    options = parser.parse_args()
    if options.out and options.out.exists():
        parser.error(f"{options.out} exists, and a resumed run would time nothing")
    if bool(options.checkout) != bool(options.edit):
        parser.error("--checkout and --edit go together")
    with tempfile.TemporaryDirectory() as scratch:
        out, clone = options.out or Path(scratch), Path(scratch) / "server"
        builds = ["--checkout", clone, "--base", "HEAD"] if options.checkout else ["--base", options.base]
        arguments = [*options.repositories, "--server", options.server, *builds, "--count", options.count]
        if options.checkout:
            git(".", "clone", "--quiet", options.checkout, clone)
        fill_cache(arguments, Path(scratch) / "cached")
        seconds = []
        for name in ("first", "second"):
            if options.checkout:
                with (clone / options.edit).open("a") as file:
                    print("#" if options.edit.endswith(".py") else "//", time.time(), file=file)
            seconds.append(run_gate(arguments, out / name))
        ratios = [
            overhead("The first gate", seconds[0], out / "first", ["baseline", "new"]),
            overhead("The second gate", seconds[1], out / "second", ["new"]),
        ]
    sys.exit(max(ratios) > LIMIT)


def fill_cache(arguments: list[object], folder: Path) -> None:
    print(f"An untimed gate, to fill the cache: {run_gate(arguments, folder):.1f} s")
    cache.remove(cache.cache_root() / "kept")


if __name__ == "__main__":
    main()
