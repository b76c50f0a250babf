"""Follows every link of an exported report."""

import html
import re
from urllib.parse import unquote


def linked_pages(start):
    """The pages that `start` leads to. Each link must reach HTML or data, and each page must lead back."""
    start = start.resolve()
    waiting, leads_to = [start], {}
    while waiting:
        page = waiting.pop()
        leads_to[page] = set()
        for address in re.findall(r'<a [^>]*href="([^"]*)"', page.read_text()):
            name, _, anchor = unquote(html.unescape(address)).partition("#")
            file = (page.parent / name).resolve() if name else page
            assert file.is_file() and file.suffix in (".html", ".csv", ".parquet"), f"{page}: {address}"
            assert anchor in ("", "top") or f'id="{anchor}"' in file.read_text(), f"{page}: {address}"
            if file.suffix == ".html":
                leads_to[page].add(file)
        waiting += leads_to[page] - {*leads_to, *waiting}
    assert [page for page, others in leads_to.items() if start not in {page, *others}] == []
    return {page.relative_to(start.parent).with_suffix("").as_posix() for page in leads_to}
