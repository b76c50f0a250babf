import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchlib import BenchlibError
from benchlib.commands.support.bisecting import (
    WORKING_TREE,
    bisect,
    commits_between,
    search,
    versions_between,
)
from benchlib.study.presets import Preset
from tests.support import toy_server
from tests.support.studies import commit_all, git, toy_study, write_files, write_study

BAR = {"name": "Delivered", "metric": "answers_missed"}


@given(st.integers(2, 40), st.data())
def test_the_search_brackets_the_first_failure(count, data):
    first = data.draw(st.integers(1, count - 1))
    broken = data.draw(st.sets(st.integers(1, count - 1), max_size=3)) - {count - 1}
    asked = []

    def fails(candidate):
        asked.append(candidate)
        return None if candidate in broken else candidate >= first

    found = search(list(range(count)), fails)
    assert found.last_good < first <= found.first_bad
    assert set(found.skipped) <= broken
    assert len(asked) <= count.bit_length() + len(broken)


def test_versions_are_in_numeric_order_without_pre_releases():
    listing = [
        sys.executable,
        "-c",
        """print('["1.10.0", "1.2.0", "1.9.0-beta.1", "1.9.0", "2.0.0", "0.1"]')""",
    ]
    preset = Preset.model_validate({"name": "x", "install": {"program": "x", "versions": listing}})
    assert [each.name for each in versions_between(preset, "1.2.0", "1.10.0")] == ["1.2.0", "1.9.0", "1.10.0"]
    assert versions_between(preset, None, "1.2.0")[0].name == "0.1"
    with pytest.raises(BenchlibError, match="must be older"):
        versions_between(preset, "2.0.0", "1.2.0")


@pytest.fixture
def history(tmp_path):
    """Commits of the toy server. From the third it sends one file at most, and the fourth cannot be built."""
    source = Path(toy_server.__file__).read_text()
    worse = source.replace("MAX_FILES = 10", "MAX_FILES = 1")
    folder, commits = tmp_path / "server", []
    for subject, text in (
        ("Start", source),
        ("Note", source),
        ("Trim", worse),
        ("Break", None),
        ("Mend", worse),
        ("More", worse),
    ):
        write_files(folder, {"server.py": text or "", "notes": subject})
        if text is None:
            (folder / "server.py").unlink()
        commits.append(commit_all(folder, subject))
    return folder, commits


def test_commits_come_from_a_folder_or_a_url(history):
    folder, commits = history
    assert [each.revision for each in commits_between(folder.as_uri(), commits[1], "main")] == commits[1:]
    assert commits_between(str(folder), commits[3], None)[-1].name == WORKING_TREE
    with pytest.raises(BenchlibError, match="must be the older"):
        commits_between(str(folder), commits[3], commits[1])


def test_a_branch_is_searched_from_where_it_left_the_good_one(history):
    folder, commits = history
    git(folder, "switch", "--quiet", "--create", "topic", commits[1])
    own = commit_all(write_files(folder, {"notes": "Topic"}))
    assert [each.revision for each in commits_between(str(folder), "main", "topic")] == [commits[1], own]


@pytest.mark.slow
def test_the_first_bad_commit_is_found_past_one_that_does_not_build(history, tmp_path):
    folder, commits = history
    study = toy_study(tmp_path, ["greet"], bars=[BAR])
    build = {"server": str(tmp_path / "toy.toml"), "checkout": str(folder)}
    study["arms"] = {"baseline": {**build, "ref": commits[0]}, "new": {**build, "ref": "main"}}
    said = []
    found = bisect(write_study(tmp_path, study), out=tmp_path / "out", say=said.append)
    assert (found.last_good.revision, found.first_bad.revision) == (commits[1], commits[2])
    assert (found.first_bad.subject, found.skipped) == ("Trim", [])
    assert any(line.startswith(f"{commits[3][:10]}: skipped") for line in said)


def test_a_study_with_nothing_to_search_is_refused(tmp_path):
    for bars, options, message in (
        ([], {}, "no bars"),
        ([BAR], {"bar": "Deliverd"}, "did you mean"),
        ([BAR], {}, "no history"),
    ):
        with pytest.raises(BenchlibError, match=message):
            bisect(write_study(tmp_path, toy_study(tmp_path, bars=bars)), **options)
