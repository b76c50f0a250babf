"""Agents' patches in SWE-bench's predictions format, for its own harness to judge."""

import json
from collections import defaultdict
from pathlib import Path

from benchlib.frames.results import Results
from benchlib.study.judgement import stored_patch
from benchlib.system.files import write_atomically


def write_predictions(results: Results, folder: Path) -> None:
    """A file for each arm and round, since the format has one patch for a task."""
    if results.run is None:
        return
    files: dict[str, str] = defaultdict(str)
    for trial in results.trials.filter("counted").drop_nulls("resolved").iter_rows(named=True):
        prediction = {
            "instance_id": trial["task"],
            "model_name_or_path": trial["arm"],
            "model_patch": stored_patch(results.run.trial_folder(trial["trial"])),
        }
        files[f"{trial['arm']}.{trial['repeat']}.jsonl"] += json.dumps(prediction) + "\n"
    for name, lines in files.items():
        write_atomically(folder / "predictions" / name, lines)
