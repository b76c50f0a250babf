import os
import re

import pytest

import benchlib
from benchlib.agents.claude_code.headless import Headless
from benchlib.agents.claude_code.interactive import Interactive
from benchlib.commands.support.sweep import sweep_text
from benchlib.running.plan import make_plan
from tests.support.claude_code import VERSION, claude_program
from tests.support.claude_trials import EXPLORE, FILES, LOOKUP, READ
from tests.support.real import require
from tests.support.scripted_model import Call, Reply, ScriptedModel, turns
from tests.support.studies import benchlib_command, run_in_process, write_files
from tests.support.toy_server import PRESET, toy_arm


def script(request):
    if request.is_subagent:
        shell = [Call("Bash", {"command": command}) for command in ("cat app.py", "touch made")]
        return turns(Reply(calls=[LOOKUP]), Reply(calls=[READ, READ, *shell]), "It is in app.py.")(request)
    return turns(Reply(calls=[EXPLORE]), "The subagent has finished.")(request)


@pytest.mark.slow
def test_ask_prints_the_verdict_and_leaves_its_files(tmp_path):
    require("tmux")
    source = write_files(tmp_path / "source", FILES)
    out = write_files(tmp_path / "out", {"itrun-mine.txt": "earlier"})
    program = toy_arm(tmp_path)["command"]
    (tmp_path / "toy.toml").write_text(f"program = {program!r}\n{PRESET}")
    path = f"{claude_program().parent}{os.pathsep}{os.environ['PATH']}"
    with ScriptedModel(script) as model:
        env = os.environ | model.environment | {"AGENT_EVAL_OUT": str(out), "PATH": path}
        flags = ["--server", tmp_path / "toy.toml", "--label", "mine", "--explore", "--max-cost", 5]
        done = benchlib_command("ask", source, "Where is greet?", *flags, env=env)

    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("VERDICT: lookup used 1x | Read 2 | Grep/Bash 2\n")
    assert "It is in app.py." in done.stdout and "Subagent Explore: Done (5 tool uses" in done.stdout
    cat, touch = next(request.results for request in model.requests if len(request.results) == 5)[3:]
    assert "def greet" in cat and "denied" in touch
    assert (out / "itrun-mine.txt").read_text() == "earlier"
    assert "The subagent has finished." in (out / "itrun-mine.2.txt").read_text()
    for kept in (out / "run-mine.2.jsonl", out / "mine"):
        assert benchlib.load(kept).trials["tokens"].to_list() == [sum(model.totals().values())]


def test_a_sweep_has_medians_and_ranges(tmp_path, monkeypatch):
    reads = iter([1, 7, 2])
    study = {
        "runner": "api",
        "max_calls": 6,
        "arms": {"agent": {}},
        "targets": {
            "t": {
                "source": str(write_files(tmp_path / "source", FILES)),
                "questions": [{"id": "q", "text": "?"}],
            }
        },
    }
    with ScriptedModel(
        lambda request: "Done." if request.turn else Reply(calls=[READ] * next(reads))
    ) as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        run = run_in_process(study, tmp_path / "run", repeats=3)
    text = sweep_text(benchlib.load(run.folder))
    assert re.findall(r"VERDICT: .* Read (\d)", text) == ["1", "7", "2"]
    assert re.search(r"Reads +2 +1\D+7\n", text)
    assert "A limit ended 1 trial, whose figures are lower bounds" in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([" "], "the question is empty"),
        (["Why?", "--label", "../up"], "will name a folder"),
        (["Why?", "--runner", "api", "--explore"], "--explore needs Claude Code"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_refused(tmp_path, arguments, words):
    done = benchlib_command("ask", tmp_path, *arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_the_shipped_sweep_plans_twelve_trials():
    plan = make_plan("sweep")
    assert list(plan.study.targets) == ["alamofire", "excalidraw", "okhttp", "vscode"]
    assert (plan.study.kind, plan.trials_per_arm) == ("sessions", 12)


def test_doctor_finds_the_client_and_explains_the_missing_key(monkeypatch):
    monkeypatch.setenv("PATH", str(claude_program().parent))
    client, key, tmux = *Headless.doctor(), *Interactive.doctor()
    assert client.ok and client.text.startswith(VERSION)
    assert not tmux.ok and "install it" in tmux.text
    assert not key.ok and "claude setup-token" in key.text
