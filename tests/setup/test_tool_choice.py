import json

import pytest

from benchlib.setup.tool_choice import choose_query, may_write
from benchlib.study.errors import BenchlibError
from tests.support.plain_server import tool


@pytest.mark.parametrize(
    ("name", "description", "hints", "writes"),
    [
        ("search_index", "Search the index. It never modifies files.", {}, False),
        ("explore", "Use it before you edit.", {}, False),
        ("findAndReplace", "Search.", {"readOnlyHint": True}, True),
        ("reindex", "Brings the graph up to date.", {}, True),
        ("search", "Search notes, and optionally deletes them.", {}, True),
        ("search", "Overwrites the cache with the results.", {}, True),
        ("search", "Search.", {"destructiveHint": True}, True),
        ("search", "Search.", {"readOnlyHint": False}, True),
    ],
)
def test_a_tool_that_may_write(name, description, hints, writes):
    assert may_write(tool(name, description, "query") | {"annotations": hints}) == writes


def test_code_search_wins_over_other_searches():
    tools = [
        tool("search_docs", "Search the manual.", "query"),
        tool("find_files", "Find files by glob.", "pattern"),
        tool("read_file", "The source of a file.", "path"),
        tool("search_code", "Search the code.", "pattern", "projectRoot"),
    ]
    assert choose_query(tools).arguments == {"projectRoot": "{tree}", "pattern": "{query}"}


def test_a_server_that_calls_its_searches_destructive_is_not_tried(shared):
    listing = json.loads((shared / "data/responses/codebase-memory-mcp/mcp/tools_list.json").read_text())
    with pytest.raises(BenchlibError, match=r"search_graph\(project, .*may write, so not tried"):
        choose_query(listing.get("result", listing)["tools"])
