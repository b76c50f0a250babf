from pathlib import Path

import benchlib
from benchlib.cli import ab_command, running
from benchlib.study.records import BuildRecord
from tests.support import toy_server
from tests.support.gate_tables import arms, results_of
from tests.support.studies import benchlib_command, commit_all, git, toy_study, write_files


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
    monkeypatch.setattr(running, "run_plan", lambda plan, *_, **__: plans.append(plan))
    ab_command.command(
        str(tmp_path / "app"), "greet", str(tmp_path / "toy.toml"), tmp_path, "main", ["x"], runner="api"
    )
    results = results_of("answers_missed", {"app": arms([0] * 10, [0] * 10)})
    assert benchlib.gate(results, plans[0].study).verdict == "pass"
