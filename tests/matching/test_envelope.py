import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchlib.matching.envelope import read_sections
from benchlib.study.probe_rules import Reader, Rule

FIRST = "**`src/a b.py`** — f(function)\n\n```python\n1\tdef f():\n2\t    pass\n```\n\n"
SECOND = "#### lib/b.js — g(function)\n\n```js\n4\tg()\n\n... (gap) ...\n\n9\th()\n```\n\n"
RESPONSE = f"**Source Code**\n\n{FIRST}{SECOND}> A closing note."


def test_code_chars_agree_with_every_recorded_response(shared):
    folder = shared / "data/responses"
    expected = json.loads((folder / "code_chars.json").read_text())
    found = {
        name: {section.path: section.code_chars for section in read_sections((folder / name).read_text())}
        for name in expected
    }
    assert found == expected


def test_chars_agree_with_the_published_table(shared):
    text = (shared / "data/responses/codegraph-1.4.1/express-q1.md").read_text()
    assert {section.path: section.chars for section in read_sections(text)} == {
        "lib/utils.js": 6380,
        "lib/response.js": 3935,
        "lib/application.js": 1779,
        "lib/express.js": 1927,
    }


def test_a_section_runs_from_its_header_through_the_blank_line():
    first, second = read_sections(RESPONSE)
    assert (first.path, first.chars, first.lines, first.render) == ("src/a b.py", len(FIRST), (1, 2), None)
    assert (second.path, second.chars, second.lines) == ("lib/b.js", len(SECOND), (4, 9))
    assert second.render == "clusters"


@pytest.mark.parametrize("lines", [":4", ":4-9", ":4:2", "#L4-L9"])
def test_a_range_of_lines_is_no_part_of_the_path(lines):
    assert read_sections(SECOND.replace("b.js", f"b.js{lines}"))[0].path == "lib/b.js"


def test_a_bare_heading_may_have_spaces_only_inside_a_path():
    text = "### app/Watch App/a.swift\n```\nx\n```\n\n### Users of app/b.py\n```\nx\n```\n"
    assert [section.path for section in read_sections(text)] == ["app/Watch App/a.swift"]


@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
def test_the_last_section_ends_with_the_text(ending):
    text = FIRST.rstrip() + ending
    assert read_sections(text)[0].chars == len(text)


@pytest.mark.parametrize(("tag", "render"), [("skeleton", "stub"), ("focused", "clusters")])
def test_the_header_can_tell_the_render(tag, render):
    assert read_sections(FIRST.replace("f(function)", f"f · {tag} (signatures)"))[0].render == render


@pytest.mark.parametrize(
    "code",
    [
        "1\t```\n2\t**`fake.py`** — x\n3\t```",
        "Usage:\n\n```sh\nmake\n```\n\n#### fake.py — x\n\n```\nplain\n```\nThe end.",
        "1\ta\x0cb\u2028```",
    ],
)
def test_fences_and_headers_inside_source_are_source(code):
    sections = read_sections(f"**`README.md`** — doc\n\n```markdown\n{code}\n```\n\n{FIRST}")
    assert [(section.path, section.code) for section in sections[:1]] == [("README.md", code)]
    assert [section.path for section in sections[1:]] == ["src/a b.py"]


@pytest.mark.parametrize("notice", ["", "\n\n... (output truncated to budget; ask again)"])
def test_a_cut_section_keeps_what_arrived(notice):
    (section,) = read_sections("**`a.py`** — f\n\n```python\n1\tdef f():\n2\t    pa" + notice)
    assert (section.code, section.lines, section.render) == ("1\tdef f():\n2\t    pa", (1, 2), "clusters")


def test_a_file_that_is_only_mentioned_was_not_delivered():
    held_back = "**`old.py`** — g\n\n> **Already sent earlier:** `old.py` L1-9\n\n"
    assert [section.path for section in read_sections(held_back + FIRST)] == ["src/a b.py"]


def test_a_reader_finds_source_in_json():
    reader = Reader(read=[Rule(each="hits", fields={"path": "file", "line": "at", "code": "text"})])
    hits = [{"file": "./a.py", "at": 3, "text": "x\ny\n"}, {"file": "./a.py", "at": 9, "text": "z"}]
    (section,) = read_sections(json.dumps({"hits": hits}), reader)
    assert (section.path, section.code_chars, section.lines) == ("a.py", 5, (3, 4, 9))


@settings(derandomize=True, deadline=None)
@given(st.permutations(RESPONSE.split("\n")), st.integers(0, len(RESPONSE)), st.text(max_size=5))
def test_damaged_text_never_counts_more_than_it_holds(lines, cut, noise):
    for text in ("\n".join(lines), RESPONSE[:cut] + noise, RESPONSE[:cut] + noise + RESPONSE[cut:]):
        sections = read_sections(text)
        assert sum(section.chars for section in sections) <= len(text)
        assert all(section.code_chars < section.chars for section in sections)


def test_importing_it_is_light():
    check = "import sys, benchlib.matching.envelope; print({'pydantic', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"
