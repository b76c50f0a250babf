"""Programs written against the first release keep working: its studies, presets, flags and columns.

`fixtures/release-1` holds them as they were released, and is never edited.
"""

import re
import shutil
from pathlib import Path

import pytest

import benchlib
from benchlib.running.plan import make_plan
from benchlib.study.loading import read_preset, read_study
from docs import generate
from tests.support.real import require

RELEASE = Path(__file__).parent / "fixtures" / "release-1"


def released(folder):
    return sorted(path.stem for path in (RELEASE / folder).iterdir())


@pytest.mark.parametrize("name", released("servers"))
def test_its_preset_is_read(name):
    assert read_preset(str(RELEASE / f"servers/{name}.toml")).name == name


@pytest.fixture
def users_copy(tmp_path, monkeypatch):
    """The released files where `benchlib init` puts them, so that they win over the shipped ones."""
    for folder in ("studies", "servers"):
        shutil.copytree(RELEASE / folder, tmp_path / "data" / folder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", released("studies"))
def test_its_study_is_planned(name, users_copy):
    assert read_study(name).path == users_copy / f"data/studies/{name}.toml"
    assert make_plan(name).trials_per_arm > 0


@pytest.mark.slow
def test_its_demo_runs_with_its_preset_and_gives_the_same_figures(users_copy):
    require("npm")
    results = benchlib.run("demo", out=users_copy / "run")
    sections = results.sections.filter(trial="express/etag/baseline/1.1")
    assert set(sections.select("path", "chars").rows()) >= {
        ("lib/utils.js", 6380),
        ("lib/response.js", 3935),
        ("lib/express.js", 1927),
    }
    assert benchlib.gate(results).verdict == "pass"
    assert "6,380" in (users_copy / "run/reports/report.md").read_text()


def names_in(page):
    """Each flag, key or column of a reference page, with the heading that it stands under."""
    found = set()
    for section in page.split("\n## ")[1:]:
        heading, _, body = section.partition("\n")
        names = re.findall(r"(?m)^\| `([^`]+)`|^  (--[\w-]+)", body)
        found |= {(heading, key or flag) for key, flag in names}
    return found


@pytest.mark.parametrize("page", released("reference"))
def test_its_flags_keys_and_columns_remain(page):
    before = names_in((RELEASE / f"reference/{page}.md").read_text())
    now = next(text for path, text in generate.pages().items() if path.stem == page)
    remaining = names_in(now)
    # An agent's settings may stand at the top level of a study too.
    remaining |= {("Top level", name) for heading, name in remaining if heading.startswith("Agent settings")}
    assert before
    assert before - remaining == set()
