"""The api runner with servers, from the study to the frames."""

import pytest

import benchlib
from benchlib.logs.prices import load_prices
from tests.support.real import require
from tests.support.scripted_model import KEY, Call, Reply, ScriptedModel, turns
from tests.support.studies import ETAG_QUERY, EXPRESS, run_in_process, write_files
from tests.support.toy_server import toy_arm

LOOKUP = Call("mcp__toy__lookup", {"query": "greet"})
COLUMNS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_write_tokens": "cache_creation_input_tokens",
}


@pytest.fixture
def model(monkeypatch):
    with ScriptedModel().in_environment(monkeypatch) as model:
        yield model


def run_one(folder, source, arm):
    question = {"id": "where", "text": "Where is it?", "answer": ["lib/response.js", "lib/absent.js"]}
    targets = {"tree": {"source": str(source), "questions": [question]}}
    run = run_in_process(
        {"runner": "api", "repeats": 1, "arms": {"one": arm}, "targets": targets}, folder / "run"
    )
    return benchlib.load(run.folder)


def run_toy(folder, **settings):
    source = write_files(folder / "source", {"app.py": "def greet():\n    pass\n"})
    return run_one(folder, source, toy_arm(folder, **settings))


@pytest.mark.slow
def test_with_real_codegraph_the_frames_equal_what_the_model_sent(model, tmp_path):
    require("npm")
    explore = Call("mcp__codegraph__codegraph_explore", {"query": ETAG_QUERY})
    fall_back = [Call("Grep", {"pattern": "etag"}), Call("Read", {"file_path": "lib/utils.js"})]
    peek = Call("Glob", {"pattern": "*", "path": ".codegraph"})
    script = turns(
        Reply("First the graph.", [explore]), Reply(calls=[*fall_back, peek]), Reply("In lib/utils.js.")
    )
    model.script = lambda request: Reply("Lost", cut=True) if request.number == 2 else script(request)
    results = run_one(tmp_path, EXPRESS, {"server": "codegraph", "version": "1.4.1"})

    sent = [exchange.message for exchange in model.log]
    assert results.messages["message_id"].to_list() == [message["id"] for message in sent]
    [trial] = results.trials.to_dicts()
    for column, name in COLUMNS.items():
        assert results.messages[column].to_list() == [message["usage"][name] for message in sent]
        assert trial[column] == model.totals()[name]
    rates = load_prices().price("sonnet").rates
    assert trial["cost_usd"] == pytest.approx(
        sum(trial[c] * rate for c, rate in zip(COLUMNS, rates[:4], strict=True)) / 1e6
    )

    made = [call for exchange in model.log for call in exchange.calls]
    assert results.calls["call_id", "tool"].rows() == [(call["id"], call["name"]) for call in made]
    assert results.calls["result_chars"].to_list() == list(map(len, model.requests[-1].results))
    assert results.calls["is_error"].to_list() == [False, False, False, True]
    counts = [trial[name] for name in ("status", "server_calls", "reads", "searches", "answers_missed")]
    assert counts == ["ok", 1, 1, 2, 1]
    assert results.sections.filter(path="lib/utils.js")["chars"].item() == 6380
    assert results.answers["text"].to_list() == ["In lib/utils.js."]
    assert results.problems["message"].item().startswith('the answer "lib/absent.js"')
    assert not any(KEY.encode() in path.read_bytes() for path in results.path.rglob("*") if path.is_file())


def test_an_arm_with_only_a_server_is_asked_for_answers_once_its_calls_are_spent(model, tmp_path):
    model.script = lambda request: Reply(calls=[LOOKUP]) if request.may_call else "In app.py."
    results = run_toy(tmp_path, tools=[], max_server_calls=2)

    assert results.trials["status", "server_calls", "turns"].rows() == [("capped", 2, 3)]
    assert results.answers["text"].to_list() == ["In app.py."]
    assert model.requests[0].tools == [LOOKUP.name]
    assert "Look things up before reading." in model.requests[0].system


def test_an_arm_with_other_tools_goes_on_without_the_server(model, tmp_path):
    model.script = turns(
        Reply(calls=[LOOKUP, LOOKUP]), Reply(calls=[Call("Glob", {"pattern": "*"})]), "Here."
    )
    results = run_toy(tmp_path, max_server_calls=1)

    found, refused, listed = model.requests[-1].results
    assert "def greet" in found and "not made" in refused and listed == "app.py"
    assert results.trials["status"].item() == "capped"


def test_only_the_chosen_server_tools_are_given(model, tmp_path):
    run_toy(tmp_path, server_tools=[])
    assert model.requests[0].tools == ["Grep", "Glob", "Read"]


def test_a_server_that_dies_makes_an_error_whose_spending_is_kept(model, tmp_path):
    model.script = Reply(calls=[Call(LOOKUP.name, {"query": "die"})])
    [trial] = run_toy(tmp_path).trials.to_dicts()

    assert trial["status"] == "error"
    assert "out of luck" in trial["reason"]
    assert trial["input_tokens"] == model.totals()["input_tokens"]
