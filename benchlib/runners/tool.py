"""A tool as the agent loop sees it, and the parameters of Grep, Glob and Read, with Claude Code's names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class ToolError(Exception):
    """A failed call. The model is shown the message, and the conversation goes on."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    input_schema: dict[str, Any]
    call: Callable[[dict[str, Any]], str]


class Input(BaseModel):
    """A subclass's docstring is the description that the model reads."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class Grep(Input):
    """Search the contents of files as ripgrep does. Patterns are Rust regular expressions, so a literal brace
    or parenthesis needs a backslash. Lists the files that match, unless output_mode says otherwise."""

    pattern: str = Field(description="A regular expression.")
    path: str = Field("", description="The file or folder to search; by default the working directory.")
    glob: str = Field("", description='Search only files that match, such as "*.js" or "*.{ts,tsx}".')
    type: str = Field("", description="Search only this ripgrep file type, such as js, py, go or rust.")
    output_mode: Literal["content", "files_with_matches", "count"] = Field(
        "files_with_matches", description="The matching lines, the files' paths, or a count for each file."
    )
    before: int = Field(0, alias="-B", ge=0, description="With content, lines to show before a match.")
    after: int = Field(0, alias="-A", ge=0, description="With content, lines to show after a match.")
    around: int = Field(0, alias="-C", ge=0, description="The same as context.")
    context: int = Field(0, ge=0, description="With content, lines to show before and after a match.")
    numbered: bool = Field(True, alias="-n", description="With content, show line numbers.")
    any_case: bool = Field(False, alias="-i", description="Ignore letter case.")
    only_match: bool = Field(False, alias="-o", description="With content, show only the part that matches.")
    head_limit: int = Field(250, ge=0, description="The most lines or entries to show; 0 for no limit.")
    offset: int = Field(0, ge=0, description="Lines or entries to skip first.")
    multiline: bool = Field(False, description="Let a match span lines, and . match a line break.")

    @property
    def lines_around(self) -> tuple[int, int]:
        both = self.context or self.around
        return both or self.before, both or self.after


class Glob(Input):
    """List the files whose paths match a glob, such as "**/*.js" or "src/**/*.ts"."""

    pattern: str = Field(description="The glob.")
    path: str = Field("", description="The folder to list; by default the working directory.")


class Read(Input):
    """Read a text file, with its lines numbered from 1. One call gives about 25,000 tokens at most. When you
    know which part of a long file you need, ask for that part."""

    file_path: str = Field(description="The file's path: absolute, or from the working directory.")
    offset: int = Field(1, ge=0, description="The first line to read.")
    limit: int = Field(0, ge=0, description="How many lines to read; 0 for all.")
