"""From gathered rows to polars frames."""

from collections.abc import Sequence
from itertools import chain

import polars as pl

from benchlib.analysis import schema
from benchlib.analysis.rows import EVENT_COLUMNS, Rows


def build(parts: Sequence[Rows]) -> dict[str, pl.DataFrame]:
    """Every frame, by name."""
    frames = {
        name: schema.frame(name, chain.from_iterable(part.by_frame.get(name, ()) for part in parts))
        for name in schema.FRAMES
    }
    messages = _events("messages", parts).with_columns(
        output_tokens=pl.when("output_known").then("output_tokens"),
        context_tokens=pl.col("input_tokens") + pl.col("cache_read_tokens") + pl.col("cache_write_tokens"),
    )
    calls = _events("calls", parts).with_columns(pl.col("duration_s").round(6))
    return frames | {
        "messages": messages.select(*schema.MESSAGES),
        "calls": calls.select(*schema.CALLS),
    }


def _events(name: str, parts: Sequence[Rows]) -> pl.DataFrame:
    dtypes = schema.dtypes(name) | {"at": pl.Float64(), "output_known": pl.Boolean()}
    filled = [part.events[name] for part in parts if name in part.events]
    table = pl.DataFrame(
        [
            pl.Series(column, list(chain.from_iterable(columns[place] for columns in filled)), dtypes[column])
            for place, column in enumerate(EVENT_COLUMNS[name])
        ]
    )
    microseconds = (pl.col("at") * 1e6).round().cast(pl.Int64)
    return table.with_columns(started_at=microseconds.cast(dtypes["started_at"]))
