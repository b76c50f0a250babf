"""The first screen for planted effects. benchmarks/first_screens.py plants them in real agents."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import benchlib
from benchlib.frames import frame_schema
from benchlib.gating.comparison import changes
from benchlib.gating.outlook import _count_for
from benchlib.pages.findings import summarise
from benchlib.pages.text import as_text
from benchlib.study.bars import Bar, history_bars
from benchlib.study.schema import Target
from tests.support.studies import prepared_run, toy_study

pytestmark = pytest.mark.slow
TASKS = 40


@pytest.fixture
def screen(tmp_path):
    study = toy_study(
        tmp_path, [f"name{n}" for n in range(TASKS)], runner="api", repeats=1, until_decided=True
    )
    study["arms"]["baseline"] = {}
    empty = benchlib.load(prepared_run(study, tmp_path / "run").folder)

    def results_of(alone, served, tasks=TASKS):
        """Each arm's figures, which may be functions of the task's number."""
        rows = []
        for n in range(1, tasks + 1):
            for arm, own in (("baseline", alone), ("new", served)):
                noise = (n % 3 - 1) / 100 * (1 if arm == "new" else -1)
                row = {
                    "f1": 0.5 + noise,
                    "cost_usd": 0.2 + noise / 5,
                    "duration_s": 30 + noise,
                    "failed_calls": 0,
                }
                row |= {"recall": 0.6, "precision": 0.4, "server_calls": 2 * (arm == "new"), "runner": "api"}
                row |= {"trial": f"app/q{n}/{arm}/1.1", "target": "app", "task": f"q{n}", "arm": arm}
                row |= {"repeat": 1, "attempt": 1, "counted": True, "status": "ok"}
                rows.append(row | {name: each(n) if callable(each) else each for name, each in own.items()})
        return replace(empty, trials=frame_schema.frame("trials", rows))

    def of(alone, served, tasks=TASKS, public=False):
        results = results_of(alone, served, tasks)
        text = as_text(summarise(results, None, changes(results), public))
        return text.replace("toy 1 (new)", "X")

    of.results = results_of
    return of


def test_each_planted_effect_gets_its_advice(screen):
    for alone, served, advice in [
        ({}, {"f1": 0.8}, "Use X: it gives better results than the agent alone."),
        (
            {},
            {"f1": 0.8, "cost_usd": 0.4},
            "Use X: it gives better results than the agent alone, but it is costlier.",
        ),
        ({}, {"f1": 0.2, "cost_usd": 0.1}, "Do not use X: it gives worse results"),
        ({}, {"recall": 1, "precision": 0.01, "f1": 0.02}, "Do not use X: it gives worse results"),
        ({}, {}, "There is no reason to switch to X"),
        (
            {},
            {"cost_usd": 0.1},
            "Use X: its results are as good as those of the agent alone, and it is cheaper.",
        ),
        ({}, {"cost_usd": 0.4}, "Do not use X: its results are no better"),
        (
            {},
            {"cost_usd": lambda n: (0.02, 1)[n % 2], "duration_s": 60},
            "Undecided: this run cannot tell whether X is cheaper than the agent alone; it is slower.",
        ),
        ({}, {"f1": 0.8, "server_calls": 0}, "X was not tested: the agent never called it."),
        ({}, {"f1": 0.8, "failed_calls": 2}, "X was not tested: every call of it failed."),
        ({"f1": 0.8, "recall": 0.97}, {"f1": 0.8}, "There was no room to gain"),
        (
            {"f1": 0.97, "recall": 0.97, "cost_usd": 1},
            {"f1": 0.97, "cost_usd": 1},
            "There is no reason to switch",
        ),
        ({}, {"counted": False, "status": "error"}, "X was not tested: no task has a result from both arms."),
        (*[dict.fromkeys(["f1", "recall"])] * 2, "Undecided: the answers are not graded"),
    ]:
        assert screen(alone, served).startswith(advice)


def test_an_undecided_run_says_what_would_decide_and_where_the_server_helped_and_hurt(screen):
    served = {
        "f1": lambda n: {1: 1, 2: 0.1, 3: 0.9, 4: 0.9}.get(n, 0.5),
        "server_calls": lambda n: int(n != 4),
    }
    text = screen({"f1": 0.5}, served, tasks=8)
    assert text.startswith("Undecided: this run cannot tell whether X gives better or worse results")
    assert "called the server in 7 of 8 trials" in text
    assert "To decide:" in text and "--max-cost" in text
    helped, hurt = text.partition("helped most")[2].split("hurt most")
    assert helped.index("app/q1/new/1.1` and `app/q1/baseline/1.1") < helped.index("app/q3/new")
    assert "app/q2/new" in hurt and "app/q4/" not in text
    assert "--out" not in screen({"f1": 0.5}, served, tasks=8, public=True)


def test_resolved_leads_beside_the_cost_of_each_resolved_task(screen):
    text = screen({"resolved": lambda n: int(n % 4 == 0), "cost_usd": 0.2}, {"resolved": 1, "cost_usd": 0.3})
    assert "Better? Yes. Resolved 100" in text
    assert "Each resolved task cost $0.30 against $0.80." in text


def test_drawn_tasks_that_run_out_need_more_tasks_and_not_more_rounds(screen, monkeypatch):
    monkeypatch.setattr("benchlib.gating.evidence.Evidence.is_mined", lambda *_: True)
    arms = {"f1": 0.5}, {"f1": lambda n: (0.1, 0.9)[n % 2]}
    assert "unlikely to decide it" in screen(*arms)
    monkeypatch.setattr("benchlib.gating.outlook._count_for", lambda run, more: TASKS + more)
    text = screen(*arms)
    assert "To decide: a new run of" in text
    assert "--count" in text and "--repeats" not in text


def test_only_histories_that_filled_their_count_are_asked_for_more():
    drawn = {"a": 50, "b": 50, "short": 7}
    targets = {name: Target(source=".", questions="history", mining={"count": 50}) for name in drawn}
    run = SimpleNamespace(study=SimpleNamespace(targets=targets), questions=lambda name: range(drawn[name]))
    assert _count_for(run, 41) == 71
    del targets["a"], targets["b"]
    assert _count_for(run, 41) is None


def test_a_free_model_is_told_what_would_decide(screen):
    free = {"f1": 0.5, "cost_usd": 0}
    assert "To decide:" in screen(free, free | {"f1": lambda n: (0.5, 0.9)[n % 2]}, tasks=8)


def test_an_agent_that_names_everything_fails_the_default_bars(screen):
    results = screen.results({}, {"recall": 1, "precision": 0.01, "f1": 0.02})
    study = results.study.model_copy(update={"bars": [Bar(**history_bars(with_agents=True)[0])]})
    assert benchlib.gate(results, study).bars[0].verdict == "fail"
