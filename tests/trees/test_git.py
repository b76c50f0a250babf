"""Repositories as people have them. Each gives the same trees and questions, and is left as it was."""

import pytest

from benchlib.commands.support.bisecting import commits_between
from benchlib.study.schema import Target
from benchlib.system.errors import BenchlibError
from benchlib.tasks.history import mine_history
from benchlib.trees.pinned import fetch_checkout, fetch_tree
from tests.support.history import TOPICS, module, shop_history
from tests.support.real import require
from tests.support.studies import commit_all, git, write_files

pytestmark = pytest.mark.slow


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BENCHLIB_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)


def disown(monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.mark.parametrize("setup", ["blob:none", "tree:0", "explicit", "sha256", "sha256 URL", "another's"])
def test_it_gives_its_history_and_is_not_changed(tmp_path, monkeypatch, setup):
    origin, clone = tmp_path / "origin", tmp_path / "clone"
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256" if "sha256" in setup else "sha1")
    first, *_ = shop_history(origin)
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", *([f"--filter={setup}"] if ":" in setup else []), origin.as_uri(), clone)
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha1" if "sha256" in setup else "sha256")
    if setup == "explicit":
        git(tmp_path, "config", "--global", "safe.bareRepository", "explicit")
    if setup == "another's":
        disown(monkeypatch)
    source, before = clone.as_uri() if "URL" in setup else str(clone), contents(clone)
    mined = mine_history(Target(source=source, questions="history"), seed=0)
    assert (mined.pin, len(mined.questions)) == (first, len(TOPICS))
    tree = fetch_tree(Target(source=source, ref=first[:10]))
    assert (tree.path / "shop/refund.py").read_text() == module("refund")
    assert len(commits_between(source, first, "main")) == 1 + len(TOPICS)
    assert contents(clone) == before


def with_a_key(folder):
    """As git-crypt does, it keeps what it needs in the git directory."""
    write_files(folder / ".git", {"cipher/key": "n-za-m"})
    for way in ("clean", "smudge"):
        git(folder, "config", f"filter.hide.{way}", 'tr a-z "$(cat "$(git rev-parse --git-dir)/cipher/key")"')
    return "hide"


def with_lfs(folder):
    require("git-lfs")
    git(folder, "lfs", "install", "--local")
    return "lfs"


def filtered(folder, set_up):
    commit_all(write_files(folder, {"server.py": ""}))
    commit_all(
        write_files(folder, {".gitattributes": f"*.txt filter={set_up(folder)}", "words.txt": "old\n"})
    )
    return folder


@pytest.mark.parametrize("set_up", [with_a_key, with_lfs])
def test_a_servers_ref_is_filtered_as_its_working_tree_is_and_a_targets_is_not(tmp_path, set_up):
    folder = filtered(tmp_path / "server", set_up)
    old = fetch_checkout(Target(source=str(folder)))
    commit_all(write_files(folder, {"words.txt": "new\n"}))
    before = contents(folder)
    assert fetch_checkout(Target(source=str(folder), ref="HEAD^")) == old
    assert (fetch_tree(Target(source=str(folder), ref="HEAD^")).path / "words.txt").read_text() != "old\n"
    assert contents(folder) == before


@pytest.mark.parametrize("is_url", [True, False])
def test_lfs_files_that_are_not_at_hand_are_fetched_but_not_into_the_clone(tmp_path, is_url):
    origin, clone = filtered(tmp_path / "origin", with_lfs), tmp_path / "clone"
    commit = git(origin, "rev-parse", "HEAD")
    commit_all(write_files(origin, {"words.txt": "new\n"}))
    git(tmp_path, "lfs", "install", "--skip-repo")
    git(tmp_path, "clone", origin.as_uri(), clone)
    before = contents(clone)
    tree = fetch_checkout(Target(source=origin.as_uri() if is_url else str(clone), ref=commit))
    assert (tree.path / "words.txt").read_text() == "old\n"
    assert contents(clone) == before


def test_a_filter_that_fails_or_is_another_users_gives_an_error(tmp_path, monkeypatch):
    folder = filtered(tmp_path / "server", with_a_key)
    git(folder, "config", "filter.hide.smudge", f"touch {tmp_path}/ran; false")
    with pytest.raises(BenchlibError, match=r"words\.txt"):
        fetch_checkout(Target(source=str(folder), ref="main"))
    (tmp_path / "ran").unlink()
    disown(monkeypatch)
    with pytest.raises(BenchlibError, match=r"safe\.directory"):
        fetch_checkout(Target(source=str(folder), ref="main"))
    assert not (tmp_path / "ran").exists()
