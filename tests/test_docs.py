import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from benchlib.commands.app import app
from docs import generate

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "reports/README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_what_the_code_says():
    for path, text in generate.pages().items():
        assert path.read_text() == text, f"{path.name} is out of date; run `make docs`"


@pytest.mark.parametrize("tables", [generate.STUDY_TABLES, generate.PRESET_TABLES])
def test_every_setting_is_explained(tables):
    for model in tables.values():
        explained = {
            name for owner in tables.values() if owner in model.mro() for name in generate.field_docs(owner)
        }
        assert explained == set(model.model_fields)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_examples_are_toml(page):
    text = page.read_text()
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", text)
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"
    for example in re.findall(r"(?s)```toml\n(.*?)```", text):
        assert tomllib.loads(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_in_examples_have_the_options_shown(page):
    commands = typer.main.get_command(app).commands
    scripts = "\n".join(re.findall(r"(?s)```sh\n(.*?)```", page.read_text())).replace("\\\n", " ")
    for line in re.findall(r"(?m)^benchlib (.+)", scripts):
        name, *words = shlex.split(line, comments=True)
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_the_guides_that_code_and_data_name_exist():
    patterns = ("benchlib/**/*.py", "notebooks/*.ipynb", "data/**/*.toml", "data/prompts/*")
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        for guide in re.findall(r"\bdocs/(?:reference/)?[a-z]+\.md", path.read_text()):
            assert (ROOT / guide).exists(), f"{path.name} names {guide}"
