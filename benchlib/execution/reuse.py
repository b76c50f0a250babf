"""Starting a run with the baseline's trials from an earlier one, where many builds face the same baseline."""

import shutil
from pathlib import Path

from benchlib.study.records import BuildRecord, IndexRecord
from benchlib.study.run import MANIFEST, Manifest, Run

_NOT_COPIED = {MANIFEST, "trials", "reports", "notebooks", ".state"}


def start_with_baseline_of(earlier: Run, manifest: Manifest, folder: Path) -> None:
    """Makes `folder` a run of `manifest` that has only its other arms left to play.

    The two runs must have the same baseline and targets, and be replayed. Their timings do not compare.
    """
    baseline = manifest.study.baseline_arm
    shutil.copytree(
        earlier.folder, folder, ignore=lambda parent, _: _NOT_COPIED if parent == str(earlier.folder) else ()
    )
    run = Run.create(folder, manifest)
    records: list[BuildRecord | IndexRecord] = [*run.all(BuildRecord), *run.all(IndexRecord)]
    for record in records:
        if record.arm != baseline:
            run.forget(record)
    for trial in earlier.trial_ids(arm=baseline):
        shutil.copytree(earlier.trial_folder(trial), run.trial_folder(trial))
