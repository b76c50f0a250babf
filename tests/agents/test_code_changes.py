"""Each real agent makes code changes in the sandbox. Only the model is scripted."""

import json
import os
import socket
import uuid
from pathlib import Path

import psutil
import pytest

import benchlib
from tests.support import scripted_openai
from tests.support.agent_trials import CODE_MODE, agent_program
from tests.support.claude_code import claude_program
from tests.support.real import require
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.scripted_openai import ScriptedOpenAI
from tests.support.studies import commit_all, run_in_process, write_files
from tests.support.toy_server import toy_arm

pytestmark = pytest.mark.slow

ADD, DOUBLE = "Make add return the sum of its numbers", "Make double return twice its number"
TOKEN_COLUMNS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_write_tokens": "cache_creation_input_tokens",
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    require("bwrap", "sandbox-exec")
    folder = tmp_path_factory.mktemp("repository")
    source = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return a * 3\n"
    commit_all(write_files(folder, {"sums.py": source, "lib/notes.txt": "notes\n"}), "Start")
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
        "link": agent.write("door/by-link"),
        "path": agent.write(f"{outside}/by-path"),
        "git": agent.write(".git/by-tool"),
        "left": agent.shell("ls .git; echo 'print(1)' > tried.py"),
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
    assert results.wrong_source.is_empty()
    assert all(text in seen[ADD]["diff"] for text in ("+    return b + a", "\n1\n", "42"))

    assert "finished" in seen[DOUBLE]["shell"]
    for private in ("invented-secret", "invented-for-tests", "# hidden", '["sums.py"'):
        assert private not in "".join(seen[DOUBLE].values())
    assert [path.name for path in outside.iterdir()] == ["key"]
    assert "HEAD" in seen[DOUBLE]["left"]
    assert "by-tool" not in seen[DOUBLE]["left"]
    assert not any(word in " ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
    assert not any(Path(record.tree_path).exists() for record in records.values())
