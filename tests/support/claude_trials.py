"""Short ways to play one trial with the real Claude Code and a scripted model."""

from dataclasses import dataclass
from pathlib import Path

import pytest

import benchlib
from benchlib.study.run_folder import Run
from tests.support.claude_code import claude_program
from tests.support.real import require
from tests.support.scripted_model import KEY, Call, ScriptedModel
from tests.support.studies import run_in_process, write_files

RUNNERS = ("headless", "interactive")
FILES = {
    "app.py": "def greet():\n    return 'needle'\n",
    "lib/util.py": "def helper():\n    return greet()\n",
}
READ = Call("Read", {"file_path": "app.py"})
LOOKUP = Call("mcp__toy__lookup", {"query": "greet"})
EXPLORE = Call("Agent", {"description": "Look around", "prompt": "Find it.", "subagent_type": "Explore"})


@dataclass
class Played:
    run: Run
    model: ScriptedModel

    @property
    def record(self):
        return self.run.trials()[-1]

    @property
    def folder(self) -> Path:
        return self.run.trial_folder(self.record.trial)

    @property
    def results(self):
        return benchlib.load(self.run.folder)


def claude_study(folder, runner="headless", arm=None, question="Where is greet?", source=None, **claude):
    require("npm")
    if runner == "interactive":
        require("tmux")
    source = source or str(write_files(folder / "source", FILES))
    return {
        "runner": runner,
        "repeats": 1,
        "claude": {"program": str(claude_program()), **claude},
        "arms": {"only": arm or {}},
        "targets": {"tree": {"source": source, "questions": [{"id": "q", "text": question}]}},
    }


def play(folder, script, *, env=None, allowance_usd=None, key=KEY, **study):
    """A value of None in `env` removes the variable."""
    with ScriptedModel(script, key) as model, pytest.MonkeyPatch.context() as patch:
        for name, value in (model.environment | (env or {})).items():
            patch.delenv(name, raising=False) if value is None else patch.setenv(name, value)
        return Played(run_in_process(claude_study(folder, **study), folder / "run", allowance_usd), model)


def wrapped_client(folder, before):
    """A program that runs a line of shell and then becomes the real client."""
    program = folder / "claude"
    program.write_text(f'#!/bin/sh\n{before}\nexec "{claude_program()}" "$@"\n')
    program.chmod(0o755)
    return str(program)
