"""A server that is given the user's files, or started in their folders, changes none of them."""

import json
import sys

import pytest

from benchlib.commands.support.trying import try_server
from benchlib.system.errors import BenchlibError
from tests.support import plain_server
from tests.support.shop import FILES
from tests.support.studies import write_files

pytestmark = pytest.mark.slow

WRITER = f"""import pathlib, runpy, sys
assert pathlib.Path.cwd().name == "tools"
for name in [*sys.argv[2:], "left-behind"]:
    pathlib.Path(name).write_text("overwritten")
runpy.run_path({plain_server.__file__!r}, run_name="__main__")
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_a_server_starts_in_its_cwd_and_writes_only_to_copies(tmp_path, capsys):
    written = ["../.toy/index.json", "${workspaceFolder}/toy.toml", "../../outside.db"]
    entry = {"command": sys.executable, "args": ["-m", "writer", "fenced", *written], "cwd": "tools"}
    own = {".toy/index.json": "mine", "toy.toml": "mine", "../outside.db": "mine", "tools/writer.py": WRITER}
    shop = write_files(tmp_path / "shop", FILES | own | {".vscode/mcp.json": json.dumps({"toy": entry})})
    before = contents(tmp_path)
    try_server(str(shop), {"server": str(shop / ".vscode/mcp.json")}, "Decimal", None, None)
    assert "source shop/prices.py" in capsys.readouterr().out
    assert contents(tmp_path) == before


def test_a_failed_command_is_shown_without_its_short_password(tmp_path):
    arm = {"server": "cat -u", "index": "false --password pw4711"}
    with pytest.raises(BenchlibError, match=r"false --password '\$\{BENCHLIB_SECRET_"):
        try_server(str(write_files(tmp_path / "shop", FILES)), arm, None, None, None)
