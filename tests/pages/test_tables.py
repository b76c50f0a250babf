import polars as pl

from benchlib.pages.labels import in_units
from benchlib.pages.tables import table


def test_numbers_take_the_unit_of_their_column_and_align_right():
    frame = pl.DataFrame({"arm": ["a", "b"], "duration_s": [52.0, None], "answer_share": [0.5, 0.0]})
    assert table(frame, headers={"duration_s": "Time"}).markdown.splitlines() == [
        "| arm | Time | answer_share |",
        "|:--|--:|--:|",
        "| a | 52 s | 50.0% |",
        "| b | — | 0% |",
    ]


def test_rows_past_the_limit_can_be_opened():
    shown, _, folded = table(pl.DataFrame({"n": range(12)}), limit=2).html.partition("<details>")
    assert (shown.count("<td"), folded.count("<td")) == (2, 10)
    assert folded.startswith("<summary>10 more rows</summary>")


def test_no_rows_show_nothing():
    assert table(pl.DataFrame({"n": []})).html == ""


def test_one_metrics_changes_are_all_multiples_or_all_percentages():
    rows = pl.DataFrame({"metric": ["duration_s", "duration_s", "tokens"], "change": [3.3, 2.78, 2.78]})
    rows = rows.with_columns(scale=pl.lit("ratio"), method=pl.lit("exact"), low=None, high=None)
    assert in_units(rows)["change"].to_list() == ["3.30×", "2.78×", "+178%"]
