import sys

from benchlib.setup.connection import connect
from benchlib.setup.launch import Launch
from benchlib.study.presets import Serve
from tests.support import toy_server


def call(folder, tool, change=""):
    script = (
        f"import sys; sys.path.insert(0, {toy_server.__file__.rpartition('/')[0]!r}); import toy_server\n"
        f"{change}\ntoy_server.main('serve', None)"
    )
    launch = Launch(command=[sys.executable, "-B", "-c", script], env={}, cwd=folder, url=None, headers={})
    with connect("toy", launch, Serve()) as connection:
        return connection.call(tool, {})


def test_a_protocol_error_can_be_relayed_as_a_failed_call(tmp_path):
    result = call(tmp_path, "absent")
    assert (result.text, result.is_error) == ("No such thing", True)
    assert (result.raw["content"], result.raw["isError"]) == ([{"type": "text", "text": result.text}], True)


def test_resources_in_a_result_reach_the_agent(tmp_path):
    content = [
        {"type": "resource", "resource": {"uri": "file:///a.py", "text": "x = 1"}},
        {"type": "resource_link", "uri": "file:///b.py", "name": "b"},
    ]
    change = (
        "usual = toy_server.answer\n"
        f"toy_server.answer = lambda *given: usual(*given) or {{'content': {content}}}"
    )
    text = call(tmp_path, "resources", change).text
    assert text == "[Resource at file:///a.py]\nx = 1\n[Resource link: b] file:///b.py"
