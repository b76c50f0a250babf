"""What is particular to the terminal UI, with the real client in real tmux."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from benchlib.agents.claude_code import interactive
from benchlib.system.errors import RunStopped
from tests.conftest import ROOT
from tests.support.claude_trials import READ, claude_study, play, wrapped_client
from tests.support.real import require
from tests.support.scripted_model import Reply, ScriptedModel

pytestmark = pytest.mark.slow

FORGET_ANSWERS = """echo '{"hasCompletedOnboarding": true}' > "$CLAUDE_CONFIG_DIR/.claude.json" """


def test_any_question_lands_as_written_after_the_dialogs(tmp_path):
    question = "!touch 'a' \"b\" $(c) `d` #{e};\n\n\té 日本語 😀 " + "a long line " * 2000 + "\n@nothing \\"
    arm = {"prompt": str(tmp_path / "bare.jinja")}
    (tmp_path / "bare.jinja").write_text("{{ questions[0].text }}")
    program = wrapped_client(tmp_path, FORGET_ANSWERS)
    played = play(tmp_path, "Landed.", runner="interactive", question=question, arm=arm, program=program)

    (request,) = played.model.requests
    assert played.record.status == "ok"
    assert request.last_text.strip() == f"Question: {question}"
    assert "Landed." in (played.folder / "pane.txt").read_text()


def test_a_slow_final_answer_is_not_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr(interactive, "QUIET_S", 0.5)
    answer = "First line.\nLast line."
    played = play(tmp_path, Reply(answer, delay_s=1, event_delay_s=0.6), runner="interactive")
    assert played.record.status == "ok"
    assert played.results.timeline(played.record.trial).final_text == answer
    assert played.record.duration_s > 4


def test_without_a_stop_hook_an_idle_screen_is_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(interactive, "QUIET_S", 1)
    monkeypatch.setattr("benchlib.agents.claude_code.job.HOOK_EVENTS", ("UserPromptSubmit",))
    played = play(tmp_path, "Done.", runner="interactive")
    assert (played.record.status, played.results.answers["text"].item()) == ("ok", "Done.")


def test_running_out_of_time_is_reported_with_the_pane(tmp_path):
    played = play(tmp_path, Reply("Late.", delay_s=300), runner="interactive", arm={"max_seconds": 1})
    assert played.record.status == "capped"
    assert played.record.reason.startswith("max_seconds (1) was reached; the pane is in pane.txt")
    assert "Where is greet?" in (played.folder / "pane.txt").read_text()


RULE = "─" * 20


@pytest.mark.parametrize(
    ("shown", "then", "problem"),
    [
        ("Out of memory", "exit 1", "Claude Code exited"),
        (
            f"{RULE}\n A new offer\n ❯ Yes\n   No\n enter to confirm",
            "sleep 300",
            "dialog that benchlib does not",
        ),
        (f"Deaf\n{RULE}\n❯ \n{RULE}", "sleep 300", "the question never landed"),
    ],
)
def test_a_client_that_does_not_get_to_work_fails_with_its_pane(tmp_path, monkeypatch, shown, then, problem):
    monkeypatch.setattr(interactive, "QUIET_S", 0.5)
    if problem == "the question never landed":
        monkeypatch.setattr(interactive, "START_TIMEOUT_S", 2)
    program = wrapped_client(tmp_path, f"echo '{shown}'; {then}")
    played = play(tmp_path, "Done.", runner="interactive", program=program)
    words = shown.replace(RULE, "").strip().splitlines()[0]
    assert (played.record.status, played.model.log) == ("error", [])
    assert problem in played.record.reason and words in played.record.reason
    assert words in (played.folder / "pane.txt").read_text()


def test_a_login_prompt_stops_the_run(tmp_path):
    program = wrapped_client(tmp_path, "unset ANTHROPIC_API_KEY")
    with pytest.raises(RunStopped, match="claude setup-token"):
        play(tmp_path, "Done.", runner="interactive", program=program)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@pytest.mark.parametrize("runner", ["headless", "interactive"])
def test_a_killed_run_keeps_its_spending_and_its_agent_stops(tmp_path, runner):
    program = wrapped_client(tmp_path, f"echo $$ > {tmp_path}/pid")
    study = claude_study(tmp_path, runner, program=program)
    arguments = (study, str(tmp_path / "run"))
    code = f"from tests.support import studies; studies.run_in_process{arguments!r}"
    with ScriptedModel(lambda request: Reply(calls=[READ], delay_s=1 if request.turn else 0)) as model:
        env = os.environ | model.environment | {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
        with subprocess.Popen([sys.executable, "-c", code], env=env) as run:
            wait_for(lambda: len(model.log) > 1)
            client = psutil.Process(int((tmp_path / "pid").read_text()))
            run.send_signal(signal.SIGKILL)
        asked = len(model.log)
        wait_for(lambda: not is_running(client))
    assert len(model.log) <= asked + 1
    (log,) = (tmp_path / "run").glob("trials/**/session/*.jsonl")
    assert model.messages[0]["id"] in log.read_text()


def test_trials_side_by_side_end_correctly_and_leave_nothing_running():
    require("tmux")
    soak = [sys.executable, ROOT / "benchmarks" / "interactive_soak.py", "--trials", "3", "--slowness", "0.2"]
    done = subprocess.run(soak, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3 of 3 trials ended ok" in done.stdout and "Left running: nothing" in done.stdout
