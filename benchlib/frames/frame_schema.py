"""The frames' columns and types, from `frames.toml` and the metrics."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from benchlib.frames.metrics import METRICS

FRAMES = tomllib.loads(Path(__file__).with_name("frames.toml").read_text("utf-8"))
TRIALS = FRAMES["trials"]["columns"]
TRIALS |= {name: [metric.unit.dtype.__name__, metric.description] for name, metric in METRICS.items()}


def dtypes(name: str) -> dict[str, pl.DataType]:
    return {
        column: pl.Datetime("us", "UTC") if dtype == "Datetime" else getattr(pl, dtype)()
        for column, (dtype, _) in FRAMES[name]["columns"].items()
    }


def frame(name: str, rows: Iterable[Mapping[str, Any]] = ()) -> pl.DataFrame:
    """The frame `name`, from rows that may leave columns out."""
    return pl.DataFrame(list(rows), schema=dtypes(name))


def conform(name: str, table: pl.DataFrame) -> pl.DataFrame:
    """`table` with the columns of the frame `name`, in order, null where it had none, and then its own."""
    known = dtypes(name)
    columns = (
        pl.col(column).cast(dtype) if column in table.columns else pl.lit(None, dtype).alias(column)
        for column, dtype in known.items()
    )
    if not table.columns:
        return frame(name)
    return table.with_columns(columns).select(*known, *(own for own in table.columns if own not in known))
