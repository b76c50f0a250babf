import json
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchlib
from benchlib.grading.graders import Grading
from benchlib.grading.judge.blinding import ArmHider
from benchlib.grading.judge.verdicts import MalformedVerdict, read_verdict
from benchlib.study.grade_records import GradeRecord
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError, RunStopped
from benchlib.trees.pinned import pinned_tree
from tests.support.claude_code import claude_program
from tests.support.graded_runs import (
    GOOD,
    WEAK,
    answered_run,
    careful_judge,
    grade_with_judge,
    shown_answers,
    verdict,
)
from tests.support.scripted_model import Reply, ScriptedModel

pytestmark = pytest.mark.slow

ASSESSMENT = {"reason": "r", "correctness": 1, "completeness": 0.5, "specificity": 0}
VALID = json.dumps({"applies": True, "answers": {"1": ASSESSMENT}})


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return answered_run(tmp_path_factory.mktemp("judged"), {"zebra": GOOD, "walrus": WEAK}, with_server=True)


@pytest.fixture
def run(original, tmp_path):
    return Run.open(shutil.copytree(original.folder, tmp_path / "run"))


@pytest.fixture
def model(monkeypatch):
    with ScriptedModel(careful_judge).in_environment(monkeypatch) as model:
        yield model


def by_arm(run, column="grade", grader="judge"):
    results = benchlib.load(run.folder)
    grades = results.grades.filter(grader=grader).join(results.trials.select("trial", "arm"), on="trial")
    return {(arm, question): value for arm, question, value in grades["arm", "question", column].rows()}


def scores(run):
    return {
        (arm, task): score
        for arm, task, score in benchlib.load(run.folder).trials["arm", "task", "score"].rows()
    }


def test_the_source_check_alone_gives_scores_for_true_citations(run):
    assert set(scores(run).values()) == {None}
    Grading(run).store()

    assert scores(run) == {
        ("zebra", "sums"): 1, ("zebra", "pays"): 0.5, ("zebra", "adds"): 1,
        ("walrus", "sums"): 1, ("walrus", "pays"): 0, ("walrus", "adds"): 0,
    }  # fmt: skip
    assert set(by_arm(run, "completeness", "source").values()) == {None, 0}


def test_the_judge_reads_the_tree_and_wrong_citations_cap_correctness(run, model):
    before = benchlib.load(run.folder).trials.drop("score")
    grade_with_judge(run)

    assert by_arm(run) == {
        ("zebra", "sums"): "PASS", ("zebra", "pays"): "PASS", ("zebra", "adds"): "PASS",
        ("walrus", "sums"): "PARTIAL", ("walrus", "pays"): "PARTIAL", ("walrus", "adds"): "FAIL",
    }  # fmt: skip
    assert by_arm(run, "correctness")["zebra", "pays"] == 0.5
    assert any("Wrong: " in request.prompt and "refunds.py" in request.prompt for request in model.requests)
    assert all("def add_item" in request.results[0] for request in model.requests if request.turn)
    assert benchlib.load(run.folder).trials.drop("score").equals(before)


def test_no_arms_name_reaches_the_judge(run, model):
    grade_with_judge(run)

    everything = json.dumps([[request.body, request.headers] for request in model.requests]).lower()
    assert "a thorough answer" in everything
    for telltale in ("zebra", "walrus", "toy", "mcp", "lookup", "using grep", "confidence:"):
        assert telltale not in everything


def test_a_name_that_is_a_word_of_the_source_is_hidden_only_as_a_name(run):
    run.study.arms["new"] = run.study.arms["zebra"]
    blindfold = ArmHider(run, "shop", pinned_tree(run, "shop"))
    assert blindfold.apply("The new arm used `lookup`.") == "The [hidden] arm used `[hidden]`."
    assert blindfold.apply("I read that a new cart does a lookup.") == "I read that a new cart does a lookup."


def test_swapping_the_arms_swaps_the_grades(run, model, tmp_path):
    swapped = answered_run(tmp_path / "swapped", {"zebra": WEAK, "walrus": GOOD})
    # This judge favours whatever it reads first.
    model.script = lambda request: verdict(
        request, lambda label, text: (0.7 if "thorough" in text else 0.1) + (0.3 if label == "1" else 0)
    )
    grade_with_judge(run)
    grade_with_judge(swapped)

    other = {"zebra": "walrus", "walrus": "zebra"}
    for column in ("grade", "completeness"):
        assert by_arm(swapped, column) == {
            (other[arm], q): value for (arm, q), value in by_arm(run, column).items()
        }
    marks = by_arm(run, "completeness")
    assert (marks["zebra", "sums"], marks["walrus", "sums"]) == (0.85, 0.25)


def test_both_orders_are_asked_once_and_a_second_grading_makes_no_request(run, model, monkeypatch):
    model.script = verdict
    grade_with_judge(run)
    orders = [list(shown_answers(request).values()) for request in model.requests]
    assert sorted(map(len, orders)) == [1, 2, 2, 2, 2]
    assert all(order[::-1] in orders for order in orders)

    first = benchlib.load(run.folder).grades
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    grade_with_judge(run)
    assert len(model.log) == 5
    assert benchlib.load(run.folder).grades.equals(first)


def test_a_malformed_verdict_leaves_the_answer_ungraded_and_is_asked_for_again(run, model):
    model.script = lambda request: "They are fine." if "about sums" in request.prompt else verdict(request)
    grade_with_judge(run)

    assert by_arm(run)["zebra", "sums"] is None
    assert "malformed" in by_arm(run, "reason")["zebra", "sums"]
    assert (scores(run)["zebra", "sums"], scores(run)["zebra", "adds"]) == (None, 1)

    model.script = verdict
    grade_with_judge(run)
    assert (len(model.log), scores(run)["zebra", "sums"]) == (7, 1)


def test_a_question_that_does_not_apply_leaves_both_arms_means(model, tmp_path):
    run = answered_run(tmp_path, {"zebra": GOOD, "walrus": WEAK}, ask="together")
    model.script = lambda request: verdict(request, applies="about adds" not in request.prompt)
    grade_with_judge(run)
    assert scores(run) == {("zebra", "all"): 1, ("walrus", "all"): 0.5}


def test_what_was_missed_is_kept_only_if_the_source_bears_it_out(run, model):
    missed = [
        {"name": "cart.total()", "file": "./shop/cart.py", "line": 6},
        {"name": "invented", "file": "shop/cart.py", "line": 1},
        {"name": "total", "file": "shop/cart.py", "line": 500},
        {"name": "format", "file": str(run.folder / "run.json"), "line": 2},
    ]
    model.script = lambda request: verdict(request, missed=missed)
    grade_with_judge(run)

    [place] = run.find(GradeRecord, "judge", "shop/pays/walrus/1.1", "pays").missed
    assert (place.symbol, place.path, place.line) == ("total", "shop/cart.py", 5)


def test_the_budget_holds_across_workers_and_the_rest_is_judged_later(run, model):
    (run.folder / "data").mkdir(exist_ok=True)
    (run.folder / "data/prices.toml").write_text("[models.dear]\ninput = 1000\noutput = 0\n")
    model.script = lambda request: Reply(verdict(request), usage={"input_tokens": 1000})
    Grading(run).store()

    grade_with_judge(run, 0, model="dear")
    assert not model.log and not by_arm(run)
    judge = grade_with_judge(run, 2.5, model="dear")
    assert (judge.spent_usd, len(model.log)) == (3, 3)
    assert None in scores(run).values()
    grade_with_judge(run, 2.5, model="dear")
    assert len(model.log) == 5
    assert None not in scores(run).values()
    with pytest.raises(BenchlibError, match="no price"):
        grade_with_judge(run, 100, model="unheard-of")


@pytest.mark.parametrize(("error", "words"), [(401, "ANTHROPIC_API_KEY"), (400, "4 times in a row")])
def test_a_judge_that_cannot_work_stops_and_changes_no_grade(run, model, error, words):
    model.script = Reply(error=error)
    with pytest.raises(RunStopped, match=words):
        grade_with_judge(run)
    assert not run.all(GradeRecord)


def test_the_judge_can_be_the_real_claude_code(model, tmp_path, monkeypatch):
    run = answered_run(tmp_path, {"zebra": {"sums": GOOD["sums"]}, "walrus": {"sums": WEAK["sums"]}})
    monkeypatch.setenv("PATH", f"{claude_program().parent}{os.pathsep}{os.environ['PATH']}")
    judge = grade_with_judge(run, 5, runner="headless")

    assert by_arm(run) == {("zebra", "sums"): "PASS", ("walrus", "sums"): "PARTIAL"}
    assert judge.spent_usd > 0
    assert all("You grade answers" in request.system for request in model.requests)
    assert "def add_item" in model.requests[-1].results[0]
    everything = json.dumps([request.body for request in model.requests]).lower()
    assert "zebra" not in everything and "walrus" not in everything


def test_the_last_verdict_counts_and_not_one_that_is_quoted():
    quoted = VALID.replace("0.5", "1")
    assert read_verdict(f"It says {quoted} {{ but: {VALID} Done.", ["1"]).answers["1"].completeness == 0.5


@pytest.mark.parametrize(
    "text",
    [
        *(VALID.replace("0.5", mark) for mark in ("1.5", "-1", "NaN", "true", '"0.5"', "null", "9" * 5000)),
        VALID.replace('"1"', '"2"'),
        VALID.replace('"applies": true, ', ""),
        VALID[:-1],
        '{"a":' * 30_000,
    ],
    ids=lambda text: text[:80],
)
def test_malformed_verdicts_are_refused(text):
    with pytest.raises(MalformedVerdict):
        read_verdict(text, ["1"])


@given(st.integers(0, len(VALID)), st.integers(0, len(VALID)), st.text(max_size=5))
def test_a_damaged_verdict_is_refused_or_has_marks_in_range(start, end, noise):
    try:
        found = read_verdict(VALID[:start] + noise + VALID[end:], ["1"])
    except MalformedVerdict:
        return
    assert 0 <= found.answers["1"].completeness <= 1
