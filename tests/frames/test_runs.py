"""Frames, slots and spending of a run whose folder is written by hand."""

import pytest

import benchlib
from benchlib.frames.runs import load_run
from benchlib.frames.sections import render_of
from benchlib.frames.slots import slots
from benchlib.frames.spending import trial_cost
from benchlib.study.presets import Preset
from benchlib.study.records import FileList, IndexRecord, TreeRecord, TrialRecord
from benchlib.study.run_folder import TRANSCRIPT, Manifest, Run
from benchlib.study.schema import Study
from tests.support.logs import EXPLORE, ending, reply, response, result_of, session, streamed, use, write_log

SESSION_COST = (30 * 3 + 120 * 15) / 1e6


@pytest.fixture
def run(tmp_path):
    question = {"id": "q", "text": "How?", "answer": ["whole.py", "lost.py"]}
    study = Study.model_validate(
        {
            "name": "test",
            "runner": "api",
            "arms": {"plain": {}, "server": {"server": "codegraph"}, "explorer": {"subagent": "Explore"}},
            "targets": {
                "app": {"questions": [question], "generated": ["stub.py"]},
                "other": {"questions": [question]},
            },
        }
    )
    run = Run.create(tmp_path, Manifest(study=study, presets={"server": Preset(name="codegraph")}, rounds=2))
    run.save(TreeRecord(target="app", source="app", digest="d"))
    run.save(FileList(digest="d", lines={"whole.py": 3, "start.py": 50, "stub.py": 500}))
    return run


def add(run, records, finished=True, **fields):
    defaults = {"target": "app", "task": "q", "arm": "plain", "repeat": 1, "runner": "api", "status": "ok"}
    record = TrialRecord(**defaults | {"duration_s": 5, "tree_path": "/src/app"} | fields)
    folder = run.begin_trial(record)
    if records:
        write_log(folder / TRANSCRIPT, records)
    if finished:
        run.finish_trial(record)
    return record


def test_sections_are_rendered_against_the_files_lengths(run):
    files = {"/src/app/whole": [1, 2, 3], "start": range(1, 41), "stub": [9, 10], "unknown": [1]}
    add(run, session(tool=EXPLORE, content=response(**files)), arm="server")
    results = benchlib.load(run.folder)
    assert results.sections.select("path", "lines", "render").rows() == [
        ("whole.py", 3, "whole"),
        ("start.py", 40, "clusters"),
        ("stub.py", 2, "stub"),
        ("unknown.py", 1, None),
    ]
    assert results.trials["answers_missed"].to_list() == [1]
    assert benchlib.load(run.folder, answer="*.py").trials["answer_share"].to_list() == [1]


@pytest.mark.parametrize(
    ("lines", "file_lines", "render"), [(48, 50, "whole"), (47, 50, "clusters"), (2, 3, "clusters")]
)
def test_a_whole_file_may_lack_its_last_blank_lines(lines, file_lines, render):
    assert render_of(None, lines, file_lines) == render


def test_a_server_that_delivers_nothing_misses_every_answer_and_no_server_misses_none(run):
    add(run, session())
    add(run, session(), arm="server")
    trials = benchlib.load(run.folder).trials
    assert trials.select("arm", "answers_missed", "answer_share").rows() == [
        ("plain", None, None),
        ("server", 2, None),
    ]


def test_a_call_to_a_server_that_the_arm_lacks_makes_no_envelope(run):
    add(run, [reply("m1", use("c1", EXPLORE)), result_of("c1", "No such tool", is_error=True)])
    assert benchlib.load(run.folder).trials.select("server_calls", "answers_missed").rows() == [(1, None)]


def test_an_answer_that_is_no_file_of_the_tree_is_a_problem(run):
    (message,) = benchlib.load(run.folder).problems["message"]
    assert message.startswith('the answer "lost.py" of app/q matches no file')


def test_replay_has_calls_and_no_tokens(run):
    call = reply("m", use("c", EXPLORE), model="<replay>", question="q")
    record = add(run, [call, result_of("c", durationMs=250)], arm="server", runner="replay")
    results = benchlib.load(run.folder)
    unseen = results.trials.select("tokens", "cost_usd", "reads", "searches", "model", "turns")
    assert set(unseen.row(0)) == {None}
    assert results.calls.select("question", "server", "duration_s").rows() == [("q", "codegraph", 0.25)]
    assert results.messages.is_empty()
    assert trial_cost(run, record) == 0


def test_slots_follow_the_plan_and_a_retry_pays_for_both_attempts(run):
    add(run, session(), status="error")
    add(run, session(), attempt=2)
    add(run, session(answer="Better."), attempt=3, retry_of=2, status="capped")
    add(run, session(), repeat=2, status="invalid")
    add(run, session(), repeat=2, attempt=2, finished=False)
    results = benchlib.load(run.folder)
    assert results.trials["counted"].to_list() == [False, False, True, False, False]
    assert results.trials["cost_usd"].sum() == pytest.approx(5 * SESSION_COST)
    planned = slots(results)
    assert planned.height == len(run.planned())
    assert planned.select("attempt", "status", "counted", "tokens", "duration_s", "calls").rows()[:3] == [
        (3, "capped", True, 300, 10, 2),
        (2, "incomplete", False, None, None, None),
        (None, None, False, None, None, None),
    ]


def test_a_clients_session_and_stream_are_one_trial(run):
    subagent = [reply("m9", "The report.", second=3, isSidechain=True, agentId="a")]
    record = add(run, [*streamed(session()), ending(0.5, (40, 170))], arm="explorer", runner="headless")
    write_log(run.trial_folder(record.trial) / "session" / "s1.jsonl", session())
    write_log(run.trial_folder(record.trial) / "session" / "s1" / "subagents" / "agent-a.jsonl", subagent)
    results = benchlib.load(run.folder)
    assert results.trials.select("tokens", "cost_usd", "calls").rows() == [(210, 0.5, 1)]
    assert results.messages["output_tokens"].to_list() == [50, 50, 70]
    assert results.answers["text"].to_list() == ["The report."]


def test_spending_of_unfinished_empty_and_unpriced_trials(run):
    cut = add(run, session(), finished=False)
    empty = add(run, [], repeat=2, status="error")
    unpriced = add(run, [reply("m", model="home-made")], arm="server")
    assert [trial_cost(run, each) for each in (cut, empty, unpriced)] == [
        pytest.approx(SESSION_COST),
        0,
        None,
    ]


def test_damage_to_one_trial_leaves_the_others(run):
    add(run, session())
    (run.trial_folder(add(run, session(), repeat=2).trial) / "trial.json").write_text("{")
    add(run, [], arm="server")
    results = benchlib.load(run.folder)
    assert results.trials.select("calls", "answers_missed").rows() == [(1, None), (None, None)]
    damaged, missing = results.problems["message"].to_list()[:2]
    assert "trial.json is damaged" in damaged
    assert "transcript is missing" in missing


def test_part_of_a_run(run):
    first = add(run, session())
    add(run, session(), target="other")
    run.save(IndexRecord(target="other", arm="server", error="It crashed."))
    assert load_run(run, trials=[first.trial]).trials["trial"].to_list() == [first.trial]
    other = load_run(run, targets=["other"])
    assert {*other.trials["target"], *other.questions["target"]} == {"other"}
    assert other.indexes.select("nodes", "error").rows() == [(None, "It crashed.")]


def test_a_run_with_no_trials_yet(run):
    results = benchlib.load(run.folder)
    assert results.trials.is_empty()
    assert not slots(results)["counted"].any()
