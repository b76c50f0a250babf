import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

import benchlib
from benchlib.commands import ab, consent
from benchlib.commands.app import app
from benchlib.commands.support.bisecting import bisect
from benchlib.study.records import BuildRecord
from benchlib.tasks.history import mine_history
from benchlib.trees.pinned import fetch_tree
from tests.support import toy_server
from tests.support.gate_tables import arms, results_of
from tests.support.history import shop_history
from tests.support.studies import benchlib_command, commit_all, git, toy_study, write_files


@pytest.mark.slow
def test_a_working_tree_is_compared_with_a_ref_given_only_a_preset(tmp_path):
    toy_study(tmp_path)
    source = Path(toy_server.__file__).read_text()
    checkout = write_files(tmp_path / "server", {"server.py": source})
    base = commit_all(checkout)

    def ab():
        options = ("--server", "toy.toml", "--checkout", "server", "--base", "main", "--answer", "main.py")
        return benchlib_command("ab", "app", "greet", *options, "--out", "run", cwd=tmp_path)

    unchanged = ab()
    assert (unchanged.returncode, "resolve to the same build" in unchanged.stderr) == (2, True)

    (checkout / "server.py").rename(checkout / "renamed.py")
    broken = ab()
    assert broken.returncode == 2
    assert "building arm new failed: `cp server.py built.py`" in broken.stderr
    assert "Traceback" not in broken.stderr

    (checkout / "renamed.py").unlink()
    write_files(checkout, {"server.py": source.replace("MAX_FILES = 10", "MAX_FILES = 1")})
    done = ab()
    assert done.returncode == 0, done.stderr
    results = benchlib.load(tmp_path / "run")
    assert dict(results.trials.select("arm", "answers_missed").rows()) == {"baseline": 0, "new": 1}
    builds = [(build.origin, build.commit) for build in results.run.all(BuildRecord)]
    assert builds == [("ref", base), ("working tree", base)]
    assert benchlib.gate(results).verdict == "fail"
    assert git(checkout, "status", "--porcelain", "--ignored") == "M server.py"


def test_with_agents_builds_that_never_miss_a_file_can_pass(tmp_path, monkeypatch):
    toy_study(tmp_path)
    plans = []
    monkeypatch.setattr(consent, "run_plan", lambda plan, *_, **__: plans.append(plan))
    ab.ab_command(
        str(tmp_path / "app"), str(tmp_path / "toy.toml"), ["greet"], tmp_path, "main", ["x"], runner="api"
    )
    results = results_of("answers_missed", {"app": arms([0] * 10, [0] * 10)})
    assert benchlib.gate(results, plans[0].study).verdict == "pass"


def planned(monkeypatch, *arguments):
    plans = []
    monkeypatch.setattr(consent, "run_plan", lambda plan, *_, **__: plans.append(plan))
    CliRunner().invoke(app, ["ab", *map(str, arguments)], catch_exceptions=False)
    return plans[0].study


def test_it_takes_several_repositories_and_published_versions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commit_all(write_files(tmp_path / "b/app", {"a.py": "1\n"}))
    write_files(tmp_path, {"a/app/a.py": "1\n", "src/a.py": "1\n"})
    versions = ("--server", "codegraph@1.6.1", "--base", "1.4.1")
    study = planned(monkeypatch, "a/app", "b/app", "https://example.invalid/lib.git", *versions, "--count", 7)
    assert [(name, target.questions, target.mining.count) for name, target in study.targets.items()] == [
        (name, "history", 7) for name in ("app", "app-2", "lib")
    ]
    assert [arm.version for arm in study.arms.values()] == ["1.4.1", "1.6.1"]
    assert planned(monkeypatch, "a/app", "src", *versions).targets["app"].questions[0].text == "src"
    against_release = planned(monkeypatch, "a/app", "--server", "codegraph@1.4.1", "--checkout", ".").arms
    assert (against_release["baseline"].version, against_release["new"].checkout) == ("1.4.1", str(tmp_path))
    for arguments, message in (
        (("how", "so", *versions), "only one question"),
        (("--answer", "a.py", *versions), "needs a question"),
        (("--server", "codegraph"), "--base"),
    ):
        with pytest.raises(benchlib.BenchlibError, match=message):
            planned(monkeypatch, "a/app", *arguments)


@pytest.mark.slow
def test_with_no_question_it_gates_on_history_and_bisect_finds_the_commit(tmp_path):
    names = [f"handler_{letter}" for letter in "abcdefghijkl"]

    def handlers(changed):
        body = "def {0}(request):\n    {0}_limit = {1}\n    return request.take({0}_limit)\n"
        return {f"{name}.py": body.format(name, 2 if name in changed else 1) for name in names}

    commit_all(write_files(tmp_path / "app", handlers([])), "Start")
    for count, name in enumerate(names, 1):
        commit_all(write_files(tmp_path / "app", handlers(names[:count])), f"Raise the limit of {name}")
    toy_server.toy_arm(tmp_path)
    source = Path(toy_server.__file__).read_text()
    checkout = write_files(tmp_path / "server", {"server.py": source})
    commit_all(checkout)
    git(checkout, "switch", "--quiet", "--create", "topic")

    def ab(out):
        options = ("--server", "toy.toml", "--checkout", "server", "--base", "main", "--gate")
        return benchlib_command("ab", "app", *options, "--out", out, cwd=tmp_path)

    commit_all(write_files(checkout, {"server.py": source.replace("— matched", "(found)")}), "Reword")
    reworded = ab("reworded")
    assert (reworded.returncode, "delivers the same lines" in reworded.stdout) == (0, True), reworded.stderr

    clipped = source.replace("splitlines()", "splitlines()[: 1 if name < 'handler_d' else 9]")
    culprit = commit_all(write_files(checkout, {"server.py": clipped}), "Clip")
    failed = ab("clipped")
    assert failed.returncode == 1, failed.stdout
    assert re.search(r"handler_[abc]\.py:2", failed.stdout)
    assert re.findall(r"(\w+) loses most to (.*):", failed.stdout) == [
        ("new", "file named, other lines sent")
    ]
    replay = re.search(r"benchlib (replay [^\s`]+ [^\s`]+)", failed.stdout)[1]
    assert "def handler_" in benchlib_command(*replay.split(), cwd=tmp_path).stdout

    found = bisect(tmp_path / "clipped", out=tmp_path / "steps", say=lambda _: None)
    assert (found.first_bad.revision, found.skipped) == (culprit, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--server", "python server/s.py", "--checkout", "server", "--base", "mian"), 'or commit "mian"'),
        (("--server", "python server/s.py", "--base", "no-such-program serve"), "no-such-program"),
    ],
)
def test_a_dry_run_refuses_a_base_that_does_not_exist(tmp_path, monkeypatch, options, message):
    commit_all(write_files(tmp_path / "server", {"s.py": ""}))
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(app, ["ab", "server", "greet", "--answer", "s.py", *options, "--dry-run"])
    assert done.exit_code and message in f"{done.exception}{done.output}"


@pytest.mark.parametrize(
    ("options", "runner", "baseline", "is_named"),
    [
        (("--base", "none"), "headless", None, False),
        (("--base", "None", "--runner", "codex", "--name-server"), "codex", None, True),
        (("--base", "bm25", "--runner", "api"), "api", "bm25", False),
        (("--base", "1.4.1", "--runner", "api"), "api", "codegraph", True),
    ],
)
def test_the_arms_of_an_agent(tmp_path, monkeypatch, options, runner, baseline, is_named):
    commit_all(write_files(tmp_path / "app", {"a.py": "1\n"}))
    study = planned(monkeypatch, tmp_path / "app", "--server", "codegraph@1.6.1", *options)
    arms = study.arms
    assert [bar.metric for bar in study.bars if bar.hard] == (["f1"] if baseline else [])
    assert {name: arm.server for name, arm in arms.items()} == {"baseline": baseline, "new": "codegraph"}
    assert {(arm.runner, arm.name_server) for arm in arms.values()} == {(runner, is_named)}
    assert arms["baseline"].tools == arms["new"].tools


def test_a_users_questions_join_those_from_history_and_stay_out_of_the_tree(tmp_path, monkeypatch):
    asked = '[[questions]]\nid = 1\ntext = "Where is the rate?"\nanswer = "refund.py:5"\n'
    shop_history(tmp_path)
    write_files(tmp_path, {"shop/mine.toml": asked})
    monkeypatch.chdir(tmp_path)
    plans = []
    monkeypatch.setattr(consent, "run_plan", lambda plan, *_, **__: plans.append(plan))
    scope = {"subfolder": "shop", "exclude": ["coupon.py"], "questions": Path("shop/mine.toml")}
    ab.ab_command(".", "bm25", base="none", **scope)
    own, drawn = plans[0].study.targets.values()
    assert [question.answer for question in own.questions] == [["refund.py:5"]]
    assert sorted(fetch_tree(own).lines()) == ["coupon.py", "invoice.py", "refund.py", "shipping.py"]
    answers = sorted(question.answer[0] for question in mine_history(drawn, 0).questions)
    assert answers == ["invoice.py:5-5", "refund.py:5-5", "shipping.py:5-5"]
