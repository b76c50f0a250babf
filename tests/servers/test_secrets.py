import json
import re
import shlex
import sys
import threading
from contextlib import chdir
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

from benchlib.commands.server_options import server_arms
from benchlib.study.loading import read_study, storable_copy
from benchlib.study.one_line import withheld_server
from benchlib.system.environment import expand, fill, scrub, user_environment
from tests.support import plain_server
from tests.support.scripted_model import KEY
from tests.support.shop import FILES
from tests.support.studies import benchlib_command, write_files, write_study


def test_a_secret_with_a_line_end_is_hidden_without_it_too(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", f"{KEY}\r\n")
    monkeypatch.setenv("COPY", KEY)
    monkeypatch.setenv("MY_TOKEN", "read-from-a-file\n")
    assert scrub(KEY) == "*" * len(KEY)
    assert scrub(expand("${MY_TOKEN}")) == "*" * len("read-from-a-file")
    assert "COPY" not in user_environment()


@pytest.mark.parametrize("value", ["production", "eu-central-1", "claude-sonnet-4-5", "search_code,outline"])
def test_an_ordinary_value_is_neither_starred_nor_withheld(monkeypatch, value):
    monkeypatch.setenv("APP_ENV", value)
    assert scrub(expand("${APP_ENV}")) == value
    assert withheld_server(f"A={value} acme --mode {value}", Path()) == f"A={value} acme --mode {value}"


def test_a_long_name_is_withheld_as_a_passphrase_would_be_but_not_starred():
    tool = "semantic_search_nodes_tool"
    stored = withheld_server(f"acme --tools {tool}", Path())
    assert tool not in stored and tool in scrub(expand(stored))


@pytest.mark.parametrize(
    "server",
    [
        "env GH=SECRET acme",
        "env -i GH=SECRET acme",
        "acme SECRET",
        "acme -kSECRET",
        "acme --password swordfish",
        """acme --options '{"k": "SECRET", "root": "{tree}"}'""",
        "sh -c 'GH=SECRET acme --root {tree}'",
        "npx mcp-remote https://example.invalid --header 'X-Id: SECRET'",
        "uvx --from git+https://SECRET@example.invalid/a acme",
        "GH=SECRET acme serve acme.toml",
        "https://me:swordfish@example.invalid/SECRET/mcp?k=SECRET#SECRET",
    ],
)
@pytest.mark.parametrize("secret", ["ghp_4711abcdEFGH", "/K7+mdENG9bPx4711=="])
def test_a_typed_secret_is_in_neither_the_plan_nor_a_name(server, secret):
    server = server.replace("SECRET", secret.replace("/", "") if "://" in server else secret)
    arms = server_arms([server])
    loaded = read_study({"name": "s", "arms": arms})
    stored = f"{list(arms)}{loaded.study}{loaded.presets()}{storable_copy(loaded)}"
    assert "4711" not in stored and "swordfish" not in stored
    (arm,) = loaded.study.arms.values()
    assert shlex.split(server)[-1] == fill(shlex.split(arm.server)[-1], {})


ECHO = """import json, os, runpy, sys
seen = json.dumps([sys.argv, dict(os.environ)])
open(os.path.join(os.path.dirname(__file__), "seen"), "a").write(seen)
print(seen, file=sys.stderr)
runpy.run_path(%r, run_name="__main__")
"""


@pytest.mark.slow
def test_secrets_reach_their_server_and_no_file_or_output(tmp_path):
    planted = iter(f"pl4nt3d{number:02}x" for number in range(20))
    write_files(tmp_path / "shop", FILES)
    (tmp_path / "echo.py").write_text(ECHO % plain_server.__file__)
    words = [sys.executable, "echo.py", "fenced"]

    class Remote(plain_server.OverHttp):
        def log_message(self, *_):
            with (tmp_path / "seen").open("a") as seen:
                seen.write(f"{self.path}{self.headers}")

    with ThreadingHTTPServer(("127.0.0.1", 0), Remote) as http, chdir(tmp_path / "shop"):
        threading.Thread(target=http.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}"
        env = {"GITHUB_PAT": next(planted), "DATABASE_URL": f"postgres://me:{next(planted)}@db/shop"}
        servers = {
            "local": {"command": words[0], "args": [*words[1:], "--api-key", next(planted)], "env": env},
            "remote": {"url": f"{url}/{next(planted)}?k={next(planted)}", "headers": {"X-Id": next(planted)}},
        }
        (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        typed = f"env GH={next(planted)} {shlex.join(words)} --id={next(planted)}"
        arms = {name: {"server": f".mcp.json#{name}"} for name in servers}
        arms["typed"] = {"server": typed, "env": {"A": next(planted)}, "index": f"echo {next(planted)}"}
        question = {"id": "q", "text": "Decimal", "answer": ["shop/prices.py"]}
        study = {"arms": arms, "targets": {"shop": {"source": "shop", "questions": [question]}}}
        run = tmp_path / "run"
        commands = [
            ("run", write_study(tmp_path, study), "--out", run),
            ("run", run / "study.toml", "--dry-run"),
            ("replay", run, "shop/q/local/1.1"),
        ]
        done = [benchlib_command(*command) for command in commands]
        http.shutdown()
    assert [each.returncode for each in done] == [0, 0, 0], [each.stderr for each in done]
    assert "Decimal(" in done[-1].stdout
    assert len(set(re.findall(r"pl4nt3d\d\dx", (tmp_path / "seen").read_text()))) == 9
    assert "pl4nt3d" not in "".join(each.stdout + each.stderr for each in done)
    assert not [path for path in run.rglob("*") if path.is_file() and b"pl4nt3d" in path.read_bytes()]
