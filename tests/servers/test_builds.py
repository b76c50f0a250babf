import sys
from pathlib import Path

import pytest

from benchlib import BenchlibError
from benchlib.servers.builds import build_for
from benchlib.study.records import BuildRecord
from benchlib.study.schema import Target
from benchlib.trees.pinned import fetch_checkout
from tests.support import toy_server
from tests.support.studies import commit_all, git, prepared_run, run_in_process, toy_study, write_files

pytestmark = pytest.mark.slow

PRESET = """
query = { tool = "lookup" }

[build]
commands = ["sh -c 'echo $FLAVOUR > flavour'"]
program = "{python} {build}/server.py serve {tree}"
"""


def test_arms_that_build_one_checkout_with_other_variables_get_their_own_builds(tmp_path):
    write_files(
        tmp_path, {"flavoured.toml": PRESET, "server/server.py": Path(toy_server.__file__).read_text()}
    )
    arm = {"server": str(tmp_path / "flavoured.toml"), "checkout": str(tmp_path / "server")}
    arms = {name: arm | {"env": {"FLAVOUR": name}} for name in ("debug", "release")}
    run = prepared_run(toy_study(tmp_path) | {"arms": arms}, tmp_path / "run")
    assert [(build_for(run, name).folder / "flavour").read_text() for name in arms] == [
        "debug\n",
        "release\n",
    ]


def test_editing_a_script_beside_the_preset_makes_another_build(tmp_path):
    preset = PRESET.replace("sh -c 'echo $FLAVOUR > flavour'", "sh {preset_dir}/build.sh")
    write_files(
        tmp_path, {"scripted.toml": preset, "server/server.py": Path(toy_server.__file__).read_text()}
    )
    arms = {"new": {"server": str(tmp_path / "scripted.toml"), "checkout": str(tmp_path / "server")}}
    for word in ("first", "second"):
        (tmp_path / "build.sh").write_text(f"echo {word} > made")
        run = prepared_run(toy_study(tmp_path) | {"arms": arms, "bars": []}, tmp_path / word)
        assert (build_for(run, "new").folder / "made").read_text() == f"{word}\n"


def test_a_ref_has_the_submodules_that_its_working_tree_has(tmp_path):
    commit_all(write_files(tmp_path / "parser", {"parse.py": "old\n"}))
    server = write_files(tmp_path / "server", {"server.py": "serve\n"})
    commit_all(server)
    git(server, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", "../parser", "lib/parser")
    commit_all(server)
    working, ref = Target(source=str(server)), Target(source=str(server), ref="main")
    whole = fetch_checkout(working).digest
    assert fetch_checkout(ref).digest == fetch_checkout(Target(source=server.as_uri())).digest == whole

    commit_all(write_files(server / "lib/parser", {"parse.py": "new\n"}))
    assert (fetch_checkout(ref).path / "lib/parser/parse.py").read_text() == "old\n"
    git(server, "submodule", "--quiet", "deinit", "--force", "lib/parser")
    assert fetch_checkout(ref).digest == fetch_checkout(working).digest != whole


def test_a_command_is_not_known_by_its_launcher_alone(tmp_path):
    study = toy_study(tmp_path, ["greet"])
    launcher = "import pathlib, sys, engine\nengine.main(sys.argv[1], pathlib.Path(sys.argv[2]))\n"
    for name in study["arms"]:
        write_files(
            tmp_path / name, {"start.py": launcher, "engine.py": Path(toy_server.__file__).read_text()}
        )
        command = [sys.executable, str(tmp_path / name / "start.py")]
        study["arms"][name] = {"server": str(tmp_path / "toy.toml"), "command": command}
    run = run_in_process(study, tmp_path / "run")
    assert not run.find(BuildRecord, "new").resumed_unverified
    assert prepared_run(study, tmp_path / "run").find(BuildRecord, "new").resumed_unverified

    write_files(tmp_path / "new", {"engine.py": "edited\n"})
    with pytest.raises(BenchlibError, match="the code beside the command of arm new has changed"):
        prepared_run(study, tmp_path / "run")
    study["arms"]["new"] = study["arms"]["baseline"]
    with pytest.raises(BenchlibError, match="same build"):
        prepared_run(study, tmp_path / "twice")
