"""What a run stores beside its transcripts. These shapes are format 1: add optional fields only."""

from datetime import datetime
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from benchlib.study.questions import Question

Status = Literal["ok", "capped", "invalid", "error", "incomplete"]
COUNTED_STATUSES = ("ok", "capped")


class Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Record(Stored):
    """One JSON file of a run, at `<folder>/<key>.json`."""

    folder: ClassVar[str]
    keyed_by: ClassVar[tuple[str, ...]]

    def key(self) -> tuple[str, ...]:
        return tuple(getattr(self, name) for name in self.keyed_by)


class BuildRecord(Record):
    """The server build that an arm ran."""

    folder = "builds"
    keyed_by = ("arm",)
    arm: str
    server: str
    origin: Literal["version", "ref", "working tree", "command", "url"]
    version: str | None = None
    commit: str | None = None
    hash: str
    # For a command: fingerprints of its words, and of the code beside the scripts that it names.
    command: str | None = None
    nearby_code: str | None = None
    # The run was resumed, and benchlib could not tell whether this command or URL still ran the same build.
    resumed_unverified: bool = False

    @property
    def identity(self) -> tuple[str, str | None]:
        """Two installs have the same launcher, so commands are equal only if they name the same files."""
        return self.hash, self.command

    @property
    def is_identified(self) -> bool:
        """Whether the hash covers the whole build. What lies behind a command or a URL is unknown."""
        return self.origin not in ("command", "url")


class TreeRecord(Record):
    """A target as it was pinned. With an `error`, it could not be had."""

    folder = "targets"
    keyed_by = ("target",)
    target: str
    source: str
    version: str | None = None
    commit: str | None = None
    digest: str | None = None
    files: int | None = None
    mined: list[Question] = []
    # For questions from history: they come from the commits after `commit`, up to this one.
    last_commit: str | None = None
    # Why the target has structural questions, although the study asked for history.
    no_history: str | None = None
    error: str | None = None


class FileList(Record):
    """The length in lines of each file of a tree (None if binary), so that analysis needs no source."""

    folder = "files"
    keyed_by = ("digest",)
    digest: str
    lines: dict[str, int | None]


class IndexRecord(Record):
    """One cold index, and what the server offered once it had it. With an `error`, it failed."""

    folder = "indexes"
    keyed_by = ("target", "arm")
    target: str
    arm: str
    index_ms: float | None = None
    peak_memory_bytes: int | None = None
    nodes: int | None = None
    edges: int | None = None
    output: str = ""
    tools: list[dict[str, Any]] = []
    instructions: str | None = None
    server_name: str | None = None
    server_version: str | None = None
    # The programs that were seen to run. Those in the arm's own folders begin with `{build}` or `{tree}`.
    server_code: list[str] = []
    indexer_code: list[str] = []
    written_outside: list[str] = []
    # An earlier run built it, so it has no time.
    kept: bool = False
    error: str | None = None


class KeywordRecall(Record):
    """BM25's recall on each of a target's questions from history."""

    folder = "bm25"
    keyed_by = ("target",)
    target: str
    recall: dict[str, float]


class Reservation(Record):
    """Money in a remote worker's hands. One that outlives its block counts as spent."""

    folder = "reservations"
    keyed_by = ("id",)
    id: str
    target: str
    repeat: int
    usd: float
    tasks: tuple[str, ...] = ()


class Slot(NamedTuple):
    """One planned trial, which may take several attempts."""

    target: str
    task: str
    arm: str
    repeat: int


class Outcome(Stored):
    """What a runner knows about a trial that its transcript cannot say."""

    status: Status = "incomplete"
    reason: str | None = None
    # From the question to the answer, less `waited_s`: time lost to rate limits and retries.
    duration_s: float | None = None
    waited_s: float = 0
    client: str | None = None
    # A subscription paid, so the dollars are only what the API would have charged.
    notional_cost: bool = False
    # What the user should know about how the arm was set up, such as a tool that had to be left out.
    warnings: list[str] = []


class TrialRecord(Outcome):
    """One attempt by one arm at one task."""

    target: str
    task: str
    arm: str
    repeat: int
    attempt: int = 1
    # The attempt whose weak answers this one retries.
    retry_of: int | None = None
    runner: str
    model: str | None = None
    prompt: str | None = None
    started_at: datetime | None = None
    # Where the tree lay, so that absolute paths in the transcript can be made relative.
    tree_path: str | None = None
    # An earlier run played it, so it has no times.
    kept: bool = False

    @property
    def is_replay(self) -> bool:
        return self.runner == "replay"

    @property
    def slot(self) -> Slot:
        return Slot(self.target, self.task, self.arm, self.repeat)

    @property
    def trial(self) -> str:
        """The trial's id, which is also its folder under `trials/`."""
        return f"{self.target}/{self.task}/{self.arm}/{self.repeat}.{self.attempt}"


# In a replayed trial's folder: the build's allocation diagnostic, as JSON lines.
DIAGNOSTIC = "diagnostic.jsonl"


class ReplayedCall(Stored):
    # The trial's own call.
    call_id: str
    tool: str
    arguments: dict[str, Any]
    text: str
    is_error: bool
    # A `matching.readings.Reading` as plain data; None in a run of the first release.
    reading: dict[str, Any] | None = None


class TourCall(ReplayedCall):
    """Its `call_id` is its tool and arguments, which are the same for every build."""

    # None if it was not measured in this run.
    seconds: float | None
    # The server died or hung.
    crashed: bool = False
    # The file of the definition that was asked about.
    subject: str | None = None
    # The lines that it names and the tree confirms: where a definition starts or ends, or the name stands.
    # A definition that it sends whole names both of its ends.
    landmarks: list[tuple[str, int]] = []


class TourRecord(Record):
    """How one build answered calls of all its safe tools, and whether it noticed changed files."""

    folder = "tours"
    keyed_by = ("target", "arm")
    target: str
    arm: str
    calls: list[TourCall] = []
    # The files whose definition it found by name, each with its language and folders.
    found: dict[str, list[str]] = {}
    # The languages and folders of all files that its responses name.
    parts_named: list[str] = []
    # The F1 of its answer to each structural question.
    marks: dict[str, float] = {}
    # A line on its stdout that was no MCP message.
    stray_line: str | None = None
    # For a file that was `edited`, `added` or `deleted`. None if it had not noticed after `waited_s`.
    caught_up_s: dict[str, float | None] = {}
    waited_s: float = 0
    # The time of all its calls, those about changed files included.
    server_s: float = 0


class ReplayRecord(Record):
    """With an `error`, `calls` are those that were answered before it."""

    folder = "replays"
    keyed_by = ("trial", "arm")
    trial: str
    arm: str
    tree_path: str | None = None
    calls: list[ReplayedCall] = []
    diagnostic: str = ""
    error: str | None = None
    attempts: int = 1
