"""What a public report holds back: a repository's own words, and local paths wherever they appear."""

import html
import re
from collections.abc import Callable
from pathlib import Path

import polars as pl

from benchlib.frames.replays import query_of
from benchlib.frames.results import Results
from benchlib.pages.text import escape_markdown
from benchlib.study.answer_keys import HISTORY
from benchlib.study.questions import DRAWN
from benchlib.study.run_folder import Run

Scrub = Callable[[str], str]
HIDDEN = "(local path)"

_REST = r"""[^\s"'`<>|,;)]*"""
_USUAL_ROOTS = "home|Users|root|tmp|var|private|mnt|media|opt|srv|usr|nix|Volumes|workspaces?"
_USUAL_PATH = rf"(?:file://)?/(?:{_USUAL_ROOTS})/|\\?~/|[A-Z]:\\+(?=\w\w)"
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@<>]+@")


def scrubber(path: Path, run: Run | None) -> Scrub:
    """Hides the run's own folders, those where people keep files, and logins in URLs."""
    folders = {str(path), str(Path.home()), str(Path.cwd()), *(_folders_of(run) if run else [])}
    spellings = {
        spell(folder)
        for folder in folders
        if folder.startswith("/") and folder != "/"
        for spell in (str, html.escape, escape_markdown)
    }
    known = "|".join(rf"{re.escape(spelling)}\b" for spelling in sorted(spellings, key=len, reverse=True))
    local = re.compile(rf"(?<![\w./<-])(?:{known}|{_USUAL_PATH}){_REST}")
    return lambda text: _URL_LOGIN.sub("", local.sub(HIDDEN, text))


def unquotable(results: Results, public: bool) -> set[str]:
    """In public, the targets whose questions were drawn from their commit messages or their source."""
    if not public:
        return set()
    targets = results.run.study.targets if results.run else {}
    drawn = {name for name, target in targets.items() if target.questions in list(DRAWN)}
    return drawn | set(results.questions.filter(kind=HISTORY)["target"])


def with_queries(results: Results, rows: pl.DataFrame, public: bool) -> pl.DataFrame:
    """Rows of `sent_files` with their `task`, and their `query` unless it would quote a drawn question."""
    hidden = unquotable(results, public)
    queries = [None if row["target"] in hidden else query_of(results, row) for row in rows.to_dicts()]
    rows = rows.with_columns(query=pl.Series(queries, dtype=pl.String))
    return rows.join(results.trials["trial", "task"], on="trial", how="left", maintain_order="left")


def is_local(location: str) -> bool:
    """Whether a study's `source` or `checkout` is a folder, not a package or a URL."""
    return location.startswith("file:") or not re.match(
        r"(npm|pypi|https?|ssh|git):|[\w.-]+@[\w.-]+:", location
    )


def _folders_of(run: Run) -> list[str]:
    places = [
        run.manifest.study_folder,
        *(target.source for target in run.study.targets.values()),
        *(arm.checkout for arm in run.study.arms.values()),
    ]
    return [place for place in places if place]
