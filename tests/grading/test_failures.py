"""Causes are named from a real server's answers and a scripted agent's transcript; nothing tells them."""

import shutil

import pytest
from filelock import FileLock
from typer.testing import CliRunner

import benchlib
from benchlib.commands.app import app
from benchlib.grading.diagnosis.experiments import Experiments
from benchlib.pages import export
from benchlib.structure.missed import verified_places
from benchlib.study.grade_records import FailureRecord, GradeRecord
from benchlib.study.questions import Place
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError
from benchlib.trees.folder import SourceTree
from tests.support.failed_runs import SOURCE, failed_run, is_about_a_failure, judge
from tests.support.graph_server import PRESET
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.studies import write_files

pytestmark = pytest.mark.slow

WITH_JUDGE = ("--grader", "judge", "--max-cost", "50")


def grade(run, *options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "write_reports", lambda folder: folder)
        return CliRunner().invoke(app, ["grade", str(run.folder), *options], catch_exceptions=False).output


def failures(run):
    return {row["question"]: row for row in benchlib.load(run.folder).failures.to_dicts()}


def record(run, question):
    return run.find(FailureRecord, f"shop/{question}/mcp/1.1", question)


@pytest.fixture(scope="module")
def ungraded(tmp_path_factory):
    return failed_run(tmp_path_factory.mktemp("failed"))


@pytest.fixture
def run(ungraded, tmp_path):
    return Run.open(shutil.copytree(ungraded.folder, tmp_path / "run"))


@pytest.fixture(scope="module")
def graded(ungraded, tmp_path_factory):
    run = Run.open(shutil.copytree(ungraded.folder, tmp_path_factory.mktemp("graded") / "run"))
    assert "Cause by experiment: 9; by the judge's opinion: 0; undetermined: 5." in grade(run)
    return run


@pytest.mark.parametrize(
    ("question", "cause", "place", "node_type", "evidence"),
    [
        ("label", "LABEL_MISMATCH", "add_item cart.py:2", "function_definition", 'label = "Function"'),
        ("gap", "EXTRACTION_GAP", "fetch_prices cart.py:10", "function_definition", "from the same file"),
        ("edge", "CALLS_MISSING", "vat pay.py:5", "call", "leaves out charge"),
        ("query", "QUERY_STRATEGY", "total cart.py:6", "function_definition", "search does"),
        ("parse", "PARSE_ERROR", "route routes.py:1", "function_definition", "could not parse"),
        ("cypher", "LABEL_MISMATCH", "add_item cart.py:2", "function_definition", "the label Function"),
        ("chosen", "CALLS_MISSING", "vat pay.py:5", "call", "leaves out charge"),
        ("classes", "QUERY_STRATEGY", "add_item cart.py:2", "function_definition", "search does"),
        ("untraced", "QUERY_STRATEGY", "describe cart.py:15", "function_definition", "callers does"),
    ],
)
def test_each_planted_fault_is_named(graded, question, cause, place, node_type, evidence):
    row = failures(graded)[question]
    assert (row["cause"], row["basis"], row["node_type"]) == (cause, "experiment", node_type)
    assert f"{row['symbol']} {row['path'].removeprefix('shop/')}:{row['line']}" == place
    assert evidence in row["assessment"]
    assert row["code"] in SOURCE[row["path"]]
    assert row["symbol"] in row["code"]
    assert 5 <= len(row["code"].split("\n")) <= 15


@pytest.mark.parametrize(
    ("question", "why"),
    [
        ("ignored", "The agent got it from search"),
        ("skipped", "may have skipped or failed to parse"),
        ("mixed", "1 EXTRACTION_GAP, 1 QUERY_STRATEGY"),
        ("links", "no probe shows whether it has the links"),
        ("invented", "No place that should have been found is known"),
    ],
)
def test_evidence_that_does_not_settle_it_is_undetermined(graded, question, why):
    row = failures(graded)[question]
    assert (row["cause"], row["basis"]) == ("undetermined", None)
    assert why in row["assessment"]


def test_a_record_has_what_the_tools_returned_and_only_the_servers_arm_has_one(graded):
    (call,) = record(graded, "label").returned
    assert (call.tool, call.arguments["label"], call.text) == ("search", "Function", "0 results for add")
    assert record(graded, "label").origin == "other arm"
    assert (
        benchlib.load(graded.folder).grades.filter(trial="shop/invented/explorer/1.1")["grade"][0] == "FAIL"
    )
    assert {each.trial.split("/")[2] for each in graded.all(FailureRecord)} == {"mcp"}


@pytest.mark.parametrize(
    ("arm", "why"),
    [
        ({"env": {"GRAPH_FAULT": "errors"}}, "gave an error"),
        ({"env": {"GRAPH_FAULT": "empty"}}, "the probe may not work"),
        ({"preset": PRESET.partition("[probe.")[0]}, "no probe for definitions"),
        ({"preset": PRESET.partition("[probe.callers")[0]}, "no probe for callers"),
    ],
)
def test_a_probe_that_is_broken_or_absent_proves_nothing(tmp_path, arm, why):
    run = failed_run(tmp_path, ["edge"], arm=arm)
    grade(run)
    row = failures(run)["edge"]
    assert row["cause"] == "undetermined"
    assert why in row["assessment"]


def test_an_agent_is_not_blamed_for_a_tool_that_it_did_not_have(tmp_path):
    run = failed_run(tmp_path, ["untraced"], arm={"server_tools": ["search"]})
    grade(run)
    assert failures(run)["untraced"]["cause"] == "undetermined"
    assert "No tool that the agent had" in failures(run)["untraced"]["assessment"]


def test_a_tool_that_may_change_the_index_is_not_called_again(tmp_path):
    run = failed_run(tmp_path, ["cypher"], arm={"env": {"GRAPH_FAULT": "no hint"}})
    grade(run)
    assert failures(run)["cypher"]["cause"] == "undetermined"
    assert "was not made again" in failures(run)["cypher"]["assessment"]


def test_a_server_that_is_gone_gives_the_reason_and_is_tried_again(tmp_path):
    run = failed_run(tmp_path, ["gap"])
    (tmp_path / "graph.py").rename(tmp_path / "away.py")
    assert "no longer as it was" in grade(run)
    row = failures(run)["gap"]
    assert (row["cause"], row["symbol"]) == ("undetermined", "fetch_prices")
    assert "no longer as it was" in row["assessment"]

    (tmp_path / "away.py").rename(tmp_path / "graph.py")
    assert "no server is started" in grade(run, "--no-probe")
    with FileLock(run.scratch / "run.lock"):
        assert "still going" in grade(run)
    assert failures(run)["gap"]["cause"] == "undetermined"
    grade(run)
    assert failures(run)["gap"]["cause"] == "EXTRACTION_GAP"


def test_a_mined_questions_known_answer_says_what_was_missed(tmp_path):
    def gives_up(request):
        if request.turn or "Grep" in request.tools:
            # A true citation, but no answer to any of the questions.
            return f"See {next(iter(SOURCE))}."
        return Reply(calls=[Call("mcp__graph__search", {"name": "zzz"})])

    source = str(write_files(tmp_path / "source", SOURCE))
    mined = {"source": source, "questions": "mined", "mining": {"kinds": ["callers", "callees"]}}
    run = failed_run(tmp_path, script=gives_up, targets={"shop": mined})
    grade(run)
    subjects = {each.id: (each.kind, each.subject.symbol) for each in run.questions("shop")}
    assert {subjects[name]: row["cause"] for name, row in failures(run).items()} == {
        ("callers", "vat"): "CALLS_MISSING",
        ("callees", "charge"): "CALLS_MISSING",
        ("callers", "total"): "QUERY_STRATEGY",
        ("callees", "describe"): "QUERY_STRATEGY",
    }
    assert {each.origin for each in run.all(FailureRecord)} == {"known answer"}


def test_the_judge_is_asked_only_where_experiments_fail_and_only_once(run, monkeypatch):
    with ScriptedModel(judge(cause="EXTRACTION_GAP", fix="Guess.")).in_environment(monkeypatch) as model:
        assert "at most 14 more verdicts, for at most $14.00" in grade(run, *WITH_JUDGE, "--dry-run")
        assert not model.log
        assert not run.all(FailureRecord)
        spent = benchlib.load(run.folder).trials["cost_usd"].sum()

        grade(run, *WITH_JUDGE)
        found, asked = failures(run), len(model.log)
        assert sum(is_about_a_failure(each.request) for each in model.log) == 5
        assert (found["skipped"]["cause"], found["skipped"]["basis"]) == ("EXTRACTION_GAP", "judge")
        assert (found["skipped"]["opinion"], found["skipped"]["fix"]) == ("So it seems.", None)
        assert found["ignored"]["cause"] == "undetermined", "the index was seen to have it"
        assert benchlib.load(run.folder).trials["cost_usd"].sum() == spent

        monkeypatch.delattr(Experiments, "finding")
        assert "more verdicts" not in grade(run, "--grader", "judge")
        grade(run)
        assert (failures(run), len(model.log)) == (found, asked)


def test_the_judges_places_come_first_and_only_those_that_are_true(run, monkeypatch):
    missed = [
        {"name": "refund", "file": "shop/pay.py", "line": 4},
        {"name": "route", "file": "../routes.py", "line": 1},
        {"name": "cart.fetch_prices()", "file": "./shop/cart.py", "line": 12},
    ]
    with ScriptedModel(judge(missed)).in_environment(monkeypatch):
        grade(run, *WITH_JUDGE)
    found = record(run, "invented")
    assert [(place.symbol, place.line) for place in found.missed] == [("fetch_prices", 10)]
    assert (found.origin, found.cause) == ("judge", "EXTRACTION_GAP")


def test_opinions_wait_for_money_and_a_malformed_one_is_asked_for_again(run, monkeypatch):
    with ScriptedModel(judge(cause="BAD_LUCK")).in_environment(monkeypatch) as model:
        assert "5 × The judge's verdict is malformed: cause" in grade(run, *WITH_JUDGE)
        asked = len(model.log)
        model.script = judge(cause="PARSE_ERROR")
        assert "at most 5 more verdicts" in grade(run, "--grader", "judge", "--dry-run")
        with pytest.raises(BenchlibError, match="--max-cost"):
            grade(run, "--grader", "judge")
        assert "--max-cost was reached before 5" in grade(run, "--grader", "judge", "--max-cost", "0")
        assert (len(model.log), failures(run)["skipped"]["cause"]) == (asked, "undetermined")
        grade(run, *WITH_JUDGE)
    assert failures(run)["skipped"]["cause"] == "PARSE_ERROR"


def test_given_the_servers_source_the_judge_reads_it_and_suggests_a_fix(tmp_path, monkeypatch):
    source = write_files(tmp_path / "server", {"lang/python.spec": "functions = FunctionDef\n"})
    run = failed_run(tmp_path, ["gap", "parse"], judge={"server_source": str(source)})

    def script(request):
        if is_about_a_failure(request) and request.turn == 0:
            return Reply(calls=[Call("Read", {"file_path": "lang/python.spec"})])
        path = "lang/python.spec" if "fetch_prices" in request.prompt else "lang/invented.spec"
        return judge(cause="QUERY_STRATEGY", spec_file=path, fix="Add AsyncFunctionDef.", effort="S")(request)

    with ScriptedModel(script).in_environment(monkeypatch) as model:
        assert "so no fixes are suggested" in grade(run, *WITH_JUDGE, "--server-source", "nowhere")
        assert failures(run)["gap"]["fix"] is None
        grade(run, *WITH_JUDGE)
    assert "functions = FunctionDef" in model.log[-1].request.results[0]
    gap, parse = failures(run).values()
    assert (gap["spec_file"], gap["fix"], gap["effort"]) == ("lang/python.spec", "Add AsyncFunctionDef.", "S")
    assert (gap["cause"], gap["basis"]) == ("EXTRACTION_GAP", "experiment")
    assert parse["spec_file"] is None


def test_a_persons_grade_adds_or_removes_a_failure(tmp_path):
    run = failed_run(tmp_path, ["gap"])
    answer = {"trial": "shop/gap/mcp/1.1", "question": "gap", "grader": "person"}
    run.save(GradeRecord(**answer, grade="FAIL"))
    assert "Not analysed yet" in failures(run)["gap"]["assessment"]
    grade(run)
    assert failures(run)["gap"]["cause"] == "EXTRACTION_GAP"
    run.save(GradeRecord(**answer, grade="PASS"))
    assert not failures(run)
    grade(run)
    assert not run.all(FailureRecord)


def test_a_partial_answer_is_analysed_too_and_is_not_called_a_failure(tmp_path):
    run = failed_run(tmp_path, ["gap"])
    run.save(GradeRecord(trial="shop/gap/mcp/1.1", question="gap", grader="person", grade="PARTIAL"))
    grade(run)
    assert record(run, "gap").cause == "EXTRACTION_GAP"
    assert not failures(run)


def test_a_name_that_the_source_spells_with_its_owner_is_still_its_definition(tmp_path):
    write_files(tmp_path, {"a.cpp": "int Shape::area() {\n  return 1;\n}\n"})
    (place,) = verified_places(SourceTree(tmp_path), [Place(path="a.cpp", line=1, symbol="Shape::area")])
    assert (place.symbol, place.node_type) == ("area", "function_definition")
