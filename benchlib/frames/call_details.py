"""What the frames leave out and a report on a server needs: the text of calls, and the price of tokens."""

import polars as pl

from benchlib.frames.results import Results
from benchlib.logs.call_kinds import split_tool
from benchlib.logs.events import Call
from benchlib.logs.prices import Rates, load_prices

MAX_CHARS = 300


def call_texts(results: Results, calls: pl.DataFrame) -> pl.DataFrame:
    """`calls`, with the start of each one's `input` and `result`. It needs `trial` and `call_id` columns.

    The texts come from the transcripts, so pass only the calls that you need. They may hold source code.
    """
    rows = []
    for trial, wanted in calls.group_by("trial").agg(pl.col("call_id").unique()).rows():
        timeline, ids = results.timeline(trial), set(wanted)
        rows += [
            (trial, call.id, _described(call, timeline.tree), _shortened(call.result or ""))
            for call in timeline.calls
            if call.id in ids
        ]
    texts = pl.DataFrame(
        rows, dict.fromkeys(("trial", "call_id", "input", "result"), pl.String), orient="row"
    )
    return calls.join(texts, on=["trial", "call_id"], how="left", maintain_order="left")


def _described(call: Call, tree: str | None) -> str:
    """Such as `Read(file_path='lib/view.js')`, with paths given from the tree's root."""
    arguments = ", ".join(f"{name}={value!r}" for name, value in call.input.items())
    arguments = arguments.replace(f"{tree}/", "") if tree else arguments
    return _shortened(f"{split_tool(call.tool)[1]}({arguments})")


def token_prices(results: Results) -> pl.DataFrame:
    """Dollars for one token of each `model` in `results.messages`. A model with no price has no row."""
    prices = load_prices(results.run.folder if results.run else None)
    rows = [
        (model, *(rate / 1e6 for rate in price.rates))
        for model in results.messages["model"].unique()
        if (price := prices.price(model))
    ]
    return pl.DataFrame(rows, {"model": pl.String} | dict.fromkeys(Rates._fields, pl.Float64), orient="row")


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_CHARS else f"{text[:MAX_CHARS]}…"
