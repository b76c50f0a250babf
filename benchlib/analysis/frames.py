"""From gathered rows to polars frames."""

from collections.abc import Sequence
from itertools import chain

import polars as pl

from benchlib.analysis import schema
from benchlib.analysis.rows import SHORT_KEYS, Rows


def build(parts: Sequence[Rows]) -> dict[str, pl.DataFrame]:
    """Every frame, by name."""
    frames = {
        name: schema.frame(name, chain.from_iterable(part.by_frame.get(name, ()) for part in parts))
        for name in schema.FRAMES
    }
    context = pl.col("input_tokens") + pl.col("cache_read_tokens") + pl.col("cache_write_tokens")
    messages = _events("messages", b"".join(part.messages for part in parts))
    calls = _events("calls", b"".join(part.calls for part in parts))
    return frames | {
        "messages": messages.with_columns(context_tokens=context),
        "calls": calls.with_columns(pl.col("duration_s").round(6)),
    }


def _events(name: str, lines: bytes) -> pl.DataFrame:
    if not lines:
        return schema.frame(name)
    dtypes = schema.dtypes(name)
    columns = {SHORT_KEYS.get(column, column): column for column in dtypes}
    written = dtypes | {"started_at": pl.Float64()}
    keys = {key: written[column] for key, column in columns.items()}
    table = pl.scan_ndjson(lines, schema=keys).rename(columns)
    microseconds = (pl.col("started_at") * 1e6).round().cast(pl.Int64)
    return table.with_columns(microseconds.cast(dtypes["started_at"])).collect(engine="in-memory")
