"""The job of `benchmarks.against_inspect`, written for Inspect AI. It runs in Inspect's own environment."""

import json
import subprocess
import sys
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.log import bundle_log_dir
from inspect_ai.scorer import includes
from inspect_ai.tool import mcp_server_stdio, tool

job = json.loads(Path(sys.argv[1]).read_text())


@tool(name="Read")
def read():
    async def execute(file_path: str) -> str:
        """Read a text file, with its lines numbered.

        Args:
            file_path: The file's path from the repository's root.
        """
        lines = Path(job["tree"], file_path).read_text().splitlines()
        return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1))

    return execute


def indexed_server(env):
    subprocess.run([*job["server"], "index", job["tree"]], check=True)
    program, *arguments = job["server"]
    return mcp_server_stdio(name="toy", command=program, args=[*arguments, "serve", job["tree"]], env=env)


tasks = []
for arm, env in job["arms"].items():
    tools = [read() if env is None else indexed_server(env)]
    samples = [Sample(question["text"], target=question["answer"]) for question in job["questions"]]
    tasks.append(Task(samples, solver=react(tools=tools, submit=False), scorer=includes(), name=arm))

logs = eval(
    tasks, model="anthropic/claude-sonnet-5-6", log_dir="logs", display="plain", max_samples=1, max_tasks=1
)
bundle_log_dir("logs", "report")
scores = [log.results.scores[0].metrics["accuracy"].value for log in logs]
assert scores == [1, 1], scores
