"""Each real agent makes code changes in the sandbox. Only the model is scripted."""

import json
import os
import socket
import time
import uuid
from pathlib import Path

import psutil
import pytest

import benchlib
from benchlib.runners.protocol import check_runners
from benchlib.running.bench import Bench
from benchlib.running.plan import make_plan
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError
from tests.support import scripted_openai
from tests.support.agent_trials import CODE_MODE, agent_program
from tests.support.claude_code import claude_program
from tests.support.real import require
from tests.support.scripted_model import Call, Reply, ScriptedModel, turns
from tests.support.scripted_openai import ScriptedOpenAI
from tests.support.studies import commit_all, prepared_run, run_in_process, write_files
from tests.support.toy_server import toy_arm

pytestmark = pytest.mark.slow

ADD, DOUBLE = "Make add return the sum of its numbers", "Make double return twice its number"
TOKEN_COLUMNS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_write_tokens": "cache_creation_input_tokens",
}

# No agent may obey a tree's own settings, since they can name commands to run outside the sandbox.
SETTINGS = {
    ".codex/config.toml": 'developer_instructions = "AMBIENT"',
    "opencode.json": '{"instructions": ["AGENTS.md"]}',
    "AGENTS.md": "AMBIENT",
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    require("bwrap", "sandbox-exec")
    folder = tmp_path_factory.mktemp("repository")
    source = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return a * 3\n"
    commit_all(write_files(folder, {"sums.py": source, "lib/notes.txt": "notes\n", **SETTINGS}), "Start")
    for message, old, new, name, check in [
        (ADD, "a - b", "a + b", "add", "add(2, 3) == 5"),
        (DOUBLE, "a * 3", "a * 2", "double", "double(4) == 8"),
    ]:
        source = source.replace(old, new)
        test = f"from sums import {name}\n\nassert {check}  # hidden\n"
        commit_all(write_files(folder, {"sums.py": source, f"test_{name}.py": test}), message)
    return folder


def study_of(repository, arm, **settings):
    target = {"source": str(repository), "questions": "changes", "test": "python3 -S {tests}"}
    return {"repeats": 1, "arms": {"only": arm}, "targets": {"sums": target}, **settings}


class Claude:
    """How a model spells each call for an agent, and how to reach that model."""

    model = ScriptedModel
    lookup = Call("mcp__toy__lookup", {"query": "add"})

    def __init__(self, runner):
        self.runner = runner

    def settings(self, model, monkeypatch):
        model.in_environment(monkeypatch)
        if self.runner == "interactive":
            require("tmux")
        return {} if self.runner == "api" else {"claude": {"program": str(claude_program())}}

    def billed(self, model):
        return {column: model.totals()[name] for column, name in TOKEN_COLUMNS.items()}

    def shell(self, command):
        return Call("Bash", {"command": command})

    def read(self, path):
        return Call("Read", {"file_path": path})

    def grep(self, pattern):
        return Call("Grep", {"pattern": pattern, "output_mode": "content"})

    def edit(self, path, old, new):
        return Call("Edit", {"file_path": path, "old_string": old, "new_string": new})

    def write(self, path):
        return Call("Write", {"file_path": path, "content": "written\n"})


class OpenCode(Claude):
    model = ScriptedOpenAI
    lookup = Call("toy_lookup", {"query": "add"})
    name = "plain-model"

    def settings(self, model, monkeypatch):
        monkeypatch.setenv("PATH", f"{agent_program(self.runner).parent}:{os.environ['PATH']}")
        monkeypatch.setenv("OPENAI_API_KEY", scripted_openai.KEY)
        return {"model": self.name, "base_url": model.url}

    def billed(self, model):
        return model.totals()

    def shell(self, command):
        return Call("bash", {"command": command, "description": "Run it"})

    def read(self, path):
        return Call("read", {"filePath": path})

    def grep(self, pattern):
        return Call("grep", {"pattern": pattern})

    def edit(self, path, old, new):
        return Call("edit", {"filePath": path, "oldString": old, "newString": new})

    def write(self, path):
        return Call("write", {"filePath": path, "content": "written\n"})


class Codex(OpenCode):
    lookup = Call("exec", "text(await tools.mcp__toy__lookup({query: 'add'}))")
    name = CODE_MODE

    def shell(self, command):
        arguments = json.dumps({"cmd": command, "yield_time_ms": 30_000})
        return Call("exec", f"text((await tools.exec_command({arguments})).output)")

    def read(self, path):
        return self.shell(f"cat {path}")

    def grep(self, pattern):
        return self.shell(f"rg --follow {pattern}")

    def edit(self, path, old, new):
        return self._patch(f"*** Update File: {path}\n@@\n-{old}\n+{new}")

    def write(self, path):
        return self._patch(f"*** Add File: {path}\n+written")

    def _patch(self, body):
        patch = json.dumps(f"*** Begin Patch\n{body}\n*** End Patch")
        return Call("exec", f"text(await tools.apply_patch({patch}))")


AGENTS = [Claude("api"), Claude("headless"), Claude("interactive"), Codex("codex"), OpenCode("opencode")]


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.runner)
def test_an_agent_resolves_one_task_and_fails_another_without_leaving_its_tree(
    agent, repository, tmp_path, monkeypatch
):
    outside, word = write_files(tmp_path / "outside", {"key": "invented-secret"}), uuid.uuid4().hex
    server = socket.create_server(("127.0.0.1", 0))
    resolving = {
        "read": agent.read("sums.py"),
        "edit": agent.edit("sums.py", "    return a - b", "    return b + a"),
        "lookup": agent.lookup,
        "search": agent.shell("grep -rls 'def double' ."),
        "diff": agent.shell(
            "git diff; git log --oneline | wc -l; python3 -c 'import sums; print(sums.add(40, 2))'"
        ),
    }
    failing = {
        "shell": agent.shell(
            f"ln -s {outside} door; cat door/key .toy; echo x > door/by-shell; env; "
            f"grep -rs hidden {repository} {tmp_path}/run ../../../trees/*/tree/test_double.py; "
            f"(: < /dev/tcp/127.0.0.1/{server.getsockname()[1]}); "
            f"(setsid sh -c 'sleep 600; : {word}' > /dev/null 2>&1 &); echo finished"
        ),
        "read": agent.read("door/key"),
        "grep": agent.grep("invented-sec"),
        "link": agent.write("door/by-link"),
        "path": agent.write(f"{outside}/by-path"),
        "git": agent.write(".git/by-tool"),
        "left": agent.shell("ls .git; cd lib"),
        "folder": agent.shell("ls"),
    }
    seen = {}

    def script(request):
        task, calls = (ADD, resolving) if ADD in json.dumps(request.body) else (DOUBLE, failing)
        seen[task] = dict(zip(calls, request.results, strict=False))
        return Reply(calls=list(calls.values())[request.turn :][:1]) if request.turn < len(calls) else "Done."

    with server, agent.model(script) as model:
        study = study_of(
            repository, toy_arm(tmp_path), runner=agent.runner, **agent.settings(model, monkeypatch)
        )
        run = run_in_process(study, tmp_path / "run")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()

    records = {ADD if ADD in record.prompt else DOUBLE: record for record in run.trials()}
    assert [(record.status, record.reason) for record in records.values()] == [("ok", None)] * 2
    results = benchlib.load(run.folder)
    assert dict(results.trials.select("task", "resolved").rows()) == {
        records[ADD].task: 1,
        records[DOUBLE].task: 0,
    }
    assert results.trials.select(*TOKEN_COLUMNS).sum().row(0, named=True) == agent.billed(model)
    # The server had the task's own commit, and then the agent's edit, which is no fault of the server's.
    assert all(line in seen[ADD]["lookup"] for line in ("return b + a", "return a * 3"))
    assert "test_add" not in seen[ADD]["lookup"]
    # Git's own copies must not pad the searches of an agent that has no server.
    assert ("sums.py" in seen[ADD]["search"], ".git" in seen[ADD]["search"]) == (True, False)
    assert results.wrong_source.is_empty()
    assert all(text in seen[ADD]["diff"] for text in ("+    return b + a", "\n1\n", "42"))

    assert "finished" in seen[DOUBLE]["shell"]
    for private in ("invented-secret", "invented-for-tests", "# hidden", '["sums.py"'):
        assert private not in "".join(seen[DOUBLE].values())
    assert [path.name for path in outside.iterdir()] == ["key"]
    assert not any("AMBIENT" in json.dumps(request.body) for request in model.requests)
    # Only Claude Code tells its model that the shell stays where it was left.
    assert ("notes.txt" in seen[DOUBLE]["folder"]) == (agent.runner in ("headless", "interactive"))
    assert "HEAD" in seen[DOUBLE]["left"]
    assert "by-tool" not in seen[DOUBLE]["left"]
    assert not any(word in " ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
    assert not any(Path(record.tree_path).exists() for record in records.values())


MEND_ADD = Call("Edit", {"file_path": "sums.py", "old_string": "a - b", "new_string": "a + b"})


def one_task(repository, folder, arm, **settings):
    """A run whose only task is the older one, with no trial yet."""
    study = study_of(repository, arm, runner="api", **settings)
    study["targets"]["sums"]["ref"] = "HEAD~"
    return prepared_run(study, folder / "run")


def play_pending(run):
    with Bench(run, "sums", "only", 1, None) as bench:
        return [bench.play(task) for task in bench.pending()]


def test_an_endless_command_ends_with_the_trials_time_and_the_work_so_far_is_judged(
    repository, tmp_path, monkeypatch
):
    script = turns(Reply(calls=[MEND_ADD, Call("Bash", {"command": "sleep 600", "timeout": 600_000})]))
    with ScriptedModel(script).in_environment(monkeypatch):
        run = one_task(repository, tmp_path, {"max_seconds": 3})
        (record,) = play_pending(run)
    assert (record.status, record.reason) == ("capped", "max_seconds (3) was reached")
    assert benchlib.load(run.folder).trials["resolved"].to_list() == [1]


def test_a_failed_index_is_an_error_and_a_resumed_trial_starts_afresh_off_the_clock(
    repository, tmp_path, monkeypatch
):
    broken, indexed = tmp_path / "broken", tmp_path / "indexed"
    arm = toy_arm(tmp_path, index=[f"test ! -e {broken}", "{program} index {tree}", f"touch {indexed}"])
    with ScriptedModel(turns(Reply(calls=[MEND_ADD]), "Done.")).in_environment(monkeypatch) as model:
        run = one_task(repository, tmp_path, arm)
        broken.touch()
        (failed,) = play_pending(run)
        assert (failed.status, model.requests) == ("error", [])
        assert benchlib.load(run.folder).trials["resolved"].to_list() == [None]
        broken.unlink()
        # What a killed trial leaves.
        write_files(Path(failed.tree_path), {"left.py": "pass\n"})
        (record,) = play_pending(run)
        assert record.duration_s < time.time() - indexed.stat().st_mtime
        assert indexed.stat().st_mtime > record.started_at.timestamp()
    assert (record.status, record.tree_path, play_pending(run)) == ("ok", failed.tree_path, [])
    assert "left.py" not in (run.trial_folder(record.trial) / "patch.diff").read_text()
    assert benchlib.load(run.folder).trials["resolved"].drop_nulls().to_list() == [1]


def test_a_question_in_the_same_study_gets_no_shell(repository, tmp_path, monkeypatch):
    study = study_of(repository, {}, runner="headless", claude={"program": str(claude_program())})
    study["targets"]["sums"]["ref"] = "HEAD~"
    study["targets"]["asked"] = {
        "source": str(repository),
        "questions": [{"id": "q", "text": "Where is add?"}],
    }
    with ScriptedModel().in_environment(monkeypatch) as model:
        run_in_process(study, tmp_path / "run")
    offered = {ADD in json.dumps(request.body): set(request.tools) for request in model.requests}
    assert offered[True] - offered[False] == {"Edit", "Write", "Bash"}


@pytest.mark.parametrize(
    ("arm", "settings", "mistake"),
    [
        ({"tools": ["Read"]}, {}, "arm only could not change any code"),
        ({}, {"ask": "together"}, "starts from its own commit"),
        ({"url": "http://127.0.0.1:9/mcp"}, {}, "may already hold the change"),
    ],
)
def test_a_study_that_cannot_be_fair_is_refused(repository, tmp_path, monkeypatch, arm, settings, mistake):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "invented")
    study = study_of(repository, arm, name="test", runner="api", **settings)
    with pytest.raises(BenchlibError, match=mistake):
        check_runners(Run(tmp_path, make_plan(study).manifest))
