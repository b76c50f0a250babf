"""Time and memory of `benchlib.load` on a folder of Claude Code sessions, beside ccusage's.

    python -m benchmarks.load_logs FOLDER [--larger FOLDER] [--runs 7] [--ccusage PROGRAM]

Each FOLDER has a `projects/`, like a CLAUDE_CONFIG_DIR. ccusage comes from npm unless it is given.
Every run is a new process, and the two programs alternate. Memory is sampled in runs of its own.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

CCUSAGE = "ccusage@20.0.24"
LOAD = """
import sys, benchlib
results = benchlib.load(sys.argv[1])
print(results.trials.height + results.messages.height + results.calls.height, results.trials["tokens"].sum())
"""


def timed(command: list[str], environment: dict[str, str]) -> tuple[float, str]:
    start = time.perf_counter()
    output = subprocess.check_output(command, env=environment, text=True)
    return time.perf_counter() - start, output


def peak_megabytes(command: list[str], every_s: float = 0.005) -> float:
    """The sum of each process's own peak, which is at least the peak of their sum."""
    peaks: dict[int, int] = {}
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            for each in (process, *process.children(recursive=True)):
                peaks[each.pid] = max(peaks.get(each.pid, 0), each.memory_info().rss)
        time.sleep(every_s)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return sum(peaks.values()) / 1e6


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*.jsonl")) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--larger", type=Path, help="a second corpus, to show how time and memory grow")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--ccusage", type=Path, help=f"an installed {CCUSAGE}")
    options = parser.parse_args()
    folder = options.folder.resolve()
    load = [sys.executable, "-c", LOAD]

    with tempfile.TemporaryDirectory() as home:
        install = ["npm", "install", "--silent", "--no-audit", "--no-fund", "--prefix", home, CCUSAGE]
        if options.ccusage is None:
            subprocess.run(install, check=True)
        program = options.ccusage or f"{home}/node_modules/.bin/ccusage"
        ccusage = [str(program), "claude", "daily", "--json", "--offline", "--mode", "calculate"]
        environment = {"PATH": os.environ["PATH"], "HOME": home, "CLAUDE_CONFIG_DIR": str(folder)}
        commands = {"ccusage": ccusage, "benchlib": [*load, str(folder)]}
        # This first round also brings the files into the page cache.
        outputs = {name: timed(command, environment)[1] for name, command in commands.items()}
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(options.runs):
            for name, command in commands.items():
                times[name].append(timed(command, environment)[0])

    rows, tokens = map(int, outputs["benchlib"].split())
    their_tokens = json.loads(outputs["ccusage"])["totals"]["totalTokens"]
    print(
        f"{megabytes(folder):,.0f} MB, {rows:,} rows; tokens: benchlib {tokens:,}, ccusage {their_tokens:,}"
    )
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, each in times.items():
        print(f"{name}: median {medians[name]:.2f} s ({min(each):.2f} to {max(each):.2f})")
    memory = peak_megabytes(commands["benchlib"])
    print(f"ratio {medians['benchlib'] / medians['ccusage']:.2f}; benchlib's memory {memory:.0f} MB")

    if options.larger:
        command = [*load, str(options.larger.resolve())]
        larger_memory = peak_megabytes(command)
        runs = [timed(command, environment) for _ in range(3)]
        seconds, larger_rows = statistics.median(run[0] for run in runs), int(runs[0][1].split()[0])
        print(f"{megabytes(options.larger):,.0f} MB, {larger_rows:,} rows")
        print(f"benchlib: median {seconds:.1f} s, {larger_memory:.0f} MB")
        added = (larger_memory - memory) * 1e6 / (larger_rows - rows)
        print(f"time grew {seconds / medians['benchlib']:.1f} times, and memory by {added:.0f} bytes a row")


if __name__ == "__main__":
    main()
