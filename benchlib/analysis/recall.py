"""An arm's mean recall and its lead over another's, with intervals over the sampled questions."""

import polars as pl

from benchlib.analysis.samples import MIN_CLUSTERS
from benchlib.analysis.statistics import (
    ALPHA,
    Estimate,
    clustered_change,
    comparison_of,
    holm,
    mean,
    sampled_change,
    upper_bound,
)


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


def answered_by_all(apart: pl.Expr | None = None) -> pl.Expr:
    """Whether every arm has a recall on a trial's question. Only over those do the arms' means compare.

    `apart` splits the trials into sets of questions that different arms take.
    """
    answering = pl.col("arm").filter("counted", pl.col("recall").is_not_null()).n_unique()
    return answering.over("target", "task") == (answering if apart is None else answering.over(apart))


def clustered_mean(scores: pl.DataFrame, column: str, *by: str) -> pl.DataFrame:
    """For each group of `history_scores`, the mean of `column` over questions, with `low`, `high` and `p`.

    As in the gate, the 95% t interval is clustered by repository, or by file where there are fewer than ten
    repositories, and is never narrower than that of independent questions. `p` tests the mean against zero.
    """
    keys = dict.fromkeys((*by, "target", "repository", "file", "question"))
    questions = scores.drop_nulls(column).group_by(list(keys), maintain_order=True).agg(pl.mean(column))
    groups = questions.group_by(by, maintain_order=True).agg(
        values=column, repositories="repository", files=pl.format("{}/{}", "target", "file")
    )
    rows = []
    for *group, values, repositories, files in groups.iter_rows():
        clusters = [names for names in (repositories, files) if len(set(names)) >= MIN_CLUSTERS]
        estimates = [sampled_change([values], unit=1), *(clustered_change(values, c) for c in clusters[:1])]
        estimate = max(filter(None, estimates), key=Estimate.half_width, default=None)
        rows.append((*group, len(values), *comparison_of(mean(values), estimate, "difference")[1:]))
    figures = {"questions": pl.Int64(), **dict.fromkeys((column, "low", "high", "p"), pl.Float64())}
    means = pl.DataFrame(rows, schema={name: scores.schema[name] for name in by} | figures, orient="row")
    return means.with_columns(pl.col("low", "high").clip(0 if column == "recall" else -1, 1))


def paired_leads(scores: pl.DataFrame) -> pl.DataFrame:
    """For each `arm` and `other` arm, the mean `lead` in recall on the questions that both answered.

    A lead is `decided` if it holds after Holm's correction for the number of pairs.
    """
    others = scores.group_by("target", "question", other="arm").agg(other_recall=pl.mean("recall"))
    pairs = scores.join(others, on=["target", "question"]).filter(pl.col("arm") < pl.col("other"))
    leads = clustered_mean(
        pairs.with_columns(lead=pl.col("recall") - pl.col("other_recall")), "lead", "arm", "other"
    )
    decided = [p is not None and p < ALPHA for p in holm(leads["p"].to_list())]
    leads = leads.with_columns(decided=pl.Series(decided, dtype=pl.Boolean))
    mirrored = leads.with_columns(
        arm="other", other="arm", lead=-pl.col("lead"), low=-pl.col("high"), high=-pl.col("low")
    )
    return pl.concat([leads, mirrored])
