import json
import os
import shutil
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchlib.runners import ripgrep
from benchlib.runners.builtin_search import BuiltinSearch
from benchlib.runners.file_tools import FileTools
from benchlib.runners.ripgrep import Ripgrep
from benchlib.runners.tool import Grep, ToolError
from benchlib.system.environment import child_environment
from tests.support.claude_code import claude_program
from tests.support.real import require
from tests.support.scripted_model import Call, Reply, ScriptedModel, turns

CONTENT = {"output_mode": "content"}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    outside = tmp_path_factory.mktemp("tools")
    root = outside / "tree"
    files = {
        "lib/a.js": "one\nfunction foo() {\n  return 1\n}\nx\ny\nz\nfoo()\n",
        "lib/.in[d]ex/graph.txt": "indexed\n",
        "b.py": "def Foo():\r\n  foo\r\n",
        ".hidden": "foo",
        "long.txt": f"foo {'a' * 3000}\n",
        "numbers.txt": "".join(f"line {number}\n" for number in range(40_000)),
        "empty": "",
        "binary.dat": "foo\0",
        "odd\n../secret.txt": "misread\n",
        **{f"many/f{number:03}.c": "needle\n" for number in range(501)},
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    (outside / "secret.txt").write_text("secret\n")
    (root / "out").symlink_to(outside)
    (root / "out.txt").symlink_to(outside / "secret.txt")
    (root / "door").symlink_to("lib/.in[d]ex")
    (root / "loop").symlink_to("loop")
    (root / "alias.js").symlink_to("lib/a.js")
    os.mkfifo(root / "pipe")
    return root


@pytest.fixture(scope="module", params=["ripgrep", "built-in search"])
def call(tree, request):
    return caller(tree, request.param)


def caller(tree, engine):
    file_tools = FileTools(tree, [tree / "lib/.in[d]ex", tree.parent])
    if engine == "ripgrep":
        require("rg")
    else:
        file_tools.engine = BuiltinSearch()
    assert file_tools.engine.name == engine
    tools = {tool.name: tool for tool in file_tools.tools()}
    return lambda name, **arguments: tools[name].call(arguments)


@pytest.fixture(scope="module")
def claude_codes_results(tree, tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("claude")
    calls = [
        Call("Grep", {"pattern": "return"}),
        Call("Grep", {"pattern": "absent"}),
        Call("Grep", {"pattern": "absent", **CONTENT}),
        Call("Grep", {"pattern": "absent", "output_mode": "count"}),
        Call("Grep", {"pattern": "foo", **CONTENT}),
        Call("Grep", {"pattern": "foo", "output_mode": "count"}),
        Call("Grep", {"pattern": "FOO", "-i": True, "glob": "*.{js,py},*.c", **CONTENT}),
        Call("Grep", {"pattern": "foo", "type": "py", "-n": False, **CONTENT}),
        Call("Grep", {"pattern": "foo", "path": "lib", "-C": 1, **CONTENT}),
        Call("Grep", {"pattern": "fo+", "path": "lib/a.js", "-o": True, **CONTENT}),
        Call("Grep", {"pattern": "foo", "path": str(tree / "lib/a.js"), "-A": 1, **CONTENT}),
        Call("Grep", {"pattern": r"\{.*\}", "multiline": True, "path": "lib", **CONTENT}),
        Call("Grep", {"pattern": "needle", **CONTENT}),
        Call("Grep", {"pattern": "needle", "head_limit": 2, "offset": 1, **CONTENT}),
        Call("Grep", {"pattern": "needle", "offset": 999, **CONTENT}),
        Call("Grep", {"pattern": "needle", "head_limit": 2, "output_mode": "count"}),
        Call("Glob", {"pattern": "**/*.py"}),
        Call("Glob", {"pattern": "*.js", "path": "lib"}),
        Call("Glob", {"pattern": f"{tree}/lib/*.js"}),
        Call("Glob", {"pattern": "*.absent"}),
        Call("Read", {"file_path": str(tree / "b.py")}),
        Call("Read", {"file_path": ".hidden"}),
        Call("Read", {"file_path": "long.txt"}),
        Call("Read", {"file_path": "lib/a.js", "offset": 2, "limit": 2}),
        Call("Read", {"file_path": "numbers.txt", "offset": 39_999, "limit": 9}),
    ]
    (tmp_path / ".claude.json").write_text(json.dumps({"hasCompletedOnboarding": True}))
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
    with ScriptedModel(turns(Reply(calls=calls), "Done.")) as model:
        subprocess.run(
            [claude_program(), "-p", "Look.", "--tools", "Grep,Glob,Read", "--permission-mode", "dontAsk"],
            cwd=tree,
            env=child_environment(tmp_path)
            | model.environment
            | quiet
            | {"CLAUDE_CONFIG_DIR": str(tmp_path)},
            stdin=subprocess.DEVNULL,
            check=True,
        )
    sent = [message for message in model.requests[-1].body["messages"] if message["role"] == "user"][-1]
    theirs = {block["tool_use_id"]: block["content"] for block in sent["content"]}
    assert len(theirs) == len(calls)
    return [(made, theirs[made["id"]]) for made in model.log[0].calls]


@pytest.mark.slow
def test_results_equal_those_of_the_real_claude_code(claude_codes_results, call):
    for made, result in claude_codes_results:
        assert call(made["name"], **made["input"]) == result, made


@pytest.fixture(scope="module")
def small_tree(tree, tmp_path_factory):
    left_out = shutil.ignore_patterns("many", "numbers.txt", "pipe")
    return shutil.copytree(tree, tmp_path_factory.mktemp("small") / "tree", symlinks=True, ignore=left_out)


@settings(max_examples=100)
@given(
    st.fixed_dictionaries(
        {"pattern": st.sampled_from(["foo", "^$", r"\w+\(\)", "[xyz]$", "FOO|one", r"foo\s", r"\bre.*1"])},
        optional={
            "path": st.sampled_from(["lib", "lib/a.js", "b.py"]),
            "glob": st.sampled_from(["*.js", "!lib", "lib/**", "*.{py,js}", "**/[a-b].*", "!*.js", "b.p?"]),
            "type": st.sampled_from(["js", "py", "txt"]),
            "output_mode": st.sampled_from(["content", "content", "count"]),
            **dict.fromkeys(["-A", "-B", "-C", "head_limit", "offset"], st.integers(0, 3)),
            **dict.fromkeys(["-i", "-n"], st.booleans()),
        },
    )
)
@pytest.mark.slow
def test_both_engines_give_the_same_results(small_tree, arguments):
    by_ripgrep, built_in = caller(small_tree, "ripgrep"), caller(small_tree, "built-in search")
    assert built_in("Grep", **arguments) == by_ripgrep("Grep", **arguments)
    glob = {"pattern": arguments.get("glob", "*.txt")}
    assert built_in("Glob", **glob) == by_ripgrep("Glob", **glob)


def test_long_lists_are_paged(call):
    assert call("Grep", pattern="needle").startswith("Found 250 files limit: 250\nmany/f000.c\n")
    assert len(call("Glob", pattern="f[0-4]*.c").splitlines()) == 500
    listed = call("Glob", pattern="*.c").splitlines()
    assert len(listed) == 101
    assert "100 of 501" in listed[-1]


def test_a_large_result_is_previewed_and_can_be_read(call):
    preview = call("Grep", pattern="line", path="numbers.txt", head_limit=2000, **CONTENT)
    assert len(preview) < 2300
    saved = preview.partition("saved to: ")[2].split()[0]
    assert call("Read", file_path=saved, offset=2000, limit=1) == "2000\t2000:line 1999"


def test_a_long_read_says_where_to_go_on(call):
    page = call("Read", file_path="numbers.txt", limit=30_000).splitlines()
    assert f"offset={int(page[-3].split()[0]) + 1}" in page[-1]
    assert call("Read", file_path="lib/a.js", offset=99) == "The file has only 9 lines."
    assert call("Read", file_path="empty") == "The file is empty."


@pytest.mark.parametrize(
    "path", ["..", "../secret.txt", "out", "out/secret.txt", "out.txt", "lib/../../secret.txt", "{outside}"]
)
def test_no_path_leaves_the_tree(tree, call, path):
    path = path.format(outside=tree.parent / "secret.txt")
    attempts = [
        ("Read", {"file_path": path}),
        ("Grep", {"pattern": ".", "path": path}),
        ("Glob", {"pattern": "*", "path": path}),
        ("Glob", {"pattern": f"{tree / path}/*"}),
    ]
    for name, arguments in attempts:
        with pytest.raises(ToolError, match="outside the working directory"):
            call(name, **arguments)


def test_a_search_follows_no_link_and_no_misread_name(call):
    assert call("Grep", pattern="^secret") == "No files found"
    assert call("Glob", pattern="../*") == call("Glob", pattern="out/*") == "No files found"
    assert call("Grep", pattern="^secret|misread", **CONTENT).endswith("secret.txt:1:misread")
    assert call("Read", file_path="alias.js", limit=1) == "1\tone"


def test_the_servers_index_cannot_be_seen(tree, call):
    assert FileTools(tree).tools()[0].call({"pattern": "indexed"}).startswith("Found 1 file")
    for path in ("", "lib"):
        assert call("Grep", pattern="indexed", path=path, glob="**/graph.txt **") == "No files found"
        assert "graph" not in call("Glob", pattern="**/*.txt", path=path)
    for path in ("lib/.in[d]ex/graph.txt", "door/graph.txt"):
        with pytest.raises(ToolError, match="does not exist"):
            call("Read", file_path=path)
    with pytest.raises(ToolError, match="does not exist"):
        call("Grep", pattern=".", path="door")


def test_no_search_hangs(call, monkeypatch):
    monkeypatch.setattr(ripgrep, "TIMEOUT_S", 0.2)
    for pattern in ("(a|aa)+[^a]", "((a{999}){999}){999}"):
        with suppress(ToolError):
            assert call("Grep", pattern=pattern, path="long.txt", **CONTENT) == "No matches found"


def test_ripgrep_is_stopped_at_the_time_limit(tree, monkeypatch):
    engine = Ripgrep(require("rg"))
    monkeypatch.setattr(ripgrep, "TIMEOUT_S", 0.01)
    with pytest.raises(ToolError, match="was stopped"):
        engine.counts(ripgrep.Scope(tree, tree / "pipe", []), Grep(pattern="never written"))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Grep", {"pattern": "("}, "Search failed"),
        ("Grep", {}, "pattern: Field required"),
        ("Grep", {"pattern": "a", "colour": True}, "colour"),
        ("Glob", {"pattern": "*", "path": "b.py"}, "not a directory"),
        ("Read", {"file_path": "lib"}, "is a directory"),
        ("Read", {"file_path": "binary.dat"}, "binary"),
        ("Read", {"file_path": "numbers.txt"}, "offset and limit"),
        ("Read", {"file_path": "pipe"}, "does not exist"),
        ("Read", {"file_path": "loop"}, "does not exist"),
    ],
)
def test_a_bad_call_is_explained_to_the_model(call, name, arguments, message):
    with pytest.raises(ToolError, match=message):
        call(name, **arguments)


@given(text=st.text(st.sampled_from("ab*[]{}\\!-\0\ud800 .("), max_size=5), number=st.integers())
def test_any_input_gives_text_or_a_tool_error(call, text, number):
    for name, arguments in [
        ("Grep", {"pattern": text, "glob": text, "path": "lib", "-C": number, **CONTENT}),
        ("Glob", {"pattern": text, "path": "lib"}),
        ("Read", {"file_path": text, "offset": number}),
    ]:
        try:
            assert "indexed" not in call(name, **arguments)
        except ToolError as error:
            assert str(error)
