"""Which commits make a fair sample: none that is mechanical, and no family or folder that dominates."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from posixpath import dirname
from statistics import mode

from benchlib.study.answer_keys import answer_lines
from benchlib.study.questions import Question
from benchlib.trees.commits import Commit

FAMILY_SHARE = 0.05
# A folder that holds much of the tree's code may have twice its share of the files instead.
FOLDER_SHARE = 1 / 3
# Subjects that share this much of their wording are one family.
_SIMILAR = 0.7
# A "family" of more commits than this is only the project's way of writing subjects.
_HOUSE_STYLE_SHARE = 0.8

# Code that changes along with a linter's settings or with locked dependencies was changed to suit them.
_TOOL_FILE = re.compile(
    r"(?i)(^|/)(\.?(\w*lint|golangci|ruff|flake8|mypy|pyright|rubocop|clippy|rustfmt|biome|phpstan|psalm"
    r"|php.cs|checkstyle|detekt|clang-tidy|pre-commit)(rc|[.-]?config|-baseline)[\w.-]*"
    r"|\.?(golangci|ruff|mypy|rubocop|clippy|rustfmt|biome|phpstan|psalm)\.(ya?ml|toml|ini|jsonc?|neon|xml)"
    r"|\.flake8|[\w-]+\.lock|[\w-]+-lock\.(json|yaml)|go\.sum)$"
)
_LINTER = re.compile(r"(?i)\b(eslint|ruff|flake8|pylint|pyupgrade|golangci|staticcheck|go vet|phpstan)\b")
_MECHANICAL_SUBJECT = re.compile(
    r"(?i)^(chore|build|ci|deps?|docs?)\b[^:]{0,30}:|^(refactor|perf|typing|types):"
    # These words leave open how much was changed, so that no reader could name all of it.
    r"|\b(minor|misc\w*|various|several|some|a few|more places|everywhere|throughout|where possible)\b"
    r"|\b(simplif\w+ (the )?code|for readability)\b"
    r"|\b(dead code|polish(ing)? (the|up)|polishing|refactor\w* to use)\b|(^|: )use \S+( \(#\d+\))?$"
    r"|\b(improve|fix|add|update)\w* (\w+ ){0,2}(typing|type (hints|annotations|signatures))$"
    r"|\b(enable|disable|apply|enforce|turn o(n|ff))\b.*(\brules?\W*(#\d+\W*)?$|`[\w@-]+/[\w/-]+`)"
    r"|\b(codemod|moderni[sz]e)"
    r"|\b(update|upgrade|downgrade|migrate|pin)\w*\b.*(\bdep(s|endenc\w+)\b|\bto `?v?\d+(\.\d|`?$))"
    r"|\b(drop|remove)\w* (support for )?(eol )?(python|node(\.?js)?|go|php|ruby|java) ?v?\d"
)


def is_mechanical(commit: Commit) -> bool:
    """Whether it is a sweep, for a linter or a dependency say, whose message does not tell where it went."""
    subject = commit.message.strip().partition("\n")[0]
    says_so = _MECHANICAL_SUBJECT.search(subject) or _LINTER.search(commit.message)
    return bool(says_so) or any(_TOOL_FILE.search(f.path) for f in commit.files)


def balanced(questions: Sequence[Question], files: Collection[str], count: int) -> list[Question]:
    """Up to `count`, reordered so that wherever a run stops, no family or folder has more than its share.

    `files` are the tree's source files. Where history is too uniform for that, half the questions are kept.
    """
    families = _families([question.text.partition("\n")[0] for question in questions])
    folders = [mode(map(dirname, answer_lines(question.answer))) for question in questions]
    in_folder = Counter(map(dirname, files))
    shares = {
        ("family", family): 1 if size > _HOUSE_STYLE_SHARE * len(questions) else FAMILY_SHARE
        for family, size in Counter(families).items()
    } | {("folder", name): max(FOLDER_SHARE, 2 * in_folder[name] / max(len(files), 1)) for name in folders}
    waiting = {
        place: [("family", family), ("folder", folder)]
        for place, (family, folder) in enumerate(zip(families, folders, strict=True))
    }
    taken: Counter[tuple[str, str]] = Counter()
    chosen: list[Question] = []

    def excess(place: int) -> int:
        size = len(chosen) + 1
        return sum(max(0, taken[group] + 1 - math.ceil(size * shares[group])) for group in waiting[place])

    while waiting and len(chosen) < count:
        best = min(waiting, key=excess)
        if excess(best) and 2 * len(chosen) >= len(questions):
            break
        taken.update(waiting.pop(best))
        chosen.append(questions[best])
    return chosen


def _families(subjects: Sequence[str]) -> list[str]:
    """For each subject, the wording of the first that is like it, names and numbers aside."""
    founders: list[list[str]] = []
    families = []
    for subject in subjects:
        words = re.sub(r"`[^`]*`|\S*(\d|\w[_./]\w|[a-z][A-Z])\S*", "_", subject).lower().split()
        alike = (each for each in founders if _are_alike(each, words))
        if (founder := next(alike, None)) is None:
            founders.append(founder := words)
        families.append(" ".join(founder))
    return families


def _are_alike(one: list[str], other: list[str]) -> bool:
    return len(set(one) & set(other)) > 1 and SequenceMatcher(None, one, other).ratio() >= _SIMILAR
