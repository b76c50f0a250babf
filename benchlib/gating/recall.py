"""An arm's mean recall and its lead over another's, with intervals over the sampled questions."""

import polars as pl

from benchlib.gating.estimator import estimates
from benchlib.gating.pairs import MEANS
from benchlib.gating.statistics import ALPHA, holm, upper_bound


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

    It is the gate's estimate of a change from zero, so the interval is clustered as the gate's is.
    """
    questions = _questions(scores, column, *by).with_columns(baseline=None, baseline_values=[0.0])
    means = _estimates(questions if "arm" in by else questions.with_columns(arm=None), *by)
    ends = pl.col("low", "high").clip(0 if column == "recall" else -1, 1)
    return means.select(*by, "questions", pl.col("change").alias(column), ends, "p")


def paired_leads(scores: pl.DataFrame) -> pl.DataFrame:
    """For each `arm` and `other` arm, the mean `lead` in recall on the questions that both answered.

    A lead is `decided` if it holds after Holm's correction for the number of pairs.
    """
    questions = _questions(scores, "recall", "arm")
    others = questions.select("target", "question", baseline="arm", baseline_values="values")
    pairs = questions.join(others, on=["target", "question"], maintain_order="left_right")
    leads = _estimates(pairs.filter(pl.col("arm") < pl.col("baseline")))
    decided = pl.Series([p is not None and p < ALPHA for p in holm(leads["p"].to_list())], dtype=pl.Boolean)
    leads = leads.rename({"baseline": "other", "change": "lead"}).select(
        "arm", "other", "questions", "lead", "low", "high", "p", decided=decided
    )
    mirrored = leads.with_columns(
        arm="other", other="arm", lead=-pl.col("lead"), low=-pl.col("high"), high=-pl.col("low")
    )
    return pl.concat([leads, mirrored])


def _questions(scores: pl.DataFrame, column: str, *by: str) -> pl.DataFrame:
    keys = list(dict.fromkeys((*by, "target", "repository", "file", "question")))
    values = pl.col(column).cast(pl.Float64)
    return scores.drop_nulls(column).group_by(keys, maintain_order=True).agg(values=values)


def _estimates(questions: pl.DataFrame, *by: str) -> pl.DataFrame:
    pairs = questions.with_columns(MEANS, metric=pl.lit("recall"), mined=True, replayed=True, yes_no=False)
    return estimates(pairs, *by).rename({"tasks": "questions"})
