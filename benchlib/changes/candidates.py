"""The commits, or the rows of a file, that could be tasks: those that change source and tests together."""

import re
from collections.abc import Generator, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from benchlib.changes.patches import DIFF_OPTIONS
from benchlib.changes.suite_runs import judges
from benchlib.study.diffs import added_lines, by_file, is_deleted
from benchlib.study.questions import CHANGES, Change, Question
from benchlib.study.schema import Target
from benchlib.study.sources import Source, parse_source
from benchlib.study.swe_bench import Instance
from benchlib.system import cache
from benchlib.system.errors import BenchlibError
from benchlib.system.files import matches
from benchlib.tasks.commit_mining import is_bot, is_code, is_test, query_of
from benchlib.tasks.selection import is_mechanical
from benchlib.trees import git
from benchlib.trees.commits import Commit, read_commits

_DEPTHS = (400, 1600)
MAX_FILES, MAX_LINES = 12, 400
MAX_MESSAGE_CHARS = 4000

_CHANGELOG = re.compile(r"(?i)(^|/)(\.?change(s|log|set)|history|news|release.?notes)")
_HEADING = re.compile(r"\s*(#+ .*|[-=~]{3,})")
_ISSUE_LINK = re.compile(r":(issue|pr|ghsa|user):?`.*?`|\[[#@][\w-]+\]\(.*?\)")
_NAMED_AS_TEST = re.compile(r"(?i:^test|[._-](tests?|spec)\.)|[a-z](Tests?|Spec)\.")
_SUPPORT = re.compile(r"(^|/)(support|fixtures?|helpers?|utils?|testdata|conftest|__init__)[./]")


class Dropped(NamedTuple):
    id: str
    reason: str


def from_history(target: Target, last: str) -> Generator[Question | Dropped, None, None]:
    """Newest first, since those are likeliest to work with the dependencies of `last`."""
    source = parse_source(target.source or "")
    with cache.staging("changes", source.location) as store:
        if source.kind == "folder":
            inner = git.borrow(Path(source.location), store)
        else:
            inner = ""
            git.create_store(store, source.location, last)
        folder = PurePosixPath(inner, target.subfolder or "")
        prefix = f"{folder}/" if folder.parts else ""
        for commit in _commits(store, source, last, target.mining.commits):
            paths = [file.path.removeprefix(prefix) for file in commit.files if file.path.startswith(prefix)]
            code = [path for path in paths if is_code(path) and not judges(path, target.test or "")]
            if any(matches(path, target.mining.excluded) for path in code):
                continue
            if code and any(map(is_test, paths)):
                yield _from_commit(store, prefix, commit, code, target, last)
            elif target.mining.commits:
                yield Dropped(commit.id[:12], "it does not change both source and tests")


def _commits(store: Path, source: Source, last: str, wanted: list[str]) -> Iterator[Commit]:
    """A URL is fetched further back only if the newer commits were not enough."""
    seen: set[str] = set()
    for depth in _DEPTHS:
        if source.kind != "folder":
            git.fetch(store, source.location, last, depth)
        # The oldest commits of a shallow store seem to have no parent.
        listed = git.read(store, "rev-list", "--min-parents=1", "--max-parents=1", last).split()
        ids = [each for each in listed if each.startswith(tuple(wanted))] if wanted else listed[:depth]
        yield from read_commits(store, [each for each in ids if each not in seen])
        seen.update(ids)
        missing = [name for name in wanted if not any(each.startswith(name) for each in seen)]
        if wanted and not missing:
            return
    if missing:
        raise BenchlibError(
            f'mining.commits: "{missing[0]}" is not the id of a recent commit with one parent'
        )


def _from_commit(
    store: Path, prefix: str, commit: Commit, code: list[str], target: Target, last: str
) -> Question | Dropped:
    name, text = commit.id[:12], query_of(commit.message, commit.author, MAX_MESSAGE_CHARS)
    if text is None or is_bot(commit) or is_mechanical(commit):
        return Dropped(name, "it is housekeeping, or its message says too little")
    diff = ("-c", "core.quotePath=false", "diff-tree", "-r", *DIFF_OPTIONS, f"--relative={prefix}")
    parts = by_file(git.read(store, *diff, commit.parent, commit.id))
    changed = sum(len(re.findall(r"(?m)^[+-](?!\+\+|--)", parts.get(path, ""))) for path in code)
    if len(code) > MAX_FILES or changed > MAX_LINES:
        return Dropped(name, f"it changes over {MAX_FILES} files or {MAX_LINES} lines of source")
    if entry := _changelog_entry(parts, commit.author):
        text += f"\n\nFor the changelog: {entry}"
    hidden = [path for path in parts if judges(path, target.test or "")]
    test_patch = "".join(parts.pop(path) for path in hidden)
    change = Change(
        patch="".join(parts.values()), test_patch=test_patch, tests=tests_in(test_patch), setup_commit=last
    )
    return Question(id=name, text=text, kind=CHANGES, commit=commit.parent, change=change)


def _changelog_entry(parts: dict[str, str], author: str) -> str:
    """Projects with terse messages say there what the change is to do."""
    logs = (part for path, part in parts.items() if _CHANGELOG.search(path) and not is_code(path))
    entry = "\n".join(line for part in logs for line in added_lines(part) if not _HEADING.fullmatch(line))
    plain = query_of(f"Changelog\n{_ISSUE_LINK.sub('', entry)}", author, MAX_MESSAGE_CHARS) or ""
    return plain.partition("\n\n")[2]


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
