"""Does the default gate stop faults that nobody chose?

    python -m benchmarks.mutated_builds SERVER CHECKOUT PYTHON --out DIR [--seed N] [--count N]

SERVER is a table of mutated_builds.toml, CHECKOUT has its source, and PYTHON has its dependencies. Only lines
that run are mutated. A mutant is *worse* if, on that file's calls, it fails or loses a value that the sound
build gives twice running. Only those are gated. Each step is kept in DIR, so the command resumes.
TREE_CLONE may name a local clone of the repository that is asked about.
"""

import argparse
import compileall
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchlib.servers.workspace import prepare, release
from benchlib.system import cache
from benchlib.system.errors import BenchlibError
from benchmarks import forking_python, mutants
from tests.support.studies import prepared_run

HERE = Path(__file__).parent
QUESTIONS, SUBJECTS, FILES = 20, 8, 2
_DEFINED = re.compile(r"(?m)^\s*(?:def|class|func(?: \(.*?\))?) ([A-Za-z]\w{3,})")
# Times, ages and folders differ from run to run.
_WORKSPACES = re.escape(str(cache.cache_root() / "work"))
_VOLATILE = re.compile(rf"\d{{4}}-\d\d-\d\d[T ][\d:.]+|{_WORKSPACES}/\w+")
Answers = dict[str, Counter[str]]


class Lab:
    def __init__(self, server: str, checkout: Path, out: Path, address: str) -> None:
        self.server, self.out, self.address = server, out, address
        self.settings = tomllib.loads((HERE / "mutated_builds.toml").read_text())[server]
        self.sound, self.package = out / "code/sound", self.settings["module"].partition(".")[0]
        if not self.sound.exists():
            shutil.copytree(checkout / self.settings["code"] / self.package, self.sound / self.package)
            compileall.compile_dir(self.sound, quiet=1)
        timeouts = "[index]\ntimeout_s = 120\n[serve]\ncall_timeout_s = 15\n"
        (out / "preset.toml").write_text(f'name = "{server}"\nextend = "{server}"\n{timeouts}')

    def build(self, name: str, mutant: mutants.Mutant) -> None:
        cache.remove(folder := self.out / "code" / name)
        shutil.copytree(self.sound, folder, copy_function=os.link)
        (folder / mutant.path).unlink()
        (folder / mutant.path).write_bytes(mutant.applied_to((self.sound / mutant.path).read_bytes()))
        compileall.compile_file(folder / mutant.path, quiet=1, force=True)

    def study(self, builds: dict[str, str], **env: str) -> dict[str, Any]:
        launcher = [sys.executable, "-S", forking_python.__file__, "run", self.address]
        arms = {
            arm: {
                "server": str(self.out / "preset.toml"),
                "command": [*launcher, str(self.out / "code" / build), self.settings["module"]],
                "env": self.settings["env"] | env,
            }
            for arm, build in builds.items()
        }
        target = self.settings["target"] | {"questions": "history", "mining": {"count": QUESTIONS}}
        target["source"] = os.environ.get("TREE_CLONE", target["source"])
        return {"name": "mutants", "arms": arms, "targets": {"tree": target}}

    def answers(self, build: str, **env: str) -> Answers | None:
        """The values in each response. None if the build cannot index or start."""
        path = self.out / "answers" / f"{build}{'-traced' * bool(env)}.json"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(self._ask(build, env), indent=1))
        kept = json.loads(path.read_text())
        return kept and {call: Counter(_values(_parsed(text))) for call, text in kept.items()}

    def _ask(self, build: str, env: dict[str, str]) -> dict[str, str] | None:
        responses = None
        with tempfile.TemporaryDirectory() as folder, suppress(BenchlibError):
            run = prepared_run(self.study({"arm": build}, **env), folder)
            server = prepare(run, "tree", "arm").server
            assert server
            try:
                with server.connect() as connection:
                    responses = {}
                    for call in self._calls(server.tree):
                        tool, *words = call.split()
                        arguments = {key: _parsed(value) for key, value in (w.split("=", 1) for w in words)}
                        responses[call] = _VOLATILE.sub("", connection.call(tool, arguments).content)
            finally:
                release(run, "tree")
        return responses

    def _calls(self, tree: Path) -> list[str]:
        files = sorted(path for path in tree.rglob("*") if path.suffix in (".py", ".go"))
        defined = [(path, name) for path in files for name in _DEFINED.findall(path.read_text())]
        subjects = [
            (str(path.relative_to(tree)), name) for path, name in random.Random(0).sample(defined, SUBJECTS)
        ]
        filled = (
            call.format(symbol=name, path=path, file=subjects[number % FILES][0])
            for number, (path, name) in enumerate(subjects)
            for call in self.settings["calls"]
        )
        return list(dict.fromkeys(filled))

    def against_sound(self, builds: list[str]) -> dict[str, Any]:
        return self.study({"baseline": "sound"} | {build: build for build in builds})

    def gate(self, name: str, study: dict[str, Any], benchlib: Path) -> list[dict[str, Any]]:
        stem = self.out / "gates" / benchlib.name / name
        if not (verdicts := stem.with_suffix(".jsonl")).exists():
            cache.remove(stem)
            stem.parent.mkdir(parents=True, exist_ok=True)
            stem.with_suffix(".json").write_text(json.dumps(study))
            command = [
                benchlib / ".venv/bin/python",
                HERE / "gate_builds.py",
                stem.with_suffix(".json"),
                stem,
            ]
            verdicts.write_bytes(
                subprocess.check_output(command, cwd=benchlib, env=os.environ | {"PYTHONPATH": str(benchlib)})
            )
        return [json.loads(line) for line in verdicts.read_text().splitlines()]


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return text


def _values(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        yield from (each for key, inner in value.items() for each in _values(inner, f"{path}.{key}"))
    elif isinstance(value, list):
        yield from (each for inner in value for each in _values(inner, path))
    else:
        yield f"{path}={value}"


def lost_values(sound: Answers, again: Answers, mutated: Answers) -> Counter[str]:
    """By tool and field. A field that differs between two runs of the sound build is left out."""

    def lost(other: Answers) -> Iterator[str]:
        for call, values in sound.items():
            missing = values - other.get(call, Counter())
            yield from (call.split()[0] + value.partition("=")[0] for value in missing.elements())

    unsteady = set(lost(again))
    return Counter(field for field in lost(mutated) if field not in unsteady and "age_seconds" not in field)


@contextmanager
def listening(python: Path, server: str, address: str) -> Iterator[None]:
    settings = tomllib.loads((HERE / "mutated_builds.toml").read_text())[server]
    command = [python, forking_python.__file__, "listen", address, *settings["libraries"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | settings["env"]) as listener:
        try:
            assert listener.stdout and listener.stdout.readline()
            yield
        finally:
            listener.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("server")
    parser.add_argument("checkout", type=Path)
    parser.add_argument("python", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument(
        "--gate-of", type=Path, nargs="*", default=[HERE.parent], help="checkouts of benchlib"
    )
    options = parser.parse_args()
    out = options.out.resolve()
    with tempfile.TemporaryDirectory() as folder, listening(options.python, options.server, f"{folder}/s"):
        lab = Lab(options.server, options.checkout, out, f"{folder}/s")
        sound, again = lab.answers("sound"), lab.answers("sound", LINES_RUN=str(out / "lines"))
        assert sound and again, "the sound build does not run"
        drawn = mutants.draw(lab.sound, set((out / "lines").read_text().split()), options.count, options.seed)
        worse, dead = [], []
        for number, mutant in enumerate(drawn):
            lab.build(name := f"m{options.seed}-{number}", mutant)
            if (answers := lab.answers(name)) is None:
                dead.append(name)
                print(f"{name} {mutant}\n    does not index or start", flush=True)
            elif lost := lost_values(sound, again, answers):
                worse.append(name)
                print(f"{name} {mutant}\n    loses {lost.total()}: {lost.most_common(3)}", flush=True)
        print(f"{len(worse + dead)} of {len(drawn)} mutants are worse", flush=True)
        for benchlib in map(Path.resolve, options.gate_of):
            control, *verdicts = lab.gate(
                f"seed-{options.seed}", lab.against_sound(["sound", *worse]), benchlib
            )
            verdicts += [lab.gate(name, lab.against_sound([name]), benchlib)[0] for name in dead]
            for each in (control, *verdicts):
                print(f"{each['arm']:<8}{each['verdict']:<14}{'; '.join(each['why'])}")
            print(f"{benchlib.name}: {dict(Counter(each['verdict'] for each in verdicts))}", flush=True)


if __name__ == "__main__":
    main()
