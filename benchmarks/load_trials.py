"""How the time and memory of loading and reporting grow with a run's trials.

    python -m benchmarks.load_trials [--trials 1000 10000] [--keep FOLDER]

The runs are made up: each trial has a server response of 12 KB, a Read, a Grep and an answer. Each is loaded
in three new processes, where the time is the call's alone, since counting the imports would flatter the
ratio. Then `benchlib report` runs once on each, and Chromium opens the page.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchlib.runners.transcript import Transcript
from benchlib.study.presets import Preset
from benchlib.study.records import FileList, TreeRecord, TrialRecord
from benchlib.study.run_folder import Manifest, Run
from benchlib.study.schema import Study
from benchmarks.load_logs import peak_megabytes
from tests.support.browser import chromium_page
from tests.support.studies import command_line

ARMS, QUESTIONS, REPEATS = ("baseline", "new"), 10, 5
FILES = [f"lib/file{number}.js" for number in range(3)]
CODE = "".join(f"{line}\t  const value = compute(left, right);\n" for line in range(1, 101))
CALLS = {
    "mcp__graph__explore": "".join(f"**`{path}`** — compute\n\n```js\n{CODE}```\n\n" for path in FILES),
    "Read": CODE,
    "Grep": "\n".join(FILES),
}
LOAD = """
import sys, time
import benchlib, benchlib.frames.load, benchlib.frames.runs
start = time.perf_counter()
results = benchlib.load(sys.argv[1])
print(time.perf_counter() - start, results.trials.height)
"""


def make_run(folder: Path, trials: int) -> None:
    questions = [{"id": f"q{number}", "text": "How?", "answer": FILES[:1]} for number in range(QUESTIONS)]
    targets = [f"target{number}" for number in range(trials // (len(ARMS) * QUESTIONS * REPEATS))]
    table = {
        "name": "made-up",
        "runner": "api",
        "repeats": REPEATS,
        "arms": {arm: {"server": "graph", "version": arm} for arm in ARMS},
        "targets": {target: {"questions": questions} for target in targets},
    }
    presets = dict.fromkeys(ARMS, Preset(name="graph"))
    run = Run.create(folder, Manifest(study=Study.model_validate(table), presets=presets, rounds=REPEATS))
    run.save(FileList(digest="tree", lines=dict.fromkeys(FILES, 200)))
    for target in targets:
        run.save(TreeRecord(target=target, source="made up", digest="tree"))
    for number, slot in enumerate(run.planned()):
        record = TrialRecord(**slot._asdict(), runner="api", status="ok", duration_s=20 + number % 7)
        write_transcript(Transcript(run.begin_trial(record), Path("/tree")), number)
        run.finish_trial(record)


def write_transcript(transcript: Transcript, number: int) -> None:
    message = {
        "model": "claude-sonnet-5-6",
        "usage": {"input_tokens": 5000 + number % 97, "output_tokens": 90},
    }
    transcript.user("How?")
    for tool, result in CALLS.items():
        use = {
            "type": "tool_use",
            "id": tool,
            "name": tool,
            "input": {"file_path": FILES[0], "query": "compute"},
        }
        transcript.assistant(message | {"id": tool, "content": [use]})
        transcript.tool_result(tool, result, False, 0.1)
    transcript.assistant(message | {"id": "last", "content": [{"type": "text", "text": f"See {FILES[0]}."}]})


def report(folder: Path) -> float:
    started = time.perf_counter()
    memory = peak_megabytes(command_line("report", folder), every_s=0.2)
    seconds, page = time.perf_counter() - started, folder / "reports" / "report.html"
    with chromium_page() as (tab, _):
        started = time.perf_counter()
        tab.goto(page.as_uri())
        opening = time.perf_counter() - started
    print(
        f"{int(folder.name):,} trials: reported in {seconds:.1f} s, {memory:.0f} MB over all processes; "
        f"the page has {page.stat().st_size / 1e6:.1f} MB and opens in {opening:.1f} s"
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, nargs=2, default=[1000, 10_000])
    parser.add_argument("--keep", type=Path, help="keep the runs here, and use them again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [(options.keep or Path(scratch)) / str(trials) for trials in options.trials]
        for folder, trials in zip(folders, options.trials, strict=True):
            if not folder.exists():
                make_run(folder, trials)
        rounds = [
            [subprocess.check_output([sys.executable, "-c", LOAD, folder]).split() for folder in folders]
            for _ in range(3)
        ]
        loading = []
        for runs in zip(*rounds, strict=True):
            loading.append(statistics.median(float(run[0]) for run in runs))
            print(f"{int(runs[0][1]):,} trials: loaded in {loading[-1]:.2f} s")
        reporting = list(map(report, folders))
    print(f"loading grew {loading[1] / loading[0]:.1f} times, reporting {reporting[1] / reporting[0]:.1f}")
    print(f"together {(loading[1] + reporting[1]) / (loading[0] + reporting[0]):.1f} times")


if __name__ == "__main__":
    main()
