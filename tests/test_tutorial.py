"""The tutorial's commands, run as they are written. A small repository stands in for flask."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.history import commit, module
from tests.support.studies import commit_all, write_files

TUTORIAL = Path(__file__).parent.parent / "docs" / "tutorial.md"
TOPICS = [
    f"{colour}{thing}"
    for colour in ("red", "blue", "green", "grey")
    for thing in ("cup", "hat", "pen", "box")
]


@pytest.mark.slow
def test_it_leads_from_a_command_to_a_gate_that_fails_and_then_passes(tmp_path):
    repository = write_files(tmp_path / "shop", {f"shop/{topic}.py": module(topic) for topic in TOPICS})
    commit_all(repository, "Start")
    for topic in TOPICS:
        commit(repository, f"Double the {topic} rate", {f"shop/{topic}.py": module(topic, 2)})
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{repository.as_uri()}.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://github.com/pallets/flask",
    }
    script = "\n".join(re.findall(r"(?s)```sh\n(.*?)```", TUTORIAL.read_text()))
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "The gate exited with 1" in done.stdout
    assert "bm25" in (tmp_path / "probe/reports/report.md").read_text()
