"""Short ways to play one trial with the real Codex or OpenCode and a scripted model."""

import os

import pytest

from benchlib.agents.codex import Codex
from benchlib.agents.opencode import OpenCode
from tests.support.claude_code import npm_program
from tests.support.claude_trials import Played
from tests.support.real import require
from tests.support.scripted_model import Call, Reply
from tests.support.scripted_openai import KEY, ScriptedOpenAI
from tests.support.studies import run_in_process, write_files

FILES = {
    "app.py": "def greet():\n    return 'needle'\n",
    "lib/util.py": "from app import greet\n\n\ndef helper():\n    return greet()\n",
}
# A real model's name puts Codex in code mode, and any other gives it plain function tools.
CODE_MODE, PLAIN = "gpt-6.1-sol", "plain-model"


def agent_program(runner):
    require("npm")
    if runner == "codex":
        return npm_program(Codex.program.npm_package, Codex.program.tested_version, ".bin/codex")
    require("rg")
    return npm_program(
        OpenCode.program.npm_package, OpenCode.program.tested_version, "opencode-*/bin/opencode"
    )


def calling(name, arguments=None, **more):
    return Reply(calls=[Call(name, more if arguments is None else arguments)])


def play(folder, runner, script, *, files=FILES, before=None, key=KEY, allowance_usd=None, **arm):
    """`before` is a line of shell that runs just before the program does, in its environment."""
    program = agent_program(runner)
    if before:
        wrapper = write_files(folder / "bin", {runner: f'#!/bin/sh\n{before}\nexec "{program}" "$@"\n'})
        program = wrapper / runner
        program.chmod(0o755)
    questions = [{"id": "q", "text": "Where is greet?", "answer": ["app.py"]}]
    with ScriptedOpenAI(script) as model, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
        patch.setenv("OPENAI_API_KEY", key)
        study = {
            "repeats": 1,
            "arms": {"only": {"runner": runner, "model": PLAIN, "base_url": model.url, **arm}},
            "targets": {
                "tree": {"source": str(write_files(folder / "source", files)), "questions": questions}
            },
        }
        return Played(run_in_process(study, folder / "run", allowance_usd), model)
