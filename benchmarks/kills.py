"""Kill one study at random moments, and compare the end result with an undisturbed run's.

python -m benchmarks.kills [KILLS]

The model is scripted. This checks the machinery, and measures no server.
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

from polars.testing import assert_frame_equal

import benchlib
from tests.support.scripted_model import ScriptedModel
from tests.support.studies import benchlib_command, write_study
from tests.support.upsets import paid_study, run_with_kills, standing, three_requests

REPEATS = 20


def main(kills):
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(three_requests()) as model:
        folder = Path(scratch)
        study = write_study(folder, paid_study(folder, targets=2, repeats=REPEATS, workers=2))
        first_request, started = [], time.monotonic()

        def noting(request):
            first_request.append(time.monotonic() - started)
            return three_requests()(request)

        model.script = noting
        command = ("run", study, "--out", folder / "calm", "--max-cost", 1000)
        benchlib_command(*command, env=os.environ | model.environment).check_returncode()

        # Anywhere from the first import to a few trials in, on this machine as it is today.
        model.script, chance = three_requests(delay_s=0.1), random.Random(0)
        waits = [chance.uniform(0.5, first_request[0] + 6) for _ in range(kills)]
        landed = run_with_kills(model, study, folder / "run", [lambda s=s: time.sleep(s) for s in waits])
        assert_frame_equal(standing(folder / "run"), standing(folder / "calm"))
        statuses = dict(benchlib.load(folder / "run").trials["status"].value_counts().rows())
        print(f"{landed} of {kills} kills landed; attempts: {statuses}")
        print("The counted trials equal the undisturbed run's. No stored trial changed or was asked again.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 30)
