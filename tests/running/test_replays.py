import re
import shutil
from pathlib import Path

import pytest

import benchlib
from benchlib.gating.causes import lost_files
from benchlib.pages.cells import include
from benchlib.running.replaying import store_replays
from benchlib.servers.workspace import borrowed, prepare, release
from benchlib.study.records import ReplayRecord
from tests.support.real import require
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.studies import ETAG_QUERY, EXPRESS, run_in_process, toy_study


def reader(queries, wanted, always=False):
    """An agent that asks, and then reads `wanted` unless it was sent."""

    def script(request):
        if request.turn < len(queries):
            tool = next(name for name in request.tools if name.startswith("mcp__"))
            return Reply(calls=[Call(tool, {"query": queries[request.turn]})])
        was_sent = any(re.search(rf"^\*\*`{wanted}`\*\*", text, re.MULTILINE) for text in request.results)
        if request.turn == len(queries) and (always or not was_sent):
            return Reply(calls=[Call("Read", {"file_path": wanted})])
        return f"See {wanted}."

    return script


def played(study, script, folder):
    with ScriptedModel(script) as model, pytest.MonkeyPatch.context() as patch:
        model.in_environment(patch)
        return run_in_process({"runner": "api", "repeats": 1, **study}, folder / "run", allowance_usd=100)


def explained(run, store=True):
    """With no workspace left, as when a report is made elsewhere."""
    for target in run.study.targets:
        if store:
            store_replays(run, target)
        release(run, target)
    results = benchlib.load(run.folder)
    return results, traced(results).causes.select("arm", "path", "query", "cause").rows()


def traced(results):
    return include("report_fallbacks", results=results)


def why(results):
    return traced(results).causes["why"].item()


@pytest.mark.slow
def test_a_real_regression_is_traced_to_its_query_file_and_build(tmp_path):
    require("npm")
    versions = {"baseline": "1.4.1", "new": "1.6.1"}
    study = {
        "arms": {arm: {"server": "codegraph", "version": version} for arm, version in versions.items()},
        "targets": {
            "express": {"source": EXPRESS, "questions": [{"id": "etag", "text": "Whence the ETag?"}]}
        },
    }
    results, causes = explained(played(study, reader([ETAG_QUERY], "lib/express.js"), tmp_path))
    assert causes == [("new", "lib/express.js", ETAG_QUERY, "build")]
    assert lost_files(results)["path"].to_list() == ["lib/express.js"]
    assert results.trials["fallbacks"].to_list() == [0, 1]
    assert results.trials["cited_share"][0] == pytest.approx(1927 / results.trials["envelope_chars"][0])

    assert why(results) == "new does not send it, and baseline sends it whole (1927 characters)"
    notebook = traced(results)
    budgets = notebook.budget_table(notebook.responses.filter(trial="express/etag/new/1.1"))
    assert "| new | `lib/application.js` | 2,547 | 2,327 | 220 |" in budgets.markdown
    assert notebook.steps.filter(arm="new").rows() == [("new", "read unsent", 1, 1.0)]


def test_identical_builds_are_never_blamed(tmp_path):
    study = toy_study(tmp_path, ["greet"], same_build=True)
    study["arms"]["baseline"] = study["arms"]["new"]
    results, causes = explained(played(study, reader(["greet"], "main.py"), tmp_path))
    assert causes == [(arm, "main.py", "greet", "agent") for arm in ("baseline", "new")]
    assert lost_files(results).is_empty()


def test_an_earlier_query_can_be_the_cause_and_a_needless_read_is_the_agents(tmp_path):
    script = reader(["greet", "nothing"], "main.py", always=True)
    _, causes = explained(played(toy_study(tmp_path, ["greet"]), script, tmp_path))
    assert causes == [("baseline", "main.py", "nothing", "agent"), ("new", "main.py", "greet", "build")]


def test_a_file_that_was_already_sent_whole_is_not_lost(tmp_path):
    results, _ = explained(played(toy_study(tmp_path, ["x"]), reader(["main", "greet"], "main.py"), tmp_path))
    assert lost_files(results).is_empty()


@pytest.mark.parametrize(("server", "lost"), [("toy", ["greet.py", "main.py"]), ("other", [])])
def test_only_a_server_whose_responses_are_understood_loses_files(tmp_path, server, lost):
    study = toy_study(tmp_path, ["greet"])
    preset = shutil.copy(tmp_path / "toy.toml", tmp_path / f"{server}.copy.toml")
    preset.write_text(f'name = "{server}"\n' + re.sub(r"(?m)^name = .*", "", preset.read_text()))
    study["arms"]["new"] |= {"server": str(preset), "env": {"TOY_MAX_FILES": "0"}}
    results = benchlib.load(run_in_process(study, tmp_path / "run").folder)
    assert lost_files(results)["path"].to_list() == lost


def test_replays_keep_off_an_index_in_use_and_their_copy_is_released(tmp_path):
    run = played(toy_study(tmp_path, ["greet"]), reader(["greet"], "main.py"), tmp_path)
    with borrowed(run, "app", "baseline") as busy:
        store_replays(run, "app")
    copy = Path(run.find(ReplayRecord, "app/q1/new/1.1", "baseline").tree_path)
    assert copy != busy.tree
    assert explained(run)[1] == [("new", "main.py", "greet", "build")]
    assert not copy.exists()


@pytest.mark.slow
def test_a_replay_that_fails_or_disagrees_blames_nobody(tmp_path):
    run = played(toy_study(tmp_path, ["greet"]), reader(["greet"], "main.py"), tmp_path)
    (prepare(run, "app", "baseline").tree / ".toy").write_text("damaged")
    results, causes = explained(run)
    assert [cause for *_, cause in causes] == ["unknown"]
    assert "the replay on baseline failed" in why(results)

    assert explained(run)[1][0][-1] == "build"
    stored = run.all(ReplayRecord)
    store_replays(run, "app")
    assert run.all(ReplayRecord) == stored

    run.save(run.find(ReplayRecord, "app/q1/new/1.1", "baseline").model_copy(update={"arm": "new"}))
    assert "does not send what the agent received" in why(explained(run)[0])

    shutil.rmtree(run.folder / ReplayRecord.folder)
    assert "has no replay" in why(explained(run, store=False)[0])
