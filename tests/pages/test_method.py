from pathlib import Path

import pytest

from benchlib.frames.results import Results
from benchlib.pages import method
from benchlib.pages.cells import include
from benchlib.study.records import BuildRecord
from benchlib.study.run_folder import Manifest, Run
from tests.support.gate_tables import study_of


@pytest.mark.parametrize(
    ("new_hash", "settings", "is_a_a"), [("a", {}, True), ("b", {}, False), ("a", {"model": "opus"}, False)]
)
def test_only_arms_that_are_the_same_are_said_to_show_noise(tmp_path, new_hash, settings, is_a_a):
    arms = {"baseline": {"server": "s", "version": "1"}, "new": {"server": "s", "version": "2", **settings}}
    run = Run.create(tmp_path, Manifest(study=study_of(arms=arms, same_build=True), rounds=1))
    for arm, digest in (("baseline", "a"), ("new", new_hash)):
        run.save(BuildRecord(arm=arm, server="s", origin="version", hash=digest))
    results = Results(tmp_path, run, run.study)
    assert ("A/A" in method.title(results).markdown) == is_a_a
    rules = include("set_up", results=results).rules
    assert any(applied for rule, applied in rules.items() if "noise" in rule) == is_a_a


def test_the_title_says_which_logs_unless_the_report_is_public():
    logs = Results(Path("/home/me/shop/logs"), files={"a": ["a.jsonl"]})
    assert method.title(logs, public=False).markdown.startswith("# Sessions in shop/logs\n")
    assert "shop" not in method.title(logs, public=True).markdown
