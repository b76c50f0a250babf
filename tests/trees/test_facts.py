import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchlib.trees.grammars import grammars, language_of, query_text
from benchlib.trees.syntax import MAX_LINE_BYTES, read_facts

SNIPPETS = tomllib.loads(Path(__file__).with_name("snippets.toml").read_text())

# In each, `outer` calls `first` and `second`, and nothing else in the file is a call of either.
CALLS = {
    "python": (
        "import a.b as c\nfrom .d import e\ndef outer():\n    first(x.second())  # first()\n",
        ["a.b", ".d"],
    ),
    "javascript": (
        "import e from './d';\nconst c = require('a');\n"
        "const outer = () => [1].map(() => first(x.second()));\n",
        ["./d", "a"],
    ),
    "typescript": ("export * from 'a';\nclass A { outer() { first<B>(this.x?.second()); } }\n", ["a"]),
    "tsx": ("import 'a';\nfunction outer() { return <b>{first(x.second())}</b>; }\n", ["a"]),
    "go": ('package a\nimport (\n c "a/b"\n "d"\n)\nfunc outer() { first(x.second()) }\n', ["a/b", "d"]),
    "java": ("import a.B;\nimport c.*;\nclass A { void outer() { first(x.second()); } }\n", ["a.B", "c"]),
    "rust": (
        "use a::{b, c};\nuse d::E;\nfn outer() { a::first::<B>(); assert!(x.second()); }\n",
        ["a", "d::E"],
    ),
    "c": (
        '#include <a.h>\n#include "d.h"\nint first();\nint outer() { first(x->second()); }\n',
        ["a.h", "d.h"],
    ),
    "ruby": ("require 'a'\ndef outer(x)\n  first\n  x.second\nend\ndef other(first) = first\n", ["a"]),
}


def test_all_66_languages_are_known_and_each_grammar_has_a_snippet():
    assert len(grammars().languages) == 66
    assert set(SNIPPETS) == {name for name in grammars().languages if query_text(name)}


@pytest.mark.parametrize("language", SNIPPETS)
def test_definitions(language):
    snippet = SNIPPETS[language]
    assert language_of(f"src/{snippet['file']}", snippet["text"]) == language
    facts = read_facts(snippet["file"], snippet["text"].encode(), language)
    found = [
        (item.name, [item.line, item.end_line])
        for item in facts.definitions
        if item.role in ("function", "type", "value")
    ]
    assert sorted(found) == sorted(snippet["defines"].items())
    assert facts.errors == []


@pytest.mark.parametrize("language", CALLS)
def test_calls_and_imports(language):
    text, modules = CALLS[language]
    facts = read_facts("a", text.encode(), language)
    calls = [(call.name, call.caller.name) for call in facts.calls if call.name in ("first", "second")]
    assert calls == [("first", "outer"), ("second", "outer")]
    assert [item.module for item in facts.imports] == modules


@pytest.mark.parametrize("language", ["python", "go", "rust", "java", "ruby"])
def test_a_method_knows_its_type(language):
    facts = read_facts("a", SNIPPETS[language]["text"].encode(), language)
    assert [item.owner for item in facts.definitions if item.role == "function"] == ["Shape"]


def test_comments_and_strings_are_prose_but_interpolated_code_is_not():
    text = b'a = f"word {code}"  # note\n'
    facts = read_facts("a.py", text, "python")
    assert [facts.in_prose(text.index(word)) for word in (b"word", b"code", b"note")] == [True, False, True]


def test_parse_errors_have_lines():
    facts = read_facts("a.go", b"package a\nfunc good() {}\nfunc bad() { x := := }\n", "go")
    assert facts.has_error_in(3, 3)
    assert not facts.has_error_in(1, 2)


def test_minified_code_is_not_parsed():
    assert read_facts("a.js", b"f();" * MAX_LINE_BYTES, "javascript") is None


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from(sorted(SNIPPETS)), st.integers(0, 120), st.integers(0, 120), st.text(max_size=4))
def test_damaged_source_gives_facts_within_the_file(language, start, end, noise):
    text = SNIPPETS[language]["text"]
    text = text[:start] + noise + text[end:]
    facts = read_facts("a", text.encode(), language)
    for item in facts.definitions:
        assert 1 <= item.start_line <= item.line <= item.end_line <= text.count("\n") + 1
