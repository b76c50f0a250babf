"""Nine workers on an API that fails a fifth of its requests, first under a budget and then to the end.

python -m benchmarks.flaky_api

The model is scripted. This checks the machinery, and measures no server.
"""

import os
import random
import tempfile
from dataclasses import replace
from pathlib import Path

import benchlib
from benchlib.logs.events import Usage
from benchlib.logs.prices import load_prices
from tests.support.scripted_model import ScriptedModel
from tests.support.studies import benchlib_command, write_study
from tests.support.upsets import USAGE, paid_study, three_requests

WORKERS, BUDGET_IN_REQUESTS = 9, 150
FAULTS = ({"error": 429}, {"error": 529}, {"cut": True})


def main():
    chance, answer, prices = random.Random(0), three_requests(delay_s=1), load_prices()
    request_usd = prices.cost("sonnet", Usage.from_api(USAGE))

    def flaky(request):
        return replace(answer(request), **(chance.choice(FAULTS) if chance.random() < 0.2 else {}))

    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(flaky) as model:
        folder = Path(scratch)
        settings = {"repeats": 2, "workers": WORKERS, "max_cost_usd": 3.5 * request_usd}
        study = write_study(folder, paid_study(folder, targets=WORKERS, **settings))

        def run(limit):
            command = ("run", study, "--out", folder / "run", "--max-cost", limit)
            code = benchlib_command(*command, env=os.environ | model.environment).returncode
            return code, prices.cost("sonnet", Usage(output=1)) * model.totals()["output_tokens"]

        limit = BUDGET_IN_REQUESTS * request_usd
        code, billed = run(limit)
        print(f"Budget ${limit:.2f}: billed ${billed:.2f}, bound ${limit + WORKERS * request_usd:.2f}")
        assert code == 2 and billed <= limit + WORKERS * request_usd

        code, billed = run(1000)
        trials = benchlib.load(folder / "run").trials
        failed = len(model.log) - len(model.messages)
        print(f"{failed} of {len(model.log)} requests failed; {trials['counted'].sum()} trials count")
        print(f"Billed ${billed:.4f}; the frames say ${trials['cost_usd'].sum():.4f}")
        assert code == 0 and trials["counted"].sum() == WORKERS * 8
        assert trials["output_tokens"].sum() == model.totals()["output_tokens"]


if __name__ == "__main__":
    main()
