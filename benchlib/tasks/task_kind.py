"""What differs between kinds of task. A new kind is a module, and its entry in `study.questions.DRAWN`."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from benchlib.logs.timeline import Timeline
from benchlib.matching.line_index import LineIndex
from benchlib.matching.places import Hit
from benchlib.study.blank_lines import BlankLines
from benchlib.study.presets import Preset
from benchlib.study.probe_rules import Probing
from benchlib.study.questions import DRAWN, Question, ToolCall
from benchlib.study.schema import Target
from benchlib.study.sources import Pin
from benchlib.system.sandbox import Sandbox
from benchlib.trees.pinned import Tree

# Gives the target's tree at a commit or, for None, as the study has it.
Fetch = Callable[[str | None], Tree]


class Drawn(NamedTuple):
    """A target's tree and questions, as a `TreeRecord` keeps them."""

    tree: Tree
    questions: list[Question]
    last_commit: str | None = None
    no_history: str | None = None
    # Why each candidate that is no question was left out, for a dry run to show.
    dropped: Mapping[str, str] | None = None


class Caller(Protocol):
    """An arm's tools, as replay lends them for one question. Every call goes into the transcript."""

    preset: Preset | None
    probing: Probing
    # The path of the arm's own copy of the tree.
    tree: str

    def index(self) -> LineIndex:
        """The pinned tree's lines, to match responses against."""

    def arguments(self, call: ToolCall, values: Mapping[str, object]) -> dict[str, Any]:
        """The call's arguments, with their placeholders filled in."""

    def send(self, call: ToolCall, values: Mapping[str, object], is_presets: bool = True) -> str:
        """The response; nothing, if it was an error. A preset's call must name a tool that exists."""

    def read(self, call: ToolCall) -> str:
        """Calls a built-in file tool, off the arm's clock."""

    def refuse(self, call: ToolCall, why: str) -> None:
        """Records a call that could not be made."""


class Attempt(NamedTuple):
    """What a stored trial did about one question. The functions put off work that most kinds do not need."""

    timeline: Timeline
    # The known answer: the question's own, unless the user gave another.
    answer: Sequence[str]
    blanks: Callable[[], BlankLines]
    # How replay asked the arm. None for an agent.
    probing: Probing | None
    # The places that an agent's final answer names.
    named: Callable[[], list[Hit]]
    # The trial's own.
    folder: Path
    # The lines that an agent's final answer names, by file. None where what the tools delivered is scored.
    ranges: Callable[[], dict[str, list[range]]] | None = None


class Marked(NamedTuple):
    # Rows of `expected`, each with `found`. With none, the question is not scored.
    places: list[dict[str, Any]]
    precision: float | None = None
    f1: float | None = None
    resolved: int | None = None


class TaskKind(Protocol):
    """A module's `KIND`."""

    # Its questions stand for others that could have been drawn, so even exact results get an interval.
    is_sample: bool
    # Its agents edit files: each trial has its own tree, which the kind will `furnish` and `finish`.
    writes: bool = False

    def draw(self, target: Target, seed: int, locked: Pin | None, fetch: Fetch) -> Drawn:
        """Chooses the target's tree, and the questions that the study does not spell out."""

    def lacks(self, target: Target, preset: Preset | None, probing: Probing) -> str | None:
        """Why replay cannot ask an arm about the target, if it cannot."""

    def is_offered(self, question: Question, preset: Preset | None, probing: Probing) -> bool:
        """Whether replay has a way to ask the arm this. If not, the trial has no score."""

    def leaves_no_state(self, question: Question, preset: Preset) -> bool:
        """Whether the next question may be replayed on the same connection."""

    def replay(self, question: Question, caller: Caller) -> None:
        """Makes the question's fixed calls."""

    def furnish(self, target: Target, question: Question, tree: Path, scratch: Path) -> Sandbox:
        """Lends the trial's tree what its commands need, and gives the sandbox for them."""
        return Sandbox(tree, scratch)

    def finish(
        self, target: Target, question: Question, tree: Path, folder: Path, ignored: Sequence[str]
    ) -> None:
        """Stores evidence in the trial's `folder` while its tree exists. The agent did not make `ignored`."""
        return

    def mark(self, question: Question, attempt: Attempt) -> Marked:
        """Compares the attempt with the known answer, from stored files alone."""


def kind_named(name: str | None) -> TaskKind:
    """A kind is imported only when a study has it. Questions of no drawn kind are written ones."""
    return cast(TaskKind, import_module(DRAWN.get(name or "", "benchlib.tasks.written")).KIND)


def kind_of(subject: Target | Question) -> TaskKind:
    return kind_named(subject.drawn_from)
