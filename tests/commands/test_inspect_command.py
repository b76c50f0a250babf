import json
import os
import re

import pytest
from typer.testing import CliRunner

from benchlib.commands.app import app
from benchlib.system.errors import BenchlibError
from tests.support.logs import (
    EXPLORE,
    ask,
    ending,
    reply,
    response,
    result_of,
    session,
    streamed,
    use,
    write_log,
)
from tests.support.studies import benchlib_command


def inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False).stdout


def test_one_session_in_full(tmp_path):
    inside = {"isSidechain": True, "agentId": "a"}
    calls = use("e", EXPLORE), use("r", "Read"), use("g", "Grep"), use("b", "Bash", command="cat a.py")
    records = [
        ask(),
        reply("m1", use("start", "Agent", subagent_type="Explore\x1b[2J")),
        reply("m2", *calls, second=2, **inside),
        result_of("e", response(a=[1], b=[1]), **inside),
        result_of("start", second=4, toolUseResult={"agentId": "a"}),
        reply("m3", "Done.", second=5),
    ]
    shown = inspect(write_log(tmp_path / "s1.jsonl", records), "--answer", "a.py")
    assert "Done (4 tool uses · 60 tokens · 3" in shown
    assert "\x1b" not in shown
    assert re.search(
        r"Main thread: 1 call\n  Agent +1\n\nSubagents: 4 calls\n(.*\n){3}  Bash \(read\) +1", shown
    )
    assert "answer share 50" in shown
    assert "In order: Agent, codegraph_explore, Read, Grep, Bash\n" in shown
    assert shown.endswith(f"Led with: {EXPLORE}\nVERDICT: codegraph_explore used 1x | Read 1 | Grep/Bash 2\n")


def test_a_long_sequence_is_cut_and_a_placeholder_count_is_marked(tmp_path):
    calls = [use(f"c{number}", tool) for number, tool in enumerate(["Read", "Read", "Grep"] * 21)]
    inside = reply("m2", "long " * 500, tokens=(10, 1), isSidechain=True, agentId="a")
    shown = inspect(write_log(tmp_path / "s1.jsonl", [ask(), reply("m1", *calls), inside]))
    assert f"In order: {'Read 2x, Grep, ' * 20}and 3 more calls\n" in shown
    assert "0 tool uses · at least 11 tokens" in shown


def test_a_server_that_was_offered_and_never_used(tmp_path):
    log = write_log(tmp_path / "stream.jsonl", [*streamed(session(), {"codegraph": "connected"}), ending()])
    assert "VERDICT: codegraph_explore used 0x | Read 1" in inspect(log)


def test_a_folder_as_text_and_as_json(tmp_path):
    write_log(tmp_path / "s1.jsonl", session("s1"))
    write_log(tmp_path / "s2.jsonl", session("s2", tool=EXPLORE))
    (tmp_path / "notes.jsonl").write_text("hello\n")
    shown = inspect(tmp_path)
    assert "2 trials: 2 ok\nTokens: 300." in shown
    assert "notes.jsonl: skipped" in shown
    trials = json.loads(inspect(tmp_path, "--json"))["trials"]
    assert [trial["tools"] for trial in trials] == [{"Read": 1}, {EXPLORE: 1}]


@pytest.mark.parametrize("name", ["my repo.v2 é 🎉", "long" * 60])
def test_a_repository_stands_for_its_newest_session(tmp_path, monkeypatch, name):
    repository = tmp_path / name
    repository.mkdir()
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "config"))
    with pytest.raises(BenchlibError, match=r"nor has .* a session of it"):
        inspect(repository)
    escaped = re.sub("[^A-Za-z0-9]", "-", str(repository).replace("🎉", "--"))
    project = (
        tmp_path / "config" / "projects" / (escaped if len(escaped) <= 200 else f"{escaped[:200]}-1a2b3c")
    )
    logs = {"old": session("old"), "new": session("new"), "opened-and-closed": [ask("/exit")]}
    logs = {key: [each | {"cwd": str(repository)} for each in records] for key, records in logs.items()}
    for age, (key, records) in enumerate((logs | {"of-a-like-name": session()}).items()):
        os.utime(write_log(project / f"{key}.jsonl", records), (age, age))
    assert json.loads(inspect(repository, "--json"))["trials"][0]["trial"] == "new"


def test_a_file_that_is_no_log_exits_with_2(tmp_path):
    (tmp_path / "notes.jsonl").write_text("hello\n")
    done = benchlib_command("inspect", tmp_path / "notes.jsonl")
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(r"benchlib: .*notes\.jsonl is no Claude Code log.*\n", done.stderr)
