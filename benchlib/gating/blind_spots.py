"""Reasons for a low recall that lie outside the search: what benchlib could not read, or was not indexed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from textwrap import shorten
from typing import get_args

import polars as pl

from benchlib.frames.numbers import plural
from benchlib.frames.results import Results
from benchlib.gating.rules import listing
from benchlib.study.questions import MinedKind
from benchlib.study.records import IndexRecord

_MAX_QUOTED, _MAX_QUOTE_CHARS = 3, 200
_LEFT_OUT = re.compile(
    r"(?i)skip|drop|omit|exclud|ignor|truncat|discovered|too[ _](large|big|many)|cap\b|limit|unsupported"
    r"|fail|error|(not|un)[ _]?(be )?(index|pars|read)"
)
# A count of files above zero, or a file's name.
_OF_FILES = re.compile(r"(?i)\b[1-9][\d,]* (\w+ )?files?\b|files?[\w\"]*[:=] ?[1-9]|\w/[\w-]+\.[a-z]{1,5}\b")
# A path may hold any word, and a count of zero is no news.
_SAYS_NOTHING = re.compile(r"\S*/\S*|\b(0|no|without) (files? )?\w+|\w+[:=] ?0\b")
# These sentences are shared, and a local folder is not fit for that.
_FOLDERS = re.compile(r"(?<![\w./])/[^\s'\"]*/")
# In JSON, a string, or a key with its number.
_JSON_PART = re.compile(r'"((?:[^"\\\n]|\\.)*(?:": ?\d+)?)(?:(?<=\d)(?=\s*(?:[,}]|$))|")')


def blind_spots(results: Results, arm: str | None = None) -> list[str]:
    """Sentences for a report's first screen, on one arm or on all."""
    wanted = pl.col("arm") == arm if arm else pl.lit(True)
    return [*_misreadings(results, wanted), *_omissions(results, wanted)]


def _misreadings(results: Results, wanted: pl.Expr) -> Iterator[str]:
    """A sentence for each arm whose replayed responses benchlib mostly could not make out."""
    # Structural questions are read by the preset's own rules.
    by_lines = results.expected.filter(pl.col("kind").is_in(get_args(MinedKind)).not_().fill_null(True))
    trials = results.trials.filter("counted", wanted, runner="replay").join(by_lines, on="trial", how="semi")
    calls = results.calls.join(trials["trial", "arm"], on="trial", maintain_order="left")
    followed_up = calls.filter(kind="read").select("trial", "arm").unique()
    places = results.places.join(followed_up, on="trial", maintain_order="left")
    counts = places.group_by("arm", maintain_order=True).agg(pl.col("line").null_count(), pl.len())
    for arm, lineless, total in counts.filter(2 * pl.col("line") > pl.col("len")).iter_rows():
        yield (
            f"benchlib found no line number for {lineless:,} of the {total:,} places that {arm} named, and "
            "read those files from line 1. If the responses do give lines, benchlib is at fault and the "
            "recall is too low."
        )
    is_unread = pl.col("places") + pl.col("delivered_lines") == 0
    answered = calls.filter(kind="server", is_error=False).group_by("arm", maintain_order=True)
    counts = answered.agg(unread=is_unread.sum(), total=pl.len())
    for arm, unread, total in counts.filter(2 * pl.col("unread") > pl.col("total")).iter_rows():
        yield (
            f"benchlib found no file of the tree in {unread:,} of {arm}'s {plural(total, 'response')}. If "
            "they do name code, benchlib is at fault and the recall is too low."
        )


def _omissions(results: Results, wanted: pl.Expr) -> Iterator[str]:
    """A sentence for each arm whose indexer said that it left files out, with the first target's words."""
    said: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for target, arm in (
        results.indexes.filter(wanted, pl.col("error").is_null()).select("target", "arm").iter_rows()
    ):
        index = results.run.find(IndexRecord, target, arm) if results.run else None
        if words := left_out(index.output if index else ""):
            said[arm][target] = words
    for arm, by_target in said.items():
        quoted = _FOLDERS.sub("…/", " · ".join(next(iter(by_target.values()))))
        yield f"The indexer of {arm} said that it left out files of {listing(list(by_target))}: {quoted}"


def left_out(output: str) -> list[str]:
    """The parts of an indexer's output that tell of files which it did not index, the longest first."""
    parts = (
        part.replace('": ', "=").replace('":', "=")
        for line in output.splitlines()
        for part in (_JSON_PART.findall(line) if line.lstrip().startswith(("{", "[{", '"')) else [line])
    )
    telling = {
        shorten(start, _MAX_QUOTE_CHARS, placeholder="…"): None
        for part in parts
        if _OF_FILES.search(start := part[:1000]) and _LEFT_OUT.search(_SAYS_NOTHING.sub("", start))
    }
    return sorted(telling, key=len, reverse=True)[:_MAX_QUOTED]
