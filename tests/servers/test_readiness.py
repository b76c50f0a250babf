from types import SimpleNamespace

import pytest

from benchlib.servers.connection import ServerFailure, ToolResult
from benchlib.servers.readiness import call_when_ready, says_it_is_indexing
from benchlib.study.presets import Preset

SOURCE = '    return "Indexing is in progress"'


@pytest.mark.parametrize(
    ("text", "is_notice"),
    [
        ("Indexing is in progress; results may be incomplete.\na.py\n1\tx = 1", True),
        ("The index is still being built. Try again in a few seconds.", True),
        ("This codebase is currently being indexed.", True),
        ("(scan still in progress, 40 files so far)", True),
        ('{"status": "indexing", "results": []}', True),
        ('{"indexing": false, "results": []}', False),
        ("No indexing in progress.", False),
        ("Indexing is not in progress.", False),
        ("This project has not been indexed yet.", False),
        (f"a.py\n1\t{SOURCE}", False),
        ('{"code": "return \\"Indexing is in progress\\""}', False),
        ("Nothing matches: Say when the scan is running", False),
    ],
)
def test_a_notice_is_told_from_source_and_from_the_question(tmp_path, text, is_notice):
    (tmp_path / "a.py").write_text(SOURCE)
    assert says_it_is_indexing(text, {"query": "Say when the scan is running"}, tmp_path) == is_notice


def test_an_index_that_never_ends_is_a_failure_and_is_waited_for_once(tmp_path):
    calls = []
    preset = Preset(name="slow", serve={"call_timeout_s": 0.05})
    server = SimpleNamespace(preset=preset, state=tmp_path, tree=tmp_path)
    busy = ToolResult("Still indexing.", False, 0, content="Still indexing.")
    connection = SimpleNamespace(call=lambda *call: calls.append(call) or busy, failure=ServerFailure)
    for _ in range(2):
        calls.clear()
        with pytest.raises(ServerFailure, match="did not finish indexing"):
            call_when_ready(server, connection, "search", {})
    assert len(calls) == 1
