import shutil
import unicodedata

import pytest

import benchlib
from benchlib.commands.support.importing import import_transcripts
from benchlib.system.errors import BenchlibError
from tests.support.layouts import fenced
from tests.support.logs import EXPLORE, ask, reply, result_of, session, use, write_log
from tests.support.studies import run_in_process, write_files
from tests.support.toy_server import toy_arm

LONG = [f"long_{number} = 'filler filler filler filler filler'" for number in range(1, 501)]
FILES = {
    "a_long.py": "\n".join(["import shared", *LONG]),
    "b[1]*.py": "import shared\n\n\ndef late():\n    return 1\n",
    unicodedata.normalize("NFD", "café.py"): "def coffee():\n    return 2\n",
}


def question(name, query, answer, **more):
    return {"id": name, "text": query, "answer": answer, **more}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verified")
    questions = [
        question("lines", "late", ["b[1]*.py:1-5", "a_long.py:2", "b[1]*.py:5-99"]),
        question("written", "shared", ["a_long.py:2", "b[1]*.py:4"]),
        question("history", "shared", ["a_long.py:2", "b[1]*.py:4"], kind="history"),
        question("accent", "coffee", ["café.py:1-2", "caf?.py"]),
        question("nothing", "absent", ["café.py:9"], calls=[{"tool": "missing"}], queries=["absent"]),
    ]
    targets = {"app": {"source": str(write_files(folder / "app", FILES)), "questions": questions}}
    return run_in_process({"arms": {"toy": toy_arm(folder)}, "targets": targets}, folder / "run")


def by_task(results, column):
    return dict(results.trials.select("task", column).iter_rows())


def test_recall_is_of_the_answers_non_blank_lines(run):
    results = benchlib.load(run.folder)
    assert by_task(results, "recall") == {
        "lines": 0.75,
        "written": 1,
        "history": 0.5,
        "accent": 1,
        "nothing": None,
    }
    assert by_task(results, "answers_missed") == {
        "lines": 1,
        "written": 0,
        "history": 0,
        "accent": 0,
        "nothing": 1,
    }
    assert results.expected.filter(question="lines").select("line", "found").rows() == [
        (1, True), (4, True), (5, True), (2, False),
    ]  # fmt: skip
    early, late = results.expected.filter(question="history")["arrived_chars"]
    assert early < 200 < 16_000 < late
    assert results.problems["message"].str.contains("starts after the file's last line, 2").sum() == 1


def test_calls_that_fail_or_are_empty_are_counted(run):
    trials = benchlib.load(run.folder).trials
    columns = "verified", "failed_calls", "empty_calls", "delivered_lines", "answer_lines", "wrong_lines"
    assert trials.filter(task="nothing").select(columns).row(0) == (True, 1, 1, 0, 0, 0)
    assert trials.filter(task="lines").select(columns).row(0) == (True, 0, 0, 5, 5, 0)
    assert trials["response_chars"].min() > 0


def test_other_answers_are_marked_without_the_tree(run):
    assert by_task(benchlib.load(run.folder, answer="b[1]*.py:2-4"), "recall")["lines"] == 1


def test_a_run_without_readings_is_unverified_until_it_is_given_its_tree(run, tmp_path):
    old = shutil.copytree(
        run.folder, tmp_path / "old", ignore=shutil.ignore_patterns("reading.json", "blanks")
    )
    now, then = benchlib.load(run.folder), benchlib.load(old)
    assert then.trials.select("verified", "recall", "wrong_lines").unique().rows() == [(False, None, None)]
    assert then.sections["chars"].equals(now.sections["chars"])
    assert benchlib.load(old, tree=run.study.targets["app"].source).trials.equals(now.trials)


def test_an_answer_with_its_lines_reversed_is_refused(tmp_path):
    targets = {"app": {"source": str(tmp_path), "questions": [question("q", "?", ["a.py:9-3"])]}}
    with pytest.raises(BenchlibError, match="the first cannot come after the last"):
        run_in_process({"arms": {"toy": toy_arm(tmp_path)}, "targets": targets}, tmp_path / "run")


def test_logs_are_verified_against_the_users_tree(tmp_path):
    tree = write_files(tmp_path / "app", FILES)
    records = [
        ask(),
        reply("m1", use("c1", EXPLORE, query="late")),
        result_of("c1", fenced([("b[1]*.py", 4, ["def late():", "    return 'stale'"])])),
        reply("m2", use("c2", "Read", file_path="/src/app/b[1]*.py"), second=3),
        result_of("c2", "     5→    return 1", second=4),
        reply("m3", "Done.", second=5),
    ]
    write_log(tmp_path / "log.jsonl", records)
    columns = "verified", "delivered_lines", "wrong_lines", "recall"
    assert benchlib.load(tmp_path / "log.jsonl").trials.select(columns).row(0) == (False, None, None, None)
    results = benchlib.load(tmp_path / "log.jsonl", answer="b[1]*.py:1-5", tree=tree)
    assert results.trials.select(columns).row(0) == (True, 1, 1, 2 / 3)
    assert "'    return 1'" in results.problems["message"].item()
    with pytest.raises(BenchlibError, match="no such folder"):
        benchlib.load(tmp_path / "log.jsonl", tree=tmp_path / "absent")


def test_an_import_with_a_tree_is_verified_for_good(tmp_path):
    tree = write_files(tmp_path / "app", FILES)
    for arm, line in (("baseline", "import shared"), ("new", "xxxx")):
        content = fenced([("a_long.py", 1, [line])])
        write_log(tmp_path / f"logs/{arm}.jsonl", session(arm, tool=EXPLORE, content=content))
    imported = import_transcripts(tmp_path / "logs", "{arm}.jsonl", tmp_path / "run", tree=tree)
    shutil.rmtree(tree)
    trials = benchlib.load(imported.folder).trials
    assert trials.select("arm", "delivered_lines", "wrong_lines").rows() == [
        ("baseline", 1, 0),
        ("new", 0, 1),
    ]


@pytest.mark.slow
def test_right_numbers_on_wrong_text_lose_recall(shared, tmp_path):
    results = benchlib.load(run_in_process(shared / "data/faults/study-miscut.toml", tmp_path / "run").folder)
    recall = dict(results.trials.select("arm", "recall").group_by("arm").mean().iter_rows())
    assert recall["new"] == 0 < recall["baseline"]
    assert results.problems["message"].str.contains("arm new sent .* wrong numbers").any()
