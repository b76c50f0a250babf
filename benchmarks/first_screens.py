"""The first screen for a planted effect, with the real Claude Code and codegraph, and a scripted model.

    python -m benchmarks.first_screens REPOSITORY gain|loss|same|unused OUT [OPTIONS OF ab]

The reports are of a script, and say nothing about any model or server.
"""

import os
import subprocess
import sys

from tests.support.claude_code import claude_program
from tests.support.planted import planted
from tests.support.scripted_model import ScriptedModel
from tests.support.studies import command_line

if __name__ == "__main__":
    repository, effect, out, *options = sys.argv[1:]
    with ScriptedModel(planted(effect, out, "mcp__codegraph__codegraph_explore")) as model:
        path = f"{claude_program().parent}{os.pathsep}{os.environ['PATH']}"
        command = command_line("ab", repository, "--server", "codegraph", "--base", "none", "--out", out)
        environment = os.environ | model.environment | {"PATH": path}
        subprocess.run([*command, "--max-cost", "50", *options], env=environment, check=True)
