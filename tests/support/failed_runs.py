"""Runs in which an agent with the graph server fails, each question for another reason."""

import json
import re
from typing import NamedTuple

import pytest

from tests.support.graded_runs import verdict
from tests.support.graph_server import graph_arm
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.studies import run_in_process, write_files

SOURCE = {
    "shop/cart.py": """\
class Cart:
    def add_item(self, item):
        self.items.append(item)


def total(cart):
    return sum(cart.items)


async def fetch_prices(client):
    # <script>secret_line</script>
    return await client.get("/prices")


def describe(cart):
    return total(cart)
""",
    "shop/tax.py": "def vat(amount):\n    return amount / 5\n",
    "shop/pay.py": """\
from shop import tax


def charge(amount):
    due = amount + tax.vat(amount)
    return round(due, 2)
""",
    "shop/routes.py": """\
def route(path):
    match path:
        case "/":
            return "home"
    return None
""",
    "shop/jobs.py": "async def nightly():\n    pass\n",
}


class Planted(NamedTuple):
    question: str
    # What the agent with the server asks, before it gives up.
    tool: str
    arguments: dict
    # What the Explorer answers.
    truth: str


PLANTED = {
    "label": Planted(
        "What adds things?", "search", {"name": "add", "label": "Function"}, "`add_item` at shop/cart.py:2"
    ),
    "gap": Planted("What gets prices?", "search", {"name": "prices"}, "`fetch_prices` at shop/cart.py:10"),
    "edge": Planted("What calls vat?", "callers", {"name": "vat"}, "`charge` at shop/pay.py:4"),
    "query": Planted("What sums?", "search", {"name": "sum_up"}, "`total` at shop/cart.py:6"),
    "parse": Planted("What picks a page?", "search", {"name": "route"}, "`route` at shop/routes.py:1"),
    "ignored": Planted("What takes money?", "search", {"name": "char"}, "`charge` at shop/pay.py:4"),
    "skipped": Planted("What runs at night?", "search", {"name": "night"}, "`nightly` at shop/jobs.py:1"),
    "mixed": Planted(
        "What has figures?",
        "search",
        {"name": "figure"},
        "`fetch_prices` at shop/cart.py:10, and `vat` at shop/tax.py:1",
    ),
    "classes": Planted("What fills a basket?", "search", {"label": "Class"}, "`add_item` at shop/cart.py:2"),
    "untraced": Planted("What calls total?", "search", {"name": "caller"}, "`describe` at shop/cart.py:15"),
    "cypher": Planted(
        "What puts things in?",
        "cypher",
        {"name": "MATCH (n:Function) RETURN n"},
        "`add_item` at shop/cart.py:2",
    ),
    "chosen": Planted(
        "Pick a function. What calls it?", "callers", {"name": "vat"}, "`charge` at shop/pay.py:4"
    ),
    "links": Planted("What depends on the tax?", "search", {"name": "tax"}, "`charge` at shop/pay.py:4"),
    "invented": Planted("What refunds?", "search", {"name": "refund"}, "`refund` at shop/pay.py:4"),
}


def agents(request):
    planted = next(each for each in PLANTED.values() if each.question in request.prompt)
    if "Grep" in request.tools:
        return f"A thorough answer: {planted.truth}.\nConfidence: HIGH"
    if request.turn == 0:
        return Reply(calls=[Call(f"mcp__graph__{planted.tool}", planted.arguments)])
    return "I found nothing.\nConfidence: LOW"


def target(folder, names):
    questions = [{"id": name, "text": PLANTED[name].question, "kind": f"{name} kind"} for name in names]
    return {"source": str(write_files(folder / "source", SOURCE)), "questions": questions}


def failed_run(folder, names=tuple(PLANTED), script=agents, arm=None, **settings):
    study = {
        "runner": "api",
        "repeats": 1,
        "arms": {"explorer": {}, "mcp": graph_arm(folder, **(arm or {}))},
        "targets": {"shop": target(folder, names)},
        **settings,
    }
    with pytest.MonkeyPatch.context() as patch, ScriptedModel(script).in_environment(patch):
        return run_in_process(study, folder / "run")


def judge(missed=(), **opinion):
    """It passes the Explorer, fails the other, and has this `opinion` of every failure."""

    def script(request):
        if not is_about_a_failure(request):
            return verdict(request, lambda _, text: int("thorough" in text), missed=missed)
        return json.dumps({"assessment": "So it seems.", "cause": "undetermined", **opinion})

    return script


def is_about_a_failure(request):
    return bool(re.search(r"<evidence-\w+>", request.prompt))
