"""Three ways to rank a tree's windows of lines for a query. None of them prefers or skips a kind of file."""

import json
import math
import random
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

WINDOW_LINES = 40
# Larger files and longer windows are data or minified code.
MAX_FILE_BYTES, MAX_WINDOW_CHARS = 2**21, 8000
_WINDOWS_FILE = "windows.json"
_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_a-zA-Z]+")


class Window(NamedTuple):
    path: str
    first_line: int
    text: str


Ranking = Callable[[str], list[Window]]


def windows_of(tree: Path) -> list[Window]:
    windows = []
    for file in sorted(tree.rglob("*")):
        path = file.relative_to(tree)
        if ".git" in path.parts or file.is_symlink() or not file.is_file():
            continue
        if file.stat().st_size > MAX_FILE_BYTES or b"\0" in (content := file.read_bytes()):
            continue
        lines = (
            content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")
        )
        for start in range(0, len(lines), WINDOW_LINES):
            text = "\n".join(lines[start : start + WINDOW_LINES])
            if text.strip() and len(text) <= MAX_WINDOW_CHARS:
                windows.append(Window(path.as_posix().encode(errors="replace").decode(), start + 1, text))
    return windows


def write_bm25_index(tree: Path, folder: Path) -> None:
    import bm25s

    windows, terms = windows_of(tree), _term_splitter()
    index = bm25s.BM25()
    index.index([terms(f"{window.path} {window.text}") for window in windows], show_progress=False)
    index.save(folder)
    (folder / _WINDOWS_FILE).write_text(json.dumps(windows))


def bm25(folder: Path) -> Ranking:
    import bm25s

    index, terms = bm25s.BM25.load(folder), _term_splitter()
    windows = [Window(*row) for row in json.loads((folder / _WINDOWS_FILE).read_text())]

    def rank(query: str) -> list[Window]:
        scores = index.get_scores_from_ids(index.get_tokens_ids(terms(query)))
        return [windows[number] for number in (-scores).argsort(kind="stable")[: (scores > 0).sum()]]

    return rank


def ranked_grep(tree: Path) -> Ranking:
    """Searches for each word of the query as `grep -i` would. A word counts for more the rarer it is."""
    from bm25s.stopwords import STOPWORDS_EN_PLUS

    windows = windows_of(tree)
    texts = [window.text.lower() for window in windows]

    def rank(query: str) -> list[Window]:
        scores = [0.0] * len(texts)
        for word in sorted(set(re.findall(r"\w{3,}", query.lower())) - set(STOPWORDS_EN_PLUS)):
            matching = [number for number, text in enumerate(texts) if word in text]
            for number in matching:
                scores[number] += math.log(1 + len(texts) / len(matching))
        best_first = sorted(range(len(texts)), key=lambda number: -scores[number])
        return [windows[number] for number in best_first if scores[number]]

    return rank


def query_blind(tree: Path) -> Ranking:
    """The same shuffled windows for every query, which shows what chance alone delivers."""
    windows = windows_of(tree)
    random.Random(0).shuffle(windows)
    return lambda query: windows


def _term_splitter() -> Callable[[str], list[str]]:
    """`parseHeaders` gives the stems of `parse`, `headers` and the whole name."""
    import Stemmer
    from bm25s.stopwords import STOPWORDS_EN

    stemmer = Stemmer.Stemmer("english")

    @cache
    def terms_of(word: str) -> list[str]:
        parts = dict.fromkeys(part.lower() for part in (word, *_PARTS.findall(word)) if len(part) > 1)
        return [stemmer.stemWord(part) for part in parts if part not in STOPWORDS_EN]

    return lambda text: [term for word in re.findall(r"\w+", text) for term in terms_of(word)]
