"""A run grades the questions whose answers are known, with no further command."""

import pytest

import benchlib
from tests.support.graded_runs import SOURCE
from tests.support.scripted_model import ScriptedModel
from tests.support.studies import write_files


@pytest.mark.slow
def test_a_bar_on_score_fails_the_arm_that_cites_the_wrong_file_and_stops_the_rounds(tmp_path, monkeypatch):
    def script(request):
        is_right = request.system.endswith("You are right.")
        return "`total` at shop/cart.py:5" if is_right else "`charge` at shop/pay.py:4"

    questions = [{"id": name, "text": "What sums a cart?", "answer": "shop/cart.py"} for name in "abc"]
    study = {
        "name": "known",
        "runner": "api",
        "repeats": "auto",
        "arms": {name: {"instructions": f"You are {name}."} for name in ("right", "wrong")},
        "targets": {"shop": {"source": str(write_files(tmp_path / "shop", SOURCE)), "questions": questions}},
        "bars": [{"name": "Quality holds", "metric": "score", "margin": 0.1}],
    }
    with ScriptedModel(script).in_environment(monkeypatch):
        results = benchlib.run(study, out=tmp_path / "run", max_cost=500)
    assert set(results.trials.select("arm", "score").rows()) == {("right", 1), ("wrong", 0)}
    assert benchlib.gate(results).verdict == "fail"
    assert results.run.manifest.rounds < results.study.max_repeats
