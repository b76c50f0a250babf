"""The pages on recall: the ranking, each server's misses, the structural questions and a model's searches."""

from pathlib import Path

import polars as pl

from benchlib.frames.history_scores import history_scores
from benchlib.frames.results import Results
from benchlib.pages.page import Page
from benchlib.study.answer_keys import HISTORY
from benchlib.study.presets import BASELINES


def pages(results: Results, folder: Path) -> list[Page]:
    """The ranking writes its tables into `folder`. Only a probe has few enough trials for timelines."""
    scores = history_scores(results)
    # Stored figures have no study to say which report is theirs.
    if results.study.kind == "searches" if results.study else scores["kind"].ne(HISTORY).any():
        return [Page("report_searches", parameters={"folder": str(folder)}, targets=())]
    is_probe = results.study is not None and results.study.kind == "probe"
    if is_probe and scores.is_empty():
        return [Page("report_structure")]
    servers = scores.filter(~pl.col("published"), ~pl.col("server").fill_null("").is_in(BASELINES))
    targets = None if is_probe else ()
    found = [Page("report_ranking", parameters={"folder": str(folder)}, targets=targets)]
    for arm in servers["arm"].unique(maintain_order=True):
        found.append(Page("report_server", f"servers/{arm}", {"arm": arm}, targets=targets))
    if results.questions["kind"].ne_missing(HISTORY).any():
        found.append(Page("report_structure", "structure"))
    return found
