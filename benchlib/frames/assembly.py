"""From gathered rows to polars frames."""

from collections.abc import Sequence
from itertools import chain

import polars as pl

from benchlib.frames import frame_schema
from benchlib.frames.rows import SHORT_KEYS, Events, Rows


def build(parts: Sequence[Rows]) -> dict[str, pl.DataFrame]:
    """Every frame, by name."""
    frames = {
        name: frame_schema.frame(name, chain.from_iterable(part.by_frame.get(name, ()) for part in parts))
        for name in frame_schema.FRAMES
    }
    context = pl.col("input_tokens") + pl.col("cache_read_tokens") + pl.col("cache_write_tokens")
    messages = _events("messages", [part.messages for part in parts])
    calls = _events("calls", [part.calls for part in parts])
    return frames | {
        "messages": messages.with_columns(context_tokens=context),
        "calls": calls.with_columns(pl.col("duration_s").round(6)),
    }


def without_unread_envelopes(frames: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """`trials`, with null in place of 0 where a server answered in a layout that benchlib cannot read.

    With no tree to match against, that is assumed of a server in whose responses no source was ever found.
    """
    answered = frames["calls"].filter(
        pl.col("server").is_not_null(), ~pl.col("is_error"), pl.col("result_chars") > 0
    )
    readable = answered.join(frames["sections"], on=["trial", "call_id"], how="semi")
    unread = answered.join(readable, on="server", how="anti")["trial"].implode()
    is_unknown = pl.col("trial").is_in(unread) & ~pl.col("verified") & (pl.col("envelope_chars") == 0)
    return frames["trials"].with_columns(
        pl.when(~is_unknown).then(pl.col("envelope_chars", "answers_missed"))
    )


def _events(name: str, parts: list[Events]) -> pl.DataFrame:
    counts = [count for part in parts for count in part.counts]
    if not counts:
        return frame_schema.frame(name)
    dtypes = frame_schema.dtypes(name)
    written = dtypes | {"started_at": pl.Float64()}
    columns = {key: column for column, key in SHORT_KEYS.items() if column in dtypes}
    keys = {key: written[column] for key, column in columns.items()}
    table = pl.read_ndjson(b"".join(part.lines for part in parts), schema=keys).rename(columns)
    trials = pl.DataFrame(counts, ["trial", "count"], orient="row")
    places = trials.select("trial", seq=pl.int_ranges(1, pl.col("count") + 1)).explode("seq")
    microseconds = (pl.col("started_at") * 1e6).round().cast(pl.Int64)
    table = places.hstack(table).with_columns(microseconds.cast(dtypes["started_at"]))
    return table[[column for column in dtypes if column in table]]
