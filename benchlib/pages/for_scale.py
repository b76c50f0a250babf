"""Sentences on recall that are no verdict: BM25's beside the builds', and a look at lost questions."""

import polars as pl

from benchlib.frames.numbers import percent, plural, points, span
from benchlib.frames.results import Results
from benchlib.gating.keyword_search import IS_LOST, beside_bm25, leads_over_bm25
from benchlib.gating.verdict import LOOK
from benchlib.pages.text import Rich, callout, plain, say


def bm25_sentences(results: Results) -> list[Rich]:
    if not (results.run and results.run.study.beside_bm25):
        return []
    sentences = []
    for row in leads_over_bm25(results).to_dicts():
        interval = f", {span(row['low'], row['high'], points)}" if row["low"] is not None else ""
        sentences.append(
            f"BM25, a keyword search, has a recall of {percent(row['baseline_average'])} on these questions, "
            f"and {row['arm']} has {percent(row['average'])} ({points(row['change'])}{interval}). "
            "This is no part of the verdict."
        )
    return list(map(plain, sentences))


def look_summary(results: Results, *notes: Rich) -> Rich:
    """It has no interval and says nothing of better or worse, since the questions were chosen for losing."""
    sentences = []
    for (arm, baseline), rows in beside_bm25(results).group_by("arm", "baseline", maintain_order=True):
        means = rows.select(pl.mean("value", "baseline_value", "bm25")).row(0)
        named = zip((arm, baseline, "BM25"), means, strict=True)
        recalls = ", ".join(f"{name} {percent(mean)}" for name, mean in named if mean is not None)
        asked, lost = plural(rows.height, "question"), rows.filter(IS_LOST).height
        sentences.append(f"Of {asked}, {arm} still loses {lost}. Recall: {recalls}.")
    lines = (say("{line}", line=line) for line in (*sentences, *notes))
    return callout(say("**{text}**", text=LOOK), *lines, tone="unsure")
