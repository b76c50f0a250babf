"""How much longer does the pull-request gate take than the servers' own work?

    python -m benchmarks.gate_overhead [REPO...] [--count 100]

It times one whole `benchlib ab --gate` command, report included, on two published builds of codegraph. The
servers' own time is their indexing, starts and calls, all read from the run. The builds and the questions are
put in the cache first, as they are for every gate after the first. It needs a quiet machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchlib.study.schema import Target
from benchlib.study.sources import anchored
from benchlib.tasks.history import mine_history
from benchlib.trees.pinned import fetch_tree
from benchmarks.replay_overhead import download, seconds_by_arm
from tests.support.studies import command_line

REPOSITORIES = ["https://github.com/pallets/flask", "https://github.com/gin-gonic/gin"]
BUILDS = ["--server", "codegraph@1.6.1", "--base", "1.4.1"]
LIMIT = 1.25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repositories", nargs="*", default=REPOSITORIES, metavar="REPO")
    parser.add_argument("--count", type=int, default=100, help="questions from each repository")
    parser.add_argument("--out", type=Path, help="keep the run in this new folder")
    options = parser.parse_args()
    if options.out and options.out.exists():
        parser.error(f"{options.out} exists, and a resumed run would time nothing")
    with tempfile.TemporaryDirectory() as scratch:
        # The demo has the same two builds.
        download("demo", Path(scratch) / "downloads")
        started = time.perf_counter()
        for source in options.repositories:
            asked_about = {"source": anchored(source, Path.cwd()), "mining": {"count": options.count}}
            target = Target.model_validate(asked_about | {"questions": "history"})
            fetch_tree(target, commit=mine_history(target, seed=0).pin)
        print(f"Fetching and mining, not counted below: {time.perf_counter() - started:.1f} s")
        folder = options.out or Path(scratch) / "run"
        asked = (*options.repositories, *BUILDS, "--count", options.count, "--gate", "--out", folder)
        started = time.perf_counter()
        done = subprocess.run(command_line("ab", *asked), check=False)
        whole = time.perf_counter() - started
        if done.returncode == 2:
            sys.exit("the run did not finish")
        total = seconds_by_arm(folder).drop("arm").sum().row(0, named=True)
    own = total["index"] + total["start"] + total["calls"]
    print("The servers: " + ", ".join(f"{name} {total[name]:.1f} s" for name in ("index", "start", "calls")))
    print(f"Between calls: {total['replaying'] - total['start'] - total['calls']:.1f} s")
    print(
        f"The whole command: {whole:.1f} s, {whole / own:.2f} times the servers' {own:.1f} s (limit: {LIMIT})"
    )
    sys.exit(whole > LIMIT * own)


if __name__ == "__main__":
    main()
