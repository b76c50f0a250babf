"""Short ways to run a study in a test."""

import subprocess
import sys
from pathlib import Path

import tomli_w

from benchlib.running.bench import Bench
from benchlib.running.kept import stages
from benchlib.running.opening import opened
from benchlib.running.order import blocks_of, turns
from benchlib.running.pins import pin_target
from benchlib.running.plan import make_plan
from benchlib.running.progress import Progress
from benchlib.running.start import set_up
from benchlib.running.tour import take_due_tours
from tests.support.toy_server import toy_arm

EXPRESS = "npm:express@5.3.0"
ETAG_QUERY = "res.send Content-Type ETag generateETag setETag"


def prepared_run(study, out, **options):
    """A run with its trees, builds and indexes, and no trial yet. `study` is a dict, a file or a name."""
    plan = make_plan({"name": "test", **study} if isinstance(study, dict) else study, **options)
    with opened(plan, Path(out)) as run:
        set_up(run, plan, Progress(run, quiet=True))
        for target in plan.study.targets:
            pin_target(run, target)
    return run


def run_in_process(study, out, allowance_usd=None, **options):
    """Plays every trial as the run notebooks do, but with no kernel and no report."""
    run = prepared_run(study, out, **options)
    for repeat in range(1, run.manifest.rounds + 1):
        blocks = blocks_of(run, run.study.targets, repeat)
        for block in (stage for each in blocks for stage in stages(run, each)):
            for arm, tasks in turns(run, block.target, repeat, block.arms, block.tasks):
                with Bench(run, block.target, arm, repeat, allowance_usd, tasks) as bench:
                    for task in bench.pending():
                        bench.play(task)
            take_due_tours(run, block.target)
    return run


def command_line(*arguments):
    return [sys.executable, "-m", "benchlib", *map(str, arguments)]


def benchlib_command(*arguments, **options):
    """Runs `benchlib ...` in a process of its own."""
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(command_line(*arguments), capture_output=True, text=True, check=False, **options)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True).strip()


def commit_all(folder, message="Change"):
    """Makes `folder` a repository if need be, and returns the new commit."""
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", message)
    return git(folder, "rev-parse", "HEAD")


def toy_study(folder, queries=("greet", "main"), **settings):
    """Two arms of the toy server on a two-file tree. The new one sends one file at most."""
    files = {"greet.py": "def greet():\n    return 1\n", "main.py": "def main():\n    greet()\n"}
    questions = [
        {"id": f"q{number}", "text": f"Find {query}.", "queries": [query], "answer": ["main.py"]}
        for number, query in enumerate(queries, 1)
    ]
    return {
        "name": "toy",
        "arms": {"baseline": toy_arm(folder), "new": toy_arm(folder, env={"TOY_MAX_FILES": "1"})},
        "targets": {"app": {"source": str(write_files(folder / "app", files)), "questions": questions}},
        **settings,
    }


def write_study(folder, study):
    (folder / "study.toml").write_text(tomli_w.dumps(study))
    return folder / "study.toml"
