"""How much CPU does benchlib take, against Inspect AI, for the same job?

    python -m benchmarks.against_inspect [--inspect-python PATH] [--rounds N] [--two-builds]

The job has one MCP server, 20 questions with known answers and 2 arms, and is graded and reported. One arm
reads files and the other has the server. Each trial makes two calls and answers. The model is scripted and
the server does almost nothing, so the figures are the two programs' own work. Each is the CPU time of a
command and of all that it starts.

With --two-builds both arms have the server. benchlib then also replays each trial's calls on each build,
which Inspect does not.

Without --inspect-python, uv installs Inspect into a temporary environment.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import benchlib
from tests.support import toy_server
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.studies import command_line, write_files, write_study

INSPECT = ("inspect-ai==0.3.298", "anthropic==2.25.0", "mcp==2.4.1")
QUESTIONS = 20
# For each arm, its server's variables, or None if it has no server.
ARMS = {"baseline": None, "server": {}}
TWO_BUILDS = {"baseline": {}, "new": {"TOY_MAX_FILES": "1"}}


def script(request):
    name = re.search(r"step_\d+", request.prompt)[0]
    (tool,) = request.tools
    if request.turn < 2:
        return Reply(calls=[Call(tool, {"file_path": f"{name}.py"} if tool == "Read" else {"query": name})])
    return f"`{name}` is defined at {name}.py:1."


def commands(folder: Path, inspect_python: str, arms: dict) -> dict[str, list[str]]:
    names = [f"step_{number}" for number in range(QUESTIONS)]
    body = "".join(f"    total += {line}\n" for line in range(200))
    tree = write_files(folder / "tree", {f"{name}.py": f"def {name}(total):\n{body}" for name in names})
    questions = [
        {"id": name, "text": f"Where is {name} defined?", "answer": [f"{name}.py"]} for name in names
    ]
    study = {
        "runner": "api",
        "repeats": 1,
        "arms": {
            arm: {"tools": ["Read"]} if env is None else toy_server.toy_arm(folder, env=env, tools=[])
            for arm, env in arms.items()
        },
        "targets": {"tree": {"source": str(tree), "questions": questions}},
    }
    own_copy = write_files(folder / "copy", {path.name: path.read_text() for path in tree.iterdir()})
    job = {"server": [sys.executable, toy_server.__file__], "tree": str(own_copy), "arms": arms}
    (folder / "job.json").write_text(json.dumps(job | {"questions": questions}))
    return {
        "benchlib": command_line("run", write_study(folder, study), "--out", "run", "--max-cost", 1000),
        "Inspect AI": [
            inspect_python,
            str(Path(__file__).with_name("inspect_job.py")),
            str(folder / "job.json"),
        ],
    }


def cpu_seconds(command: list[str], folder: Path) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    folder.mkdir()
    with ScriptedModel(script) as model:
        env = {
            name: value for name, value in os.environ.items() if not name.startswith(("ANTHROPIC", "CLAUDE"))
        }
        env |= model.environment | {"HOME": str(folder), "BENCHLIB_CACHE": str(folder / "cache")}
        before = used()
        subprocess.run(
            command, cwd=folder, env=env, check=True, stdin=subprocess.DEVNULL, capture_output=True
        )
        assert len(model.messages) == 3 * QUESTIONS * len(ARMS)
        return used() - before


def install_inspect(folder: Path) -> str:
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, folder], check=True)
    subprocess.run(
        [
            "uv",
            "pip",
            "install",
            "--quiet",
            "--compile-bytecode",
            "--python",
            folder / "bin/python",
            *INSPECT,
        ],
        check=True,
    )
    return str(folder / "bin/python")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inspect-python", type=os.path.abspath)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--two-builds", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        python = options.inspect_python or install_inspect(folder / "venv")
        programs = commands(folder, python, TWO_BUILDS if options.two_builds else ARMS)
        seconds: dict[str, list[float]] = {name: [] for name in programs}
        for number in range(options.rounds):
            for name, command in programs.items():
                seconds[name].append(cpu_seconds(command, folder / f"{name}-{number}"))
        scores = benchlib.load(folder / "benchlib-0/run").trials["score"].to_list()
        assert scores == [1] * QUESTIONS * len(ARMS), scores
    for name, timed in seconds.items():
        print(f"{name}: {', '.join(f'{each:.1f}' for each in timed)} CPU seconds")
    ours, theirs = map(median, seconds.values())
    print(f"benchlib takes {ours / theirs:.2f} times Inspect's CPU time")


if __name__ == "__main__":
    main()
