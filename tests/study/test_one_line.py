"""What `--server` and an arm's `server` accept, read without starting anything."""

import json

import pytest
import tomli_w

from benchlib.commands.server_options import server_arms
from benchlib.running.plan import make_plan
from benchlib.study.call_lines import call_line, parse_call
from benchlib.study.loading import read_preset, read_study, server_origin
from benchlib.study.questions import ToolCall
from benchlib.system.errors import BenchlibError
from benchlib.system.withholding import with_ordinary_values
from tests.support.studies import write_files

VS_CODE = """﻿// Written by hand.
{
  "inputs": [{"id": "acme-key", "type": "promptString"}],
  "servers": {
    "local graph": {
      "command": "node",
      "args": ["${workspaceFolder}/server.js", "--root", "${workspaceFolder}", "--port", 0],
      "env": {"API_KEY": "${input:acme-key}", "LEVEL": "${env:UNSET_LEVEL:-info}"}, /* a trailing comma */
    },
    "remote": {"url": "https://example.invalid/mcp", "headers": {"Authorization": "${env:T}"}},
    "off": {"command": "acme", "disabled": true},
  },
}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write_files(tmp_path, {"repo/src/a.py": "", "server.js": "", ".vscode/mcp.json": VS_CODE})
    monkeypatch.chdir(tmp_path)


def preset(server, **arm):
    study = {"name": "s", "arms": {"a": {"server": server, **arm}}, "targets": {"t": {"source": "repo"}}}
    return read_study(study).presets()["a"]


def shown(value):
    return json.loads(with_ordinary_values(json.dumps(value)))


@pytest.mark.parametrize(
    ("word", "located"),
    [
        ("--db repo/.toy/index.json", "{tree}/.toy/index.json"),
        ("--db=PROJECT/repo/.toy/index.json", "--db={tree}/.toy/index.json"),
        ("--db .toy/index.json", "{data}/copy-ofPROJECT/.toy/index.json"),
        ("--store ./.toy", "{data}/copy-ofPROJECT/.toy"),
        ("--config repo/toy.json", "{data}/copy-ofPROJECT/repo/toy.json"),
        ("--plugin repo/src/a.py", "PROJECT/repo/src/a.py"),
        ("--root ./", "{tree}"),
    ],
)
def test_only_code_is_used_where_it_lies(tmp_path, word, located):
    write_files(tmp_path, dict.fromkeys(["repo/.toy/index.json", ".toy/index.json", "repo/toy.json"], "{}"))
    command = f"node server.js {word}".replace("PROJECT", str(tmp_path))
    made = preset(command, index=command)
    assert made.program[-1] == made.index.commands[0][-1] == located.replace("PROJECT", str(tmp_path))


ENTRY = {"command": "acme", "args": ["serve"], "env": {"LEVEL": "${env:LEVEL}"}}
OPENCODE = {"type": "local", "command": ["acme", "serve"], "environment": {"LEVEL": "{env:LEVEL}"}}
CODEX = {"command": "acme", "args": ["serve"], "env_vars": ["LEVEL"]}
OFF = {"command": "other", "enabled": False}


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("opencode.json", {"mcp": {"toy": OPENCODE, "off": OFF}}),
        (".codex/config.toml", {"model": "any", "mcp_servers": {"toy": CODEX, "off": OFF}}),
        (
            ".claude.json",
            {
                "mcpServers": {"toy": {"command": "replaced"}},
                "projects": {
                    "PROJECT": {"mcpServers": {"toy": ENTRY}},
                    "/other": {"mcpServers": {"b": ENTRY}},
                },
            },
        ),
    ],
)
def test_an_agents_own_settings_name_a_server(tmp_path, monkeypatch, name, document):
    monkeypatch.setenv("LEVEL", "info")
    text = tomli_w.dumps(document) if name.endswith(".toml") else json.dumps(document)
    write_files(tmp_path, {name: text.replace("PROJECT", str(tmp_path))})
    (arm,) = server_arms([name]).values()
    made = preset(arm["server"])
    assert (made.name, made.program, made.env) == ("toy", ["acme", "serve"], {"LEVEL": "${LEVEL}"})


def test_an_editors_and_a_plugins_variables_are_known(tmp_path):
    words = ["${CLAUDE_PLUGIN_ROOT}/server.js", "${workspaceFolder:app}${/}src", "${workspaceFolderBasename}"]
    write_files(tmp_path, {"app/m.json": json.dumps({"a": {"command": "node", "args": words}})})
    assert shown(preset("app/m.json").program) == ["node", f"{tmp_path}/app/server.js", "{tree}/src", "app"]


def test_a_command_reaches_the_copy_of_the_tree_and_its_own_script(tmp_path):
    made = preset(f"LEVEL=1 node server.js --root={tmp_path}/repo ./repo/src . --config nowhere.json")
    assert made.program == [
        "node",
        f"{tmp_path}/server.js",
        "--root={tree}",
        "{tree}/src",
        ".",
        "--config",
        "nowhere.json",
    ]
    assert (made.name, made.env, made.choose_query) == ("server", {"LEVEL": "1"}, True)


@pytest.mark.parametrize(
    ("command", "name", "package", "arguments"),
    [
        ("npx -y @acme/graph@latest serve --mcp", "graph", "npm:@acme/graph@latest", ["serve", "--mcp"]),
        ("npx --yes --package=acme@1.2.3 acme-mcp", "acme-mcp", "npm:acme@1.2.3", []),
        ("npx @acme/mcp", "acme-mcp", "npm:@acme/mcp", []),
        ("uvx acme@2.0 serve", "acme", "pypi:acme==2.0", ["serve"]),
        ("uvx -p 3.12 --from 'acme[mcp]>=2' acme-mcp", "acme-mcp", "pypi:acme>=2", []),
        ("uvx --from git+https://example.invalid/a@dev a go", "a", "https://example.invalid/a#dev", ["go"]),
    ],
)
def test_a_launcher_becomes_an_install(command, name, package, arguments):
    made = preset(command, index=f"{command} index")
    assert (made.name, made.install.package) == (name, package)
    assert made.serve.command == ["{program}", *arguments]
    assert made.index.commands == [["{program}", *arguments, "index"]]


def test_each_server_of_a_file_is_an_arm_with_its_name(tmp_path):
    arms = server_arms([".vscode/mcp.json", "codegraph@1.4.1"], ["remote: find q={query}"], ["acme index"])
    assert list(arms) == ["local graph", "remote", "codegraph-1.4.1"]
    assert [sorted(arm) for arm in arms.values()] == [
        ["index", "server"],
        ["index", "query", "server"],
        ["server", "version"],
    ]
    local, remote = preset(arms["local graph"]["server"]), preset(arms["remote"]["server"])
    assert shown(local.program) == ["node", f"{tmp_path}/server.js", "--root", "{tree}", "--port", "0"]
    assert shown(local.env) == {"API_KEY": "${ACME_KEY}", "LEVEL": "info"}
    assert (remote.serve.url, remote.serve.headers) == (
        "https://example.invalid/mcp",
        {"Authorization": "${T}"},
    )


@pytest.mark.parametrize("server", ["npx acme@1.2.3", "https://user@example.invalid", "npx @acme/graph"])
def test_only_a_preset_takes_a_version(server):
    assert server_origin(server) == {"server": server}


@pytest.mark.parametrize(
    ("server", "content", "message"),
    [
        ("m.json", '{"mcpServers": {\n"a": {"command" "x"}}}', r"m\.json: not valid JSON: line 2"),
        ("m.json", '{"name": "a package"}', "lists no server"),
        ("m.json", '{"a": {"command": "x"}, "b": {"command": "y"}}', r"choose one, as in m\.json#a"),
        ("m.json#c", '{"a": {"command": "x"}}', 'no server "c"'),
        ("m.json", '{"a": {"command": "x", "args": ["${config:python.path}"]}}', "only the editor knows"),
        ("m.json", '{"a": {"type": "sse", "url": "http://example.invalid"}}', "not sse"),
        ("m.json", '{"a": {"command": "x", "args": "--key hunter2"}}', "args: should be a valid list"),
        ("m.json", '{"a": {"command": "x", "cwd": "absent"}}', "absent, is no folder"),
        ("absent.json", "", "no such file"),
        ("codegrph", "", 'did you mean "codegraph"'),
        ("acme index && acme serve", "", "cannot use &&"),
        ("acme 'serve", "", "stray quote"),
        ("acme --root {tre}", "", r'{tre} is no placeholder here; did you mean "tree"'),
    ],
)
def test_a_mistake_is_named(tmp_path, server, content, message):
    (tmp_path / "m.json").write_text(content)
    with pytest.raises(BenchlibError, match=message) as raised:
        preset(server)
    assert "hunter2" not in str(raised.value)


def test_a_command_that_ignores_the_checkout_is_refused(tmp_path):
    assert preset("node server.js", checkout=".").build.program == ["node", "{build}/server.js"]
    with pytest.raises(BenchlibError, match="every ref would run the same program"):
        preset("acme serve", checkout=".")


def test_a_ref_imports_its_own_package_and_not_an_editable_install(tmp_path):
    assert preset("node server.js", checkout=".").env == {}
    (tmp_path / "pyproject.toml").touch()
    assert preset("node server.js", checkout=".").env == {"PYTHONPATH": "{build}/src:{build}"}


def test_a_call_in_one_line_keeps_its_types():
    arguments = {"q": "two words", "limit": 5, "id": "5", "all": True, "paths": ["{tree}"], "text": "{query}"}
    line = call_line(ToolCall(tool="find", arguments=arguments))
    assert (
        parse_call(line)
        == parse_call(f"find {json.dumps(arguments)}")
        == {"tool": "find", "arguments": arguments}
    )


def test_a_preset_extends_another_table_by_table(tmp_path):
    own = 'extend = "code-review-graph"\nquery = { tool = "other" }\n'
    own += '[env]\nLEVEL = "1"\n[install]\nversion = "9"\n'
    write_files(tmp_path, {"data/servers/code-review-graph.toml": own, "loop.toml": 'extend = "loop.toml"'})
    made = read_preset("code-review-graph")
    assert (made.query.arguments, made.install.version, made.env["LEVEL"]) == ({}, "9", "1")
    assert "FASTMCP_CHECK_FOR_UPDATES" in made.env and "callers" in made.probe
    assert "code-review-graph==2.3.9" in made.install.for_version("2.3.9").commands[1]
    assert made.install.for_version("9").commands[1][-1] == "code-review-graph=={version}"
    with pytest.raises(BenchlibError, match=r"loop\.toml:1: extend: loop\.toml leads back"):
        read_preset("loop.toml")


def test_a_kept_value_is_a_placeholder_and_nothing_else_is(tmp_path):
    query = 'query = { tool = "grep", arguments = { id = "{outputId}", pattern = "{query}" } }\n'
    warm = "[serve]\nwarm = [{ tool = 'pack', keep = { outputId = 'ID: (\\w+)' } }]\n"
    write_files(tmp_path, {"kept.toml": query + warm, "unkept.toml": query})
    assert read_preset("kept.toml").kept_names == ["outputId"]
    with pytest.raises(BenchlibError, match=r"unkept\.toml:1: query: {outputId} is no placeholder"):
        read_preset("unkept.toml")


def test_names_with_decomposed_accents_are_the_composed_ones(tmp_path):
    typed, name = "cafe\u0301", "caf\u00e9"
    study = {
        "baseline": name,
        "arms": {"new": {"server": "bm25"}, typed: {"server": "bm25"}},
        "targets": {typed: {"source": typed, "questions": [{"id": typed, "text": "?"}]}},
        "bars": [{"name": "b", "metric": "recall", "targets": [typed]}],
    }
    write_files(tmp_path, {f"{typed}.toml": tomli_w.dumps(study), f"{typed}/a.py": ""})
    made = make_plan(f"{typed}.toml", only=[typed], server="codegraph").study
    assert (made.name, list(made.arms), made.bars[0].targets) == (name, ["new", name], [name])
    assert [arm.server for arm in made.arms.values()] == ["codegraph", "bm25"]
    assert made.targets[name].source == str(tmp_path / typed)
