"""How many trials lack their partner after a budget's end or a kill? At most one for each worker should.

    python -m benchmarks.whole_pairs REPOSITORY FOLDER [--workers N] [--kills N]

It gives `benchlib ab --base none` small budgets, kills it at random moments, and resumes it. Claude Code and
codegraph are real. The model is scripted, so this checks the machinery and measures no server.
"""

import argparse
import os
import random
import re
import time
from collections import Counter
from pathlib import Path

import benchlib
from tests.support.claude_code import claude_program
from tests.support.processes import wait_for
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.studies import benchlib_command
from tests.support.upsets import USAGE, start

EXPLORE = "mcp__codegraph__codegraph_explore"


def script(request):
    if request.turn:
        return Reply("I cannot say.", usage=USAGE)
    word = max(re.findall(r"\w+", request.prompt), key=len)
    call = Call(EXPLORE, {"query": word}) if EXPLORE in request.tools else Call("Grep", {"pattern": word})
    return Reply(calls=[call], usage=USAGE)


def check(folder: Path, workers: int, moment: str) -> float:
    """Returns what is spent."""
    trials = benchlib.load(folder).trials
    arms = Counter(trials.filter("counted").select("target", "task", "repeat").rows())
    sizes, spent = Counter(arms.values()), trials["cost_usd"].sum()
    print(f"{moment}: ${spent:.2f} spent, {sizes[2]} pairs, {sizes[1]} without a partner", flush=True)
    assert sizes[1] <= workers
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--kills", type=int, default=3)
    options, chance = parser.parse_args(), random.Random(0)
    os.environ["PATH"] = f"{claude_program().parent}{os.pathsep}{os.environ['PATH']}"
    command = ["ab", options.repository, "--server", "codegraph", "--base", "none", "--count", 40]
    command += ["--workers", options.workers, "--out", options.folder, "--max-cost"]
    with ScriptedModel(script) as model:

        def spend(budget: float) -> float:
            done = benchlib_command(*command, budget, env=os.environ | model.environment)
            assert done.returncode == 0, done.stderr
            return check(options.folder, options.workers, f"--max-cost {budget:.2f}")

        spent = spend(0.65)
        for _ in range(options.kills):
            enough = len(model.log) + chance.randint(5, 9)
            with start(model, *command, 50) as process:
                wait_for(lambda enough=enough: len(model.log) >= enough or process.poll() is not None, 1800)
                time.sleep(chance.uniform(0, 0.5))
                assert process.poll() is None, process.stderr.read()
                process.kill()
            # A kernel notices within a second that its parent has gone.
            time.sleep(5)
            spent = check(options.folder, options.workers, "Killed")
        spend(spent + 0.75)


if __name__ == "__main__":
    main()
