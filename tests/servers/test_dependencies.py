"""Builds share what the real uv and npm install, and never their own code."""

import json
import subprocess
import zipfile

import pytest

from benchlib.running.plan import make_plan
from benchlib.servers.builds import build_for
from benchlib.study.run_folder import Run
from tests.support.studies import toy_study, write_files

pytestmark = pytest.mark.slow

UV_PRESET = """
query = { tool = "lookup" }
[build]
commands = ["{uv} venv --python {python} {build}/venv", "{uv} pip install --python {build}/venv {build}"]
program = "{build}/venv/bin/own"
"""
NPM_PRESET = """
query = { tool = "lookup" }
[build]
commands = ["npm install --offline --no-audit", "sh -c 'echo 1 >> node_modules/builds'"]
program = "node {build}/own.js"
"""
PYPROJECT = """
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
[project]
name = "own"
version = "1"
dependencies = ["other @ {wheel}"]
scripts = {{ own = "own:main" }}
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHLIB_CACHE", str(tmp_path / "cache"))


def built(folder, preset, files):
    write_files(folder, {"own.toml": preset})
    arm = {"server": str(folder / "own.toml"), "checkout": str(write_files(folder / "server", files))}
    plan = make_plan(toy_study(folder) | {"arms": {"new": arm}})
    return build_for(Run.create(folder / plan.manifest.id, plan.manifest), "new")


def output(build):
    return subprocess.check_output(build.command(["{program}"], {}), text=True).strip()


def builds_in(folder):
    return len(list(folder.glob("cache/builds/*")))


def python_project(folder, word, version):
    wheel = folder / f"other-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("other.py", f"VERSION = {version}")
        metadata = f"Metadata-Version: 2.1\nName: other\nVersion: {version}\n"
        for name, text in {"METADATA": metadata, "WHEEL": "Wheel-Version: 1.0\n", "RECORD": ""}.items():
            archive.writestr(f"other-{version}.dist-info/{name}", text)
    code = f"import other\ndef main():\n    print('{word}', other.VERSION)\n"
    return {"pyproject.toml": PYPROJECT.format(wheel=wheel.as_uri()), "src/own/__init__.py": code}


def test_an_edit_reuses_the_environment_and_a_new_dependency_does_not(tmp_path):
    first, second = (built(tmp_path, UV_PRESET, python_project(tmp_path, word, 1)) for word in ("old", "new"))
    assert builds_in(tmp_path) == 2 + 1
    third = built(tmp_path, UV_PRESET, python_project(tmp_path, "new", 2))
    assert builds_in(tmp_path) == 3 + 2
    assert [output(build) for build in (first, second, third)] == ["old 1", "new 1", "new 2"]


def test_a_project_that_npm_builds_as_it_installs_shares_nothing(tmp_path):
    package = {"scripts": {"prepare": "mkdir -p node_modules; cp source.js own.js || true"}}
    files = {"package.json": json.dumps(package), "own.js": "console.log('stale')"}
    build = built(tmp_path, NPM_PRESET, files | {"source.js": "console.log('built')"})
    assert (output(build), builds_in(tmp_path)) == ("built", 1)


def test_what_a_build_writes_among_its_dependencies_stays_its_own(tmp_path):
    library = write_files(tmp_path / "library", {"package.json": '{"name": "other", "version": "1.0.0"}'})
    write_files(library, {"index.js": ""})
    subprocess.run(["npm", "pack", "--silent"], cwd=library, check=True)
    package = json.dumps({"dependencies": {"other": str(library / "other-1.0.0.tgz")}})
    preset = NPM_PRESET.replace("node_modules/builds", "node_modules/other/index.js")
    builds = [built(tmp_path, preset, {"package.json": package, "own.js": word}) for word in ("old", "new")]
    assert builds_in(tmp_path) == 2 + 1
    assert [(build.folder / "node_modules/other/index.js").read_text() for build in builds] == ["1\n"] * 2
