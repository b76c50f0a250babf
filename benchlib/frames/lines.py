"""Rows that each name one line of a tree: as ranges, and with their text."""

from functools import cache

import polars as pl

from benchlib.matching.line_index import LineIndex
from benchlib.study.run_folder import Run
from benchlib.trees.pinned import Tree, pinned_digest


def line_ranges(lines: pl.DataFrame, *by: str) -> pl.DataFrame:
    """For each group of `path` and `line`, its `ranges`: a list such as `["lib/view.js:52-55,60"]`."""
    lines = lines.unique([*by, "path", "line"], maintain_order=True)
    # Lines that follow one another keep one offset from their rank.
    run = pl.col("line") - pl.col("line").rank("ordinal").over(*by, "path")
    ends = pl.concat_list(pl.min("line"), pl.max("line")).list.unique().list.sort().cast(pl.List(pl.String))
    return (
        lines.group_by(*by, "path", run.alias("run"), maintain_order=True)
        .agg(ranges=ends.list.join("-").first())
        .group_by(*by, "path", maintain_order=True)
        .agg(pl.col("ranges").sort_by("run").str.join(","))
        .group_by(by, maintain_order=True)
        .agg(ranges=pl.format("{}:{}", "path", "ranges").str.strip_suffix(":"))
    )


def with_source(run: Run, lines: pl.DataFrame) -> pl.DataFrame:
    """Rows of `target`, `path` and `line`, with their `source`; null if the cache no longer has the tree."""
    index = cache(lambda target, path: LineIndex(Tree(pinned_digest(run, target)).path, [path]))
    texts = [
        next(iter(index(target, path).text(path).lines[line - 1 : line]), None)
        for target, path, line in lines.select("target", "path", "line").iter_rows()
    ]
    return lines.with_columns(source=pl.Series(texts, dtype=pl.String))
