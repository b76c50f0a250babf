"""A paid study with a scripted model, and ways to upset it, for the tests and the benchmark of faults."""

import os
import re
import subprocess
import time
from collections import Counter

import benchlib
from benchlib.study.run_folder import FINISHED, Run
from tests.support.processes import descendants, is_alive
from tests.support.scripted_model import Call, Reply
from tests.support.studies import benchlib_command, command_line, toy_study

# Ten thousand output tokens cost the same in every request, whatever the conversation.
USAGE = {"input_tokens": 0, "output_tokens": 10_000}
SAME_COLUMNS = [
    *("target", "task", "arm", "repeat", "status", "tokens", "cost_usd", "turns", "calls", "reads"),
    *("envelope_chars", "answer_share", "answers_missed"),
]


def paid_study(folder, targets=1, **settings):
    """Each trial's first request names its arm, target and question."""
    study = toy_study(folder, runner="api", **settings)
    for name, arm in study["arms"].items():
        arm["instructions"] = f"<arm {name}>"
    app = study["targets"].pop("app")
    for number in range(targets):
        questions = [
            each | {"text": f"<app{number} {each['id']}> {each['text']}"} for each in app["questions"]
        ]
        study["targets"][f"app{number}"] = app | {"questions": questions}
    return study


def three_requests(delay_s=0.0):
    def script(request):
        query = re.search(r"Find (\w+)", request.prompt)[1]
        calls = [[Call("mcp__toy__lookup", {"query": query})], [Call("Read", {"file_path": "main.py"})], []]
        return Reply("See main.py:1.", calls[request.turn], usage=USAGE, delay_s=delay_s)

    return script


def asked(requests):
    """How often each (target, task, arm) was begun."""
    return Counter(
        (*re.search(r"<(app\d+) (q\d+)>", each.prompt).groups(), re.search(r"<arm (\w+)>", each.system)[1])
        for each in requests
        if each.turn == 0
    )


def standing(folder):
    trials = benchlib.load(folder).trials
    return trials.filter("counted").select(SAME_COLUMNS).sort("target", "task", "arm", "repeat")


def stored_files(folder):
    finished = [path.parent for path in folder.glob(f"trials/*/*/*/*/{FINISHED}")]
    return {path: path.read_bytes() for trial in finished for path in trial.iterdir()}


def start(model, *arguments):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(command_line(*arguments), env=os.environ | model.environment, text=True, **pipes)


def run_with_kills(model, study, out, moments):
    """Runs one command again and again, killing it at each of `moments`: functions that wait.

    Checks that no stored trial changes or is asked again, and that no orphan outlives the run.
    Returns the number of kills that found the command still at work.
    """
    command = ("run", study, "--out", out, "--max-cost", 1000)
    seen, kills = [], 0
    for moment in [*moments, None]:
        stored, first_request = stored_files(out), len(model.log)
        owed = _owed(out)
        if moment is None:
            ending = benchlib_command(*command, env=os.environ | model.environment)
            assert ending.returncode == 0, ending.stderr
        else:
            with start(model, *command) as process:
                moment()
                seen += descendants(process.pid)
                kills += process.poll() is None
                process.kill()
            # A kernel notices within a second that its parent has gone.
            while any(is_alive(each) and "python" in each.name() for each in seen) and not _is_quiet(model):
                pass
        assert stored.items() <= stored_files(out).items()
        if owed is not None:
            assert asked(model.requests[first_request:]) <= owed
    assert not any(map(is_alive, seen))
    return kills


def _is_quiet(model):
    before = len(model.log)
    time.sleep(1.5)
    return len(model.log) == before


def _owed(out):
    if not (out / "run.json").exists():
        return None
    run = Run.open(out)
    done = {record.slot for record in run.trials() if record.status == "ok"}
    return Counter((slot.target, slot.task, slot.arm) for slot in run.planned() if slot not in done)
