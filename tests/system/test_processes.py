import os
import subprocess
import sys

import pytest

from benchlib.system.errors import BenchlibError
from benchlib.system.execute import run_command
from benchlib.system.processes import Children, end_orphans
from tests.support.processes import is_alive, wait_for

OWNER = """
import time
from benchlib.system.processes import Children
print(Children().spawn(["sleep", "600"]).pid, flush=True)
time.sleep(600)
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHLIB_CACHE", str(tmp_path))


def shell(script, **options):
    return run_command(["sh", "-c", script], what="the step", env=os.environ, **options)


def test_a_failure_gives_its_code_and_last_words():
    with pytest.raises(BenchlibError, match=r"(?s)the step failed: .* exited with 3\n  \| no compiler"):
        shell("echo no compiler >&2; exit 3")
    with pytest.raises(BenchlibError, match="the program no-such-program is not on PATH"):
        run_command(["no-such-program"], what="the step", env=os.environ)
    with pytest.raises(BenchlibError, match=r"did not end in 0\.2 s"):
        shell("sleep 600", timeout_s=0.2)


def test_what_a_command_leaves_in_the_background_is_ended():
    assert not is_alive(int(shell("sleep 600 & echo $!").stdout))


def test_orphans_are_ended_once_their_owner_is_dead():
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE) as owner:
        child = int(owner.stdout.readline())
        wait_for(lambda: list(Children().folder.parent.glob(f"*/{child}")))
        end_orphans()
        assert is_alive(child)
        owner.kill()
    assert is_alive(child)
    end_orphans()
    assert not is_alive(child)


def test_a_stranger_that_has_a_recorded_id_is_spared():
    with subprocess.Popen(["sleep", "600"]) as stranger:
        with Children() as children:
            children.adopt(stranger.pid)
            os.utime(children.folder / str(stranger.pid), (0, 0))
        assert is_alive(stranger.pid)
        stranger.kill()
