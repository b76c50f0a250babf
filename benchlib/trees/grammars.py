"""`data/grammars.toml`: which language a file is in, and the query that reads it."""

import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePosixPath
from typing import Any, Literal, cast

import tree_sitter
import tree_sitter_language_pack

from benchlib.study.settings import Settings, read_toml, validate
from benchlib.system.errors import BenchlibError
from benchlib.system.resources import find

# The leaves that hold comments and strings' text, across grammars. Interpolated code is not among them.
_PROSE_TYPES = re.compile(r"comment$|(string|literal|heredoc|quoted)_(content|fragment)$")


class Language(Settings):
    """How one language is recognised and read."""

    suffixes: list[str] = []
    """File name endings, in lower case."""
    names: list[str] = []
    """Globs of whole file names."""
    shares: list[str] = []
    """Endings that mean this language only in a file that has `marker`."""
    marker: re.Pattern[str] | None = None
    """What gives the language away near the start of a file."""
    grammar: str | None = None
    """The grammar's name in tree-sitter-language-pack, where it is not the language's."""
    query: str = ""
    """The tree-sitter query."""
    extends: str | None = None
    """A language whose query is put before this one's."""
    definitions_only: bool = False
    """The extended query misses some of this language's calls and imports, so none is used."""
    script_only: bool = False
    """Only the `<script>` elements are parsed."""
    unsafe: re.Pattern[str] | None = None
    """A file that has this is not parsed."""
    padding: str = ""
    """Added to the end of a file before it is parsed."""
    clauses: bool = False
    """Neighbouring definitions of one name are clauses of one function."""
    ignore_case: bool = False
    """Names that differ in case are the same."""
    supporting: bool = False
    """Build files, data or documents, rather than code."""
    visible: Literal["file", "folder", "tree"] = "file"
    """Where a function can be called by its bare name without an import."""
    implicit_self: bool = False
    """A method can be called with no receiver."""
    private: re.Pattern[str] | None = None
    """The start of a name that no outside library would offer."""


class Paths(Settings):
    """The files that mining treats apart."""

    ignored: list[str]
    generated: list[str]
    generated_marker: re.Pattern[str]
    tests: list[str]


class Grammars(Settings):
    paths: Paths
    languages: dict[str, Language]


@cache
def grammars() -> Grammars:
    path = find("data/grammars.toml")
    return validate(Grammars, read_toml(path), path)


def language_of(path: str, text: str = "") -> str | None:
    """A file's language. Its text settles endings such as `.h` and `.m`, and scripts with no ending."""
    file = PurePosixPath(path)
    by_name, by_marker, by_suffix = _claimants(file.suffix.lower())
    for glob, name in by_name:
        if fnmatchcase(file.name, glob):
            return name
    for marker, name in by_marker:
        if marker.search(text[:8192]):
            return name
    return by_suffix


def needs_text(path: str) -> bool:
    """Whether a file's name leaves its language open."""
    return bool(_claimants(PurePosixPath(path).suffix.lower())[1])


@cache
def _claimants(suffix: str) -> tuple[list[tuple[str, str]], list[tuple[re.Pattern[str], str]], str | None]:
    languages = grammars().languages.items()
    return (
        [(glob, name) for name, language in languages for glob in language.names],
        [
            (language.marker, name)
            for name, language in languages
            if language.marker and suffix in language.shares
        ],
        next((name for name, language in languages if suffix in language.suffixes), None),
    )


def query_text(name: str) -> str:
    """A language's whole query; empty if it has no grammar."""
    language = grammars().languages[name]
    return (query_text(language.extends) if language.extends else "") + language.query


@cache
def reads_calls(name: str) -> bool:
    """Whether the facts of a language hold its calls and imports, besides its definitions."""
    return bool(re.search(r"@call\b", query_text(name))) and not grammars().languages[name].definitions_only


@cache
def compiled(name: str) -> tuple[tree_sitter.Language, tree_sitter.Query] | None:
    """A language's grammar and query, with captures for comments and strings added."""
    if not (text := query_text(name)):
        return None
    try:
        grammar = tree_sitter_language_pack.get_language(
            cast(Any, grammars().languages[name].grammar or name)
        )
        types = {
            grammar.node_kind_for_id(number) or ""
            for number in range(grammar.node_kind_count)
            if grammar.node_kind_is_named(number) and grammar.node_kind_is_visible(number)
        }
        prose = "".join(f"\n({kind}) @prose" for kind in sorted(types) if _PROSE_TYPES.search(kind))
        return grammar, tree_sitter.Query(grammar, text + prose)
    except (LookupError, tree_sitter.QueryError) as error:
        raise BenchlibError(f"{find('data/grammars.toml')}: languages.{name}: {error}") from error
