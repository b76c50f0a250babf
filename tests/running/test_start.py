"""Whole runs, through real kernels, with a scripted model."""

import asyncio
import os
import random
import resource
import signal
import subprocess
import sys
import time

import pytest
from polars.testing import assert_frame_equal

import benchlib
from benchlib.logs.events import Usage
from benchlib.logs.prices import load_prices
from benchlib.running.plan import make_plan
from benchlib.running.start import carry_out
from benchlib.study.records import Reservation, TrialRecord
from benchlib.study.run_folder import TRANSCRIPT, Run
from benchlib.system.errors import BenchlibError, RunStopped
from tests.conftest import ROOT
from tests.support.processes import descendants, is_alive, kernels_of, wait_for
from tests.support.scripted_model import KEY, Reply, ScriptedModel
from tests.support.studies import prepared_run, run_in_process, toy_study, write_study
from tests.support.upsets import USAGE, asked, paid_study, run_with_kills, standing, start, three_requests

pytestmark = pytest.mark.slow

REQUEST_USD = load_prices().cost("sonnet", Usage.from_api(USAGE))


@pytest.fixture
def model(monkeypatch):
    with ScriptedModel(three_requests()) as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        yield model


def play(study, out, max_cost=1000, **options):
    return carry_out(make_plan(study, **options), out, max_cost=max_cost, report=False, quiet=True)[0]


def test_kills_change_nothing(tmp_path, model):
    study = write_study(tmp_path, paid_study(tmp_path, repeats=3))
    undisturbed = standing(run_in_process(study, tmp_path / "calm").folder)
    model.script, chance = three_requests(delay_s=0.1), random.Random(1)

    def among_trials():
        enough = len(model.log) + chance.randint(2, 9)
        wait_for(lambda: len(model.log) >= enough)
        time.sleep(chance.uniform(0, 0.15))

    out = tmp_path / "run"
    moments = [lambda: wait_for((out / "run.json").exists), among_trials, among_trials]
    assert run_with_kills(model, study, out, moments) == 3
    assert_frame_equal(standing(out), undisturbed)
    assert not any(KEY.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_workers_get_the_open_files_that_they_need(tmp_path, model):
    study = write_study(tmp_path, paid_study(tmp_path, targets=2, queries=["greet"], repeats=1, workers=2))
    # Two kernels are to this limit as thirteen are to macOS's 256.
    limit = (40, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    code = (
        f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, {limit}); "
        f"from tests.running.test_start import play; play({str(study)!r}, Path({str(tmp_path / 'run')!r}))"
    )
    subprocess.run([sys.executable, "-c", f"from pathlib import Path; {code}"], cwd=ROOT, check=True)
    assert [record.status for record in Run.open(tmp_path / "run").trials()] == ["ok"] * 4


def test_a_dead_kernel_is_replaced_and_ctrl_c_leaves_nothing_behind(tmp_path, model):
    study = write_study(tmp_path, paid_study(tmp_path, repeats=50))
    model.script = three_requests(delay_s=0.1)
    with start(model, "run", study, "--out", tmp_path / "run", "--max-cost", 1000) as process:
        wait_for(lambda: len(model.log) >= 4)
        seen = descendants(process.pid)
        kernels_of(process.pid)[0].kill()
        wait_for(lambda: len(model.log) >= 12)
        with pytest.raises(BenchlibError, match="another benchlib command is working on"):
            play(study, tmp_path / "run")
        seen += descendants(process.pid)
        process.send_signal(signal.SIGINT)
        errors = process.stderr.read()
    assert process.returncode == 130
    assert "the kernel died" in errors
    assert "the same command resumes" in errors
    assert "Traceback" not in errors
    assert not any(map(is_alive, seen))


def test_the_budget_holds_across_workers_and_resumes(tmp_path, model):
    study = paid_study(tmp_path, targets=2, repeats=2, max_cost_usd=3 * REQUEST_USD, workers=2)
    for limit in (25.5, 30.5):
        with pytest.raises(RunStopped, match="stopped at --max-cost"):
            play(study, tmp_path / "run", max_cost=limit * REQUEST_USD)
        assert limit <= len(model.log) <= limit + 2
    trials = benchlib.load(play(study, tmp_path / "run").folder).trials
    assert trials["counted"].sum() == 16
    assert trials["cost_usd"].sum() == pytest.approx(len(model.log) * REQUEST_USD)


def test_a_stop_says_how_much_of_the_spending_is_assumed(tmp_path, model):
    study = paid_study(tmp_path)
    run = prepared_run(study, tmp_path / "run")
    run.save(Reservation(id="lost", target="app0", repeat=1, usd=8))
    with pytest.raises(RunStopped, match=r"(?s)\$8\.00 of \$5\.00.*\$8\.00 is the caps"):
        play(study, run.folder, max_cost=5)


def test_a_resume_plays_no_more_rounds_than_its_plan_showed(tmp_path, model):
    study = paid_study(tmp_path, queries=["greet"])
    run = prepared_run(study, tmp_path / "run", repeats=9)
    run.begin_trial(TrialRecord(target="app0", task="q1", arm="new", repeat=2, runner="api"))
    assert play(study, run.folder, repeats=1).manifest.rounds == 2
    assert asked(model.requests).total() == 2


def test_a_trial_that_spends_its_cap_and_fails_does_not_drain_the_budget(tmp_path, model, capsys):
    study = paid_study(tmp_path, queries=["greet", "die"], repeats=1, max_cost_usd=0.9 * REQUEST_USD)
    del study["arms"]["new"]
    carry_out(make_plan(study), tmp_path / "run", max_cost=9 * REQUEST_USD, report=False)
    assert len(model.log) == 3
    assert "Trials with no result: 1. To attempt only those again" in capsys.readouterr().err


def test_nothing_is_spent_unasked_or_on_an_unpriced_model(tmp_path, model):
    with pytest.raises(BenchlibError, match=r"(?s)needs max_cost.*sent to: http://127.*\$24\.00"):
        benchlib.run(paid_study(tmp_path), out=tmp_path / "run")
    with pytest.raises(BenchlibError, match="mystery has no price"):
        benchlib.run(paid_study(tmp_path), out=tmp_path / "run", model="mystery", max_cost=1)
    assert not model.log
    assert not (tmp_path / "run").exists()


def test_a_bad_key_or_a_full_disk_stops_the_run_and_it_resumes(tmp_path, model):
    study, out = paid_study(tmp_path, repeats=1), tmp_path / "run"
    model.script = Reply(error=401)
    with pytest.raises(RunStopped, match="check ANTHROPIC_API_KEY"):
        play(study, out)
    assert len(model.log) == 1

    model.script = three_requests()
    if os.path.exists("/dev/full"):  # noqa: PTH110
        (out / "trials/app0/q2/new/1.1").mkdir(parents=True)
        (out / "trials/app0/q2/new/1.1" / TRANSCRIPT).symlink_to("/dev/full")
        with pytest.raises(RunStopped, match="No space left on device"):
            play(study, out)
    assert len(standing(play(study, out).folder)) == 4
    assert set(asked(model.requests[1:]).values()) == {1}


def test_rounds_are_interleaved_and_auto_stops_when_the_bars_are_decided(tmp_path, model):
    bars = [{"name": "No reads", "metric": "reads", "rule": "every", "at_most": 0}]
    run = play(paid_study(tmp_path, repeats="auto", bars=bars), tmp_path / "run")
    order = [(each.repeat, each.arm) for each in sorted(run.trials(), key=lambda each: each.started_at)]
    assert [repeat for repeat, _ in order] == [1] * 4 + [2] * 4 + [3] * 4
    assert {arm for _, arm in order[::2]} == {"baseline", "new"}
    assert Run.open(run.folder).manifest.rounds == 3
    assert len(list(run.folder.glob("notebooks/app0/round-*.ipynb"))) == 3


def test_a_study_runs_inside_an_event_loop(tmp_path):
    async def cell():
        return benchlib.run(toy_study(tmp_path), out=tmp_path / "run")

    results = asyncio.run(cell())
    assert results.trials["answers_missed"].to_list() == [0, 1, 0, 0]
    assert list((tmp_path / "run" / "reports").glob("*.html"))
