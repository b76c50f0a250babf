"""The language benchmark's languages, how much source a target has in its own, and weak answers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchlib.study.questions import Question, QuestionSet
from benchlib.study.records import Record, TreeRecord
from benchlib.study.run_folder import Run
from benchlib.study.schema import Target
from benchlib.study.settings import Name, Settings, read_toml, validate, where
from benchlib.system import resources
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.files import decode, user_path

LANGUAGES_FILE = "data/languages.toml"
_WHERE = ("source", "ref", "subfolder", "extensions")
CONFIDENCE_WEIGHTS = {"HIGH": 1.0, "MEDIUM": 0.5, "LOW": 0.1}


class Group(Settings):
    """Languages that are asked the same questions."""

    title: str
    """The group's name in reports."""
    questions: str
    """A question set's name or file."""


class Language(Target):
    """A target in a list of languages. With no `questions`, it is asked its group's."""

    readings: dict[str, str] = {}
    """By question id, a sentence that says how the question applies to this language."""
    scarce: str | None = None
    """How little of the language its repository holds, such as `no files`. A run warns of it."""


class LanguageList(Settings):
    """`data/languages.toml`, or a file like it."""

    groups: dict[str, Group] = {}
    """Added to the shipped groups."""
    languages: dict[Name, Language]
    """By the name that studies and reports' files use."""


@dataclass(frozen=True)
class Tally:
    """The counts of the confidence ratings that one arm gave its answers about one language."""

    questions: int
    high: int = 0
    medium: int = 0
    low: int = 0
    zero_results: int = 0

    @property
    def is_weak(self) -> bool:
        """At most 3 of 12 are HIGH, or at least 6 of 12 found nothing; other counts in proportion."""
        return self.high * 4 <= self.questions or self.zero_results * 2 >= self.questions

    @property
    def confidence_score(self) -> float:
        """From 0 to 1. It is the agent's opinion of itself, and no measure of quality."""
        counts = {"HIGH": self.high, "MEDIUM": self.medium, "LOW": self.low}
        return sum(CONFIDENCE_WEIGHTS[label] * count for label, count in counts.items()) / self.questions


def read_languages(path: Path) -> LanguageList:
    return validate(LanguageList, read_toml(path), path)


def known_languages(near: Path | None = None) -> LanguageList:
    return read_languages(resources.find(LANGUAGES_FILE, near))


def language_targets(
    names: list[str], near: Path | None = None, replace_scarce: bool = False
) -> dict[str, dict[str, Any]]:
    """Target tables for a study's `languages`: names (`cpp` or `C++`), `"all"`, or files of languages."""
    known_path = resources.find(LANGUAGES_FILE, near)
    known = read_languages(known_path)
    targets: dict[str, dict[str, Any]] = {}
    for name in map(str.strip, names):
        path, listed = known_path, known
        if name.lower().endswith(".toml"):
            path = (near or Path.cwd()) / user_path(name)
            listed = read_languages(path)
            listed.groups = known.groups | listed.groups
            chosen = list(listed.languages)
        else:
            chosen = list(known.languages) if name.lower() == "all" else [_key_of(name, known)]
        targets |= {key: _target_table(key, listed, path, near) for key in chosen}
    if replace_scarce:
        replacements = read_toml(resources.named("retrieval", "studies"))["targets"]
        for key in targets.keys() & replacements.keys():
            if scarcity(key, targets[key].get("source"), known):
                targets[key] |= {name: value for name, value in replacements[key].items() if name in _WHERE}
    return targets


def scarcity(key: str, source: str | None, known: LanguageList) -> str | None:
    """How little of a language `source` holds, if it is the listed repository and known to hold little."""
    listed = known.languages.get(key)
    return listed.scarce if listed and listed.source == source else None


def _key_of(name: str, known: LanguageList) -> str:
    for key, language in known.languages.items():
        if name.lower() in (key.lower(), (language.language or key).lower()):
            return key
    raise BenchlibError(f'languages: "{name}" is not a listed language; {suggest(name, known.languages)}')


def _target_table(key: str, listed: LanguageList, path: Path, near: Path | None) -> dict[str, Any]:
    language = listed.languages[key]
    table = {"language": key, **language.model_dump(exclude_unset=True, exclude={"readings", "scarce"})}
    if language.source and not re.match(r"[\w+.@-]+:", language.source):
        table["source"] = str((path.parent / user_path(language.source)).resolve())
    questions = _questions(key, listed, path, near)
    if unknown := language.readings.keys() - {question.id for question in questions}:
        place = where(path, ("languages", key, "readings"))
        raise BenchlibError(f"{place}{key} has a reading for {min(unknown)}, which it is not asked")
    table["questions"] = [
        question.model_dump(exclude_unset=True)
        | {"text": f"{question.text} {language.readings.get(question.id, '')}".strip()}
        for question in questions
    ]
    return table


def _questions(key: str, listed: LanguageList, path: Path, near: Path | None) -> list[Question]:
    language = listed.languages[key]
    questions = language.questions
    if not questions:
        if language.group not in listed.groups:
            place = where(path, ("languages", key, "group"))
            hint = suggest(language.group or "", listed.groups)
            raise BenchlibError(f"{place}{key} needs questions, or a group that has some; {hint}")
        questions = listed.groups[language.group].questions
    if isinstance(questions, list):
        return questions
    beside = path.parent / questions
    file = beside if beside.is_file() else resources.named(questions, "questions", near=near)
    return validate(QuestionSet, read_toml(file), file).questions


# At any depth inside the tree. The folders above the tree do not matter.
EXCLUDED_FOLDERS = frozenset({".git", "node_modules", "vendor", "target", "build", "dist"})
SNIFFED_BYTES = 2**16


class SourceCounts(Record):
    """Text files of any listed language, and their lines. None where that is not known."""

    folder = "counts"
    keyed_by = ("target",)
    target: str
    files: int | None = None
    loc: int | None = None
    language_files: int | None = None
    language_loc: int | None = None


def source_counts(run: Run, target: str) -> SourceCounts:
    """The counts that the run stored, or else counts from its list of the tree's files."""
    return run.find(SourceCounts, target) or count_source(run, target)


def count_source(run: Run, target: str, tree: Path | None = None) -> SourceCounts:
    """Counts files and lines. A language that is recognised by its files' content needs `tree`."""
    pinned = run.find(TreeRecord, target)
    if pinned is None or pinned.digest is None:
        return SourceCounts(target=target)
    settings = run.study.targets[target]
    by_content = settings.by_content
    lines = {
        path: count
        for path, count in run.file_lines(target).items()
        if count is not None and EXCLUDED_FOLDERS.isdisjoint(path.split("/")[:-1])
    }
    source = with_ending(lines, [*_listed_extensions(), *settings.extensions, *by_content])
    counts = SourceCounts(target=target, files=len(source), loc=sum(lines[path] for path in source))
    if not (settings.extensions or by_content) or (by_content and tree is None):
        return counts
    own = with_ending(source, settings.extensions)
    for ending, marker in by_content.items():
        assert tree is not None
        own |= _containing(with_ending(source, [ending]), marker, tree)
    counts.language_files, counts.language_loc = len(own), sum(lines[path] for path in own)
    return counts


def with_ending(paths: Iterable[str], extensions: Iterable[str]) -> set[str]:
    """The paths with one of these endings (`.go`) or whole names (`Makefile`), in any letter case."""
    wanted = {extension.lower().removeprefix("*") for extension in extensions}
    endings = tuple(extension for extension in wanted if extension.startswith("."))
    names = {path: path.rpartition("/")[2].lower() for path in paths}
    return {path for path, name in names.items() if name in wanted or name.endswith(endings)}


def _containing(paths: Iterable[str], marker: str, tree: Path) -> set[str]:
    try:
        pattern = re.compile(marker, re.MULTILINE)
    except re.error as error:
        raise BenchlibError(f'by_content: "{marker}" is no regular expression: {error}') from error
    found = set()
    for path in paths:
        with (tree / path).open("rb") as file:
            if pattern.search(decode(file.read(SNIFFED_BYTES))):
                found.add(path)
    return found


@cache
def _listed_extensions() -> frozenset[str]:
    # Always the shipped list, so that a count does not depend on the folder that it was made from.
    languages = read_languages(resources.SHIPPED / LANGUAGES_FILE).languages.values()
    return frozenset(extension for language in languages for extension in language.extensions)
