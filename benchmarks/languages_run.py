"""Does the language benchmark keep its agents busy?

    python -m benchmarks.languages_run [--languages 66] [--seconds 30]

Times `benchlib run`, reports included, on small trees with the real codegraph, the api runner, 9 agents and a
scripted model. The ideal is the model's time divided by 9, plus indexing. It takes about ten minutes.
"""

import argparse
import tempfile
from pathlib import Path

import benchlib
from benchmarks.language_study import model, timed, write_study

AGENTS = 9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--languages", type=int, default=66)
    parser.add_argument("--seconds", type=float, default=30, help="the model's time for one trial")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, model(options.seconds) as scripted:
        folder = Path(name)
        study = write_study(folder, options.languages)
        # Installing the server is no part of the figure.
        timed("run", study, "--out", folder / "install", "--only", "go", "--index-only")
        flags = ["--out", folder / "run", "--workers", AGENTS, "--max-cost", 1000]
        seconds = timed("run", study, *flags, environment=scripted.environment)
        results = benchlib.load(folder / "run")

    statuses = results.trials["status"].to_list()
    if statuses != ["ok"] * 2 * options.languages:
        raise SystemExit(f"expected two ok trials for each language, but got {statuses}")
    agents_s, indexing_s = len(statuses) * options.seconds / AGENTS, results.indexes["index_ms"].sum() / 1000
    print(f"{options.languages} languages, {len(statuses)} trials, {AGENTS} agents")
    print(f"ideal: {agents_s:.0f} s of agents + {indexing_s:.0f} s of indexing")
    print(f"benchlib run: {seconds:.0f} s, {seconds / (agents_s + indexing_s):.2f} times the ideal")


if __name__ == "__main__":
    main()
