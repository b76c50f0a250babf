"""A replayed comparison beside BM25, which gives its figures a scale and decides nothing."""

from typing import TYPE_CHECKING

import polars as pl

from benchlib.gating.estimator import estimates
from benchlib.gating.pairs import MEANS, TASK, complete, pairs
from benchlib.study.records import KeywordRecall

if TYPE_CHECKING:
    from benchlib.frames.results import Results

# Of `beside_bm25`: the baseline or BM25 found more than the arm.
IS_LOST = pl.col("value") < pl.max_horizontal("baseline_value", "bm25")


def beside_bm25(results: "Results") -> pl.DataFrame:
    """The complete pairs of recall, with BM25's in `bm25` where the run stored it."""
    stored = results.run.all(KeywordRecall) if results.run else []
    rows = [(each.target, task, recall) for each in stored for task, recall in each.recall.items()]
    scores = pl.DataFrame(rows, {"target": pl.String, "task": pl.String, "bm25": pl.Float64}, orient="row")
    return complete(pairs(results, "recall")).join(scores, on=TASK, how="left", maintain_order="left")


def leads_over_bm25(results: "Results") -> pl.DataFrame:
    """Each compared arm's `change` from BM25, whose own recall is `baseline_average`."""
    scored = beside_bm25(results).drop_nulls("bm25")
    return estimates(scored.with_columns(baseline_values=pl.concat_list("bm25")).with_columns(MEANS))
