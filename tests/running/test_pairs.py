"""The money buys pairs: their order, the budget's end, and the stop at a decision."""

import re
import shlex
from collections import Counter

import pytest

import benchlib
from benchlib.gating.comparison import changes
from benchlib.gating.evidence import Evidence
from benchlib.gating.outlook import to_decide
from benchlib.gating.sequential import looks
from benchlib.logs.events import Usage
from benchlib.logs.prices import load_prices
from benchlib.pages.run_tables import attendance
from benchlib.running.bench import Bench
from benchlib.running.blocks import run_notebook
from benchlib.running.order import blocks_of, turns
from benchlib.running.plan import make_plan
from benchlib.running.preview import preview
from benchlib.running.start import carry_out
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError, RunStopped
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.studies import benchlib_command, prepared_run, write_files
from tests.support.upsets import USAGE, paid_study

REQUEST_USD = load_prices().cost("sonnet", Usage.from_api(USAGE))


def alone_and_served(folder, tasks, **settings):
    study = paid_study(folder, queries=["greet"] * tasks, repeats=1, **settings)
    study["arms"]["baseline"] = {}
    return study


def without_partner(run):
    played = Counter((each.target, each.task, each.repeat) for each in run.trials() if each.status == "ok")
    return [pair for pair, count in played.items() if count == 1]


def agent(uses_server=True, gains=False):
    """Two requests to a trial. The cost differs a little from task to task."""

    def script(request):
        has_server = "mcp__toy__lookup" in request.tools
        lookup = Call("mcp__toy__lookup", {"query": "greet"})
        if request.turn == 0:
            call = lookup if has_server and uses_server else Call("Read", {"file_path": "main.py"})
            return Reply(calls=[call], usage=USAGE)
        number = int(re.search(r"q(\d+)>", request.prompt)[1])
        usage = USAGE | {"output_tokens": 10_000 + 500 * ((number + has_server) % 2)}
        return Reply("`main` is at main.py:1." if has_server or not gains else "I cannot say.", usage=usage)

    return script


@pytest.fixture
def model(monkeypatch):
    with ScriptedModel(agent()) as model:
        model.in_environment(monkeypatch)
        yield model


def test_targets_alternate_and_each_task_is_played_back_to_back_in_random_order(tmp_path):
    run = Run(tmp_path, make_plan(alone_and_served(tmp_path, 40, targets=2)).manifest)
    blocks = blocks_of(run, run.study.targets, 1)
    assert [block.target for block in blocks] == ["app0", "app1"] * 10
    order = [turn for block in blocks[::2] for turn in turns(run, "app0", 1, block.arms, block.tasks)]
    assert [tasks for _, tasks in order] == [[f"q{number}"] for number in range(1, 41) for _ in "ab"]
    firsts, seconds = [arm for arm, _ in order[::2]], [arm for arm, _ in order[1::2]]
    assert all(first != second for first, second in zip(firsts, seconds, strict=True))
    assert 12 <= firsts.count("new") <= 28


def test_the_preview_speaks_of_the_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = make_plan(alone_and_served(tmp_path, 120))
    assert "Most it can cost: $480.00" in preview(plan)
    shown = preview(plan, max_cost=50)
    assert "Most it can cost: $50.00, your budget" in shown
    assert "of 120: 12 if every trial reaches its cap of $2.00" in shown and "buy more pairs" in shown
    assert "480" not in shown


def test_a_copy_of_the_notebook_that_plays_one_arm_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"notebooks/run_arm.ipynb": '{"cells": []}'}))
    with pytest.raises(BenchlibError, match="plays one arm only"):
        run_notebook(Run(tmp_path, make_plan(alone_and_served(tmp_path, 1)).manifest))


@pytest.mark.slow
def test_any_budget_buys_pairs_of_new_tasks_before_repeats(tmp_path, model):
    study = alone_and_served(tmp_path, 8) | {"repeats": 3}
    for requests in (3, 11.5):
        with pytest.raises(RunStopped, match="stopped at --max-cost"):
            carry_out(make_plan(study), tmp_path / "run", max_cost=requests * REQUEST_USD, report=False)
        run = Run.open(tmp_path / "run")
        assert len(without_partner(run)) <= 1
    assert {(each.task, each.repeat) for each in run.trials()} == {("q1", 1), ("q2", 1), ("q3", 1)}


@pytest.mark.slow
def test_out_of_budget_is_a_normal_end_and_the_command_that_it_gives_decides(tmp_path, model, capsys):
    model.script = agent(gains=True)
    plan = make_plan(alone_and_served(tmp_path, 40, until_decided=True))
    run, _ = carry_out(plan, tmp_path / "run", max_cost=19 * REQUEST_USD, report=False)
    said = capsys.readouterr().err
    pair_usd = re.search(r"So far a pair costs about \$([\d.]+), so the budget buys about 4\.", said)[1]
    assert float(pair_usd) == pytest.approx(4.05 * REQUEST_USD, abs=0.01)
    assert "The budget is used up" in said
    results = benchlib.load(run.folder)
    assert (len(without_partner(run)), Evidence(results).gaps.height) == (1, 0)
    assert attendance(results)["not_run"].sum() == 0

    step = to_decide(results)
    assert step.cost_usd == pytest.approx(step.pairs * 4.05 * REQUEST_USD, rel=0.25)
    done = benchlib_command(*shlex.split(step.command)[1:])
    assert (done.returncode, "Decided after" in done.stderr) == (0, True), done.stderr
    results = benchlib.load(run.folder)
    assert (to_decide(results), without_partner(run)) == (None, [])
    name, look = next(iter(looks(Evidence(results), "new").items()))
    assert (look.standing, look.pairs) == ("better", 12)
    reported = changes(results, name).row(0, named=True)
    assert (reported["finding"], reported["confidence"]) == ("better", 1 - look.alpha)


@pytest.mark.slow
def test_no_more_is_spent_on_a_server_that_is_never_called(tmp_path, model, capsys):
    model.script = agent(uses_server=False)
    plan = make_plan(alone_and_served(tmp_path, 40, until_decided=True))
    run, _ = carry_out(plan, tmp_path / "run", max_cost=1000, report=False)
    assert len(run.trials()) == 24
    assert "never called in 12 pairs" in capsys.readouterr().err


@pytest.mark.slow
def test_a_resume_finishes_half_pairs_first_and_a_small_budget_keeps_two_workers_busy(tmp_path, model):
    study = alone_and_served(tmp_path, 8, workers=2, max_cost_usd=2.2 * REQUEST_USD)
    run = prepared_run(study, tmp_path / "run")
    with Bench(run, "app0", "new", 1, None, ["q3", "q8"]) as bench:
        for task in bench.pending():
            bench.play(task)
    with pytest.raises(RunStopped):
        carry_out(make_plan(study), run.folder, max_cost=18 * REQUEST_USD, report=False)
    assert not {"q3", "q8"} & {task for _, task, _ in without_partner(run)}
    assert len(without_partner(run)) <= 2
    # Two workers' shares have room for one pair each.
    assert {"round-1-q1.ipynb", "round-1-q2.ipynb"} <= {
        path.name for path in run.folder.glob("notebooks/*/*")
    }


@pytest.mark.slow
def test_a_budget_too_small_for_one_pair_still_gives_a_report(tmp_path, model):
    plan = make_plan(alone_and_served(tmp_path, 4, until_decided=True))
    _, report = carry_out(plan, tmp_path / "run", max_cost=2.5 * REQUEST_USD)
    assert report.page.is_file()
    assert (Evidence(report.results).pairs_reached, changes(report.results, "cost_usd").height) == (0, 0)
