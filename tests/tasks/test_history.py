import pytest

from benchlib.study.records import TreeRecord
from benchlib.study.schema import Target
from benchlib.system import cache
from benchlib.system.errors import BenchlibError
from benchlib.tasks import history
from benchlib.tasks.commit_mining import query_of
from benchlib.tasks.history import NoHistory, mine_history
from benchlib.trees.pinned import pinned_tree
from tests.support.history import TOPICS, commit, long_history, module, shop_history
from tests.support.studies import git, prepared_run


def mined(source, count=100, seed=0, **settings):
    return mine_history(
        Target(source=str(source), questions="history", mining={"count": count}, **settings), seed
    )


def answers(found):
    return {question.text: question.answer for question in found.questions}


def run_on(source, out, **settings):
    target = {"source": str(source), "questions": "history"}
    return prepared_run({"runner": "api", "arms": {"a": {}}, "targets": {"shop": target}, **settings}, out)


def test_the_pin_is_before_the_commits_and_the_answer_is_their_lines(tmp_path):
    first, *changes = shop_history(tmp_path)
    found = mined(tmp_path)
    assert (found.pin, found.last) == (first, changes[-1])
    assert answers(found) == {f"Double the {topic} rate": [f"shop/{topic}.py:5-5"] for topic in TOPICS}
    assert {question.id for question in found.questions} == {change[:12] for change in changes}


def test_lines_are_numbered_as_in_the_pin(tmp_path):
    pin = shop_history(tmp_path)[-1]
    moved = "import math\nimport os\n" + module("refund", 2)
    commit(tmp_path, "wip", {"shop/refund.py": moved})
    checked = moved.replace("\n    return", "\n    assert amount\n    return")
    commit(tmp_path, "Refuse an empty refund", {"shop/refund.py": checked})
    commit(tmp_path, "Import less for refunds", {"shop/refund.py": checked.replace("import os", "import re")})
    # An insertion's answer is the filled line on each side. The import is not in the pin at all.
    assert answers(mined(tmp_path, pin=pin)) == {
        "Refuse an empty refund": ["shop/refund.py:5-5", "shop/refund.py:7-7"]
    }


def test_what_makes_no_question(tmp_path):
    commit(git(tmp_path, "init", "--quiet") or tmp_path, "Start", {"tests/test_shop.py": "x = 1\n"})
    pin = shop_history(tmp_path)[-1]
    bot = "updater[bot] <bot@benchlib.invalid>"
    commit(tmp_path, "Triple the coupon rate", {"shop/coupon.py": module("coupon", 3)}, author=bot)
    commit(tmp_path, "Explain the refund rate", {"shop/refund.py": module("refund", 2) + "# Why.\n"})
    commit(
        tmp_path, "Indent shipping deeper", {"shop/shipping.py": module("shipping", 2).replace("    ", "\t")}
    )
    commit(tmp_path, "Cover the shop better", {"tests/test_shop.py": "x = 2\n"})
    commit(tmp_path, "Sell gift vouchers", {"shop/voucher.py": module("voucher")})
    commit(tmp_path, "List all invoice codes", {"shop/invoice.py": module("invoice", 2) + "code = 1\n" * 61})
    with pytest.raises(NoHistory, match="makes a question"):
        mined(tmp_path, pin=pin)


def test_a_change_that_the_pin_already_has_is_not_asked(tmp_path):
    shop_history(tmp_path)
    checked = module("refund", 2) + "assert price_refund(1) == 2\n"
    pin = commit(tmp_path, "Check the refund price", {"shop/refund.py": checked})
    commit(tmp_path, "wip", {"shop/refund.py": module("refund", 2)})
    commit(tmp_path, "Check the refund price again", {"shop/refund.py": checked})
    with pytest.raises(NoHistory):
        mined(tmp_path, pin=pin)


def test_a_fixed_range_keeps_its_questions(tmp_path):
    shop_history(tmp_path)
    before = mined(tmp_path)
    commit(tmp_path, "Round each invoice down", {"shop/invoice.py": module("invoice", 2).replace("*", "//")})
    git(tmp_path, "config", "diff.suppressBlankEmpty", "true")
    git(tmp_path, "config", "diff.algorithm", "patience")
    assert mined(tmp_path, pin=before.pin, ref=before.last) == before
    assert mined(tmp_path, 2, pin=before.pin, ref=before.last).questions == before.questions[:2]
    assert len(mined(tmp_path).questions) == 5
    with pytest.raises(BenchlibError, match='has no commit "abc123"'):
        mined(tmp_path, pin="abc123")


def test_a_subfolder_is_the_tree(tmp_path):
    shop_history(tmp_path)
    for found in (mined(tmp_path / "shop"), mined(tmp_path, subfolder="shop")):
        assert answers(found)["Double the refund rate"] == ["refund.py:5-5"]


def test_a_url_is_fetched_only_as_deep_as_its_questions_need(tmp_path, monkeypatch):
    folder, depths, fetch = long_history(tmp_path / "long", 60, files=10), [], history.git.fetch
    monkeypatch.setattr(history, "_DEPTHS", (5, 20, 80))
    monkeypatch.setattr(history.git, "fetch", lambda *given: depths.append(given[-1]) or fetch(*given))
    found = mined(f"file://{folder}", 10)
    assert depths == [5, 20] and found == mined(folder, 10)


def test_a_run_has_the_pin_without_git_or_authors_and_its_lock_repeats_it(tmp_path):
    first = shop_history(tmp_path / "shop")[0]
    run = run_on(tmp_path / "shop", tmp_path / "run")
    tree = pinned_tree(run, "shop")
    assert (tree / "shop/refund.py").read_text() == module("refund") and not (tree / ".git").exists()
    assert all(question.named for question in run.questions("shop"))
    assert "Author" not in (run.folder / "targets/shop.json").read_text()

    commit(
        tmp_path / "shop",
        "Halve what customers pay",
        {"shop/coupon.py": module("coupon", 2).replace("*", "/")},
    )
    cache.remove(tree.parent)
    assert (pinned_tree(run, "shop") / "shop/refund.py").read_text() == module("refund")
    again = run_on(tmp_path / "shop", tmp_path / "again", lock=str(run.folder / "sources.lock"))
    assert again.find(TreeRecord, "shop").commit == first and again.questions("shop") == run.questions("shop")
    later = run_on(tmp_path / "shop", tmp_path / "later")
    assert [each.text for each in later.questions("shop") if not each.named] == ["Halve what customers pay"]


@pytest.mark.parametrize(("kept", "reason"), [(True, "is a shallow clone"), (False, "has no git history")])
def test_a_folder_without_history_gets_structural_questions(tmp_path, kept, reason):
    shop_history(tmp_path / "shop")
    git(tmp_path, "clone", "--quiet", "--depth=3", f"file://{tmp_path}/shop", "copy")
    if not kept:
        cache.remove(tmp_path / "copy/.git")
    record = run_on(tmp_path / "copy", tmp_path / "run").find(TreeRecord, "shop")
    assert reason in record.no_history and record.last_commit is None
    assert "definition" in {question.kind for question in record.mined}


@pytest.mark.parametrize(
    ("message", "query"),
    [
        ("Close idle sockets (#12)\n\nFixes #9\n\nSigned-off-by: A B <a@b.invalid>", "Close idle sockets"),
        (
            "Close idle sockets\n\nAs Test Author saw at https://x.invalid/1",
            "Close idle sockets\n\nAs saw at",
        ),
        ("Close idle sockets, thanks @someone\n\nReported by Some One", "Close idle sockets"),
        ("Close idle sockets\n\n```\nsocket.close()\n```\nThey leak.", "Close idle sockets\n\nThey leak."),
        ("Close idle sockets\n\n" + "word " * 200, "Close idle sockets\n\n" + " ".join(["word"] * 80)),
        ("Fix get_json", "Fix get_json"),
        ("Fix typo in the router", None),
        ("Update parser.go", None),
        ("Minor cleanup", None),
        ("Bump the version", None),
        ("修复连接池超时#12", "修复连接池超时"),
        ("关闭空闲连接\n\n" + "连接" * 300, "关闭空闲连接\n\n" + "连接" * 200),
        ("修复get_json的问题", "修复 get_json 的问题"),
    ],
)
def test_a_message_as_a_query(message, query):
    assert query_of(message, "Test Author") == query


@pytest.mark.parametrize(
    "subject",
    [
        "Release the lock when a worker exits",
        "Merge adjacent ranges before sorting",
        "Revert to polling when inotify is full",
        "Bump the retry counter after a timeout",
        "Strip whitespace from header names",
        "Fix a crash in the style loader",
        "修复用户登录时的空指针异常",
        "ログイン時にセッションが切れる不具合を修正",
        "แก้ไขการเชื่อมต่อฐานข้อมูล",
    ],
)
def test_a_change_to_what_the_program_does_is_a_query(subject):
    assert query_of(subject, "Test Author") == subject


@pytest.mark.parametrize(
    "subject",
    [
        *(
            "Release 2.1",
            "Release widgets 2.1.0",
            "Merge branch 'idle-sockets'",
            'Revert "Close idle sockets"',
        ),
        *("ci: bump left-pad from 1 to 2", "Fix whitespace in the router", "style: wrap long router lines"),
        *(
            "修复一些问题",
            "更新代码",
            "修复登录页面的错别字",
            "发布新版本 v1.2",
            "バグを修正しました",
            "修正登录页面typo",
        ),
    ],
)
def test_housekeeping_is_no_query(subject):
    assert query_of(subject, "Test Author") is None
