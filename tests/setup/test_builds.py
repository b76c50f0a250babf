from pathlib import Path

from benchlib.setup.builds import build_for
from tests.support import toy_server
from tests.support.studies import prepared_run, toy_study, write_files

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
