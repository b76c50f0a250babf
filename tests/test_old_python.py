"""benchlib sets up and reads alike on every Python 3.11, Debian 12's 3.11.2 among them."""

import re
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.conftest import ROOT
from tests.support.real import require


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, `re` gives wrong matches for those. An atomic group means the same, and is right."""
    possessive = re.compile(r"(?<!\\)\)([*+?]|\{+[\d,]+\}+)\+")
    assert [path for path in ROOT.glob("benchlib/**/*.py") if possessive.search(path.read_text())] == []


@pytest.mark.slow
def test_make_replaces_an_environment_whose_set_up_failed(tmp_path):
    require("make")
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / "pyproject.toml").write_text("no TOML")
    (tmp_path / "constraints.txt").touch()
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/pyvenv.cfg").touch()
    (tmp_path / ".venv/bin/python").symlink_to(shutil.which("false"))
    command = ["make", "setup", f"PYTHON={sys.executable}", f"UV={find_uv_bin()}"]
    # The installation fails at once, for want of a project, but in a new environment.
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    subprocess.run([tmp_path / ".venv/bin/python", "-c", ""], check=True)
