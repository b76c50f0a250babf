"""BM25 beside a gate, and a look at the questions that the gate's new build lost."""

from pathlib import Path

import pytest

import benchlib
from benchlib.commands import ab, consent
from benchlib.gating.comparison import changes
from benchlib.pages.findings import terminal_summary
from tests.support import toy_server
from tests.support.studies import benchlib_command, commit_all, run_in_process, write_files

pytestmark = pytest.mark.slow

NAMES = [f"handler_{letter}" for letter in "abcdefghijkl"]
LOST = NAMES[:8]


@pytest.fixture
def gated(tmp_path, monkeypatch):
    """A gate whose new build finds nothing for most of the handlers."""

    def handlers(changed):
        body = "def {0}(request):\n    {0}_limit = {1}\n    return request.take({0}_limit)\n"
        return {f"{name}.py": body.format(name, 2 if name in changed else 1) for name in NAMES}

    commit_all(write_files(tmp_path / "app", handlers([])), "Start")
    for count, name in enumerate(NAMES, 1):
        commit_all(write_files(tmp_path / "app", handlers(NAMES[:count])), f"Raise the limit of {name}")
    toy_server.toy_arm(tmp_path)
    source = Path(toy_server.__file__).read_text()
    commit_all(write_files(tmp_path / "server", {"server.py": source}))
    broken = source.replace("in names[:limit])", f"in names if name[:-3] not in {LOST})")
    write_files(tmp_path / "server", {"server.py": broken})
    monkeypatch.chdir(tmp_path)
    plans = []
    monkeypatch.setattr(consent, "run_plan", lambda plan, *_, **__: plans.append(plan))
    ab.ab_command("app", "toy.toml", checkout=Path("server"), base="main")
    return run_in_process(plans[0].source.table, tmp_path / "gate")


def test_bm25_is_shown_beside_a_gate_and_a_look_asks_only_what_was_lost_and_shown(gated):
    results = benchlib.load(gated.folder)
    judged = benchlib.gate(results)
    assert (judged.verdict, set(results.trials["arm"])) == ("fail", {"baseline", "new"})
    summary = " ".join(terminal_summary(results, judged).split())
    assert "BM25, a keyword search, has a recall of 100% on these questions, and new has 33" in summary

    lost = [question for question in gated.questions("app") if question.text.split()[-1] in LOST]
    shown = {question.id for question in lost if not question.is_held_back}
    assert 0 < len(shown) < len(lost) == len(LOST)

    write_files(Path("server"), {"server.py": Path(toy_server.__file__).read_text() + "# Mended.\n"})
    builds = ("--server", "toy.toml", "--checkout", "server", "--base", "main")
    done = benchlib_command("ab", "app", *builds, "--lost", "gate", "--out", "look")
    assert done.returncode == 0, done.stderr
    assert f"Of {len(shown)} questions, new still loses 0." in done.stdout
    assert "may replace" not in done.stdout + Path("look/reports/report.md").read_text()
    look = benchlib.load("look")
    assert set(look.trials["task"]) == shown
    assert benchlib.gate(look).verdict == "inconclusive"
    recall = changes(look, "recall")
    assert (set(recall["finding"]), recall["low"].count()) == ({"undecided"}, 0)
    assert {trial.arm for trial in look.run.trials() if trial.kept} == {"baseline"}

    with pytest.raises(benchlib.BenchlibError, match="lost no question"):
        ab.ab_command("app", "toy.toml", checkout=Path("server"), base="main", lost=Path("look"))
    with pytest.raises(benchlib.BenchlibError, match="no verdict"):
        ab.ab_command("app", "toy.toml", checkout=Path("server"), base="main", lost=Path("gate"), gate=True)
