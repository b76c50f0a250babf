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
