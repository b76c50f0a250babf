"""A small Python project, and one question of each mined kind about it, with answers worked out by eye."""

from pathlib import Path

from tests.support.studies import write_files

FILES = {
    "shop/prices.py": '''import math
from decimal import Decimal


def round_price(amount):
    """To whole cents."""
    return Decimal(math.floor(amount * 100)) / 100


def add_tax(amount):
    return round_price(amount * 1.2)
''',
    "shop/basket.py": """from shop.prices import add_tax, round_price


class Basket:
    def gross_total(self, amounts):
        net = round_price(sum(amounts))
        return add_tax(net)
""",
}


def place(path, symbol, line, start_line, end_line, node_type="function_definition"):
    lines = {"line": line, "start_line": start_line, "end_line": end_line}
    return {"path": f"shop/{path}.py", "symbol": symbol, "node_type": node_type, **lines}


ROUND_PRICE = place("prices", "round_price", 5, 5, 7)
ADD_TAX = place("prices", "add_tax", 10, 10, 11)
GROSS_TOTAL = place("basket", "gross_total", 5, 5, 7)


def question(kind, subject, *expected, **more):
    known = {"subject": subject, "expected": list(expected), "language": "python", **more}
    return {"id": kind, "kind": kind, "text": f"The {kind}?", **known}


QUESTIONS = [
    question("definition", ADD_TAX, ADD_TAX),
    question("source", ROUND_PRICE, ROUND_PRICE),
    question(
        "callers",
        ROUND_PRICE,
        place("prices", "add_tax", 11, 10, 11, "call"),
        place("basket", "gross_total", 6, 5, 7, "call"),
    ),
    question(
        "callees",
        GROSS_TOTAL,
        ROUND_PRICE,
        ADD_TAX,
        tolerated=[{"path": "shop/basket.py", "line": 6, "symbol": "sum"}],
    ),
    question(
        "imports",
        {"path": "shop/prices.py"},
        place("prices", "math", 1, 1, 1, "import_statement"),
        place("prices", "decimal", 2, 2, 2, "import_from_statement"),
    ),
]

# The toy server sends every file that has the name, whole.
TOY_PROBES = """
[probe.definition]
calls = [{ tool = "lookup", arguments = { query = "{symbol}" } }]
reuse_connection = true

[probe.callers]
calls = [{ tool = "lookup", arguments = { query = "{symbol}" } }]
reuse_connection = true
"""


def shop_study(folder, arms, questions=QUESTIONS, **settings):
    target = {"source": str(write_files(folder / "source", FILES)), "questions": questions}
    return {"kind": "probe", "arms": arms, "targets": {"shop": target}, **settings}


def with_probes(arm, probes=TOY_PROBES):
    with Path(arm["server"]).open("a") as preset:
        preset.write(probes)
    return arm
