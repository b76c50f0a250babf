"""Turning a commit's message into a query, and telling whether it says enough to be one."""

import re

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


def query_of(message: str, author: str) -> str | None:
    """The subject and the body's start, without people, links and issue numbers. None if it is unfair."""
    subject, _, body = _CHANGE_OF_SCRIPT.sub(" ", message).strip().partition("\n")
    if _is_housekeeping(subject):
        return None
    body = _DROPPED_LINE.sub("", _CODE_FENCE.sub("", body))
    subject, body = (_plain(text, author) for text in (subject, body))
    if len(body) > MAX_BODY_CHARS:
        body = re.sub(rf" ?[^ {_UNSPACED}]*$", "", body[: MAX_BODY_CHARS + 1])[:MAX_BODY_CHARS]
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
