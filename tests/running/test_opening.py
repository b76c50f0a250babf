import json
import os

import pytest

import benchlib
from benchlib.running.opening import default_folder, mark_ended
from benchlib.running.plan import make_plan
from benchlib.study.records import TrialRecord
from benchlib.study.run_folder import FINISHED, TRANSCRIPT, Run
from benchlib.system.errors import BenchlibError
from tests.support.studies import commit_all, prepared_run, run_in_process, toy_study, write_files
from tests.support.upsets import stored_files


@pytest.fixture
def study(tmp_path):
    study = toy_study(tmp_path, queries=["greet"])
    run_in_process(study, tmp_path / "run")
    return study


@pytest.mark.slow
def test_more_repeats_targets_and_bars_are_welcome(study, tmp_path):
    stored = stored_files(tmp_path / "run")
    study["targets"]["again"] = study["targets"]["app"]
    study["bars"] = [{"name": "Share", "metric": "answer_share"}]
    run = run_in_process(study, tmp_path / "run", repeats=2)
    assert (len(run.planned()), len(run.trials())) == (8, 8)
    assert stored.items() <= stored_files(tmp_path / "run").items()


def test_a_change_that_affects_results_is_refused_by_name(study, tmp_path):
    def refusal(**changes):
        with pytest.raises(BenchlibError, match="cannot be resumed") as raised:
            run_in_process(study | changes, tmp_path / "run")
        return str(raised.value)

    assert "arms.new.model was 'sonnet' and is now 'opus'" in refusal(model="opus")
    assert "seed was 0 and is now 4" in refusal(seed=4)
    write_files(tmp_path / "app", {"main.py": "changed"})
    assert "the files of target app" in refusal()
    assert len(Run.open(tmp_path / "run").trials()) == 2


def test_a_run_begun_under_the_earlier_output_limit_goes_on_with_it(tmp_path):
    study = toy_study(tmp_path, queries=["greet"])
    run_in_process(study | {"max_output_tokens": 16000}, tmp_path / "run")
    assert prepared_run(study, tmp_path / "run").study.arms["new"].max_output_tokens == 16000
    with pytest.raises(BenchlibError, match="max_output_tokens was 16000 and is now 64000"):
        prepared_run(study | {"max_output_tokens": 64000}, tmp_path / "run")


def test_a_newer_format_and_a_foreign_folder_are_refused(study, tmp_path):
    manifest = tmp_path / "run" / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(BenchlibError, match=r"run format 2.*upgrade benchlib"):
        run_in_process(study, tmp_path / "run")
    with pytest.raises(BenchlibError, match="holds other files"):
        run_in_process(study, tmp_path / "app")


def test_with_no_out_only_an_interrupted_run_is_taken_up_and_no_source_is_written_to(tmp_path, monkeypatch):
    plan = make_plan(study := toy_study(tmp_path, queries=["greet"]))
    monkeypatch.chdir(tmp_path)
    run = run_in_process(study, default_folder(plan))
    assert default_folder(plan).resolve() == run.folder == tmp_path / "runs" / "toy"
    mark_ended(run)
    assert default_folder(plan).name == "toy-2"
    monkeypatch.chdir(tmp_path / "app")
    assert not default_folder(plan).resolve().is_relative_to(tmp_path / "app")


@pytest.mark.slow
def test_a_lock_file_repeats_an_earlier_commit(tmp_path):
    study = toy_study(tmp_path)
    first = commit_all(tmp_path / "app")
    study["targets"]["app"]["source"] = (tmp_path / "app").as_uri()
    lock = prepared_run(study, tmp_path / "first").folder / "sources.lock"
    second = commit_all(write_files(tmp_path / "app", {"later.py": ""}))
    assert second in (prepared_run(study, tmp_path / "free").folder / "sources.lock").read_text()
    assert (
        first
        in (prepared_run(study | {"lock": str(lock)}, tmp_path / "locked").folder / lock.name).read_text()
    )


def test_identical_arms_must_be_asked_for(tmp_path):
    study = toy_study(tmp_path)
    study["arms"]["new"] = study["arms"]["baseline"]
    with pytest.raises(BenchlibError, match="resolve to the same build"):
        prepared_run(study, tmp_path / "run")
    assert len(run_in_process(study | {"same_build": True}, tmp_path / "run").trials()) == 4


def test_a_bar_whose_targets_were_left_out_is_not_measured(tmp_path):
    study = toy_study(tmp_path)
    study["targets"]["other"] = study["targets"]["app"] | {"control": True}
    bar = {"metric": "answers_missed", "rule": "every", "at_most": 1, "hard": True}
    study["bars"] = [bar | {"name": "all"}, bar | {"name": "one", "targets": ["other"]}]
    study["bars"].append(bar | {"name": "control", "targets": "control"})
    gate = benchlib.gate(benchlib.load(run_in_process(study, tmp_path / "run", only=["app"]).folder))
    assert [bar.verdict for bar in gate.bars] == ["pass", "not measured", "not measured"]
    assert gate.verdict == "inconclusive"
    del study["targets"]["other"], study["bars"][1]
    with pytest.raises(BenchlibError, match='bar "control" has no targets'):
        make_plan(study)


def test_resuming_only_some_targets_keeps_the_bars_of_the_others(tmp_path):
    study = toy_study(tmp_path, queries=["greet"])
    study["targets"]["other"] = study["targets"]["app"]
    bar = {"name": "Whole", "metric": "answers_missed", "rule": "every", "at_most": 0}
    study["bars"] = [bar | {"targets": ["app"]}]
    run_in_process(study, tmp_path / "run", only=["app"])
    run = run_in_process(study, tmp_path / "run", only=["other"])
    assert benchlib.gate(benchlib.load(run.folder)).verdict == "fail"
    assert run.manifest.command.endswith("--only app,other")


def test_an_alias_that_now_means_another_model_is_a_change_and_starting_afresh_says_so(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    study = toy_study(tmp_path, runner="api")
    run = prepared_run(study, tmp_path / "runs" / "toy")
    run.begin_trial(TrialRecord(target="app", task="q1", arm="new", repeat=1, runner="api"))
    write_files(tmp_path, {"data/prices.toml": '[aliases]\nsonnet = "next"\n'})
    with pytest.raises(BenchlibError, match=r"the model sonnet was claude-\S+ and is now next"):
        prepared_run(study, run.folder)
    assert default_folder(make_plan(study)).name == "toy-2"
    assert "the unfinished runs/toy would not compare: the model sonnet" in capsys.readouterr().err


def test_a_paid_transcript_reaches_the_disk_before_its_trial_is_marked_finished(study, tmp_path, monkeypatch):
    run, synced = Run.open(tmp_path / "run"), []
    record = TrialRecord(target="app", task="q1", arm="new", repeat=2, runner="api")
    transcript = write_files(run.begin_trial(record), {TRANSCRIPT: "{}"}) / TRANSCRIPT
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
    run.finish_trial(record)
    assert synced == [path.stat().st_ino for path in (transcript, transcript.with_name(FINISHED))]
