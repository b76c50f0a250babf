"""What the pages on recall share: the ranking, the curve against budget, and misses that can be replayed."""

import shlex
from collections.abc import Mapping
from functools import cache
from typing import Any

import altair as alt
import polars as pl

from benchlib.analysis.history import BUDGETS
from benchlib.analysis.recall import clustered_mean
from benchlib.reporting.charts import INK, WIDTH, Figure, by_arm, figure
from benchlib.reporting.numbers import percent, plural, points, span
from benchlib.reporting.tables import table
from benchlib.reporting.text import (
    Rich,
    code,
    code_block,
    join,
    note,
    phrase,
    say,
    stack,
    trial_link,
    two_lines,
)
from benchlib.setup.trees import pinned_tree
from benchlib.source.tree import SourceTree
from benchlib.study.errors import BenchlibError
from benchlib.study.run import Run

# Over one arm's rows of one language. A server's exit code does not say which languages it can read.
SUPPORTED = pl.col("in_language").filter(pl.col("recall").is_not_null()).mean().ge(0.25).fill_null(False)
COSTS = {
    "arm": "Arm",
    "index_ms": "Index time",
    "peak_memory_bytes": "Peak memory of indexing",
    "duration_s": "Time for a question",
    "response_chars": "Characters for a question",
    "tool_definition_chars": "Tool definitions, characters",
}
HISTORY_METHOD = say(
    """\
**Questions from history** come from small commits. The query is the commit's message, and the answer is \
the lines that it changed, in one tree that is older than all the commits.

- **Recall** is the share of those lines that arrive within 16,000 characters, averaged over questions. \
A line counts only if it matches the tree.
- Each server gets the query once, with its default arguments. If it sends places and no source, up to \
40 lines of each place are read, and charged to the same budget.
- `bm25` and `ranked-grep` rank windows of 40 lines from the same tree. `query-blind` sends random \
windows, and shows what chance delivers.
- Intervals are 95% t intervals, clustered by repository, or by file where there are fewer than ten \
repositories. Whether two arms can be told apart allows for the number of pairs (Holm).
- A commit changes fewer lines than its author had to read, and nothing here shows that recall predicts \
an agent's results."""
)


def share(value: float | None) -> str:
    """A recall in whole percent, which is as exact as a few hundred questions allow."""
    return percent(value, 0)


def with_interval(row: Mapping[str, Any] | None, column: str = "recall") -> Rich | None:
    """A table's cell for a row of `clustered_mean`: a recall, or a lead in points."""
    shown = share if column == "recall" else _whole_points
    return two_lines(shown(row[column]), span(row["low"], row["high"], shown)) if row else None


def verdict(ranked: pl.DataFrame, leads: pl.DataFrame) -> Rich:
    """Who leads and by how much. `ranked` is `clustered_mean` by arm, best first."""
    first, *rest = ranked.to_dicts()
    opening = phrase(
        "**{arm}** delivers {recall} of the changed lines", arm=first["arm"], recall=share(first["recall"])
    )
    if not rest:
        return join([opening, "."], "")
    lead = leads.filter(arm=first["arm"], other=rest[0]["arm"]).row(0, named=True)
    tied = _tied_with(first["arm"], ranked, leads)
    undecided = "This sample cannot decide between it and {arms}."
    if rest[0]["arm"] in tied and (lead["low"] or 0) > 0:
        # The interval is above 0, so the reader needs the reason.
        undecided = f"Among so many pairs of arms, such a lead could still be chance. {undecided}"
    return phrase(
        "{opening}: {lead} against {second} (95% interval {interval}). {closing}",
        opening=opening,
        lead=_whole_points(lead["lead"]),
        second=rest[0]["arm"],
        interval=span(lead["low"], lead["high"], _whole_points),
        closing=phrase(undecided, arms=join(tied, last=" or "))
        if tied
        else "It is ahead of every other arm.",
    )


def ranking_chart(ranked: pl.DataFrame, colours: dict[str, str]) -> Figure:
    base = alt.Chart(ranked, width=WIDTH - 150, height=alt.Step(22))
    base = base.encode(y=alt.Y("arm:N", title=None, sort=ranked["arm"].to_list()))
    recall = alt.X("recall:Q", title="Recall within 16,000 characters, with its 95% interval")
    recall = recall.scale(domain=[0, 1]).axis(format="%", tickCount=5)
    chart = base.mark_bar(size=14).encode(x=recall, color=by_arm(colours, legend=False))
    intervals = base.mark_rule(strokeWidth=1.5, color=INK).encode(x="low:Q", x2="high:Q")
    return figure(chart + intervals, "The arms ranked by recall, each with its 95% interval")


def ranking_table(ranked: pl.DataFrame, leads: pl.DataFrame, baseline: str) -> Rich:
    against = {row["arm"]: row for row in leads.filter(other=baseline).to_dicts()}
    ranking = table(
        {"Arm": row["arm"], "Recall": with_interval(row)}
        | ({f"Against {baseline}, paired": with_interval(against.get(row["arm"]), "lead")} if against else {})
        | {"Cannot be told from": _tied_with(row["arm"], ranked, leads) or None}
        for row in ranked.to_dicts()
    )
    caption = (
        "Each 95% interval stands alone. The last column is stricter: it allows for the number of pairs."
    )
    return stack(ranking, note(caption) if ranked.height > 2 else None)


def split_table(scores: pl.DataFrame, group: pl.Expr, arms: list[str]) -> Rich:
    """Each arm's recall, in a column for each value of `group`."""
    means = clustered_mean(scores.with_columns(group=group), "recall", "arm", "group").sort("group")
    rows: dict[str, dict[str, object]] = {arm: {"Arm": arm} for arm in arms}
    for row in means.to_dicts():
        rows[row["arm"]][f"{row['group']} ({plural(row['questions'], 'question')})"] = with_interval(row)
    return table(rows.values())


def budget_chart(scores: pl.DataFrame, colours: dict[str, str]) -> Figure:
    curves = (
        scores.select("arm", recall="curve", budget=pl.lit(list(BUDGETS)))
        .explode("recall", "budget")
        .group_by("arm", "budget", maintain_order=True)
        .agg(pl.mean("recall"))
    )
    chart = alt.Chart(curves, width=WIDTH - 60, height=220).mark_line(strokeWidth=2)
    chart = chart.encode(
        x=alt.X("budget:Q", title="Characters read").axis(format="~s", tickCount=8),
        y=alt.Y("recall:Q", title="Recall").axis(format="%", tickCount=5),
        color=by_arm(colours).legend(columns=4),
    )
    return figure(chart, "Each arm's recall against the number of characters read")


def worst_misses(scores: pl.DataFrame) -> pl.DataFrame:
    """The rows on which another arm did better, largest gap first, with the `best` arm and its recall."""
    question = ("target", "question")
    compared = scores.with_columns(
        best=pl.col("arm").get(pl.col("recall").arg_max()).over(question),
        best_recall=pl.max("recall").over(question),
    )
    gap = pl.col("best_recall") - pl.col("recall")
    return compared.filter(gap > 0).sort(gap, "lines", descending=True, maintain_order=True)


def replay_command(run: Run, trial: str, public: bool) -> str:
    return shlex.join(["benchlib", "replay", "RUN" if public else str(run.folder), trial])


def misses_table(misses: pl.DataFrame, run: Run, public: bool) -> Rich:
    """Rows of `history_scores`, with the `best` arm on each question and its `best_recall`."""
    rows = []
    for miss in misses.to_dicts():
        text = next(each.text for each in run.questions(miss["target"]) if each.id == miss["question"])
        rows.append(
            {
                "Commit": two_lines(
                    trial_link(miss["trial"], miss["question"]), None if public else text.split("\n")[0]
                ),
                "Recall": two_lines(share(miss["recall"]), f"{miss['best']}: {share(miss['best_recall'])}"),
                "Lines missed, and the command that replays it": two_lines(
                    join(map(code, miss["missed"])), code(replay_command(run, miss["trial"], public))
                ),
            }
        )
    return table(rows)


def missed_symbol(miss: Mapping[str, Any], run: Run, public: bool) -> Rich:
    """A row of `expected` with its `target`: what was missed, its source, and the command that replays it."""
    tree = None if public else _source_of(run, miss["target"])
    excerpt = tree.excerpt(miss["path"], miss["line"] or 1, miss["symbol"]) if tree else None
    heading = say(
        "**{language}, {kind}, {node_type}**: {trial} missed {symbol} at {place}.",
        **{**miss, "trial": trial_link(miss["trial"]), "symbol": code(miss["symbol"])},
        place=code(f"{miss['path']}:{miss['line']}"),
    )
    return stack(
        heading,
        code_block(excerpt.code, miss["language"] or "") if excerpt else None,
        None if run.study.uses_model else code_block(replay_command(run, miss["trial"], public), "sh"),
    )


@cache
def _source_of(run: Run, target: str) -> SourceTree | None:
    try:
        return SourceTree(pinned_tree(run, target))
    except BenchlibError:
        return None


def _tied_with(arm: str, ranked: pl.DataFrame, leads: pl.DataFrame) -> list[str]:
    undecided = set(leads.filter(arm=arm, decided=False)["other"])
    return [other for other in ranked["arm"] if other in undecided]


def _whole_points(difference: float | None) -> str:
    return points(None if difference is None else round(difference, 2))
