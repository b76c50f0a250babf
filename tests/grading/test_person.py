import csv
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import benchlib
from benchlib.grading.graders import Grading
from benchlib.grading.person import read_sheet, review_table, write_sheet
from benchlib.grading.review import ReviewPanel
from benchlib.study.grade_records import GradeRecord
from benchlib.study.run_folder import Run
from benchlib.system import resources
from benchlib.system.errors import BenchlibError
from benchlib.system.kernels import Kernel
from tests.support.graded_runs import GOOD, WEAK, answered_run

TRIAL = "shop/pays/walrus/1.1"
HEADER = "trial,question,grade,correctness,completeness,specificity,reason"
SHEET = f'{HEADER}\n{TRIAL},pays,,0.7,0.8,0.9,"Fine, really"\nshop/sums/zebra/1.1,sums,FAIL,,,,\n'


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = answered_run(tmp_path_factory.mktemp("reviewed"), {"zebra": GOOD, "walrus": WEAK})
    Grading(run).store()
    run.save(GradeRecord(trial=TRIAL, question="pays", grader="judge", grade="PASS", reason="Too kind."))
    return run


@pytest.fixture
def run(original, tmp_path):
    return Run.open(shutil.copytree(original.folder, tmp_path / "run"))


def own_grades(run):
    records = [record for record in run.all(GradeRecord) if record.grader == "person"]
    return {record.trial: (record.grade, record.correctness, record.reason) for record in records}


def test_grades_go_out_and_back_and_survive_regrading(run, tmp_path):
    path = tmp_path / "sheet.csv"
    assert write_sheet(run, path) == 6
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["trial"], rows[0]["source_grade"], rows[0]["judge_grade"]) == (TRIAL, "FAIL", "PASS")
    assert rows[0]["answer"].startswith("'=1+1")
    assert read_sheet(run, path) == 0

    rows[0] |= {"grade": "partial", "reason": "-> half\nof it"}
    rows[1] |= {"grade": "n/a"}
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    assert read_sheet(run, path) == 2
    Grading(run).store()

    kept = own_grades(run)
    assert kept == {TRIAL: ("PARTIAL", None, "-> half\nof it"), rows[1]["trial"]: (None, None, "")}
    assert benchlib.load(run.folder).trials.filter(trial=TRIAL)["score"].item() == 0.5
    with pytest.raises(BenchlibError, match="exists"):
        write_sheet(run, path)
    write_sheet(run, tmp_path / "again.csv")
    assert (read_sheet(run, tmp_path / "again.csv"), own_grades(run)) == (2, kept)


@pytest.mark.parametrize(
    "saved",
    [
        SHEET.replace("\n", "\r\n").encode("utf-16"),
        f"sep=;\nMy grades;;\n\n{HEADER.title().replace(',', ';')}\n"
        f"{TRIAL};pays;Pass;0,7;80 %;,9;Fine, really\n;;;\nshop/sums/zebra/1.1;sums; f \n".encode(),
        SHEET.replace(",", "\t").replace("\t really", ", really").encode(),
        f"{SHEET.replace('FAIL,,,,', 'FAIL,-,-,-,')}Average,,,0.7,0.8,0.9,\n".encode(),
    ],
    ids=["utf-16", "european", "tabs", "dashes and a summary"],
)
def test_a_sheet_reads_the_same_however_it_was_saved(run, tmp_path, saved):
    (tmp_path / "sheet.csv").write_bytes(saved)
    read_sheet(run, tmp_path / "sheet.csv")
    assert own_grades(run) == {
        TRIAL: ("PASS", 0.7, "Fine, really"),
        "shop/sums/zebra/1.1": ("FAIL", None, ""),
    }


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (f"{TRIAL},pays,great", 'grade "great" is not PASS'),
        (f"{TRIAL},pays,,70,80,90", "not a number from 0 to 1"),
        (f"{TRIAL},pays,,0.7", "give all of"),
        (f"{TRIAL},pays,FAIL,1,1,1", "the marks make PASS"),
        (f"{TRIAL},pays,FAIL", "an earlier row"),
        (f"{TRIAL},pays,,0,7,0,8,0,9", "more cells"),
        (f'{TRIAL},pays,PASS,,,,"open', "not valid CSV"),
        ("../../elsewhere,pays,PASS", "the run has no answer"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_stored(run, tmp_path, row, words):
    (tmp_path / "sheet.csv").write_text(SHEET + row)
    with pytest.raises(BenchlibError, match=f"sheet.csv:4: .*{words}"):
        read_sheet(run, tmp_path / "sheet.csv")
    assert not own_grades(run)


def test_a_damaged_sheet_is_read_or_refused(run, tmp_path):
    @settings(max_examples=40)
    @given(st.integers(0, len(SHEET)), st.integers(0, len(SHEET)), st.binary(max_size=4))
    def check(start, end, noise):
        (tmp_path / "sheet.csv").write_bytes(SHEET[:start].encode() + noise + SHEET[end:].encode())
        try:
            assert read_sheet(run, tmp_path / "sheet.csv") <= 2
        except BenchlibError as error:
            assert "sheet.csv" in str(error)

    check()


def test_the_panel_shows_answer_evidence_and_source_and_saves_at_a_click(run):
    rows = review_table(run).filter(question="pays")
    panel = ReviewPanel(run, rows)
    assert "Too kind." in panel.page.value
    assert "&lt;script&gt;" in panel.page.value and "<script>" not in panel.page.value

    panel.reason.value = "No answer in it."
    panel.buttons["FAIL"].click()
    assert own_grades(run) == {TRIAL: ("FAIL", None, "No answer in it.")}
    assert "def charge(cart):" in panel.page.value

    panel.buttons["Previous"].click()
    panel.buttons["Withdraw"].click()
    assert not own_grades(run)
    assert "nothing to review" in ReviewPanel(run, rows.clear()).status.value


def test_a_reason_typed_after_the_grade_is_saved_with_that_grade(run):
    panel = ReviewPanel(run, review_table(run).filter(question="pays"))
    panel.buttons["FAIL"].click()
    panel.last_reason.value = "Too vague."
    assert own_grades(run) == {TRIAL: ("FAIL", None, "Too vague.")}
    panel.buttons["Previous"].click()
    panel.reason.value += " And wrong."
    panel.buttons["Next"].click()
    assert own_grades(run) == {TRIAL: ("FAIL", None, "Too vague. And wrong.")}


def test_a_double_click_grades_only_the_answer_that_was_seen(run, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("benchlib.grading.review.time", SimpleNamespace(monotonic=lambda: now[0]))
    panel = ReviewPanel(run, review_table(run))
    panel.buttons["PASS"].click()
    now[0] += 0.2
    panel.buttons["PASS"].click()
    assert [record.grader for record in run.all(GradeRecord)].count("person") == 1
    now[0] += 2
    panel.buttons["PASS"].click()
    assert [record.grader for record in run.all(GradeRecord)].count("person") == 2


@pytest.mark.slow
def test_the_notebook_runs_by_itself_and_saves_nothing(run):
    with Kernel() as kernel:
        notebook = kernel.execute(resources.find("notebooks/review.ipynb"), {"run": str(run.folder)})
    shown = str([cell.get("outputs") for cell in notebook.cells])
    assert "widget-view" in shown and "kappa" in shown
    assert not own_grades(run)
