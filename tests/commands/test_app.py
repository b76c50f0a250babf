import subprocess
import sys

import pytest

from tests.support.studies import benchlib_command

pytestmark = pytest.mark.slow

HEAVY = {
    "polars",
    "pandas",
    "pydantic",
    "scipy",
    "numpy",
    "anthropic",
    "mcp",
    "altair",
    "papermill",
    "nbconvert",
}


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "benchlib", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in shown.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & HEAVY


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "dmeo"], 'did you mean "demo"?'),
        (["run", "demo", "--only", "expres"], 'did you mean "express"?'),
        (["run", "demo", "--runner", "api"], "needs --max-cost"),
    ],
)
def test_bad_input_is_one_message_and_exit_2(arguments, message, tmp_path):
    ended = benchlib_command(*arguments, cwd=tmp_path)
    assert ended.returncode == 2
    assert message in ended.stderr
    assert "Traceback" not in ended.stderr
    assert not list(tmp_path.iterdir())


def test_a_dry_run_shows_the_most_it_can_cost_and_fetches_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHLIB_CACHE", str(tmp_path / "cache"))
    shown = benchlib_command("run", "demo", "--runner", "api", "--dry-run", cwd=tmp_path).stdout
    assert "Trials: 36" in shown
    assert "Most it can cost: $36.00" in shown
    assert not list(tmp_path.iterdir())
