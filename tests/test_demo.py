"""The demo, with the real codegraph builds and the real trees."""

import re

import pytest

import benchlib
from tests.support.real import require
from tests.support.studies import benchlib_command

pytestmark = pytest.mark.slow


def test_the_demo_reports_what_each_build_sends(tmp_path):
    require("npm")
    done = benchlib_command("demo", "--out", tmp_path / "demo")
    assert done.returncode == 0, done.stderr
    page = tmp_path / "demo/reports/report.html"
    assert done.stdout.splitlines()[-1] == f"Report: {page}"
    assert "new drops `lib/express.js`" in done.stdout
    assert benchlib.load(tmp_path / "demo").trials["status"].to_list() == ["ok"] * 12

    etag = page.with_suffix(".md").read_text().partition("**express · etag**")[2].partition("**express")[0]
    baseline = dict(re.findall(r"^\| `(\S+)`[^|]*\| ([\d,]+)", etag, flags=re.MULTILINE))
    assert set(baseline.items()) >= {
        ("lib/utils.js", "6,380"),
        ("lib/response.js", "3,935"),
        ("lib/express.js", "1,927"),
    }
    assert re.search(r"`lib/express.js` \| 1,927 .* whole \| \*\*dropped\*\*", etag)
