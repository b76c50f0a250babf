"""An arm's mean recall, with an interval over the sampled questions."""

from collections import defaultdict

import polars as pl

from benchlib.analysis.statistics import mean, sampled_change


def mean_recall(trials: pl.DataFrame, *by: str) -> pl.DataFrame:
    """For each group, the mean over questions of `recall`, and its 95% interval as `low` and `high`.

    The interval is for all the questions that these targets could have given, not for other repositories.
    """
    questions = (
        trials.filter("counted", pl.col("recall").is_not_null())
        .group_by(dict.fromkeys((*by, "target", "task")).keys(), maintain_order=True)
        .agg(pl.col("recall").mean())
    )
    rows = []
    for group, its_questions in questions.group_by(by, maintain_order=True):
        strata = defaultdict(list)
        for target, recall in its_questions.select("target", "recall").iter_rows():
            strata[target].append(recall)
        middle = mean(its_questions["recall"].to_list())
        # Centred, so that recalls that all agree get the exact bound for an event never seen.
        estimate = sampled_change(
            [[value - middle for value in values] for values in strata.values()], unit=1
        )
        half = estimate.half_width() if estimate else None
        low, high = (None, None) if half is None else (max(0, middle - half), min(1, middle + half))
        rows.append((*group, its_questions.height, middle, low, high))
    figures = {"questions": pl.Int64(), **dict.fromkeys(("recall", "low", "high"), pl.Float64())}
    return pl.DataFrame(rows, schema={name: trials.schema[name] for name in by} | figures, orient="row")
