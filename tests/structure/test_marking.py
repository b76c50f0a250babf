import pytest

from benchlib.matching.named_ranges import listed_places
from benchlib.matching.places import Hit
from benchlib.structure.question_kinds import KINDS, mark
from benchlib.study.questions import Place, Question
from tests.support.shop import FILES, QUESTIONS

PRICES, BASKET = FILES
ASKED = {question["kind"]: Question(**question) for question in QUESTIONS}


@pytest.mark.parametrize(
    ("kind", "hits", "recall", "precision"),
    [
        ("definition", [], 0, None),
        ("definition", [Hit(PRICES, 10), Hit(BASKET, 1, symbol="add_tax")], 1, 1 / 2),
        ("definition", [Hit(PRICES, symbol="prices.add_tax")], 1, 1),
        ("definition", [Hit(PRICES), Hit(PRICES, 1, 11), Hit(PRICES, 11), Hit(symbol="add_tax")], 0, 0),
        ("definition", [Hit(PRICES, 1, code=FILES[PRICES])], 1, 1 / 11),
        ("source", [Hit(line=5, code="a\n\nc\n")], 1, 1),
        ("source", [Hit(PRICES, 4, code="a\nb\nc")], 0, 2 / 3),
        ("source", [Hit(BASKET, 5, code="a\nb\nc")], 0, 0),
        ("source", [Hit(PRICES, 5, 7, "round_price")], 0, None),
        ("callers", [Hit(BASKET, 5, symbol="gross_total"), Hit(PRICES, 11)], 1, 1),
        ("callers", [Hit(symbol="Basket.gross_total")] * 3, 1 / 2, 1),
        ("callers", [Hit(BASKET, 1, 7, BASKET), Hit(BASKET, 40, symbol="gross_total")], 0, 0),
        ("callers", [Hit(BASKET, 7, code="return add_tax(net)")], 0, 0),
        ("callees", [Hit(symbol="add_tax"), Hit(symbol="sum"), Hit(symbol="other")], 1 / 2, 1 / 2),
        ("callees", [Hit(BASKET, 1, code=FILES[BASKET])], 1, 2 / 7),
        ("callees", [Hit(BASKET, 1, code="from shop.prices import add_tax")], 0, 0),
        ("imports", [Hit(symbol="decimal.Decimal"), Hit(symbol="import math")], 1, 1),
        ("imports", [Hit(symbol="mathx"), Hit(symbol="numpy.math"), Hit(PRICES, 2)], 1 / 2, 1 / 3),
    ],
)
def test_marks(kind, hits, recall, precision):
    marks = mark(ASKED[kind], kind, hits)
    assert (marks.recall, marks.precision) == (recall, precision)


@pytest.mark.parametrize("answer", ["lua.h\n./util.js", "main.c:1 lua.h\nmain.c:2 ./util.js"])
@pytest.mark.parametrize("folder", ["", "src/core/"])
def test_an_agent_is_right_about_an_import_that_is_written_like_a_file_of_the_tree(answer, folder):
    expected = [
        Place(path="main.c", line=1, symbol="lua.h"),
        Place(path="main.c", line=2, symbol="./util.js"),
    ]
    question = Question(id="a", text="?", subject=Place(path="main.c"), expected=expected)
    files = {"main.c", f"{folder}lua.h", f"{folder}util.js"}
    hits = KINDS["imports"].from_agent(listed_places(answer, files), None)
    assert mark(question, "imports", hits).f1 == 1
