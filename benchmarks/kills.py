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
from tests.support.processes import wait_for
from tests.support.scripted_model import ScriptedModel
from tests.support.studies import benchlib_command, write_study
from tests.support.upsets import paid_study, run_with_kills, standing, three_requests

REPEATS = 10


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

        model.script, chance = three_requests(delay_s=0.1), random.Random(0)

        def starting_up():
            requests, deadline = len(model.log), time.monotonic() + chance.uniform(0, first_request[0])
            wait_for(lambda: time.monotonic() > deadline or len(model.log) > requests)

        def among_trials():
            enough = len(model.log) + chance.randint(1, 10)
            wait_for(lambda: len(model.log) >= enough)
            time.sleep(chance.uniform(0, 0.3))

        def after_the_last_trial():
            wait_for(lambda: len(list(folder.glob("run/trials/*/*/*/*/trial.json"))) >= 8 * REPEATS)
            time.sleep(chance.uniform(0, 2))

        moments = [*chance.choices([starting_up, among_trials], [1, 2], k=kills - 1), after_the_last_trial]
        landed = run_with_kills(model, study, folder / "run", moments)
        assert_frame_equal(standing(folder / "run"), standing(folder / "calm"))
        statuses = dict(benchlib.load(folder / "run").trials["status"].value_counts().rows())
        print(f"{landed} of {kills} kills landed; attempts: {statuses}")
        print("The counted trials equal the undisturbed run's. No stored trial changed or was asked again.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 30)
