import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchlib
from benchlib.grading.citations.check import CitationChecker
from benchlib.grading.source_grades import source_grade
from benchlib.grading.submissions import submissions
from benchlib.matching.named_ranges import WHOLE_FILE, named_ranges
from benchlib.study.blank_lines import BlankLines, as_bits
from benchlib.tasks.final_answer import mark_answer
from benchlib.trees.folder import SourceTree
from tests.support.history import shop_history
from tests.support.scripted_model import Call, Reply, ScriptedModel, turns
from tests.support.studies import prepared_run, run_in_process

FILES = [
    "src/a.py",
    "src/b.py",
    "src/x/util.py",
    "src/y/util.py",
    "app/(shop)/[id] page.tsx",
    "Makefile",
    "build",
]
BLANKS = BlankLines(digest="", filled=dict.fromkeys(FILES, as_bits(range(1, 201))))


def spans(answer):
    named = named_ranges(answer, FILES, "/tree")
    return {path: [(each.start, each.stop - 1) for each in ranges] for path, ranges in named.items()}


@pytest.mark.parametrize(
    "answer",
    [
        "src/a.py:10-12\nsrc/a.py:40",
        "1. `/tree/src/a.py:10–12, 40`\n2. Nothing else, and 3 tests.",
        "See ./src/a.py, lines 10 to 12 and 40.",
        "Lines 10-12 of `a.py` and line 40 in src/a.py.",
        "**src/a.py**\n- Lines 10-12: the check\n- L40: its caller",
        "### `src/a.py`\n- `10-12` the check\n- 40: its caller",
        "| File | Lines |\n|---|---|\n| `src/a.py` | 10-12, 40 |",
        "[the check](src/a.py#L10-L12), and at `:40`",
        "src/a.py (10-12) and src/a.py:40:7, 3 callers",
        "src\\a.py:12-10 and src/a.py:40, 3 callers",
        "To build it, at localhost:8080 or example.com:443, with os.path: src/a.py:10-12,40",
        "Not src/b.py:3, as I first thought.\n\n**Locations:**\n```\nsrc/a.py:10-12\nsrc/a.py:40\n```",
        "It is src/a.py:10-12 and src/a.py:40.\nLocations: as above",
    ],
)
def test_one_answer_as_models_write_it(answer):
    assert spans(answer) == {"src/a.py": [(10, 12), (40, 40)]}


def test_odd_ambiguous_and_invented_files():
    answer = "`/tree/app/(shop)/[id] page.tsx:3`, Makefile:2, util.py, line 4, src/c.py:9 and src/b.py."
    assert spans(answer) == {
        "app/(shop)/[id] page.tsx": [(3, 3)],
        "Makefile": [(2, 2)],
        "util.py": [(4, 4)],
        "src/c.py": [(9, 9)],
        "src/b.py": [(1, WHOLE_FILE.stop - 1)],
    }


def marks(answer, known):
    marked = mark_answer(named_ranges(answer, FILES, None), known, BLANKS)
    return [sum(place["found"] for place in marked.places) / len(marked.places), marked.precision, marked.f1]


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("src/a.py:20-23 src/b.py:50-53", [1, 1, 1]),
        ("src/a.py:15-28 src/b.py:50-53", [1, 1, 1]),
        ("src/a.py:20-23", [1 / 2, 1, 2 / 3]),
        ("src/a.py:20-23 src/b.py:50-53 src/x/util.py:1 src/gone.py:4", [1, 1 / 2, 2 / 3]),
        ("src/a.py src/b.py:1-999999999", [1, 0.07, 0.14 / 1.07]),
        ("src/a.py:120-123", [0, 0, 0]),
        ("I could not find it.", [0, None, 0]),
    ],
)
def test_recall_precision_and_f1(answer, right):
    assert marks(answer, ["src/a.py:20-23", "src/b.py:50-53"]) == pytest.approx(right)


def test_where_the_answer_is_files_extra_files_cost():
    assert marks("src/a.py:3", ["src/a.py", "src/x/*"]) == pytest.approx([1 / 2, 1, 2 / 3])
    assert marks("src/a.py:3 x/util.py src/b.py y/util.py", ["src/a.py", "src/x/*"])[:2] == [1, 1 / 2]


@given(st.lists(st.sampled_from([*"a./:-19`* \n#[(,L|", "src/a.py", "lines ", " of "]), max_size=60))
def test_any_text_gets_marks_between_0_and_1(parts):
    assert all(0 <= (mark or 0) <= 1 for mark in marks("".join(parts), ["src/a.py:1-9"]))


@pytest.mark.slow
def test_a_run_marks_the_answer_and_an_earlier_run_what_was_read(tmp_path, monkeypatch):
    shop_history(tmp_path / "shop")
    final = "Locations:\nshop/refund.py:5\nshop/coupon.py:5\ntests/test_shop.py:1"
    script = turns(Reply(calls=[Call("Read", {"file_path": "shop/invoice.py"})]), final)
    own = [{"id": "own", "text": "Where are refunds priced?", "answer": ["shop/refund.py"]}]
    source = {"source": str(tmp_path / "shop")}
    targets = {"shop": source | {"questions": "history"}, "own": source | {"questions": own}}
    study = {"runner": "api", "repeats": 1, "arms": {"a": {}}, "targets": targets}
    with ScriptedModel(script) as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        run = run_in_process(study, tmp_path / "run")
    files = {question.id: question.answer[0] for question in run.questions("shop")} | {"own": "own"}

    def scored(*columns):
        rows = benchlib.load(run.folder).trials.select("task", *columns).rows()
        return {files[task]: figures for task, *figures in rows if figures[0]}

    assert scored("recall", "precision") == {
        "shop/refund.py:5-5": [1, 1 / 2],
        "shop/coupon.py:5-5": [1, 1 / 2],
        "own": [1, 1 / 3],
    }
    answer = next(each for each in submissions(run) if each.target == "own")
    assert source_grade(answer, CitationChecker(SourceTree(tmp_path / "shop"))).grade == "PARTIAL"

    # As the first release stored it, with a prompt of its own. Resuming changes neither.
    run.manifest.marks_answers = False
    run.save_manifest()
    (run.folder / "data/prompts/default.jinja").write_text("Read it.")
    prepared_run(study, run.folder)
    assert (run.folder / "data/prompts/default.jinja").read_text() == "Read it."
    assert scored("recall", "precision") == {"shop/invoice.py:5-5": [1, None]}
