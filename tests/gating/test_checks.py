import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import benchlib
from benchlib.commands.app import app
from benchlib.running.replaying import store_replays
from benchlib.study.bars import history_bars
from benchlib.study.schema import Study
from tests.support import toy_server
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.studies import commit_all, run_in_process, toy_study, write_files, write_study

pytestmark = pytest.mark.slow

# Any build meets it, so only a built-in check can stop the gate.
LENIENT = {"name": "Lenient", "metric": "calls", "rule": "every", "at_most": 99}
FAULTS = (
    "xxxx",
    "fences",
    "errors",
    "empty",
    "crash",
    "unlisted",
    "no-index",
    "silent",
    "layout",
    "last",
    "stubs",
    "from-zero",
    "late",
    "no-paths",
)


def function(name):
    return f"def {name}():\n" + "".join(f"    {name}_step_{n} = shared + {n}\n" for n in range(40))


def faulty_study(folder, faults, **settings):
    study = toy_study(folder, bars=[LENIENT], **settings)
    write_files(folder / "app", {"greet.py": function("greet"), "main.py": function("main")})
    question = {"id": "q", "text": "?", "queries": ["shared", "main"], "answer": ["greet.py", "main.py"]}
    study["targets"]["app"]["questions"] = [question]
    command = [sys.executable, str(Path(toy_server.__file__).with_name("faulty_server.py"))]
    arm = {"server": str(folder / "toy.toml"), "command": command}
    return study | {"arms": {name: arm | {"env": {"FAULT": name}} for name in ("baseline", *faults)}}


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    study = faulty_study(folder, FAULTS)
    return study, benchlib.load(run_in_process(study, folder / "run").folder)


def judge(played, arm, bar=LENIENT, **settings):
    study, results = played
    return benchlib.gate(results, Study.model_validate(study | {"bars": [bar | {"arm": arm}]} | settings))


def asking(study, **changes):
    app = study["targets"]["app"]
    return {"app": app | {"questions": [app["questions"][0] | changes]}}


@pytest.mark.parametrize(
    ("arm", "check", "words"),
    [
        ("xxxx", "The source is real", "wrong text"),
        ("from-zero", "The source is real", "it counts from 0"),
        ("late", "The source is real", "begins above the lines that it gives"),
        ("fences", "The source is real", "empty code fences"),
        ("errors", "No more calls fail", "1 of 2 calls to errors failed, against 0 of 2 to baseline"),
        ("crash", "No more calls fail", "crashed or did not answer"),
        ("empty", "No more responses are empty", "1 of 2 calls to empty came back empty"),
        ("no-paths", "No more responses lack source or paths", "2 of 2 calls to no-paths"),
        ("unlisted", "The query tools are still offered", "does not list the tool lookup"),
        ("stubs", "Answer files do not shrink to stubs", "2 against 41 of greet.py"),
        ("no-index", "The index is not empty", "is empty (0 nodes)"),
    ],
)
def test_a_fault_of_the_new_build_fails_whatever_the_bars(replayed, arm, check, words):
    gate = judge(replayed, arm)
    assert (gate.verdict, gate.failed_checks[0].name) == ("fail", check)
    assert words in gate.failed_checks[0].reason


def test_another_layout_passes_every_check(replayed):
    gate = judge(replayed, "layout")
    assert (gate.verdict, gate.caveats) == ("pass", [])
    assert [check.verdict for check in gate.checks] == ["pass"] * 16


def test_recall_on_history_does_not_hide_a_broken_build(tmp_path):
    names = [f"handler_{letter}" for letter in "abcdefgh"]
    study = faulty_study(tmp_path, ["places", "long-tail", "buried"]) | {"bars": history_bars()}
    commit_all(write_files(tmp_path / "old", {f"{name}.py": function(name) for name in names}))
    for name in names:
        changed = {f"{name}.py": function(name).replace("shared + 3\n", "shared - 3\n")}
        commit_all(write_files(tmp_path / "old", changed), f"Subtract in the third step of {name}")
    study["targets"] = {"old": {"source": str(tmp_path / "old"), "questions": "history"}}
    played = study, benchlib.load(run_in_process(study, tmp_path / "run").folder)
    recall = history_bars()[0]
    read_for_it = judge(played, "places", recall)
    assert (read_for_it.bars[0].verdict, read_for_it.verdict) == ("pass", "fail")
    # The same lines in a response of nearly the same size, but past the budget.
    assert "0% against 100%" in judge(played, "buried", recall, baseline="long-tail").bars[0].reason


def test_lost_indentation_fails_only_a_build_whose_baseline_kept_it(tmp_path):
    study = faulty_study(tmp_path, ["trimmed"])
    study["arms"]["also"] = study["arms"]["trimmed"] | {"env": {"FAULT": "trimmed", "OTHER": "1"}}
    write_files(tmp_path / "app", {"main.py": function("main") + "    if shared:\n        main()\n"})
    played = study, benchlib.load(run_in_process(study, tmp_path / "run").folder)
    assert "lost indentation" in judge(played, "trimmed").failed_checks[0].reason
    assert judge(played, "trimmed", baseline="also").verdict == "pass"


def test_a_baseline_that_measured_nothing_is_a_gap_and_one_response_is_shown(replayed):
    gate = judge(replayed, "layout", baseline="silent")
    assert (gate.verdict, len(gate.failed_checks)) == ("inconclusive", 1)
    assert "The project is not indexed." in repr(gate)
    assert judge(replayed, "layout", baseline="no-index").verdict == "inconclusive"


def test_another_studys_answers_are_used(replayed):
    study, _ = replayed
    missed = {"name": "Missed", "metric": "answers_missed", "rule": "worst"}
    assert judge(replayed, "last", missed).verdict == "fail"
    assert judge(replayed, "last", missed, targets=asking(study, answer=["main.py"])).verdict == "pass"
    misspelt = judge(replayed, "last", missed, targets=asking(study, answer=["main.py", "mian.py"]))
    assert (misspelt.verdict, misspelt.failed_checks[0].name) == (
        "inconclusive",
        "Every answer is in the tree",
    )
    assert judge(replayed, "layout", targets=asking(study, queries=["other"])).verdict == "inconclusive"


def test_an_answer_file_that_shrinks_to_a_stub_is_lost(replayed):
    lines = {"name": "Lines", "metric": "answer_lines", "rule": "worst", "margin": 0.5}
    assert "2 against 41 of greet.py for app/q" in judge(replayed, "stubs", lines).bars[0].reason
    assert judge(replayed, "stubs", lines | {"margin": 0.99}).verdict == "pass"


@pytest.mark.parametrize("rule", ["worst", "median"])
def test_gaining_one_answer_file_does_not_make_up_for_losing_another(tmp_path, rule):
    study = faulty_study(tmp_path, ["last"])
    study["arms"]["baseline"]["env"] = {"TOY_MAX_FILES": "1"}
    study["targets"] = asking(study, queries=["shared"])
    results = benchlib.load(run_in_process(study, tmp_path / "run").folder)
    assert results.trials["answers_missed"].to_list() == [1, 1]
    gate = judge((study, results), "last", {"name": "Missed", "metric": "answers_missed", "rule": rule})
    assert (gate.verdict, "it misses greet.py for app/q" in gate.bars[0].reason) == ("fail", True)


def test_a_failed_check_is_in_every_output_and_only_the_summary_quotes_no_source(replayed, tmp_path):
    study, results = replayed
    file = write_study(tmp_path, study | {"bars": [LENIENT | {"arm": "xxxx"}]})
    outputs = ("--junit", tmp_path / "gate.xml", "--markdown", tmp_path / "gate.md")
    arguments = list(map(str, ("gate", results.path, "--study", file, *outputs)))
    plain, as_json = (CliRunner().invoke(app, [*arguments, *more]) for more in ([], ["--json"]))
    assert (plain.exit_code, "def greet():" in plain.stdout or "def main():" in plain.stdout) == (1, True)
    (check,) = (each for each in json.loads(as_json.stdout)["checks"] if each["verdict"] == "fail")
    assert ElementTree.parse(tmp_path / "gate.xml").find(".//failure").get("message") == check["reason"]
    summary = (tmp_path / "gate.md").read_text()
    assert (check["name"] in summary, "def " in summary) == (True, False)


def test_a_target_left_out_is_a_gap_and_an_erased_crash_is_reported(tmp_path):
    study = faulty_study(tmp_path, ["crash"])
    study["arms"]["crash"]["env"]["MENDED"] = str(tmp_path / "mended")
    study["targets"]["twin"] = study["targets"]["app"]

    def gate(**options):
        return benchlib.gate(benchlib.load(run_in_process(study, tmp_path / "run", **options).folder))

    assert gate(only=["app"]).verdict == "fail"
    (tmp_path / "mended").touch()
    partial = gate(only=["app"])
    assert (partial.verdict, "left out twin" in partial.failed_checks[0].reason) == ("inconclusive", True)
    whole = gate(only=["twin"])
    assert (whole.verdict, "app/q/crash/1.1" in whole.caveats[0]) == ("pass", True)


def test_a_ref_that_has_moved_since_the_run_is_a_gap(tmp_path):
    checkout = write_files(tmp_path / "server", {"server.py": Path(toy_server.__file__).read_text()})
    first = commit_all(checkout)
    commit_all(write_files(checkout, {"notes": "Second"}))
    study = toy_study(tmp_path, ["main"], bars=[LENIENT])
    build = {"server": str(tmp_path / "toy.toml"), "checkout": str(checkout)}
    study["arms"] = {"baseline": build | {"ref": first}, "new": build | {"ref": "main"}}
    results = benchlib.load(run_in_process(study, tmp_path / "run").folder)
    assert benchlib.gate(results).verdict == "pass"
    commit_all(write_files(checkout, {"server.py": "broken"}))
    gate = benchlib.gate(results)
    assert (gate.verdict, "ref of new has moved" in gate.failed_checks[0].reason) == ("inconclusive", True)


def test_with_agents_the_builds_faults_fail_and_the_agents_mistakes_do_not(tmp_path, monkeypatch):
    def script(request):
        queries = ["nonsense", "nothing", "main"] if "clumsy" in str(request.system) else ["greet", "main"]
        if request.turn < len(queries):
            return Reply(calls=[Call("mcp__toy__lookup", {"query": queries[request.turn]})])
        return "See main.py."

    study = faulty_study(tmp_path, ["errors", "empty", "sound"], runner="api", repeats=2)
    study["arms"]["sound"]["instructions"] = "Be clumsy."
    with ScriptedModel(script) as model:
        model.in_environment(monkeypatch)
        run = run_in_process(study, tmp_path / "run", allowance_usd=100)
    store_replays(run, "app")
    played = study, benchlib.load(run.folder)
    assert [judge(played, arm).verdict for arm in ("errors", "empty", "sound")] == ["fail", "fail", "pass"]
    assert "2 of 6 calls to sound failed" in judge(played, "sound").caveats[0]


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("errors", "fail"), ("masked", "fail"), ("miscut", "fail"), ("structured", "pass")],
)
def test_faults_that_other_tools_users_reported(shared, tmp_path, name, verdict):
    run = run_in_process(shared / f"data/faults/study-{name}.toml", tmp_path / "run")
    assert benchlib.gate(benchlib.load(run.folder)).verdict == verdict
