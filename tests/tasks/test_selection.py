from collections import Counter
from posixpath import dirname

import pytest

from benchlib.study.questions import Mining, Question
from benchlib.study.schema import Target
from benchlib.system.files import matches
from benchlib.tasks.history import mine_history
from benchlib.tasks.selection import balanced, is_mechanical
from benchlib.trees.commits import ChangedFile, Commit
from tests.support.history import TOPICS, commit, module, shop_history
from tests.support.studies import prepared_run


def commit_of(subject, *paths):
    return Commit("1", "0", "", "", subject, [ChangedFile(path, "M", "", "") for path in ("a.js", *paths)])


@pytest.mark.parametrize(
    "change",
    [
        commit_of("Enable `style/no-lonely-if` rule (#12)"),
        commit_of("Upgrade the parser library to v3"),
        commit_of("chore(core): sort the members"),
        commit_of("Drop Python 3.8"),
        commit_of("Minor fixes to the router"),
        commit_of("Chain each exception\n\nAs flake8 asks."),
        commit_of("Prefer optional chaining", "eslint.config.js"),
        commit_of("Follow the new socket interface", "web/yarn.lock"),
        commit_of("Wrap errors", ".golangci.yml"),
    ],
)
def test_a_commit_that_serves_a_tool_is_mechanical(change):
    assert is_mechanical(change)


@pytest.mark.parametrize(
    "change",
    [
        commit_of("Apply the rules of a group to its members"),
        commit_of("Update the balance when a refund arrives"),
        commit_of("Builder: keep the last header"),
        commit_of("Report unused names", "src/linter.py", "src/ruff.rs", "src/lock.go"),
    ],
)
def test_a_change_to_what_the_program_does_is_not(change):
    assert not is_mechanical(change)


def asked(number, text, folder):
    return Question(id=str(number), text=text, answer=[f"{folder}/a.py:1-1"])


def unlike(number):
    return f"{'a' * (number + 1)} {'b' * (number + 1)}"


def test_a_family_has_a_twentieth_of_the_sample_wherever_the_run_stops():
    family = [asked(n, f"Switch on the `check-{n}` option", "src") for n in range(7)]
    chosen = balanced(family + [asked(n + 7, unlike(n), "src") for n in range(30)], ["src/a.py"], 100)
    assert [place for place, question in enumerate(chosen) if question in family] == [0, 20]
    assert len(chosen) == 32


def test_a_small_busy_folder_has_a_third():
    folders = ["busy"] * 20 + ["one", "two", "three", "four"] * 5
    files = [f"{folder}/a.py" for folder in folders[19:]]
    chosen = balanced([asked(n, unlike(n), folder) for n, folder in enumerate(folders)], files, 15)
    assert Counter(dirname(question.answer[0]) for question in chosen)["busy"] == 5
    assert len(chosen) == 15


def test_a_uniform_history_keeps_its_questions():
    questions = [asked(n, f"Raise rate_{n} a little", "src") for n in range(30)]
    assert balanced(questions, ["src/a.py"], 100) == questions


def test_each_selection_draws_its_own_commits(tmp_path):
    pin = shop_history(tmp_path)[-1]
    lint = {"shop/coupon.py": module("coupon", 2).replace("amount *", "amount  +"), "ruff.toml": ""}
    commit(tmp_path, "Prefer sums to products", lint)
    commit(tmp_path, "Halve each refund", {"shop/refund.py": module("refund", 2).replace("* r", "/ r")})
    every = {f"shop/{t}.py": (tmp_path / f"shop/{t}.py").read_text().replace("= 2", "= 3") for t in TOPICS}
    commit(tmp_path, "Triple every price", every)

    def drawn(**mining):
        target = Target(source=str(tmp_path), pin=pin, questions="history", mining=mining)
        return [question.text for question in mine_history(target, 0).questions]

    assert sorted(drawn()) == ["Halve each refund", "Prefer sums to products"]
    assert drawn(selection="varied") == ["Halve each refund"]
    assert drawn(selection="wide") == ["Triple every price", "Halve each refund"]
    assert drawn(exclude=["refund.py"]) == ["Prefer sums to products"]


@pytest.mark.parametrize(
    "typed", ["web/old", "web/old/", "./web/old", "web\\old", "old", "*.js", "/web", "web/**"]
)
def test_exclude_as_people_type_it(typed):
    globs = Mining(exclude=typed).excluded
    assert matches("web/old/deep/a.js", globs)
    assert not matches("src/older/a.py", globs)


def test_for_an_agent_comments_docstrings_and_imports_are_no_part_of_the_answer(tmp_path):
    shop_history(tmp_path)
    before = 'import os\n\n\ndef pay():\n    """Pays\n    once."""\n    # Once.\n    return 1  # One.\n'
    pin = commit(tmp_path, "wip", {"shop/pay.py": before, "shop/notes.py": "x = 1\ny = 2\n"})
    after = before.replace("os", "re").replace("once", "twice").replace("1", "2").replace("# Once", "# Two")
    commit(
        tmp_path, "Pay every bill twice", {"shop/pay.py": after, "shop/notes.py": "x = 1\n# Twice.\ny = 2\n"}
    )
    target = Target(source=str(tmp_path), pin=pin, questions="history", mining={"selection": "wide"})
    assert [question.answer for question in mine_history(target, 0).questions] == [["shop/pay.py:8-8"]]


def test_an_exclusion_that_matches_nothing_is_said(tmp_path):
    shop_history(tmp_path / "shop")
    target = {"source": str(tmp_path / "shop"), "questions": "history"}
    target["mining"] = {"exclude": ["coupon.py", "cupon.py"]}
    run = prepared_run({"runner": "api", "arms": {"a": {}}, "targets": {"shop": target}}, tmp_path / "run")
    assert [doubt.split('"')[1] for doubt in run.unmatched_exclusions("shop")] == ["cupon.py"]
