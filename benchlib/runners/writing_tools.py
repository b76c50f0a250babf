"""Edit, Write and Bash for the `api` runner, with Claude Code's arguments, confined by a sandbox."""

import os
from collections.abc import Callable
from pathlib import Path

from pydantic import Field

from benchlib.runners.file_tools import FileTools, as_tool
from benchlib.runners.tool import Input, Tool, ToolError
from benchlib.system.sandbox import Sandbox

MAX_OUTPUT_CHARS = 30_000
MAX_TIMEOUT_MS = 600_000


class Edit(Input):
    """Replace text in a file. old_string must match exactly, without the line numbers that Read adds, and
    only once, unless replace_all is set."""

    file_path: str = Field(description="The file's path: absolute, or from the working directory.")
    old_string: str = Field(description="The text to replace.")
    new_string: str = Field(description="The text to put in its place.")
    replace_all: bool = Field(False, description="Replace every occurrence.")


class Write(Input):
    """Create a file, or replace all of one."""

    file_path: str = Field(description="The file's path: absolute, or from the working directory.")
    content: str = Field(description="The file's whole text.")


class Bash(Input):
    """Run a bash command in the working directory. It has no network, and what it starts ends when it does.
    Only files in the working directory, $HOME and $TMPDIR last until the next command."""

    command: str = Field(description="The command.")
    timeout: float = Field(120_000, gt=0, description=f"In milliseconds; {MAX_TIMEOUT_MS} at most.")
    description: str = Field("", description="What the command does, in a few words.")


class WritingTools:
    def __init__(self, sandbox: Sandbox, file_tools: FileTools, time_left: Callable[[], float]) -> None:
        self._sandbox, self._file_tools = sandbox, file_tools
        self._time_left = time_left

    def tools(self) -> list[Tool]:
        return [as_tool(Edit, self.edit), as_tool(Write, self.write), as_tool(Bash, self.bash)]

    def edit(self, asked: Edit) -> str:
        path, old, new = self._writable(asked.file_path), asked.old_string, asked.new_string
        if old == new:
            raise ToolError("No changes to make: old_string and new_string are exactly the same.")
        if old and not path.exists():
            raise ToolError("File does not exist.")
        # Bytes that are not UTF-8 go back as they came.
        text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
        if text and not old:
            raise ToolError("Cannot create new file - file already exists.")
        # Read shows no carriage returns, so the model cannot give them.
        if "\r" not in old + new and "\r\n" in text and (old not in text or "\n" not in old):
            old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        matches = text.count(old)
        if not matches:
            raise ToolError(f"String to replace not found in file.\nString: {asked.old_string}")
        if matches > 1 and not asked.replace_all:
            raise ToolError(
                f"Found {matches} matches of the string to replace. Give more context, or set replace_all."
            )
        _save(path, text.replace(old, new))
        return f"The file {asked.file_path} has been updated successfully."

    def write(self, asked: Write) -> str:
        _save(self._writable(asked.file_path), asked.content)
        return f"File written successfully at: {asked.file_path}"

    def bash(self, asked: Bash) -> str:
        seconds = min(asked.timeout / 1000, MAX_TIMEOUT_MS / 1000, self._time_left())
        ran = self._sandbox.run(asked.command, seconds, shell="bash")
        output = self._file_tools.cut_to(MAX_OUTPUT_CHARS, ran.output.rstrip())
        if ran.code is None:
            raise ToolError(f"Command timed out after {seconds:g} s\n{output}")
        if ran.code:
            raise ToolError(f"Exit code {ran.code}\n{output}")
        return output

    def _writable(self, given: str) -> Path:
        path = Path(os.path.realpath(self._sandbox.tree / given))
        if self._sandbox.access_to(path) != "write":
            raise ToolError(f"{given} cannot be written. The working directory is {self._sandbox.tree}.")
        # Opening a named pipe would wait for ever.
        if path.exists() and not path.is_file():
            raise ToolError(f"{given} is not a file.")
        return path


def _save(path: Path, text: str) -> None:
    content = text.encode(errors="surrogateescape")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
