import json

import pytest

from benchlib.servers.tool_choice import choose_query
from benchlib.servers.tool_safety import only_looks_up
from benchlib.study.presets import Preset
from benchlib.system.errors import BenchlibError
from tests.support.plain_server import tool

DEFAULTS = {"readOnlyHint": False, "destructiveHint": True}


@pytest.mark.parametrize(
    ("name", "description", "hints", "is_safe"),
    [
        ("search_index", "Search the index. It never modifies files.", {}, True),
        ("explore", "Use it before you edit.", {}, True),
        ("search", "Search.", DEFAULTS, True),
        ("acme_search", "Quick symbol search by name. No code.", {}, True),
        ("codegraph_callers", "", {}, True),
        ("magnify", "Searches the code and returns source.", {}, True),
        ("magnify", "Code for a task.", {"readOnlyHint": True}, True),
        ("magnify", "Code for a task.", {}, False),
        ("forget", "Permanently deletes every note that matches the query.", {}, False),
        ("shred", "Permanently deletes what matches.", {"readOnlyHint": True}, False),
        ("shred", "Finds notes and feeds them to the shredder.", {}, False),
        ("shred", "Finds notes. They are gone afterwards.", {}, False),
        ("close_search", "Closes a saved search.", {}, False),
        ("find_and_shred", "", {}, False),
        ("symbol_shred", "", {}, False),
        ("query", "Query the database in SQL.", {}, False),
        ("oublier", "Supprime les notes.", {}, False),
        ("findAndReplace", "Search.", {"readOnlyHint": True}, False),
        ("reindex", "Brings the graph up to date.", {}, False),
        ("search", "Search notes, and optionally deletes them.", {}, False),
        ("search", "Overwrites the cache with the results.", {}, False),
        ("search", "Search.", {"readOnlyHint": False, "destructiveHint": False}, False),
    ],
)
def test_a_tool_is_safe_only_on_evidence(name, description, hints, is_safe):
    assert only_looks_up(tool(name, description, "query") | {"annotations": hints}) == is_safe


def test_a_preset_names_safe_tools_and_hides_others():
    preset = Preset(name="acme", query={"tool": "order"}, serve={"hidden_tools": ["get_lock"]})
    names = ["order", "acme_search", "get_lock", "tidy"]
    assert [name for name in names if only_looks_up({"name": name}, preset)] == ["order", "acme_search"]


def test_with_no_safe_tool_the_line_that_names_one_is_given():
    with pytest.raises(BenchlibError, match=r'may write, so not tried.*--query "sweep query={query}"'):
        choose_query([tool("sweep", "Gets rid of the notes that match the query.", "query")])


def test_code_search_wins_over_other_searches():
    tools = [
        tool("search_docs", "Search the manual.", "query"),
        tool("find_files", "Find files by glob.", "pattern"),
        tool("read_file", "The source of a file.", "path"),
        tool("search_code", "Search the code.", "pattern", "projectRoot"),
    ]
    assert choose_query(tools).arguments == {"projectRoot": "{tree}", "pattern": "{query}"}


def test_default_annotations_do_not_block_a_search(shared):
    listing = json.loads((shared / "data/responses/codebase-memory-mcp/mcp/tools_list.json").read_text())
    safe = {each["name"] for each in listing.get("result", listing)["tools"] if only_looks_up(each)}
    assert safe >= {"search_graph", "search_code", "get_code_snippet", "trace_path"}
    assert safe.isdisjoint(
        {"index_repository", "delete_project", "manage_adr", "ingest_traces", "query_graph"}
    )
