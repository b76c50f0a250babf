"""From a session of the real Claude Code with the real codegraph, the model scripted, to a gate."""

import shlex
import sys
import tomllib

import pytest
import tomli_w

from benchlib.commands.suite import suite_command
from benchlib.servers.builds import build_for
from benchlib.system.errors import BenchlibError
from tests.support import plain_server
from tests.support.claude_trials import play
from tests.support.scripted_model import Call, Reply, turns
from tests.support.shop import FILES
from tests.support.studies import benchlib_command, commit_all, write_files

pytestmark = pytest.mark.slow

# Serves codegraph, and keeps only the first three lines of source of each response.
STUBS = """
import json, re, subprocess, sys
if sys.argv[2] != "serve":
    sys.exit(subprocess.call(sys.argv[1:]))
for line in subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True).stdout:
    message = json.loads(line)
    for block in message.get("result", {}).get("content", []):
        block["text"] = re.sub(r"(?m)^([4-9]|\\d\\d+)\\t.*\\n", "", block["text"])
    print(json.dumps(message), flush=True)
"""
SCRIPT = turns(
    Reply(calls=[Call("mcp__codegraph__codegraph_explore", {"query": "round_price add_tax"})]),
    Reply(calls=[Call("Read", {"file_path": "shop/basket.py", "offset": 5, "limit": 2})]),
    "Prices are rounded in shop/prices.py:5-7, and nowhere in shop/absent.py:3.",
)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    tree = write_files(folder / "shop", FILES)
    commit_all(tree)
    played = play(folder, SCRIPT, arm={"server": "codegraph"}, source=str(tree), question="A private prompt")
    return folder, tree, played


def test_the_suite_passes_its_own_build_and_fails_a_broken_one(session, capsys):
    folder, tree, played = session
    suite = folder / "suite.toml"
    suite_command([played.folder / "session"], tree, "codegraph", suite)
    assert "holds the queries that were sent in your sessions" in capsys.readouterr().out
    (question,) = tomllib.loads(suite.read_text())["targets"]["shop"]["questions"]
    assert question["calls"] == [{"tool": "codegraph_explore", "arguments": {"query": "round_price add_tax"}}]
    assert question["answer"] == ["shop/basket.py:5-6", "shop/prices.py:5-7"]
    assert "private prompt" not in suite.read_text()

    sound = benchlib_command("run", suite, "--gate", "--out", folder / "sound")
    assert sound.returncode == 0, sound.stdout + sound.stderr

    program = build_for(played.run, "only").command(["{program}"], {})
    preset = {"extend": "codegraph", "name": "codegraph", "program": [sys.executable, "stubs.py", *program]}
    write_files(folder, {"stubs.py": STUBS, "broken.toml": tomli_w.dumps(preset)})
    broken = benchlib_command(
        "run", suite, "--server", "broken.toml", "--gate", "--out", "broken", cwd=folder
    )
    assert broken.returncode == 1 and "Recall holds" in broken.stdout, broken.stdout + broken.stderr


def test_logs_of_another_server_or_another_tree_give_no_suite(session, tmp_path):
    _, tree, played = session
    logs, out = [played.folder / "session"], tmp_path / "suite.toml"
    with pytest.raises(BenchlibError, match="They call codegraph; name yours with --logged-as"):
        suite_command(logs, tree, shlex.join([sys.executable, plain_server.__file__, "grep"]), out)
    with pytest.raises(BenchlibError, match="found nothing of this tree"):
        suite_command(logs, write_files(tmp_path / "other", {"a.py": "x = 1\n"}), "codegraph", out)
    assert not out.exists()
