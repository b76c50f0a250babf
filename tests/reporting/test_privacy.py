from pathlib import Path

import pytest

from benchlib.reporting.privacy import scrubber
from benchlib.reporting.text import plain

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
