import re
import tomllib
from pathlib import Path

import pytest

from docs import generate

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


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
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / link).exists(), link
    for example in re.findall(r"(?s)```toml\n(.*?)```", text):
        assert tomllib.loads(example)
