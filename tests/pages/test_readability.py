"""Every shipped report can be read in a real browser, on a laptop and on a phone."""

import shutil

import altair as alt
import polars as pl
import pytest

from benchlib.commands.support.importing import import_transcripts
from benchlib.pages import rendering
from benchlib.pages.charts import figure
from benchlib.pages.export import write_reports
from benchlib.pages.tables import table
from benchlib.system.resources import SHIPPED
from tests.support.browser import chromium_page, unreadable_parts
from tests.test_format_1 import RUNS
from tests.test_notebooks import NOTEBOOKS, SHOWS

pytestmark = pytest.mark.slow

# Read within the reports that include them.
PARTS = ("report_fallbacks", "report_server_use")
REPORTS = [name for name in NOTEBOOKS if name.startswith("report_") and name not in PARTS]
BRIGHTNESS = """selector => {
    const style = getComputedStyle(document.querySelector(selector));
    return [style.color, style.backgroundColor].map(colour => Number(colour.match(/\\d+/g)[1]));
}"""


@pytest.fixture(scope="module")
def page():
    with chromium_page() as (page, _):
        yield page


def assert_readable(page, report):
    for width in (390, 1366):
        assert unreadable_parts(page, report, width) == [], f"at {width} px"
        assert page.locator(".callout").first.bounding_box()["y"] < 400, "the answer is on the first screen"
        if page.locator("main h2").count():
            assert page.locator("nav:visible").count() == 1, "a contents list"
    page.emulate_media(color_scheme="dark")
    text, background = page.evaluate(BRIGHTNESS, "body")
    page.emulate_media(color_scheme="light")
    assert background < 50 and text > 200


@pytest.mark.parametrize("name", REPORTS)
def test_no_column_is_hidden_and_no_chart_text_is_small(page, name, tmp_path):
    run = shutil.copytree(RUNS / SHOWS[name][0], tmp_path / "run")
    assert_readable(page, write_reports(run, notebook=SHIPPED / f"notebooks/{name}.ipynb"))


def test_nor_in_the_wide_tables_and_charts_of_five_real_arms(page, shared, tmp_path):
    source = shared / "data/public/sense/five-arms"
    run = import_transcripts(source, "{arm}/{target}/transcript.json", tmp_path / "run", "baseline")
    assert_readable(page, write_reports(run.folder))


def test_the_check_fails_on_a_wide_table_and_chart_without_their_phone_layouts(page, tmp_path):
    wide = table([{f"result {number}": 1_000_000 for number in range(8)}]).html
    chart = figure(alt.Chart(pl.DataFrame({"x": [1, 2]})).mark_point().encode(x="x"), "Points")
    shown = chart._repr_mimebundle_() | {"text/plain": "Points"}
    images, file = rendering.Images("files", str), tmp_path / "page.html"

    file.write_text(rendering.whole_page(wide + images.as_html(shown)))
    assert unreadable_parts(page, file, 390) == []

    file.write_text(file.read_text().replace("table needs-", "table ").replace("<source", "<span"))
    found = " ".join(unreadable_parts(page, file, 390))
    assert 'the column "result 7" is hidden' in found and 'the chart "Points" has text of 6' in found
