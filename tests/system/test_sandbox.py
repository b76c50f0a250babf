import os
import shlex
import socket
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from benchlib.system.cache import cache_root
from benchlib.system.errors import RunStopped
from benchlib.system.sandbox import Sandbox, check_sandbox
from benchlib.system.toolchains import toolchain_paths
from tests.support.real import require
from tests.support.studies import write_files

# Bubblewrap again, as a study would name a container.
WRAPPER = shlex.split(
    "bwrap --unshare-all --dev /dev --ro-bind /usr /usr --ro-bind /bin /bin --ro-bind /lib /lib "
    "--ro-bind-try /lib64 /lib64 --bind {tree} {tree} --chdir {tree}"
)


@pytest.fixture
def sandbox(tmp_path):
    require("bwrap", "sandbox-exec")
    return Sandbox(write_files(tmp_path / "tree", {"app.py": "pass\n"}), tmp_path / "scratch")


def running(word):
    return [each for each in psutil.process_iter(["cmdline"]) if word in " ".join(each.info["cmdline"] or ())]


def test_a_command_writes_in_its_tree_and_nowhere_else(sandbox, tmp_path):
    write_files(tmp_path, {"outside.txt": "private"})
    ran = sandbox.run(
        f"echo new > app.py; echo kept > $TMPDIR/note; ln -s {tmp_path}/outside.txt link; cat link; "
        f"cat {tmp_path}/outside.txt; echo x > {tmp_path}/outside.txt; echo x > {tmp_path}/made.txt; exit 3",
        60,
    )
    assert (ran.code, (sandbox.tree / "app.py").read_text()) == (3, "new\n")
    assert "private" not in ran.output
    assert (tmp_path / "outside.txt").read_text() == "private"
    assert not (tmp_path / "made.txt").exists()
    assert sandbox.run("cat $TMPDIR/note", 60) == (0, "kept\n")


def test_the_innermost_rule_decides(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHLIB_CACHE", str(tmp_path / "lent/cache"))
    names = ("lent/shown", "lent/cache/later", "lent/cache/deps/library", "tree/.index", "tree/.graph/db")
    write_files(tmp_path, {name: f"<{name}>" for name in (*names, "tree/.git/config")})
    readable = [tmp_path / "lent", cache_root() / "deps", sandbox.tree / ".git"]
    hidden = [sandbox.tree / ".index", sandbox.tree / ".graph"]
    ran = Sandbox(sandbox.tree, sandbox.scratch, readable, hidden).run(
        f"mv .git moved; cd {tmp_path}; cat {' '.join(names)}; tee lent/shown tree/.git/config < /dev/null",
        60,
    )
    assert [name for name in names if f"<{name}>" in ran.output] == ["lent/shown", "lent/cache/deps/library"]
    assert (tmp_path / "lent/shown").read_text() == "<lent/shown>"
    assert (sandbox.tree / ".git/config").read_text() == "<tree/.git/config>"


def test_a_command_gets_no_key(sandbox, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "invented-secret")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:invented-secret@127.0.0.1:9")
    ran = sandbox.run("env; cat /proc/*/environ", 60)
    assert "PATH=" in ran.output
    assert "invented-secret" not in ran.output


def test_a_server_outside_cannot_be_reached_but_a_commands_own_can(sandbox, monkeypatch):
    # The sandbox lends the toolchains on PATH.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = "import socket; socket.create_connection({}); print('connected')"
        outside = sandbox.run(f'{sys.executable} -c "{connect.format(server.getsockname())}"', 60)
        assert "Error" in outside.output
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    if sys.platform == "linux":
        own = connect.format("(server := socket.create_server(('127.0.0.1', 0))).getsockname()")
        assert sandbox.run(f'{sys.executable} -c "{own}"', 60) == (0, "connected\n")


@pytest.mark.parametrize(("ending", "code"), [("exit 0", 0), ("trap '' TERM; exec yes", None)])
def test_an_endless_command_and_a_fork_that_outlives_it_are_ended(sandbox, ending, code):
    word = uuid.uuid4().hex
    fork = f"(setsid sh -c ': > forked; sleep 600; : {word}' &); until [ -e forked ]; do sleep 0.01; done"
    ran = sandbox.run(f"{fork}; {ending}", 60 if code == 0 else 1)
    assert (ran.code, running(word)) == (code, [])
    assert len(ran.output) <= 2**21


def test_toolchains_in_the_home_work_and_the_rest_of_it_is_hidden(sandbox, tmp_path, monkeypatch):
    home, node, tool = tmp_path / "home", ".nvm/versions/node/v22", ".local/share/uv/tools/lint"
    programs = {
        ".pyenv/shims/snake": "$PYENV_ROOT/versions/3/lib/library",
        ".cargo/bin/crab": "$RUSTUP_HOME/toolchains/library",
        f"{node}/bin/knot": f"{home}/{node}/lib/node_modules/library",
        "sdk/go/bin/gopher": f"{home}/sdk/go/src/library",
        f"{tool}/bin/lint": f"{home}/{tool}/lib/library",
    }
    libraries = [".pyenv/versions/3/lib", ".rustup/toolchains", f"{node}/lib/node_modules", "sdk/go/src"]
    secrets = [
        ".ssh/id",
        ".cargo/credentials.toml",
        f"{node}/etc/npmrc",
        ".local/share/keys",
        "work/lib/later",
    ]
    write_files(home, {name: f"#!/bin/sh\ncat {library}\n" for name, library in programs.items()})
    write_files(home, {f"{folder}/library": "works\n" for folder in (*libraries, f"{tool}/lib")})
    write_files(
        home, dict.fromkeys([*secrets, "sdk/go/pkg/tool/x", f"{tool}/pyvenv.cfg", "work/bin/x"], "secret")
    )
    for name in (*programs, "work/bin/x"):
        (home / name).chmod(0o755)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/lint").symlink_to(home / tool / "bin/lint")
    on_path = [".pyenv/shims", ".cargo/bin", f"{node}/bin", "sdk/go/bin", ".local/bin", "work/bin", ""]
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", ":".join([*(str(home / folder) for folder in on_path), os.defpath]))
    for name in ("PYENV_ROOT", "RUSTUP_HOME"):
        monkeypatch.delenv(name, raising=False)
    ran = sandbox.run(f"snake; crab; knot; gopher; lint; cd {home}; cat {' '.join(secrets)} 2> /dev/null", 60)
    assert ran.output == "works\n" * 5


def test_an_installation_in_dot_local_does_not_bring_the_users_data(tmp_path):
    write_files(tmp_path, {".local/bin/tool": "", ".local/lib/node_modules/a": "", ".local/share/keys": ""})
    (tmp_path / ".local/bin/tool").chmod(0o755)
    found = {path.name for path in toolchain_paths(f"{tmp_path}/.local/bin") if path.is_relative_to(tmp_path)}
    assert found == {"bin", "lib"}


def test_with_no_sandbox_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RunStopped, match="apt install bubblewrap"):
        check_sandbox()


def test_a_wrapper_is_tried_before_it_is_trusted():
    require("bwrap")
    assert (check_sandbox(), check_sandbox(WRAPPER)) == ("bubblewrap", "bwrap")
    for wrapper, mistake in [
        (["nice"], "read files outside"),
        ([word.replace("--unshare-all", "--unshare-pid") for word in WRAPPER], "reach the network"),
        (
            [word.replace("--chdir", "--dir") for word in WRAPPER] + ["--chdir", "/dev"],
            "must start a command in",
        ),
        (["no-such-wrapper"], "does not start"),
    ]:
        with pytest.raises(RunStopped, match=mistake):
            check_sandbox(wrapper)


def test_a_wrappers_words_are_repeated_for_each_folder(tmp_path):
    wrapper = ["docker", "-v{writable}:{writable}", "-v{readable}:{readable}:ro", "-w{tree}", "image"]
    tree, scratch, lent = (tmp_path / name for name in ("tree", "scratch", "lent"))
    words = Sandbox(tree, scratch, [lent], wrapper=wrapper).wrap(["make"])
    assert words[words.index("docker") + 1 :] == [
        *(f"-v{tree}:{tree}", f"-v{scratch}:{scratch}", f"-v{lent}:{lent}:ro", f"-w{tree}", "image"),
        *("env", f"HOME={scratch}/home", f"TMPDIR={scratch}/tmp", "make"),
    ]
