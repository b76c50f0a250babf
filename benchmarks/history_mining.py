"""Does mining grow with a history's length? python -m benchmarks.history_mining"""

import os
import resource
import tempfile
from pathlib import Path

from benchlib.study.schema import Target
from benchlib.tasks.history import mine_history
from tests.support.history import long_history
from tests.support.studies import git


def measure(what, **settings):
    before = sum(os.times()[:4])
    found = mine_history(Target(questions="history", mining={"count": 200}, **settings), seed=0)
    print(f"{what}: {len(found.questions)} questions in {sum(os.times()[:4]) - before:.1f} CPU s")


with tempfile.TemporaryDirectory() as name:
    os.environ["BENCHLIB_CACHE"] = name
    for commits in (1000, 50_000):
        folder = long_history(Path(name) / str(commits), commits)
        measure(f"{commits:,} commits", source=str(folder))
    first = git(folder, "rev-list", "--max-parents=0", "HEAD")
    measure("50,000 commits, pinned at the first", source=str(folder), pin=first)
    print(f"Peak memory, building the histories included: {resource.getrusage(0).ru_maxrss / 1024:.0f} MB")
