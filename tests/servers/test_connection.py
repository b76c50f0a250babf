import sys
import threading
from http.server import ThreadingHTTPServer

import pytest

from benchlib.servers.connection import Launch, ServerFailure, connect
from benchlib.study.presets import Serve
from tests.support import plain_server, toy_server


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


def plain(folder, mode, **serve):
    command = [sys.executable, plain_server.__file__, mode]
    return connect("plain", Launch(command=command, env={}, cwd=folder, url=None, headers={}), Serve(**serve))


def test_a_repeated_cursor_lists_each_tool_once_and_hidden_tools_not_at_all(tmp_path):
    with plain(tmp_path, "same-cursor", hidden_tools=["tidy", "search_and_replace"]) as connection:
        assert [tool["name"] for tool in connection.tools] == ["echo", "pack", "search_code"]


@pytest.mark.slow
def test_a_cursor_that_never_ends_is_a_failure(tmp_path):
    failure = pytest.raises(ServerFailure, match="list of tools did not end in 3 s")
    with failure, plain(tmp_path, "endless-cursor", start_timeout_s=3):
        pass


def test_the_model_sees_structured_content_in_place_of_text(tmp_path):
    (tmp_path / "a.py").write_text("x = 1\n")
    with plain(tmp_path, "masked") as connection:
        result = connection.call("search_code", {"query": "x"})
    assert result.text == '{"files":1}' and "x = 1" in result.content


def test_a_server_that_asks_for_roots_gets_its_folder(tmp_path):
    with plain(tmp_path, "roots") as connection:
        assert connection.call("search_code", {"query": "x"}).text == tmp_path.as_uri()


@pytest.mark.parametrize("refused", [2, 100])
def test_a_rate_limit_is_waited_out_unless_it_lasts(tmp_path, refused):
    to_refuse = [1]

    class Limited(plain_server.OverHttp):
        def do_POST(self):
            if not to_refuse[0]:
                return super().do_POST()
            to_refuse[0] -= 1
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(429)
            self.send_header("Retry-After", "0")
            return self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Limited) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}/mcp"
        with connect("far", Launch([], {}, tmp_path, url, {}), Serve(url=url)) as connection:
            to_refuse[0] = refused
            arguments = {"query": "x", "repo_path": str(tmp_path)}
            if refused == 2:
                assert not connection.call("search_code", arguments).is_error
            else:
                with pytest.raises(ServerFailure, match="HTTP 429"):
                    connection.call("search_code", arguments)
        http.shutdown()
