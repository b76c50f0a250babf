import json
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from benchlib import BenchlibError
from benchlib.commands.app import app
from tests.support.studies import benchlib_command, run_in_process, toy_study, write_study

BAR = {"name": "No <reads> | @all", "metric": "reads", "rule": "every", "at_most": 0}


def gate(*arguments):
    return CliRunner().invoke(app, ["gate", *map(str, arguments)], catch_exceptions=False)


def table_and_study(folder, reads, *bars):
    rows = "".join(f"baseline,1\nnew,{each}\n" for each in reads)
    (folder / "table.csv").write_text(f"arm,reads\n{rows}")
    study = write_study(folder, {"arms": {"baseline": {}, "new": {}}, "bars": bars or [BAR]})
    return folder / "table.csv", "--study", study


def test_a_published_comparison_fails_on_its_hard_bar(shared):
    case = shared / "data/cases/allocation-ab"
    done = gate(case.with_suffix(".csv"), "--study", case.with_suffix(".toml"), "--json")
    printed = json.loads(done.stdout)
    assert (done.exit_code, printed["verdict"]) == (1, "fail")
    assert [bar["verdict"] for bar in printed["bars"]] == ["fail", "pass", "pass", "fail"]
    assert printed["bars"][0]["trials"] == ["express/new/2"]


@pytest.mark.slow
def test_exit_codes(tmp_path):
    assert [gate(*table_and_study(tmp_path, [0, last])).exit_code for last in (0, 1, "")] == [0, 1, 3]
    done = benchlib_command("gate", tmp_path / "table.csv")
    assert done.returncode == 2
    assert "--study" in done.stderr
    assert "Traceback" not in done.stderr
    with pytest.raises(BenchlibError, match="is a study; run it"):
        gate(tmp_path / "study.toml")


def test_junit_and_the_summary_keep_names_as_text(tmp_path):
    unmeasured = [
        {"name": "Soft\x07", "metric": "cost_usd"},
        {"name": "Hard", "metric": "score", "hard": True},
    ]
    files = ("--junit", tmp_path / "ci/gate.xml", "--markdown", tmp_path / "ci/gate.md")
    gate(*table_and_study(tmp_path, [2], BAR, *unmeasured), *files)
    suite = ElementTree.parse(tmp_path / "ci/gate.xml").find("testsuite")
    assert [case[0].tag for case in suite] == ["failure", "skipped", "error"]
    assert (suite[0].get("name"), suite.get("tests"), suite.get("failures")) == (BAR["name"], "3", "1")
    assert "**FAIL**: No \\<reads\\> | @\u200ball" in (tmp_path / "ci/gate.md").read_text()


def test_junit_is_not_green_when_nothing_was_measured(tmp_path):
    gate(
        *table_and_study(tmp_path, [0], {"name": "Cost", "metric": "cost_usd"}),
        "--junit",
        tmp_path / "gate.xml",
    )
    assert ElementTree.parse(tmp_path / "gate.xml").getroot().get("errors") == "1"


@pytest.mark.slow
def test_with_gate_a_new_build_that_cannot_start_fails_and_a_baseline_that_cannot_is_bad_input(tmp_path):
    study = toy_study(tmp_path, bars=[{"name": "Delivered", "metric": "answers_missed"}])
    study["arms"]["new"]["command"] = ["false"]

    def run(out, *options, **settings):
        arguments = ["run", str(write_study(tmp_path, study | settings)), "--out", str(tmp_path / out)]
        return CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False)

    assert run("gated", "--gate").exit_code == 1
    for out, options, settings in (("plain", (), {}), ("swapped", ("--gate",), {"baseline": "new"})):
        with pytest.raises(BenchlibError, match="indexing app for arm new"):
            run(out, *options, **settings)


def test_a_replay_runs_summary_names_the_lost_file(tmp_path):
    study = toy_study(tmp_path, bars=[{"name": "Delivered", "metric": "answers_missed"}])
    run = run_in_process(study, tmp_path / "run")
    assert gate(run.folder, "--markdown", tmp_path / "gate.md").exit_code == 1
    assert "| app | q1 | `greet` | `main.py` | new | **dropped** |" in (tmp_path / "gate.md").read_text()
