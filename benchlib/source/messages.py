"""Turning a commit's message into a query, and telling whether it says enough to be one."""

import re

MAX_BODY_CHARS = 400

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
    r"|\[(ci skip|skip ci)\]|\b(?=[a-f]*\d)[0-9a-f]{12,40}\b"
)
# Such a subject says what was done to the text, and nothing of where.
_HOUSEKEEPING = re.compile(
    r"(?i)\b(typos?|spelling|misspell\w*|grammar|white ?space|indentation|(re)?formatting|reformat\w*"
    r"|lint\w*|clippy|rubocop|flake8|mypy|pyright|prettier|\w+fmt|code ?style|cosmetics?|nits?|wip|copyright"
    r"|(review|pr|cr) (comments?|feedback|suggestions?)|code review|merge conflicts?"
    r"|(compiler?|build) warnings?"
    r"|bump\w*|(prepare|start)\w* (for )?(the )?(next )?(release|version)|(release|version) v?\d[\w.]*)\b"
    r"|^(revert|merge|release|fixup!|squash!|style\b|tests?[(:])|\bformat$(?<!\w format)"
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
    subject, _, body = message.strip().partition("\n")
    if _HOUSEKEEPING.search(subject):
        return None
    body = _DROPPED_LINE.sub("", _CODE_FENCE.sub("", body))
    subject, body = (_plain(text, author) for text in (subject, body))
    if len(body) > MAX_BODY_CHARS:
        body = body[: MAX_BODY_CHARS + 1].rpartition(" ")[0]
    query = f"{subject}\n\n{body}".strip()
    return query if _says_enough(query) else None


def _plain(text: str, author: str) -> str:
    # A one-word author may be called `root` or `test`, which a message can mean otherwise.
    named = rf"(?i)\b{re.escape(author)}\b" if " " in author else rf"(?i)(@|\bby ){re.escape(author)}\b"
    return " ".join(re.sub(named, "", _DROPPED_WORDS.sub("", text)).split())


def _says_enough(query: str) -> bool:
    """`Update parser.go` and `Fix bug` could describe any change."""
    if re.fullmatch(rf"(?i)(update|edit|modify|fix)\w* {_FILE_NAME.pattern}", query):
        return False
    words = set(re.findall(r"[^\W\d_]{2,}", query.lower())) - _EMPTY_WORDS
    return len(words) >= 2 or bool(words and _IDENTIFIER.search(query))
