"""How much longer does the report on 66 languages take than the report on one?

    python -m benchmarks.languages_report [--languages 66] [--times 3]

Both runs are made first, with a toy server and a scripted model, and graded by the source check.
Then `benchlib report` is timed on each in turn, and the medians are compared.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.language_study import model, timed, write_study


def graded_run(folder: Path, languages: int) -> Path:
    study, run = write_study(folder, languages, toy_server=True), folder / "run"
    with model(seconds=0) as scripted:
        timed(
            "run", study, "--out", run, "--workers", 2, "--max-cost", 1000, environment=scripted.environment
        )
    timed("grade", run, "--grader", "source")
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--languages", type=int, default=66)
    parser.add_argument("--times", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        runs = [graded_run(Path(name, "one"), 1), graded_run(Path(name, "many"), options.languages)]
        rounds = [[timed("report", run) for run in runs] for _ in range(options.times)]
    one, many = map(median, zip(*rounds, strict=True))
    print(f"benchlib report: {one:.1f} s for 1 language, {many:.1f} s for {options.languages}")
    print(f"{many / one:.1f} times as long")


if __name__ == "__main__":
    main()
