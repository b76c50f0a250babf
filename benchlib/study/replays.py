"""A trial's server calls, made again on one arm's build with no agent."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from benchlib.study.records import Record

# In a replayed trial's folder: the build's allocation diagnostic, as JSON lines.
DIAGNOSTIC = "diagnostic.jsonl"


class ReplayedCall(BaseModel):
    model_config = ConfigDict(defer_build=True)
    # The trial's own call.
    call_id: str
    tool: str
    arguments: dict[str, Any]
    text: str
    is_error: bool
    # A `parsers.readings.Reading` as plain data; None in a run of the first release.
    reading: dict[str, Any] | None = None


class ReplayRecord(Record):
    """With an `error`, `calls` are those that were answered before it."""

    folder = "replays"
    trial: str
    arm: str
    tree_path: str | None = None
    calls: list[ReplayedCall] = []
    diagnostic: str = ""
    error: str | None = None
    attempts: int = 1

    def key(self) -> tuple[str, ...]:
        return (self.trial, self.arm)
