import shlex
from pathlib import Path

import pytest

import benchlib
from benchlib.pages.agent_command import agent_command
from benchlib.running.plan import make_plan
from benchlib.study.run_folder import Run

SECRET = "sk-invented-0123456789abcdefXYZ"


def command(folder, server, public, runner="replay", **target):
    target = {"source": str(folder), "questions": "history", **target}
    study = {
        "name": "s",
        "runner": runner,
        "arms": {"a": {"server": "bm25"}, "b": server},
        "targets": {"t": target},
    }
    run = Run.create(folder / "run", make_plan(study).manifest)
    lines = agent_command(benchlib.load(run.folder), public).markdown.split("\n")
    return shlex.split(lines[-2]) if lines[1:] else None


def test_it_is_filled_in_from_the_run(tmp_path):
    server, scope = (
        {"server": "codegraph", "version": "1.4.1"},
        {"subfolder": "lib", "mining": {"exclude": "old"}},
    )
    rest = [
        "--server",
        "codegraph@1.4.1",
        "--subfolder",
        "lib",
        "--exclude",
        "old",
        "--base",
        "none",
        "--max-cost",
        "50",
    ]
    assert command(tmp_path, server, False, **scope) == ["benchlib", "ab", str(tmp_path), *rest]
    assert command(tmp_path, server, True, **scope) == ["benchlib", "ab", ".", *rest]
    assert command(tmp_path, server, False, runner="api") is None


@pytest.mark.parametrize("public", [False, True])
def test_it_has_no_secret_and_in_public_no_local_path(tmp_path, public):
    Path(tmp_path, "serve.py").touch()
    server = {"server": f"python3 {tmp_path}/serve.py --token {SECRET}", "query": "search text={query}"}
    shown = " ".join(command(tmp_path, server, public, source="https://me:${TOKEN}@example.invalid/a.git"))
    assert shown.startswith("benchlib ab https://example.invalid/a.git --server ")
    assert SECRET not in shown and "BENCHLIB_" not in shown
    assert (str(tmp_path) in shown) != public
