import shutil

import pytest
from typer.testing import CliRunner

import benchlib
from benchlib.commands.app import app
from benchlib.grading.graders import grading_alone
from benchlib.study.grade_records import GradeRecord
from benchlib.study.records import TreeRecord
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError
from tests.support.graded_runs import GOOD, WEAK, answered_run, verdict
from tests.support.scripted_model import ScriptedModel
from tests.support.studies import benchlib_command

pytestmark = pytest.mark.slow

BAR = {"name": "No worse", "metric": "score", "rule": "median"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return answered_run(tmp_path_factory.mktemp("graded"), {"zebra": GOOD, "walrus": WEAK}, bars=[BAR])


@pytest.fixture
def run(original, tmp_path):
    return Run.open(shutil.copytree(original.folder, tmp_path / "run"))


@pytest.fixture
def model(monkeypatch):
    with ScriptedModel(verdict).in_environment(monkeypatch) as model:
        yield model


def grade(run, *options):
    return CliRunner().invoke(app, ["grade", str(run.folder), *options], catch_exceptions=False).output


def test_grading_lets_a_bar_judge_the_score_and_rewrites_the_report(run, model):
    assert benchlib.gate(benchlib.load(run.folder)).verdict == "inconclusive"
    done = benchlib_command("grade", run.folder, "--grader", "judge", "--max-cost", "10")

    assert done.returncode == 0, done.stderr
    assert "The judge gave 5 of 5 verdicts" in done.stdout
    assert benchlib.gate(benchlib.load(run.folder)).verdict == "fail"
    assert "6 by the judge" in "".join(page.read_text() for page in run.reports.rglob("*.md"))
    assert "to ask for: 0" in grade(run, "--grader", "judge", "--dry-run")


def test_nothing_is_spent_unasked(run, model):
    printed = grade(run, "--grader", "judge", "--dry-run")
    assert "Most it can cost: $5.00" in printed
    assert model.url in printed
    with pytest.raises(BenchlibError, match="--max-cost"):
        grade(run, "--grader", "judge")
    assert not model.log
    assert not run.all(GradeRecord)


def test_mistakes_are_explained(run):
    with pytest.raises(BenchlibError, match="add --grader judge"):
        grade(run, "--model", "haiku")
    with grading_alone(run), pytest.raises(BenchlibError, match="another command"):
        grade(run)
    run.save(TreeRecord(target="shop", source="gone", error="it was deleted"))
    with pytest.raises(BenchlibError, match=r"shop cannot be graded: .*it was deleted"):
        grade(run)
    shutil.rmtree(run.folder / "trials")
    with pytest.raises(BenchlibError, match="no answers to grade"):
        grade(run)
