"""A broken build must not pass because both arms ran the same code, or read the same index."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import benchlib
from benchlib.commands.support.trying import try_server
from benchlib.gating.checks.arms import ArmPair
from benchlib.gating.checks.isolation import arms_are_apart
from benchlib.gating.evidence import Evidence
from benchlib.servers.process_use import Usage
from benchlib.system.execute import run_command
from benchlib.system.toolchains import toolchain_variables
from tests.support import toy_server
from tests.support.studies import commit_all, run_in_process, write_files

pytestmark = pytest.mark.slow

TOY = f"#!{sys.executable}\n{Path(toy_server.__file__).read_text()}"
# It takes the index's place after the tree.
TOY = TOY.replace('tree / ".toy"', 'Path(sys.argv[-1] if "--db" in sys.argv else ".toy")')
BROKEN = TOY.replace('"*.py"', '"*.none"')


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A server's own repository, with a working tree whose indexer is broken."""
    folder = write_files(tmp_path / "project", {"toy.py": TOY, "greet.py": "def greet():\n    return 1\n"})
    (folder / "toy.py").chmod(0o755)
    commit_all(folder)
    assert BROKEN != TOY
    (folder / "toy.py").write_text(BROKEN)
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv(
        "PATH", os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    )
    monkeypatch.chdir(folder)
    return folder


def compare(project, server, index, /, **baseline):
    """Each arm's recall, and what the gate's check says."""
    new = {"server": server, "index": index, **({} if baseline else {"checkout": str(project)})}
    question = {"id": "q", "text": "greet", "answer": ["greet.py:1-2"]}
    study = {
        "arms": {"baseline": new | (baseline or {"ref": "main"}), "new": new},
        "targets": {"app": {"source": str(project), "ref": "main", "questions": [question]}},
    }
    results = benchlib.load(run_in_process(study, project.parent / "run").folder)
    ruling = arms_are_apart(ArmPair(Evidence(results, None), results.run, "new", "baseline"))
    return dict(results.trials.select("arm", "recall").rows()), ruling


def test_a_module_comes_from_the_arms_build_and_not_from_the_tree(project):
    recalls, ruling = compare(project, "python -m toy serve .", "python -m toy index .")
    assert (recalls, ruling.verdict) == ({"baseline": 1, "new": 0}, "pass")


def test_an_absolute_index_is_each_arms_own_and_the_users_is_left(project, tmp_path):
    (db := tmp_path / "index.json").write_text("mine")
    recalls, ruling = compare(project, f"python toy.py serve . --db {db}", f"python toy.py index . --db {db}")
    assert (recalls, ruling.verdict, db.read_text()) == ({"baseline": 1, "new": 0}, "pass", "mine")


def test_an_indexer_on_path_that_links_to_the_checkout_is_the_arms_own(project, tmp_path):
    (tmp_path / "bin/toy").symlink_to(project / "toy.py")
    recalls, ruling = compare(project, "python toy.py serve .", "toy index .")
    assert (recalls, ruling.verdict) == ({"baseline": 1, "new": 0}, "pass")


@pytest.mark.parametrize(
    ("server", "index", "reason"),
    [
        ("python toy.py serve .", "toy index .", "indexed by toy, which is no part of its build"),
        ("sh -c 'python toy.py serve . # {build}'", "python toy.py index .", "ran toy.py from the tree"),
        (
            "sh -c 'python {build}/toy.py serve . --db DB'",
            "python toy.py index . --db DB",
            "both arms use shared.json",
        ),
    ],
)
def test_what_cannot_be_kept_apart_does_not_pass(project, tmp_path, server, index, reason):
    write_files(tmp_path, {"bin/toy": TOY}).joinpath("bin/toy").chmod(0o755)
    (project / "toy.py").write_text(TOY + "# changed\n")
    _, ruling = compare(
        project, *(each.replace("DB", str(tmp_path / "shared.json")) for each in (server, index))
    )
    assert ruling.verdict == "inconclusive" and reason in ruling.reason
    accepted = benchlib.gate(benchlib.load(project.parent / "run"), accept=["isolation"])
    assert (accepted.checks[0].verdict, reason in accepted.checks[0].caveats[0]) == ("pass", True)


def test_two_commands_with_one_indexer_do_not_pass(project, tmp_path):
    write_files(tmp_path, {"bin/toy": TOY, "old.py": TOY}).joinpath("bin/toy").chmod(0o755)
    _, ruling = compare(
        project, "python toy.py serve .", "toy index .", server=f"python {tmp_path}/old.py serve ."
    )
    assert ruling.verdict == "inconclusive" and "both were indexed by toy" in ruling.reason


def test_a_daemon_that_detaches_counts_in_the_peak_memory(tmp_path):
    daemon = "import time; f = open('db', 'w'); x = b'x' * 2**27; open('up', 'w').close(); time.sleep(30)"
    with subprocess.Popen([sys.executable, "-c", daemon], cwd=tmp_path) as unrelated:
        try:
            client = ["sh", "-c", "until [ -e up ]; do sleep 0.1; done; sleep 1"]
            look = Usage(tmp_path / "tree", tmp_path / "build", [tmp_path]).look
            finished = run_command(client, what="indexing", env=os.environ, cwd=tmp_path, look=look)
        finally:
            unrelated.kill()
    assert finished.peak_memory_bytes > 2**27


def test_version_managers_are_found_from_a_fresh_home(tmp_path, monkeypatch):
    files = {
        ".rustup/x": "",
        ".asdf/x": "",
        ".local/share/mise/x": "",
        ".tool-versions": "nodejs 22.1.0 # lts\n",
    }
    monkeypatch.setenv("HOME", str(write_files(tmp_path, files)))
    for name in ("RUSTUP_HOME", "ASDF_DATA_DIR", "MISE_DATA_DIR", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert toolchain_variables().items() >= {
        ("RUSTUP_HOME", f"{tmp_path}/.rustup"),
        ("ASDF_DATA_DIR", f"{tmp_path}/.asdf"),
        ("MISE_DATA_DIR", f"{tmp_path}/.local/share/mise"),
        ("ASDF_NODEJS_VERSION", "22.1.0"),
    }


def test_a_server_from_the_user_site_runs_and_nothing_of_the_users_changes(project, tmp_path, monkeypatch):
    # A virtual environment's Python has no user site.
    python, home = sys._base_executable, tmp_path / "user"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("PYTHONUSERBASE", raising=False)
    site = subprocess.check_output(
        [python, "-c", "import site; print(site.getusersitepackages())"], text=True
    )
    write_files(
        Path(site.strip()), {"acme.py": "open(__import__('os').environ['HOME'] + '/.acme', 'w')\n" + TOY}
    )
    servers = {"mcpServers": {"acme": {"command": python, "args": ["-m", "acme", "serve", "."]}}}
    (project / ".mcp.json").write_text(json.dumps(servers))

    def files():
        return {
            path: path.is_file() and path.read_bytes() for each in (project, home) for path in each.rglob("*")
        }

    before = files()
    try_server(".", {"server": ".mcp.json", "index": f"{python} -m acme index ."}, "greet", None, None)
    assert files() == before
