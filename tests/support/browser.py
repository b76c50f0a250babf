"""The real Chromium, for tests of reports and of JupyterLab."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from tests.support.real import require


@contextmanager
def chromium_page():
    """A page, and the list of all that it asks of other machines. None of those requests is sent."""
    program = require("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(240_000)
        outside = []

        def is_outside(url):
            return urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname != "127.0.0.1"

        def refuse(route):
            outside.append(route.request.url)
            route.abort()

        page.route(is_outside, refuse)
        yield page, outside
        browser.close()


_HIDDEN_COLUMNS = """() => [...document.querySelectorAll("td")].filter(cell => {
    const right = Math.min(innerWidth, cell.closest(".table")?.getBoundingClientRect().right ?? Infinity);
    const contents = document.createRange();
    contents.selectNodeContents(cell);
    const isUnlabelled = !cell.closest("table").tHead.checkVisibility()
        && getComputedStyle(cell, "::before").content == "none";
    return cell.textContent && (!cell.checkVisibility() || isUnlabelled
        || contents.getBoundingClientRect().right > right + 1);
}).map(cell => `the column "${cell.dataset.label}" is hidden`)"""
_SMALL_CHART_TEXT = """async () => {
    await Promise.all([...document.images].map(image => image.decode()));
    return [...document.images].flatMap(image => {
        const svg = new DOMParser().parseFromString(atob(image.currentSrc.split(",")[1]), "text/html");
        const sizes = [...svg.querySelectorAll("text")].map(t => parseFloat(t.getAttribute("font-size")));
        const shown = Math.min(...sizes) * image.width / image.naturalWidth;
        return shown >= 10 ? [] : [`the chart "${image.alt}" has text of ${shown.toFixed(1)} px`];
    });
}"""


def unreadable_parts(page, file, width):
    """What a reader of this report cannot see on a screen `width` pixels wide, with every section opened."""
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(file.as_uri())
    page.evaluate("document.querySelectorAll('main details:not(.step)').forEach(each => each.open = true)")
    found = page.evaluate(_HIDDEN_COLUMNS) + page.evaluate(_SMALL_CHART_TEXT)
    if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
        found.append("the page scrolls sideways")
    return sorted(set(found))
