"""The study `searches`, and the budget of a written question."""

import re

import polars as pl
import pytest

import benchlib
from benchlib.frames.history_scores import history_scores
from benchlib.pages.export import write_reports
from benchlib.running.plan import make_plan
from benchlib.system.resources import SHIPPED
from tests.running.test_retrieval_study import places_server
from tests.support.links import linked_pages
from tests.support.studies import benchlib_command, write_files, write_study

MODEL = "data/searches-model.csv"
NAMED = {"tight": 0.5, "roomy": 1.0, "lost": 0.0}
BODY = "def {0}(amount):\n    # About a {0}.\n    base = amount\n    rate = 1\n    return base * rate\n"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Two questions with one answer. The first's budget is spent before any line of it arrives."""
    folder = tmp_path_factory.mktemp("searches")
    write_files(folder / "shop", {"coupon.py": BODY.format("coupon")})
    asked = {"text": "coupon", "kind": "small change", "answer": ["coupon.py:4"]}
    questions = [asked | {"id": "tight", "budget_chars": 5}, asked | {"id": "roomy", "budget_chars": 16000}]
    study = {
        "kind": "searches",
        "arms": {"bm25": {"server": "bm25"}, "places": {"server": places_server(folder)}},
        "targets": {
            "shop": {"source": "shop", "questions": questions},
            "gone": {"source": f"file://{folder}/gone", "questions": [questions[1] | {"id": "lost"}]},
        },
    }
    played = [f"{name},small change,grep alone,{recall},2,500" for name, recall in NAMED.items()]
    write_files(folder, {MODEL: "\n".join(["question,kind,arm,recall,rounds,response_chars", *played])})
    return folder, benchlib_command("run", write_study(folder, study), "--out", "run", cwd=folder)


@pytest.mark.slow
def test_a_budget_cuts_recall_and_limits_the_reads_that_follow_a_place(finished):
    folder, done = finished
    results = benchlib.load(folder / "run")
    scores = history_scores(results).filter(target="shop")
    assert sorted(scores.select("arm", "question", "recall", "uncut_recall").rows()) == [
        ("bm25", "roomy", 1, 1),
        ("bm25", "tight", 0, 1),
        ("places", "roomy", 1, 1),
        ("places", "tight", 0, 0),
    ]
    assert re.search(r"shop +bm25 +2/2 +50.0% +100% ", done.stdout)
    assert "the lines in a question's answer, within 5 or 16,000 characters" in done.stdout


@pytest.mark.slow
def test_the_report_has_the_model_on_the_same_tasks_and_can_be_made_from_its_figures(finished, monkeypatch):
    folder, _ = finished
    monkeypatch.chdir(folder)
    again = write_reports(folder / "run/reports/questions.parquet", public=True, out=folder / "again")
    for page in (folder / "run/reports/report.html", again):
        first = page.with_suffix(".md").read_text().partition("\n## ")[0]
        assert "**places**: recall 50% (50% uncut)" in first
        assert "named 75% of the lines" in first and "2 tasks in 1 tree" in first
        assert "**The source was missing** in 1 of 2 trees" in first
        assert linked_pages(page) == {"report"}


def test_the_shipped_study_has_the_models_result_for_each_question():
    targets = make_plan("searches").study.targets.values()
    asked = {(question.id, question.kind) for target in targets for question in target.questions}
    played = pl.read_csv(SHIPPED / MODEL).filter(arm="grep alone")
    assert len(targets) == 16 and len(asked) == 82 and asked <= set(played["question", "kind"].rows())
    assert {question.budget for target in targets for question in target.questions} == {16_000}


def test_another_server_is_the_only_arm_that_runs():
    study = make_plan("searches", server="serena").study
    assert list(study.arms) == ["serena"] and study.beside_published
