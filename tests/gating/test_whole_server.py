import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import benchlib
from benchlib.commands.app import app
from benchlib.gating.checks.arms import ArmPair, Finding
from benchlib.gating.checks.lookups import probes_hold
from benchlib.servers.tool_arguments import calls_of
from benchlib.study.records import IndexRecord, TourRecord
from benchlib.study.schema import Study
from benchlib.system.errors import ArmFailure
from tests.support import toy_server
from tests.support.studies import commit_all, run_in_process, toy_study, write_files

pytestmark = pytest.mark.slow

SERVER = Path(toy_server.__file__).with_name("many_tools_server.py")
LENIENT = {"name": "Lenient", "metric": "calls", "rule": "every", "at_most": 99}
# Each change, with words of the finding and the name that accepts it.
FAULTS = {
    "no-outline": ("does not list the tool get_outline", "get_outline"),
    "new-argument": ("requires the argument depth of the tool get_outline", "get_outline"),
    "outline-crashes": ("get_outline crashes", "get_outline"),
    "no-callers": ("find_callers no longer gives", "find_callers"),
    "no-edges": ("has 0 edges, against 90", "edges"),
    "no-javascript": ("finds nothing in javascript", "javascript"),
    "no-folder": ("finds nothing in extras/", "extras/"),
    "reversed": ("puts it last", "order"),
    "shifted": ("have moved, most by +2", "search"),
    "cut-short": ("get_source gives wrong lines", "get_source"),
    "no-docs": ("gives 0 values for symbols[].doc", "get_outline"),
    "swollen": ("and holds little more", "get_outline"),
    "second-call-crashes": ("crashes or hangs when it is called a second time", "search"),
    "noisy": ("lines on stdout that are not MCP messages", "stdout"),
    "stale": ("had not noticed files that were edited, added, deleted", "stale"),
}
HARMLESS = ("same", "no-signature", "holds-back", "less-advice")


def study_of(folder, changes):
    names = ["alpha", "bravo", "charlie", "delta"]
    files = {f"core/{name}.py": f"def {name}():\n    return 1\n" for name in names}
    for user in ("extras/first", "extras/second"):
        imports = "".join(f"from core.{name} import {name}\n" for name in names)
        files[f"{user}.py"] = f"{imports}def {user[7:]}():\n" + "".join(f"    {name}()\n" for name in names)
    files["web/page.js"] = "function render() {\n  return 1;\n}\n"
    (folder / "many.toml").write_text(SERVER.read_text().split('"""')[3].replace("\\\\", "\\"))
    arm = {"server": str(folder / "many.toml"), "command": [sys.executable, "-S", str(SERVER)]}
    questions = [{"id": f"q{number}", "text": "alpha"} for number in range(2)]
    return {
        "arms": {name: arm | {"env": {"CHANGE": name, "CALLED": str(folder / "called")}} for name in changes},
        "targets": {"app": {"source": str(write_files(folder / "app", files)), "questions": questions}},
        "name": "many",
        "bars": [LENIENT],
    }


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    study = study_of(folder, ["baseline", *FAULTS, *HARMLESS])
    return study, benchlib.load(run_in_process(study, folder / "run").folder)


def judge(played, arm, **settings):
    study, results = played
    return benchlib.gate(results, Study.model_validate(study | {"bars": [LENIENT | {"arm": arm}]} | settings))


@pytest.mark.parametrize("change", FAULTS)
def test_a_fault_that_no_question_shows_fails_and_says_how_to_accept_it(played, change):
    words, name = FAULTS[change]
    gate = judge(played, change)
    assert gate.verdict == "fail"
    assert any(words in check.reason and f"--accept {name}" in check.reason for check in gate.failed_checks)


@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_change_passes(played, change):
    gate = judge(played, change)
    assert (gate.verdict, gate.caveats) == ("pass", [])


@pytest.mark.parametrize("change", ["no-edges", "no-callers", "shifted", "reversed", "noisy", "stale"])
def test_mending_a_fault_passes(played, change):
    assert judge(played, "same", baseline=change).verdict == "pass"


def test_probes_are_marked_against_their_known_answers(played):
    reasons = {check.name: check.reason for check in judge(played, "no-callers").failed_checks}
    assert "its F1 is 0%, against 100%" in reasons["Known answers are still found"]


def test_no_tool_that_writes_is_called_and_the_users_tree_is_left(played):
    source = Path(played[0]["targets"]["app"]["source"])
    assert not (source.parent / "called").exists()
    assert [len(list(source.rglob("*.py"))), "alpha" in (source / "core/alpha.py").read_text()] == [6, True]


def test_an_accepted_finding_is_said_and_waives_nothing_else(played):
    gate = judge(played, "no-outline", accept=["GET_OUTLINE", "typo"])
    assert (gate.verdict, "Accepted as intended: GET_OUTLINE" in gate.reason) == ("pass", True)
    assert 'Nothing was accepted as "typo"' in gate.caveats[0]
    assert "does not list the tool get_outline" in gate.caveats[1]
    assert judge(played, "no-edges", accept=["get_outline"]).verdict == "fail"
    assert judge(played, "no-edges", accept=["The index holds as much"]).verdict == "pass"


@pytest.mark.parametrize(
    ("call_s", "index_s", "verdict", "words"),
    [
        (1.2, 1, "fail", "A call of get_outline takes 1.20 s on same, against 0.10 s."),
        (0.3, 1, "pass", "A call of get_outline takes 0.30 s on same, against 0.10 s."),
        (0.1, 174, "fail", "Indexing takes 174.00 s on same, against 1.00 s."),
    ],
)
def test_only_a_slowdown_that_an_agent_would_feel_fails(played, call_s, index_s, verdict, words):
    run = played[1].run
    stored = [
        run.find(kind, "app", arm) for kind in (TourRecord, IndexRecord) for arm in ("baseline", "same")
    ]
    for arm, seconds in (("baseline", (0.1, 1)), ("same", (call_s, index_s))):
        tour, index = run.find(TourRecord, "app", arm), run.find(IndexRecord, "app", arm)
        for call in tour.calls:
            call.seconds = seconds[0] if call.tool == "get_outline" else 0.1
        run.save_changed([tour, index.model_copy(update={"index_ms": 1000 * seconds[1]})])
    gate = judge(played, "same")
    run.save_changed(stored)
    assert (gate.verdict, words in repr(gate)) == (verdict, True)


def test_a_build_that_cannot_start_is_reported_as_that(tmp_path):
    with pytest.raises(ArmFailure):
        run_in_process(study_of(tmp_path, ["baseline", "no-start"]), tmp_path / "run")
    result = CliRunner().invoke(app, ["gate", str(tmp_path / "run"), "--accept", "stdout"])
    assert (result.exit_code, "The server of no-start does not start" in result.stdout) == (1, True)
    assert ("No module named 'graph'" in result.stdout, "is not empty" in result.stdout) == (True, False)


def test_another_server_is_not_held_to_the_baselines_tools(tmp_path):
    study = study_of(tmp_path, ["places"])
    study["arms"] = {"source": toy_server.toy_arm(tmp_path)} | study["arms"]
    assert benchlib.gate(benchlib.load(run_in_process(study, tmp_path / "run").folder)).verdict == "pass"


@pytest.mark.parametrize(("old", "new"), [("marked", "marked"), ("utf-8", "shift_jis")])
def test_source_that_only_looks_wrong_passes(tmp_path, old, new):
    study = toy_study(tmp_path, ["greet"], bars=[LENIENT], same_build=True)
    source = "def greet():\n    # こんにちは、世界\n    greet = 1\n    return 2\n"
    (tmp_path / "app/greet.py").write_bytes(source.encode("shift_jis"))
    script = Path(toy_server.__file__).read_text()
    for arm, change in (("baseline", old), ("new", new)):
        reading = f".read_text({'utf-8' if change == 'marked' else change!r}, 'replace')"
        marking = ".replace('greet', '**greet**')" * (change == "marked")
        code = script.replace(".read_text().splitlines()", f"{reading}{marking}.splitlines()")
        write_files(tmp_path, {f"{arm}/toy.py": code.replace("path.read_text()", f"path{reading}")})
        study["arms"][arm] = toy_server.toy_arm(
            tmp_path, command=[sys.executable, f"{tmp_path}/{arm}/toy.py"]
        )
    assert benchlib.gate(benchlib.load(run_in_process(study, tmp_path / "run").folder)).verdict == "pass"


def test_arguments_come_from_the_schema_and_no_choice_that_writes_is_taken():
    properties = {
        "action": {"enum": ["callers", "delete_node", "callees"]},
        "symbol_name": {"type": "string"},
        "repo_root": {"type": "string"},
        "files": {"type": "array"},
        "force": {"type": "boolean"},
    }
    tool = {"name": "get", "inputSchema": {"properties": properties, "required": ["action", "symbol_name"]}}
    least = {"action": "callers", "symbol_name": "{symbol}"}
    expected = [least, least, least | {"action": "callees"}, least | {"files": ["{path}"]}]
    assert [call.arguments for call in calls_of(tool, [])] == expected
    tool["inputSchema"]["required"].append("force")
    assert not list(calls_of(tool, []))


def test_a_server_that_finds_names_and_no_commit_message_is_judged_on_its_tour(tmp_path):
    study = study_of(tmp_path, ["baseline", "same", "reads-sentences"])
    commit_all(tmp_path / "app")
    for name in ("alpha", "bravo", "charlie", "delta"):
        changed = {f"core/{name}.py": f"def {name}():\n    return 2\n"}
        commit_all(write_files(tmp_path / "app", changed), f"Make the result of {name} twice as large")
    study["targets"]["app"]["questions"] = "history"
    played = study, benchlib.load(run_in_process(study, tmp_path / "run").folder)
    gate = judge(played, "same")
    assert (gate.verdict, "recall shows nothing" in repr(gate)) == ("pass", True)
    gate = judge(played, "reads-sentences")
    assert (gate.verdict, "recall shows nothing" in repr(gate)) == ("pass", False)


def test_a_kind_of_probe_that_gains_on_the_whole_does_not_fail():
    def tour(*marks):
        return SimpleNamespace(marks={f"callees-{number}": mark for number, mark in enumerate(marks)})

    tours = [(tour(0.01, 0.01, 0.03, 0.03), tour(0, 0, 0.08, 0.08))]
    pair = SimpleNamespace(arm="new", tours=tours, rule=lambda findings, passed: findings)
    assert probes_hold(pair) == []


def test_a_failed_check_names_every_finding_to_accept_though_it_describes_only_the_first():
    tools = [f"tool_{number}" for number in range(7)]
    ruling = ArmPair(None, None, "new", "old").rule([Finding(tool, "It is gone.") for tool in tools], "")
    assert (ruling.reason.endswith("And 3 more."), ruling.accept) == (True, tools)
