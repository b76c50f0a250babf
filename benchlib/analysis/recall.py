"""An arm's mean recall, with an interval over the sampled questions."""

import polars as pl

from benchlib.analysis.statistics import upper_bound


def mean_recall(trials: pl.DataFrame, *by: str) -> pl.DataFrame:
    """For each group, the mean over questions of `recall`, and its 95% interval as `low` and `high`.

    The interval is Clopper-Pearson's, since a t interval is too narrow near 100%. Answers that were partly
    found vary less than it assumes, so it errs on the wide side.
    """
    questions = (
        trials.filter("counted", pl.col("recall").is_not_null())
        .group_by(dict.fromkeys((*by, "target", "task")).keys(), maintain_order=True)
        .agg(pl.col("recall").mean())
    )
    totals = questions.group_by(by, maintain_order=True).agg(pl.len(), pl.col("recall").sum())
    rows = [
        (*group, asked, found / asked, 1 - upper_bound(asked - found, asked), upper_bound(found, asked))
        for *group, asked, found in totals.iter_rows()
    ]
    figures = {"questions": pl.Int64(), **dict.fromkeys(("recall", "low", "high"), pl.Float64())}
    return pl.DataFrame(rows, schema={name: trials.schema[name] for name in by} | figures, orient="row")


def answered_by_all() -> pl.Expr:
    """Whether every arm has a recall on a trial's question. Only over those do the arms' means compare."""
    answering = pl.col("arm").filter("counted", pl.col("recall").is_not_null()).n_unique()
    return answering.over("target", "task") == answering
