import os

import pytest

from benchlib.runners.file_tools import FileTools
from benchlib.runners.tool import ToolError
from benchlib.runners.writing_tools import WritingTools
from benchlib.system.sandbox import Sandbox
from tests.support.real import require


@pytest.fixture
def call(tmp_path):
    sandbox = Sandbox(tmp_path, tmp_path.with_suffix(".scratch"))
    tools = {tool.name: tool for tool in WritingTools(sandbox, FileTools(tmp_path), lambda: 60).tools()}
    return lambda name, **arguments: tools[name].call(arguments)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\nb\n", "a\nb", "c", b"c\n"),
        (b"a\r\nb\r\n", "a\nb", "c\nd", b"c\r\nd\r\n"),
        (b"a\r\nb\r\n", "a", "c\nd", b"c\r\nd\r\nb\r\n"),
        (b"\xef\xbb\xbfa # caf\xe9", "a #", "b #", b"\xef\xbb\xbfb # caf\xe9"),
        (b"", "", "new", b"new"),
    ],
)
def test_an_edit_leaves_the_rest_of_a_file_as_it_was(call, tmp_path, before, old, new, after):
    (tmp_path / "file").write_bytes(before)
    call("Edit", file_path="file", old_string=old, new_string=new)
    assert (tmp_path / "file").read_bytes() == after


def test_an_edit_must_be_unambiguous(call, tmp_path):
    call("Write", file_path="new/file", content="a a")
    for old, mistake in (("a", "Found 2 matches"), ("z", "not found"), ("", "already exists")):
        with pytest.raises(ToolError, match=mistake):
            call("Edit", file_path="new/file", old_string=old, new_string="b")
    call("Edit", file_path=str(tmp_path / "new/file"), old_string="a", new_string="b", replace_all=True)
    assert (tmp_path / "new/file").read_text() == "b b"


def test_only_files_in_the_tree_are_written(call, tmp_path):
    outside = tmp_path.with_suffix(".outside")
    (tmp_path / "dangling").symlink_to(outside)
    os.mkfifo(tmp_path / "pipe")
    for path in ("dangling", f"../{outside.name}", "pipe", "."):
        with pytest.raises(ToolError):
            call("Write", file_path=path, content="x")
    assert not outside.exists()


def test_a_command_gives_its_output_and_how_it_ended(call):
    require("bwrap", "sandbox-exec")
    assert "Output too large" in call("Bash", command="seq 100000")
    with pytest.raises(ToolError, match="Exit code 2\nout\nerr"):
        call("Bash", command="echo out; echo err >&2; exit 2")
    with pytest.raises(ToolError, match=r"timed out after 0\.1 s"):
        call("Bash", command="sleep 600", timeout=100)
