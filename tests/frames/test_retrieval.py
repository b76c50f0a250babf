import polars as pl
import pytest
from scipy import stats

import benchlib
from benchlib.commands.support.responses import stored_responses
from benchlib.gating.recall import mean_recall
from benchlib.system.errors import BenchlibError
from tests.support.scripted_model import ScriptedModel
from tests.support.shop import FILES, shop_study, with_probes
from tests.support.studies import run_in_process
from tests.support.toy_server import section, toy_arm


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retrieval")
    toy = with_probes(toy_arm(folder))
    arms = {"toy": toy, "grep": {}, "one-file": toy | {"env": {"TOY_MAX_FILES": "1"}}}
    bars = [{"name": "Recall", "metric": "recall", "rule": "median"}]
    return run_in_process(shop_study(folder, arms, bars=bars), folder / "run")


def column(results, arm, name):
    return dict(results.trials.filter(arm=arm).select("task", name).iter_rows())


def test_the_baseline_finds_every_kind(run):
    results = benchlib.load(run.folder)
    assert list(column(results, "grep", "recall").values()) == [1] * 5
    # Of the four lines that have the name, one defines it and one imports it.
    assert column(results, "grep", "precision")["callers"] == 2 / 4
    assert column(results, "grep", "response_chars")["definition"] == len(
        "shop/prices.py:10:def add_tax(amount):"
    )
    assert set(column(results, "grep", "tool_definition_chars").values()) == {None}


def test_sending_whole_files_costs_size_and_precision(run):
    row = benchlib.load(run.folder).trials.filter(arm="toy", task="callers").row(0, named=True)
    sent = sum(len(section(run.folder.parent / "source", name)) for name in FILES)
    assert (row["recall"], row["precision"], row["found"]) == (1, 2 / 18, 2)
    assert (row["response_chars"], row["chars_per_found"]) == (sent, sent / 2)
    assert row["tool_definition_chars"] > len("The files that have a word of the query.")


def test_a_kind_that_is_not_offered_is_null(run):
    results = benchlib.load(run.folder)
    row = results.trials.filter(arm="toy", task="imports").row(0, named=True)
    assert (row["status"], row["reason"]) == ("ok", "not offered")
    assert {row[name] for name in ("recall", "precision", "found", "response_chars", "duration_s")} == {None}
    assert results.expected.filter(trial=row["trial"]).is_empty()
    assert results.problems.is_empty()


def test_misses_name_their_construct_and_fail_the_gate(run):
    results = benchlib.load(run.folder)
    missed = results.expected.filter(~pl.col("found")).sort("kind")
    assert missed.select("trial", "symbol", "node_type").rows() == [
        ("shop/callers/one-file/1.1", "add_tax", "call"),
        ("shop/definition/one-file/1.1", "add_tax", "function_definition"),
    ]
    assert benchlib.gate(results).verdict == "fail"


def test_a_miss_is_shown_without_touching_the_run(run):
    before = sorted(run.folder.rglob("*"))
    shown = stored_responses(run, "shop/callers/one-file/1.1")
    assert 'mcp__toy__lookup {"query": "round_price"}' in shown
    assert shown.endswith("MISSED  shop/prices.py:11  add_tax\nfound   shop/basket.py:6  gross_total")
    assert sorted(run.folder.rglob("*")) == before
    with pytest.raises(BenchlibError, match=r"no trial .*an id looks like "):
        stored_responses(run, "../..")


def test_the_interval_is_over_questions_not_repeats():
    recalls = [1, 0, 0.5, 0.5, 1, 0, 0.25, 0.75]
    rows = [
        {"arm": "a", "target": "t", "task": str(n), "counted": True, "recall": r}
        for n, r in enumerate(recalls)
    ]
    row = mean_recall(pl.DataFrame(rows * 3), "arm").row(0, named=True)
    assert (row["questions"], row["recall"]) == (8, 0.5)
    assert (row["low"], row["high"]) == pytest.approx(stats.binomtest(4, 8).proportion_ci())
    perfect = mean_recall(pl.DataFrame(rows).with_columns(recall=1.0), "arm")
    assert perfect.select("low", "high").row(0) == pytest.approx((0.025 ** (1 / 8), 1))


ANSWERS = {
    "definition": "`shop/prices.py`",
    "source": "shop/prices.py:5-7",
    "callers": "- shop/basket.py:6 gross_total\n- shop/basket.py:1 Basket",
    "callees": "add_tax\nround_price\nsum",
    "imports": "I do not know.",
}


@pytest.mark.parametrize("ask", ["separately", "together"])
def test_agents_are_marked_with_no_judge(tmp_path, monkeypatch, ask):
    def script(request):
        asked = [kind for kind in ANSWERS if f"The {kind}?" in request.prompt]
        return ANSWERS[asked[0]] if len(asked) == 1 else "\n".join(f"### {k}:\n{ANSWERS[k]}" for k in asked)

    study = shop_study(tmp_path, {"by-heart": {"tools": []}}, runner="api", repeats=1, ask=ask)
    with ScriptedModel(script) as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        results = benchlib.load(run_in_process(study, tmp_path / "run").folder)
    recalls = {"definition": 1, "source": 1, "callers": 0.5, "callees": 1, "imports": 0}
    assert dict(results.expected.group_by("kind").agg(pl.col("found").mean()).iter_rows()) == recalls
    assert column(results, "by-heart", "recall") == (recalls if ask == "separately" else {"all": 0.7})
    assert results.trials["precision"].mean() == 3.5 / 4
