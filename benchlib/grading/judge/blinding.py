"""Taking out of an answer whatever would tell the judge which arm wrote it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from benchlib.runners.file_tools import NO_FILES, FileTools
from benchlib.runners.tool import Glob, Grep, ToolError
from benchlib.study.records import IndexRecord
from benchlib.study.run_folder import Run
from benchlib.study.schema import FILE_TOOLS

HIDDEN = "[hidden]"

_FULL_TOOL_NAME = r"mcp__[\w-]+"
_SELF_REPORT = re.compile(
    r"^[ >*_+-]{0,8}(confidence|zero results?|tool calls( used)?|tools used|tokens used|total (cost|tokens))"
    r"[*_]{0,2} ?:.*\n?",
    re.IGNORECASE | re.MULTILINE,
)
_BEFORE_A_ROLE = r"[`*\"']{0,2} (?:arm|agent|subagent|tool|server|mcp)s?\b"


class ArmHider:
    """Hides the names of a run's arms, servers and tools.

    A name that is also a word of the source, such as `new` or `search`, may be part of a true answer. It is
    hidden only where it names an arm or a tool: "the new arm", "using search".
    """

    def __init__(self, run: Run, target: str, tree: Path) -> None:
        self._tree = tree
        self._arms = set(run.study.arms)
        self._tools = {"MCP", "Explore", *(preset.name for preset in run.manifest.presets.values())}
        for arm in run.study.arms:
            index = run.find(IndexRecord, target, arm)
            self._tools.update(tool["name"] for tool in (index.tools if index else []))

    def apply(self, text: str) -> str:
        text = re.sub(_FULL_TOOL_NAME, HIDDEN, _SELF_REPORT.sub("", text))
        for name in _longest_first(self._arms | self._tools | set(FILE_TOOLS)):
            word = rf"(?<!\w){re.escape(name)}(?!\w)"
            # "Read" is a tool, and "read" is a verb.
            flags = re.NOFLAG if name in ("Read", "Explore") else re.IGNORECASE
            if not re.search(word, text, flags):
                continue
            if len(name) > 1 and not _is_in_source(name, self._tree):
                text = re.sub(word, HIDDEN, text, flags=flags)
                continue
            lead = "arm" if name in self._arms else "using|via|used|ran|tool"
            text = re.sub(rf"(\b(?i:{lead}) [`*\"']{{0,2}}){word}", rf"\1{HIDDEN}", text, flags=flags)
            text = re.sub(rf"{word}(?=(?i:{_BEFORE_A_ROLE}))", HIDDEN, text, flags=flags)
        return text.strip()


def _longest_first(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (-len(name), name))


@lru_cache(maxsize=4096)
def _is_in_source(name: str, tree: Path) -> bool:
    tools = FileTools(tree)
    word = re.sub(r"[.+]", r"\\\g<0>", name)
    try:
        in_text = tools.grep(Grep.model_validate({"pattern": rf"(?i)(^|\W){word}(\W|$)", "head_limit": 1}))
        in_path = tools.glob(Glob(pattern=f"**/{{{name}/*,{name}.*,{name}}}"))
    except ToolError:
        return False
    return in_text != NO_FILES or in_path != NO_FILES
