import polars as pl
import pytest

import benchlib
from benchlib.frames import frame_schema
from benchlib.frames.metrics import METRICS, SIZE, Metric, format_of, metric_columns, metric_named
from benchlib.gating.comparison import changes, metrics_to_compare
from benchlib.pages.tables import table
from tests.test_format_1 import RUNS


def test_every_column_that_can_be_compared_has_an_entry():
    assert [name for name in metric_columns(frame_schema.dtypes("trials")) if name not in METRICS] == []
    assert all(metric.description and metric.label != name for name, metric in METRICS.items())


@pytest.mark.parametrize(
    ("column", "value", "shown", "scale"),
    [
        ("tokens_per_s", 750, "750", "ratio"),
        ("calls_per_second", 750, "750", "ratio"),
        ("time_per_call_s", 750, "12.5 min", "ratio"),
        ("usd_per_call", 0.5, "$0.50", "ratio"),
        ("p95_ms", 1500, "1.5 s", "ratio"),
        ("hit_rate", 0.78, "78.0%", "difference"),
        ("frame_rate", 60, "60", "difference"),
        ("recall_at_5", 0.5, "50.0%", "difference"),
        ("bugs", 3, "3", "difference"),
    ],
)
def test_a_tables_own_column_reads_the_same_in_a_bar_and_in_a_table(column, value, shown, scale):
    metric = metric_named(column)
    assert (metric.show(value), format_of(column)(value), metric.scale) == (shown, shown, scale)
    assert table(pl.DataFrame({column: [value]})).markdown.replace("\\", "").endswith(f"| {shown} |")


def test_calling_the_server_more_is_not_worse(tmp_path):
    rows = [f"{arm},{calls + n % 2}" for arm, calls in (("baseline", 0), ("new", 6)) for n in range(6)]
    (tmp_path / "runs.csv").write_text("\n".join(["arm,server_calls", *rows]))
    results = benchlib.load(tmp_path / "runs.csv")
    assert changes(results, "server_calls")["finding"][0] == "higher"
    assert changes(results, "server_calls", worse="higher")["finding"][0] == "worse"


def test_one_entry_with_a_formula_is_a_whole_metric(monkeypatch):
    largest = Metric(
        "largest_chars",
        "Largest response",
        SIZE,
        worse="higher",
        rank=1,
        formula=pl.max("result_chars"),
        over="calls",
    )
    monkeypatch.setitem(METRICS, largest.name, largest)
    results = benchlib.load(RUNS / "ab")
    for trial, value in results.trials.select("trial", "largest_chars").iter_rows():
        assert value == results.calls.filter(trial=trial)["result_chars"].max()
    assert "largest_chars" in changes(results, *metrics_to_compare(results))["metric"]
