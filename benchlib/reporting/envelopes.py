"""What the servers sent: a chart of each question's envelope, and tables of it file by file."""

from collections.abc import Mapping
from typing import Any

import altair as alt
import polars as pl

from benchlib.analysis.replays import QUERY, query_of, sent_files
from benchlib.analysis.results import Results
from benchlib.reporting import numbers
from benchlib.reporting.charts import INK, Figure, by_arm, figure
from benchlib.reporting.tables import table
from benchlib.reporting.text import Rich, badge, code, join, note, phrase, plain, say, stack

MAX_BARS = 32
MAX_FILES = 25
MAX_QUERIES = 60


def envelope_chart(trials: pl.DataFrame, colours: dict[str, str]) -> Figure:
    """A bar for each question and arm: the characters sent, of which the answer files' are solid."""
    sent = trials.drop_nulls("envelope_chars")
    by_task = sent.select("target", "task", "arm").n_unique() <= MAX_BARS
    name = pl.concat_str("target", "task", separator=" · ") if by_task else pl.col("target")
    bars = sent.group_by(name.alias("name"), "arm", maintain_order=True).agg(
        pl.col("envelope_chars", "answers_missed").mean(),
        answer=(pl.col("envelope_chars") * pl.col("answer_share").fill_null(0)).mean(),
    )
    names = bars["name"].unique(maintain_order=True).head(max(1, MAX_BARS // len(colours))).to_list()
    title = "Source sent for each question" if by_task else "Source sent for a question, on average"
    if len(names) < bars["name"].n_unique():
        title += f": the first {len(names)} targets"
    bars = bars.filter(pl.col("name").is_in(names))
    bars = bars.with_columns(words=pl.Series([_bar_words(row) for row in bars.to_dicts()], dtype=pl.String))

    base = alt.Chart(bars, width=540, height=len(names) * (16 * len(colours) + 12)).encode(
        y=alt.Y("name:N", title=None).scale(domain=names, paddingInner=0.25),
        yOffset=alt.YOffset("arm:N").scale(domain=list(colours), paddingInner=0.12),
        x=alt.X("envelope_chars:Q", title="Characters").axis(tickCount=5),
    )
    subtitle = (
        "The solid part lies in the files that hold the answer." if sent["answer_share"].count() else ""
    )
    chart = alt.layer(
        base.mark_bar(opacity=0.3).encode(color=by_arm(colours)),
        base.mark_bar().encode(x="answer:Q", color=by_arm(colours)),
        base.mark_text(align="left", dx=6, fontSize=12, color=INK).encode(text="words:N"),
        title=alt.Title(title, subtitle=subtitle),
    )
    return figure(chart, "Characters of source sent by each arm, and the part of them in the answer files")


def file_table(sections: pl.DataFrame, arms: list[str], baseline: str | None) -> Rich:
    """One query's `sections`, with an `arm` column, as a row for each file and a column for each of `arms`.

    A file that the `baseline` sent is marked where an arm dropped it, or clipped what was whole.
    """
    files = sections.group_by("path", "arm", maintain_order=True).agg(
        pl.col("chars").sum(),
        render=pl.when((pl.col("render") == "whole").any())
        .then(pl.lit("whole"))
        .otherwise(pl.col("render").first()),
    )
    if files.is_empty():
        return note("No arm sent any source.")
    sent = {(row["path"], row["arm"]): row for row in files.iter_rows(named=True)}
    totals = dict(files.group_by("arm").agg(pl.col("chars").sum()).iter_rows())
    answers = set(sections.filter("is_answer")["path"])
    largest = max(files["chars"])
    order = files.sort(pl.col("arm") != (baseline or ""), "chars", "path", descending=[False, True, False])
    paths = order["path"].unique(maintain_order=True).to_list()

    rows: list[dict[str, object]] = []
    for path in paths[:MAX_FILES]:
        before = sent.get((path, baseline))
        cells = {arm: _file_cell(sent.get((path, arm)), before, totals.get(arm, 0), largest) for arm in arms}
        rows.append(
            {"": phrase("{path} (answer)" if path in answers else "{path}", path=code(path)), **cells}
        )
    if rest := paths[MAX_FILES:]:
        others = {arm: sum(sent[path, arm]["chars"] for path in rest if (path, arm) in sent) for arm in arms}
        rows.append(
            {"": numbers.plural(len(rest), "more file"), **{arm: _amount(others[arm]) for arm in arms}}
        )
    rows.append({"": phrase("**All files**"), **{arm: _amount(totals.get(arm, 0)) for arm in arms}})
    return table(rows, headers={"": "File"})


def query_tables(results: Results, trials: pl.DataFrame, baseline: str, limit: int = MAX_QUERIES) -> Rich:
    """For replayed `trials`: each query, and under it what every arm sent for it."""
    sent = sent_files(results).join(
        trials.select("task", own_trial="trial"), on="own_trial", maintain_order="left"
    )
    queries, blocks = sent.partition_by(QUERY, maintain_order=True), []
    for query in queries[:limit]:
        first, arms = query.row(0, named=True), query["arm"].unique(maintain_order=True).to_list()
        blocks += [
            say("**{target} · {task}** {asked}", **first | {"asked": code(query_of(results, first))}),
            file_table(query.drop_nulls("path"), arms, baseline),
        ]
    if len(queries) > limit:
        blocks.append(note("{rest} not shown.", rest=numbers.plural(len(queries) - limit, "more call")))
    return stack(*blocks)


def _bar_words(bar: Mapping[str, Any]) -> str:
    words = [f"{bar['envelope_chars']:,.0f}"]
    if missed := bar["answers_missed"]:
        words.append(f"misses {numbers.number(missed, 2)} answer file{'' if missed == 1 else 's'}")
    return ", ".join(words)


def _amount(chars: float) -> Rich:
    text = f"{chars:,.0f}"
    return plain(text)


def _file_cell(
    sent: Mapping[str, Any] | None, before: Mapping[str, Any] | None, total: float, largest: float
) -> Rich:
    if sent is None:
        return badge("dropped") if before else plain(None)
    clipped = before and before["render"] == "whole" and sent["render"] in ("clusters", "stub")
    how = join(filter(None, (sent["render"], badge("clipped") if clipped else None)), " ")
    chars, share = f"{sent['chars']:,.0f}", numbers.percent(sent["chars"] / total if total else None)
    return phrase("{chars} ({share}) {how}", chars=chars, share=share, how=how)
