"""The shipped language study on small trees, and a scripted model for it. Its answers measure nothing."""

import os
import subprocess
import time
import tomllib
from pathlib import Path

import tomli_w

from benchlib.study.languages import language_targets
from benchlib.system.resources import SHIPPED
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.studies import command_line, write_files
from tests.support.toy_server import toy_arm

ANSWERS = "".join(
    f"### Q{n}: Task\n**Answer**: `step_{n}` is at steps.py:{2 * n + 1}.\n"
    "**Confidence**: HIGH\n**Zero results**: no\n\n"
    for n in range(1, 13)
)


def write_study(folder: Path, languages: int, toy_server: bool = False) -> Path:
    """The first `languages` of the 66. Each has its own tree: 40 functions, and a file of its language."""
    study = tomllib.loads((SHIPPED / "data/studies/languages.toml").read_text())
    targets = dict(list(language_targets(["all"]).items())[:languages])
    study["languages"], study["targets"] = list(targets), {}
    steps = "".join(f"def step_{n}():\n    return step_{n + 1}()\n" for n in range(40))
    for name, target in targets.items():
        ending = target.get("extensions", [".yaml"])[0]
        own = f"sample{ending}" if ending.startswith(".") else ending
        tree = write_files(folder / "trees" / name, {"steps.py": steps, own: f"apiVersion: {name}\n"})
        study["targets"][name] = {"source": str(tree)}
    if toy_server:
        study["arms"]["mcp"] |= toy_arm(folder)
    (folder / "study.toml").write_text(tomli_w.dumps(study))
    return folder / "study.toml"


def model(seconds: float) -> ScriptedModel:
    """Each trial makes two tool calls and answers, and waits for the model for `seconds` in all."""

    def script(request):
        if request.turn == 2:
            return Reply(ANSWERS + "<!-- BENCH_END -->", delay_s=seconds / 3)
        if "Grep" in request.tools:
            call = Call("Grep", {"pattern": "step_1", "output_mode": "content"})
        else:
            call = Call(request.tools[0], {"query": "step_1 step_2"})
        return Reply("" if request.turn else "<!-- BENCH_START -->", [call], delay_s=seconds / 3)

    return ScriptedModel(script)


def timed(*arguments: object, environment: dict[str, str] | None = None) -> float:
    """The seconds that a `benchlib` command takes."""
    started = time.perf_counter()
    variables = os.environ | (environment or {})
    subprocess.run(command_line(*arguments), env=variables, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started
