"""The commits, or the rows of a file, that could be tasks: those that change source and tests together."""

import re
from collections.abc import Generator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from benchlib.changes.patches import DIFF_OPTIONS
from benchlib.changes.suite_runs import judges
from benchlib.study.diffs import by_file, is_deleted
from benchlib.study.questions import CHANGES, Change, Question
from benchlib.study.schema import Target
from benchlib.study.sources import parse_source
from benchlib.study.swe_bench import Instance
from benchlib.system import cache
from benchlib.system.errors import BenchlibError
from benchlib.system.files import matches
from benchlib.tasks.commit_mining import is_bot, is_code, is_test, query_of
from benchlib.trees import git
from benchlib.trees.commits import Commit, read_commits

MAX_COMMITS = 1600
MAX_FILES, MAX_LINES = 12, 400
MAX_MESSAGE_CHARS = 4000

_NAMED_AS_TEST = re.compile(r"(?i:^test|[._-](tests?|spec)\.)|[a-z](Tests?|Spec)\.")
_SUPPORT = re.compile(r"(^|/)(support|fixtures?|helpers?|utils?|testdata|conftest|__init__)[./]")


class Dropped(NamedTuple):
    id: str
    reason: str


def from_history(target: Target, last: str) -> Generator[Question | Dropped, None, None]:
    """Newest first, since those are likeliest to work with the dependencies of `last`."""
    source = parse_source(target.source or "")
    with cache.staging("changes", source.location) as store:
        prefix, ids = "", target.mining.commits
        if source.kind == "folder":
            prefix = git.borrow(Path(source.location), store)
            ids = [git.resolve(source.location, name) or name for name in ids]
        else:
            git.create_store(store, source.location, last)
            git.fetch(store, source.location, last, MAX_COMMITS)
        folder = PurePosixPath(prefix, target.subfolder or "")
        prefix = f"{folder}/" if folder.parts else ""
        newest = ("rev-list", "--no-merges", f"--max-count={MAX_COMMITS}", last)
        ids = [_commit_named(store, target, name) for name in ids] or git.read(store, *newest).split()
        for commit in read_commits(store, ids):
            paths = [file.path.removeprefix(prefix) for file in commit.files if file.path.startswith(prefix)]
            code = [path for path in paths if is_code(path) and not judges(path, target.test or "")]
            if any(matches(path, target.mining.excluded) for path in code):
                continue
            if code and any(map(is_test, paths)):
                yield _from_commit(store, prefix, commit, code, target, last)
            elif target.mining.commits:
                yield Dropped(commit.id[:12], "it does not change both source and tests")


def _commit_named(store: Path, target: Target, name: str) -> str:
    try:
        return git.read(store, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
    except BenchlibError:
        raise BenchlibError(
            f'mining.commits: the recent history of {target.source} has no "{name}"'
        ) from None


def _from_commit(
    store: Path, prefix: str, commit: Commit, code: list[str], target: Target, last: str
) -> Question | Dropped:
    name, text = commit.id[:12], query_of(commit.message, commit.author, MAX_MESSAGE_CHARS)
    if text is None or is_bot(commit):
        return Dropped(name, "it is housekeeping, or its message says too little")
    diff = ("-c", "core.quotePath=false", "diff-tree", "-r", *DIFF_OPTIONS, f"--relative={prefix}")
    parts = by_file(git.read(store, *diff, commit.parent, commit.id))
    changed = sum(len(re.findall(r"(?m)^[+-](?!\+\+|--)", parts.get(path, ""))) for path in code)
    if len(code) > MAX_FILES or changed > MAX_LINES:
        return Dropped(name, f"it changes over {MAX_FILES} files or {MAX_LINES} lines of source")
    hidden = [path for path in parts if judges(path, target.test or "")]
    test_patch = "".join(parts.pop(path) for path in hidden)
    change = Change(
        patch="".join(parts.values()), test_patch=test_patch, tests=tests_in(test_patch), setup_commit=last
    )
    return Question(id=name, text=text, kind=CHANGES, commit=commit.parent, change=change)


def from_file(target: Target, rows: list[Instance], last: str) -> Generator[Question | Dropped, None, None]:
    for row in rows:
        files = [name.partition("::")[0] for name in row.FAIL_TO_PASS if re.match(r"\S+\.\w+::", name)]
        change = Change(
            patch=row.patch,
            test_patch=row.test_patch,
            tests=list(dict.fromkeys([*tests_in(row.test_patch), *files])),
            setup_commit=last,
            fail_to_pass=row.FAIL_TO_PASS,
        )
        text = row.problem_statement
        yield Question(id=row.instance_id, text=text, kind=CHANGES, commit=row.base_commit, change=change)


def tests_in(test_patch: str) -> list[str]:
    """The files to run. Their fixtures and helpers would be errors to a test runner."""
    kept = [path for path, part in by_file(test_patch).items() if not is_deleted(part)]
    code = [path for path in kept if is_test(path) and is_code(path)]
    named = [path for path in code if _NAMED_AS_TEST.search(PurePosixPath(path).name)]
    return named or [path for path in code if not _SUPPORT.search(path)]
