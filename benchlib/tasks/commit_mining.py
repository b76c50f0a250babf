"""Questions from history. A commit's message is the query, and the lines that it changed are the answer.

All questions are asked about one tree, the pin, which is older than their commits. See docs/methods.md.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path, PurePosixPath

from benchlib.study.answer_keys import HISTORY, answer_lines, line_entries
from benchlib.study.diffs import Hunk
from benchlib.study.languages import SNIFFED_BYTES, with_ending
from benchlib.study.questions import Question
from benchlib.study.schema import Target
from benchlib.system.files import matches
from benchlib.tasks.code_lines import IMPORT, incidental_lines
from benchlib.tasks.selection import balanced, is_mechanical
from benchlib.trees.commits import (
    ChangedFile,
    Commit,
    blobs_of,
    hunks_between,
    line_after,
    read_commits,
)
from benchlib.trees.folder import SourceTree
from benchlib.trees.git import prefetch, read
from benchlib.trees.grammars import grammars, language_of

MAX_BODY_CHARS = 400

# Scripts with no spaces between words: Thai, Lao, Burmese, Khmer, kana and Han.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_CHANGE_OF_SCRIPT = re.compile(rf"(?<=[{_UNSPACED}])(?=[!-~])|(?<=[!-~])(?=[{_UNSPACED}])")
_CODE_FENCE = re.compile(r"```.*?(```|\Z)", re.DOTALL)
# Trailers, lines that credit somebody, and what git or a host adds to a message.
_DROPPED_LINE = re.compile(
    r"(?im)^[ \t*-]*([\w-]+[- ](by|to|id|on)\s*:|(cc|bug|ccbug|refs?|see|see-also|author|from|pr|review\w*):"
    r"|thanks|thank you|credits?\b|(reported|suggested|found|contributed|patch|reviewed) by\b"
    r"|\(?cherry.picked|-{5,}).*$|^.*[\w.+-]@[\w-]+\.[a-z]{2,}.*>.*$"
)
_DROPPED_WORDS = re.compile(
    r"(?i)\(?https?://\S+|<?[\w.+-]+@[\w-]+(\.[\w-]+)*\.[a-z]{2,}>?|\(@[\w-]+\)"
    r"|\b(thanks( to)?|thx|by|cc|from|via) @[\w-]+|[,(]? ?\bthanks\b[^.\n]*"
    r"|\(?(\b(fix(e[sd])?|close[sd]?|resolve[sd]?|refs?|see|issue|pr):? +)?([\w./-]*#|\bgh-)\d+\)?"
    r"|\[(ci skip|skip ci)\]|\b(?=[a-f]*\d)[0-9a-f]{12,64}\b"
)
# Such a subject says what was done to the text, and nothing of where.
_HOUSEKEEPING = re.compile(
    r"(?i)\b(typos?|spelling|misspell\w*|reformat\w*|lint\w*|clippy|rubocop|flake8|mypy|pyright|prettier"
    r"|\w+fmt|code ?(style|formatting)|cosmetics?|nits?|wip|copyright"
    r"|(review|pr|cr) (comments?|feedback|suggestions?)|code review|merge conflicts?"
    r"|(compiler?|build) warnings?"
    r"|(prepare|start)\w* (for )?(the )?(next )?(release|version)|(release|version) v?\d[\w.]*)\b"
    r"|^(fixup!|squash!|(style|revert|release|tests?)[(:])|\bformat$(?<!\w format)"
    r"|错别字|錯別字|拼写|代码格式|格式化代码|代码风格|合并分支|誤字|脱字|タイポ|오타"
    # These verbs are housekeeping only when done to a version, a branch or a commit.
    r"|(^release|\bbump|发布|升级|版本|リリース|バージョン).*(\d\.\d|\bv\d|\bversions?\b|\bdep(s|endenc))"
    r"|^merge\w* (branch|pull|remote|tag|commit|pr\b|from|in\b|with|master|main|\S+ into \S+$|[#'\"])"
    r"|^revert(?!\w* to\b)|(^|: )bump\w* (?!(the|an?)\b)"
)
# Programs deal in these too: "Fix whitespace" is housekeeping, but not "Strip whitespace from header names".
_MAYBE_HOUSEKEEPING = re.compile(r"(?i)\b(white ?space|indentation|formatting|grammar|^style|bump\w*)\b")
# Kana that only inflect, and the like of `_EMPTY_WORDS` in Chinese, Japanese and Korean.
_EMPTY_SYLLABLES = re.compile(
    r"[\u3040-\u309f的了和与在]|修[复復改正]|更新|[优優]化|[调調]整|添加|增加|新增|追加|[删刪]除|削除|[变変]更|改[进善]"
    r"|完善|重构|整理|提交|一些|部分|若干|[问問][题題]|错误|代[码碼]|文[件档]|注释|测试|功能|版本号?|対応|不具合|軽微|微"
    r"|バグ|コード|ファイル|コメント|テスト|リファクタ(リング)?|수정|추가|삭제|변경|버그|코드"
)
_EMPTY_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an and are as at be by for from in into is it its not of on or that the this to too when with
        add added adding adds address again also another apply better bit bug bugs build change changed
        changes chore ci clean cleaned cleanup code comment comments correct doc docs error errors feat few
        file files fix fixed fixes fixing forgot improve improved improvement improvements issue issues
        little make minor misc missing more move new now oops refactor refactored refactoring remove removed
        removing rename simplify small some stuff test tests tidy tweak tweaks unnecessary unneeded unused
        up update updated updates updating use version warning warnings work""",
    )
)
_FILE_NAME = re.compile(r"[\w./-]+\.[A-Za-z]{1,10}\b")
_IDENTIFIER = re.compile(r"[a-z][A-Z]|[A-Za-z]_[A-Za-z]|`\w|\w\(\)")


def query_of(message: str, author: str, max_body_chars: int = MAX_BODY_CHARS) -> str | None:
    """The subject and the body's start, without people, links and issue numbers. None if it is unfair."""
    subject, _, body = _CHANGE_OF_SCRIPT.sub(" ", message).strip().partition("\n")
    if _is_housekeeping(subject):
        return None
    body = _DROPPED_LINE.sub("", _CODE_FENCE.sub("", body))
    subject, body = (_plain(text, author) for text in (subject, body))
    if len(body) > max_body_chars:
        body = re.sub(rf" ?[^ {_UNSPACED}]*$", "", body[: max_body_chars + 1])[:max_body_chars]
    query = f"{subject}\n\n{body}".strip()
    return query if _says_enough(query) else None


def _is_housekeeping(subject: str) -> bool:
    rest, doubts = _MAYBE_HOUSEKEEPING.subn("", subject)
    return bool(_HOUSEKEEPING.search(subject) or (doubts and len(_telling_words(rest)) < 3))


def _plain(text: str, author: str) -> str:
    # A one-word author may be called `root` or `test`, which a message can mean otherwise.
    named = rf"(?i)\b{re.escape(author)}\b" if " " in author else rf"(?i)(@|\bby ){re.escape(author)}\b"
    return " ".join(re.sub(named, "", _DROPPED_WORDS.sub("", text)).split())


def _says_enough(query: str) -> bool:
    """`Update parser.go` and `Fix bug` could describe any change."""
    if re.fullmatch(rf"(?i)(update|edit|modify|fix)\w* {_FILE_NAME.pattern}", query):
        return False
    words = _telling_words(query)
    return len(words) >= 2 or bool(words and _IDENTIFIER.search(query))


def _telling_words(text: str) -> set[str]:
    """Where no spaces part the words, a run of katakana or any two other characters count as one."""
    word = rf"[\u30a0-\u30ff]{{2,}}|[{_UNSPACED}]{{2}}|[^\W\d_{_UNSPACED}]{{2,}}"
    return set(re.findall(word, _EMPTY_SYLLABLES.sub(" ", text.lower()))) - _EMPTY_WORDS


# The most files, hunks and lines that a commit may change.
SMALL, WIDE = (3, 10, 60), (12, 30, 200)
# The share of an answer's lines that the pin may lack.
MAX_LOST_SHARE = 0.2
# No more commits than this are read, however long the history is.
MAX_COMMITS = 5000
# A varied sample is chosen from at most this many questions.
MAX_POOL = 1000
_BATCH = 100
# How far back each attempt at a pin goes, in usable commits for each question wanted.
_REACHES = (1.3, 1.8, 2.6, 4)

_BOT = re.compile(r"(?i)\bbot\b|dependabot|renovate|github.actions|greenkeeper|scala.steward|weblate")
TEST_PATH = re.compile(
    r"(?i:(^|/)([\w.]*[._-])?(tests?|specs?|t|e2e|testdata|fixtures|__tests__)/|(^|/)test[_.]|[._-](tests?|spec)\.)"
    r"|[a-z]Tests?[./]|(Spec|_SUITE)\.|(^|/)conftest\.py"
)
_COPY = re.compile(
    r"(^|/)(node_modules|_?vendor|third.?party|dist|generated)/|^deps/|\.min\.|\.pb\.|[.-]lock\b"
)
PROSE_PATH = re.compile(
    r"(?i)(^|/)(docs?/|(change|news|history|readme|authors)[^/]*$)|\.(md|mdx|rst|rd|adoc)$"
)
_COMMENT = re.compile(r"\s*($|//|/\*|\*(\s|/|$)|#(\s|#|'|$)|--(\s|-|$)|;|%(\s|%|$)|!\s|\"\s|\(\*|<!--)")


@dataclass(frozen=True)
class _Change:
    """A commit that could be a question, with the hunks of each of its files in the language."""

    commit: Commit
    query: str
    hunks: dict[ChangedFile, list[Hunk]]


class History:
    """The commits up to `last`, as far as they concern a target whose tree is the folder `prefix`."""

    def __init__(self, repository: Path, last: str, prefix: str, target: Target, seed: int) -> None:
        self.repository, self.last, self.prefix = repository, last, prefix
        self.target, self.seed = target, seed
        self._is_varied, self._is_wide = target.mining.selection != "any", target.mining.selection == "wide"
        self._max_files, self._max_hunks, self._max_lines = WIDE if self._is_wide else SMALL
        self._changes: dict[str, _Change | None] = {}
        self._incidental = cache(self._read_incidental)

    def choose_pin(self) -> str | None:
        """The latest pin that gives enough questions, or else the one that gives most, if any does.

        An earlier pin has more commits after it, but lacks more of the lines that they change.
        """
        wanted = self.target.mining.count
        line = self._listed("--first-parent", self.last)
        newest_first = self._usable(self._listed("--no-merges", "--topo-order", self.last))
        usable: list[_Change] = []
        yields: dict[str, float] = {}
        for reach in _REACHES:
            usable += islice(newest_first, round(wanted * reach) + 1 - len(usable))
            # In a short history the earliest tree is nearly empty, so later ones are tried too.
            is_all = len(usable) <= round(wanted * reach)
            ends = [len(usable) * eighths // 8 for eighths in range(1, 9)] if is_all else [len(usable)]
            for end in filter(None, ends):
                pin = self._on_line(usable[end - 1].commit.parent, line)
                if pin not in yields:
                    yields[pin] = sum(map(self._worth, self.questions(pin)))
            if is_all or wanted in yields.values():
                break
        return max((pin for pin in yields if yields[pin]), key=yields.__getitem__, default=None)

    def questions(self, pin: str) -> list[Question]:
        """A seeded sample of the commits after `pin`. A larger count only adds questions to it."""
        blobs = blobs_of(self.repository, pin)
        usable, count = self._shuffled_questions(pin, blobs), self.target.mining.count
        if not self._is_varied:
            return list(islice(usable, count))
        inside = (path.removeprefix(self.prefix) for path in blobs if path.startswith(self.prefix))
        files = [path for path in inside if is_code(path) and not is_beside_the_code(path)]
        return balanced(
            sorted(islice(usable, max(MAX_POOL, count)), key=self._worth, reverse=True), files, count
        )

    def _worth(self, question: Question) -> float:
        """Agents with grep alone seldom miss a change to one file, so it leaves little to gain."""
        return 0.5 if self._is_wide and len(answer_lines(question.answer)) == 1 else 1

    def _shuffled_questions(self, pin: str, blobs: dict[str, str]) -> Iterator[Question]:
        ids = self._git("rev-list", "--no-merges", f"{pin}..{self.last}").split()
        ids.sort(key=lambda commit: hashlib.sha256(f"{self.seed}/{commit}".encode()).digest())
        asked: set[str] = set()
        for change in self._usable(ids[:MAX_COMMITS]):
            if change.query not in asked and (answer := self._answer(change, pin, blobs)):
                asked.add(change.query)
                yield Question(id=change.commit.id[:12], text=change.query, kind=HISTORY, answer=answer)

    def _git(self, *arguments: str) -> str:
        return read(self.repository, *arguments)

    def _listed(self, *arguments: str) -> list[str]:
        return self._git("rev-list", f"--max-count={MAX_COMMITS}", *arguments).split()

    def _on_line(self, commit: str, line: Sequence[str]) -> str:
        """The commit, or where its branch left the main line: a pin is a state that the project has had."""
        ancestors = self._listed("--first-parent", commit)
        return next(filter(set(line).__contains__, ancestors), commit)

    def _usable(self, ids: Sequence[str]) -> Iterator[_Change]:
        for start in range(0, len(ids), _BATCH):
            batch = ids[start : start + _BATCH]
            unread = [each for each in batch if each not in self._changes]
            commits = (
                {commit.id: commit for commit in read_commits(self.repository, unread)} if unread else {}
            )
            small = (commit for commit in commits.values() if len(commit.files) <= 4 * self._max_files)
            code = [file for commit in small for file in commit.files if language_of(file.path)]
            blobs = (blob for file in code if file.status == "M" for blob in (file.old_blob, file.new_blob))
            prefetch(self.repository, blobs)
            for each in batch:
                if each not in self._changes:
                    self._changes[each] = self._change(commits[each]) if each in commits else None
                if change := self._changes[each]:
                    yield change

    def _change(self, commit: Commit) -> _Change | None:
        query = query_of(commit.message, commit.author)
        files = [file for file in commit.files if not is_test(file.path.removeprefix(self.prefix))]
        if query is None or is_bot(commit):
            return None
        if len(files) > 4 * self._max_files or (self._is_varied and is_mechanical(commit)):
            return None
        own = [file for file in files if self._is_own(file)]
        others = [file for file in files if file not in own and not PROSE_PATH.search(file.path)]
        if not len(others) <= len(own) <= self._max_files or {file.status for file in own} != {"M"}:
            return None
        if any(matches(file.path.removeprefix(self.prefix), self.target.mining.excluded) for file in others):
            return None
        hunks = {file: hunks_between(self.repository, commit.parent, commit.id, file.path) for file in own}
        changed = [hunk.removed + hunk.added for in_file in hunks.values() for hunk in in_file]
        if len(changed) > self._max_hunks or sum(map(len, changed)) > self._max_lines:
            return None
        is_prose = all(PROSE_PATH.search(file.path) for file in own)
        if not is_prose and all(is_comment(line) for lines in changed for line in lines):
            return None
        return _Change(commit, query, hunks)

    def _is_own(self, file: ChangedFile) -> bool:
        """Whether the file is in the target's tree and language, and is not a copy or generated."""
        target, path = self.target, file.path.removeprefix(self.prefix)
        unasked = [*target.generated, *target.mining.excluded]
        if not file.path.startswith(self.prefix) or _COPY.search(path) or matches(path, unasked):
            return False
        if not (target.extensions or target.by_content):
            languages = [name.lower() for name in target.mining.languages]
            return language_of(path) in languages if languages else is_code(path)
        markers = [marker for ending, marker in target.by_content.items() if with_ending([path], [ending])]
        if markers and file.status == "M":
            start = self._git("cat-file", "blob", file.old_blob)[:SNIFFED_BYTES]
            return any(re.search(marker, start, re.MULTILINE) for marker in markers)
        return bool(markers or with_ending([path], target.extensions))

    def _answer(self, change: _Change, pin: str, blobs: dict[str, str]) -> list[str]:
        """The changed lines as they are numbered in the pin. Empty if the pin is too different."""
        answer, total, kept = [], 0, 0
        for (path, _, old_blob, _), hunks in change.hunks.items():
            asked = [hunk for hunk in hunks if not (self._is_wide and _is_incidental(hunk))]
            lines = sorted({line for hunk in asked for line in hunk.key_lines})
            total += len(lines)
            if path not in blobs:
                continue
            is_same = blobs[path] == old_blob
            to_pin = [] if is_same else hunks_between(self.repository, change.commit.parent, pin, path)
            if _has_already(to_pin, hunks):
                return []
            in_pin = list(filter(None, (line_after(to_pin, line) for line in lines)))
            kept += len(in_pin)
            if self._is_wide and in_pin:
                in_pin = sorted(set(in_pin) - self._incidental(path, blobs[path]))
            answer += line_entries(path.removeprefix(self.prefix), in_pin)
        return answer if total - kept < MAX_LOST_SHARE * total else []

    def _read_incidental(self, path: str, blob: str) -> set[int]:
        return incidental_lines(path, self._git("cat-file", "blob", blob))


def _is_incidental(hunk: Hunk) -> bool:
    return all(is_comment(line) or IMPORT.match(line) for line in hunk.removed + hunk.added)


def is_bot(commit: Commit) -> bool:
    return bool(_BOT.search(f"{commit.author} {commit.address}"))


def is_test(path: str) -> bool:
    return bool(TEST_PATH.search(path))


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def is_code(path: str) -> bool:
    language = language_of(path)
    return language is not None and not grammars().languages[language].supporting


def is_beside_the_code(path: str) -> bool:
    """Tests, documents and copies. A commit may have changed them, but they are no part of its answer."""
    return any(pattern.search(path) for pattern in (TEST_PATH, PROSE_PATH, _COPY))


def _has_already(to_pin: list[Hunk], hunks: list[Hunk]) -> bool:
    """Whether the pin holds most of what the commit adds, as it does after a cherry-pick."""
    only_in_pin = {line.strip() for hunk in to_pin for line in hunk.added}
    added = {line.strip() for hunk in hunks for line in hunk.added if len(line.strip()) > 10}
    return 2 * len(added & only_in_pin) > len(added)


def names_its_place(question: Question, tree: SourceTree) -> bool:
    """Whether the query has the name of a file in its answer, or of a definition around one of its lines."""
    names = set()
    for place in question.answer:
        path, _, lines = place.rpartition(":")
        first, last = map(int, lines.split("-"))
        facts = tree.facts(path)
        names.add(PurePosixPath(path).stem.lower())
        names |= {
            definition.name.lower()
            for definition in (facts.definitions if facts else [])
            if definition.start_line <= last and first <= definition.end_line
        }
    query = question.text.lower()
    return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", query) for name in names if len(name) > 2)
