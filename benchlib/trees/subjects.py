"""A few definitions that stand for a whole tree: its languages, its folders and its kinds of symbol."""

import random
import re
from collections import Counter
from pathlib import PurePosixPath

from benchlib.system.files import matches
from benchlib.trees.folder import SourceTree
from benchlib.trees.grammars import grammars
from benchlib.trees.syntax import Definition

_MAX_FILES_PARSED = 200
_PLAIN_NAME = re.compile(r"[A-Za-z]\w{3,60}")


def parts_of(path: str, language: str | None) -> list[str]:
    """The parts of a tree that a file belongs to: its language, and each folder above it."""
    folders = [f"{folder}/" for folder in reversed(PurePosixPath(path).parents[:-1])]
    return [language, *folders] if language else folders


def spread_subjects(source: SourceTree, count: int, seed: int) -> list[Definition]:
    """Up to `count` definitions, each from the part of the tree that has given fewest so far."""
    chance, rules = random.Random(seed), grammars().paths
    skipped = [*rules.ignored, *rules.generated]
    paths = [path for path in source.paths if not matches(path, skipped) and source.is_code(path)]
    paths = [path for path in chance.sample(paths, len(paths)) if not (source.root / path).is_symlink()]
    parts = {path: parts_of(path, source.language(path)) for path in paths}
    tests = {path for path in paths if matches(path, rules.tests)}
    used: Counter[str] = Counter()
    roles: Counter[str] = Counter()
    subjects: list[Definition] = []

    def wear(path: str) -> tuple[object, ...]:
        language, *folders = (used[part] for part in parts[path])
        return language > 0, folders[:1] or [used["."]], path in tests, sum(folders)

    for _ in range(min(len(paths), _MAX_FILES_PARSED)):
        paths.remove(path := min(paths, key=wear))
        facts = source.facts(path)
        named = [each for each in (facts.definitions if facts else ()) if _PLAIN_NAME.fullmatch(each.name)]
        if named := [each for each in named if each.role in ("function", "type")]:
            subjects.append(min(chance.sample(named, len(named)), key=lambda each: roles[each.node_type]))
            roles[subjects[-1].node_type] += 1
            used.update([*parts[path], *["."] * ("/" not in path)])
        if len(subjects) == count:
            break
    return subjects
