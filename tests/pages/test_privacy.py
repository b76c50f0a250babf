from pathlib import Path

import pytest

import benchlib
from benchlib.pages.export import write_reports
from benchlib.pages.findings import terminal_summary
from benchlib.pages.gate_files import junit_xml, markdown_summary
from benchlib.pages.privacy import scrubber
from benchlib.pages.text import plain
from tests.support.history import TOPICS, commit, module, shop_history
from tests.support.studies import run_in_process
from tests.support.toy_server import toy_arm

RUN = Path("/data/_team & co/run")


@pytest.mark.parametrize(
    "path",
    [f"{RUN}/acme", "/home/acme/x.py", "/Users/acme", "~/acme/x", r"C:\Users\acme", "file:///tmp/acme"],
)
def test_a_local_path_is_hidden_in_every_spelling(path):
    scrub = scrubber(RUN, None)
    shown = plain(f"see {path} now")
    assert (scrub(shown.html), scrub(shown.markdown)) == (
        "<p>see (local path) now</p>",
        "see (local path) now",
    )


def test_a_path_right_after_a_tag_is_hidden():
    assert scrubber(RUN, None)("<td>/home/acme</td>") == "<td>(local path)</td>"


def test_a_login_leaves_a_url():
    assert scrubber(RUN, None)("https://me:token@example.com/a.git") == "https://example.com/a.git"


def test_paths_within_a_tree_stay():
    text = "<td>src/home/page.js, /api/users, npm:express@5.3.0, https://example.com/var/a, 1 / 2</td>"
    assert scrubber(RUN, None)(text) == text


@pytest.mark.slow
def test_nothing_for_sharing_quotes_a_commit_message(tmp_path):
    shop_history(tmp_path / "shop")
    for topic in TOPICS:
        commit(
            tmp_path / "shop",
            f"Triple the {topic} rate for Zebracorp",
            {f"shop/{topic}.py": module(topic, 3)},
        )
    study = {
        "arms": {"baseline": {"server": "bm25"}, "new": toy_arm(tmp_path, env={"TOY_MAX_FILES": "0"})},
        "targets": {"shop": {"source": str(tmp_path / "shop"), "questions": "history"}},
        "bars": [{"name": "Recall holds", "metric": "recall"}],
    }
    results = benchlib.load(run_in_process(study, tmp_path / "run").folder)
    judged = benchlib.gate(results)
    assert "Zebracorp" in terminal_summary(results, judged)

    page = write_reports(results, public=True)
    shared = [file.read_text() for file in page.parent.rglob("*.*")]
    shared += [markdown_summary(judged, "shop", results), junit_xml(judged, "shop")]
    assert "recall fell from" in page.read_text()
    assert not any("Zebracorp" in text for text in shared)
