import json

import pytest

import benchlib
from benchlib.commands.support.importing import import_transcripts
from benchlib.system.errors import BenchlibError
from tests.support.logs import EXPLORE, ending, reply, response, session, streamed, use, write_log
from tests.support.studies import benchlib_command

LAYOUT = "{target}/{arm}-{repeat}.jsonl"


@pytest.fixture
def theirs(tmp_path):
    folder = tmp_path / "their logs"
    served = session(tool=EXPLORE, content=response(a=[1]))
    for repeat in (1, 3):
        write_log(
            folder / f"app/with-graph-{repeat}.jsonl",
            [*streamed(served, {"codegraph": "connected"}), ending()],
        )
    write_log(folder / "app/without-1.jsonl", session())
    write_log(folder / "app/without-1/subagents/agent-a.jsonl", [reply("m9", isSidechain=True, agentId="a")])
    write_log(
        folder / "app/without-2.jsonl",
        [reply("m", use("c", "Bash", command="codegraph query x")), *session()],
    )
    (folder / "app/without-3.jsonl").write_text("command not found: claude\n")
    return folder


@pytest.mark.slow
def test_an_import_is_a_run_that_stands_alone(theirs, tmp_path):
    done = benchlib_command(
        "import", theirs, "--layout", LAYOUT, "--baseline", "without", "--out", tmp_path / "run"
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "suspected breach" in done.stdout
    theirs.rename(tmp_path / "gone")
    results = benchlib.load(tmp_path / "run")
    assert results.trials.select("arm", "repeat", "status", "tokens").rows() == [
        ("without", 1, "ok", 210),
        ("without", 2, "ok", 210),
        ("without", 3, "error", None),
        ("with-graph", 1, "ok", 150),
        ("with-graph", 3, "ok", 150),
    ]
    assert [arm.server for arm in results.study.arms.values()] == [None, "codegraph"]
    assert 'suspected breach: it ran "codegraph" through Bash' in results.problems["message"]


def test_a_server_that_every_arm_had_is_not_taken_for_the_one_under_test(tmp_path):
    mail = {"claude.ai Gmail": "connected"}
    arms = {"baseline": mail, "unused": mail | {"serena": "connected"}}
    for arm, servers in arms.items():
        write_log(tmp_path / f"logs/{arm}.jsonl", [*streamed(session(), servers), ending()])
    run = import_transcripts(tmp_path / "logs", "{arm}.jsonl", tmp_path / "run")
    assert [arm.server for arm in run.study.arms.values()] == [None, "serena"]
    assert ["claude_ai_Gmail" in doubt for doubt in benchlib.load(run.folder).problems["message"]] == [
        True
    ] * 2


def test_a_study_adds_questions_sources_and_bars(theirs, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "a.py").write_text("pass\n")
    (tmp_path / "study.toml").write_text(
        '[arms.without]\n[arms.with-graph]\n[targets.app]\nsource = "app"\n'
        'questions = [{ id = "how", text = "How?", answer = "a.py" }]\n'
        '[[bars]]\nname = "Cheap"\nmetric = "cost_usd"\n'
    )
    run = import_transcripts(theirs, LAYOUT, tmp_path / "run", study=str(tmp_path / "study.toml"))
    results = benchlib.load(run.folder)
    assert results.trials.filter(arm="with-graph").select("task", "answer_share").rows() == [("how", 1)] * 2
    assert set(results.sections["render"]) == {"whole"}
    assert [bar.name for bar in run.study.bars] == ["Cheap"]


@pytest.mark.parametrize(
    ("layout", "baseline", "message"),
    [
        ("{target}/{arms}.jsonl", "without", 'did you mean "arm"'),
        ("{target}/*.jsonl", "without", "needs {arm}"),
        ("{arm}/log.json", "without", "no file matches .*such as app/"),
        (LAYOUT, "witout", 'did you mean "without"'),
        (LAYOUT, None, "--baseline, one of with-graph, without"),
        ("app/{arm}ut-3.jsonl", None, "no file that matches .* is a Claude Code log"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(theirs, tmp_path, layout, baseline, message):
    with pytest.raises(BenchlibError, match=message):
        import_transcripts(theirs, layout, tmp_path / "run", baseline)
    assert list(tmp_path.iterdir()) == [theirs]


def test_nothing_is_overwritten(theirs):
    with pytest.raises(BenchlibError, match="not empty"):
        import_transcripts(theirs, LAYOUT, theirs, "without")


def test_a_real_benchmark_keeps_its_totals(shared, tmp_path):
    public = shared / "data" / "public"
    run = import_transcripts(
        public / "sense/five-arms", "{arm}/{target}/transcript.json", tmp_path, "baseline"
    )
    expected = json.loads((public / "expected.json").read_text())
    trials = benchlib.load(run.folder).trials.to_dicts()
    assert len(trials) == 30
    for trial in trials:
        totals = expected[f"sense/five-arms/{trial['arm']}/{trial['target']}/transcript.json"]
        del totals["calls_by_tool"]
        assert {key: trial[key] for key in totals} == pytest.approx(totals, abs=1e-6)
        assert trial["counted"]
