import pytest

from benchlib.trees.folder import SourceTree

LONG = "import os\n" * 10 + "def long():\n" + "    x = os.sep\n" * 30 + "def short(): long()\n"


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "a.py").write_text(LONG)
    (tmp_path / "b.py").write_text("belong = 1\n")
    (tmp_path / "c.png").write_bytes(b"\x89PNG\0\0\0\rlong")
    return SourceTree(tmp_path)


def test_whole_words_are_found_without_parsing(tree):
    assert tree.files_mentioning("long") == ["a.py"]
    assert tree.parses == {}
    assert [mention.line for mention in tree.mentions("a.py", "long")] == [11, 42]
    assert tree.mentions("b.py", "long") == []
    assert tree.source("c.png") is None


@pytest.mark.parametrize(
    ("line", "symbol", "lines", "node_type"),
    [
        (11, "long", (11, 25), "function_definition"),
        (42, "long", (38, 42), "call"),
        (1, None, (1, 5), "import_statement"),
        (20, "sep", (18, 22), "attribute"),
        (20, None, (18, 22), "assignment"),
    ],
)
def test_an_excerpt_has_5_to_15_real_lines_and_their_node_type(tree, line, symbol, lines, node_type):
    code = "\n".join(LONG.split("\n")[lines[0] - 1 : lines[1]])
    assert tree.excerpt("a.py", line, symbol) == (*lines, code, node_type)


def test_no_excerpt_of_what_is_not_there(tree):
    assert tree.excerpt("a.py", 43) is None
    assert tree.excerpt("absent.py", 1) is None


def test_text_that_breaks_a_grammar_is_survived(tmp_path):
    for name, text in {"a.yml": "- " * 400 + "a", "a.md": "> " * 400, "a.cob": "a = {\n};\n"}.items():
        (tmp_path / name).write_text(text)
    tree = SourceTree(tmp_path)
    assert tree.facts("a.yml") is tree.facts("a.md") is None
    assert tree.facts("a.cob").definitions == []
