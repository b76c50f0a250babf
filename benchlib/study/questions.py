"""What is asked about a target, and how questions become tasks."""

import hashlib
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from benchlib.study.answer_keys import HISTORY, HISTORY_BUDGET, check_answer
from benchlib.study.settings import Command, Name, Settings, Strings

MinedKind = Literal["definition", "source", "callers", "callees", "imports", "ambiguous_callers"]
ALL_QUESTIONS = "all"
MINED = "mined"
CHANGES = "changes"
# What a target's `questions` can name, and the module of that kind of task; see `tasks.task_kind`.
DRAWN = {
    HISTORY: "benchlib.tasks.history",
    MINED: "benchlib.structure.structural",
    CHANGES: "benchlib.changes.change_kind",
}
# One question from history in this many is held back.
HELD_BACK_ONE_IN = 3


def holds_back(commit: str) -> bool:
    """Only the commit decides, so that no other seed, count or later try reveals its question."""
    return int.from_bytes(hashlib.sha256(commit.encode()).digest()) % HELD_BACK_ONE_IN == 0


class ToolCall(Settings):
    """One fixed call of a server's tool."""

    tool: str
    """The tool's name, as the server lists it."""
    arguments: dict[str, Any] = {}
    """Its arguments. Placeholders such as `{tree}` are filled in."""


class Place(Settings):
    """A symbol, or a file, in a target's source."""

    path: str
    """From the tree's root."""
    line: int | None = None
    """The line that has the name, counted from 1."""
    start_line: int | None = None
    """The first line of the whole construct."""
    end_line: int | None = None
    """Its last line."""
    symbol: str | None = None
    """The name, unqualified; for an import, the module as written."""
    node_type: str | None = None
    """The construct's tree-sitter node type."""
    owner: str | None = None
    """For a method whose name several types define, its type."""


class Change(Settings):
    """How a code change is judged. The agent sees none of it."""

    patch: str
    """The real change, without its tests."""
    test_patch: str
    """Its change to the tests and their configuration."""
    tests: list[str]
    """The test files that `{tests}` stands for."""
    setup_commit: str
    """The commit in whose tree the target's `setup` runs."""
    fail_to_pass: list[str] = []
    """Tests that pass only with the real change. Empty where the exit code decides."""
    pass_to_pass: list[str] = []
    """Tests that pass with it and without it."""
    passes: int = 0
    """Where the exit code decides, how many tests the command says have passed with the real change."""
    seconds: float = 0
    """How long the tests took with the real change."""


class Question(Settings):
    """One question about a target."""

    id: Annotated[Name, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
    """Unique within the target."""
    text: Annotated[str, Field(min_length=1)]
    """What the agent is asked."""
    kind: str | None = None
    """The type of question, by which reports group scores."""
    tag: str | None = None
    """A short title for tables and scorecards."""
    answer: Annotated[Strings, AfterValidator(check_answer)] = []
    """Globs of the files that hold the answer, or lines (`lib/view.js:52-95`), which give `recall`."""
    queries: Strings = []
    """What replay sends to the preset's query tool. With no `queries` or `calls`, it sends `text`."""
    calls: list[ToolCall] = []
    """Calls that replay makes as written, after the queries."""
    budget_chars: Annotated[int, Field(ge=1)] | None = None
    """`recall` counts only the lines that arrive within so many characters. Replay then follows a response
    that names places but sends no source with reads. By default all count, or 16,000 for history."""
    language: str | None = None
    """For a mined question, its subject's language."""
    subject: Place | None = None
    """For a mined question, what it asks about."""
    expected: list[Place] = []
    """For a mined question, the known answer."""
    tolerated: list[Place] = []
    """For a mined question, what is true or unsettled but not required; it counts neither way."""
    resolved_share: float | None = None
    """For `ambiguous_callers`, the share of all calls by that name that the language server resolved."""
    named: bool | None = None
    """For a question from history, whether its text names a file or a definition of its answer."""
    commit: str | None = None
    """For a code change, the commit whose tree the agent is given."""
    change: Change | None = None
    """For a code change, its tests and the real patch."""

    @property
    def has_known_answer(self) -> bool:
        return bool(self.answer or self.expected)

    @property
    def is_held_back(self) -> bool:
        """Whether a replay counts it and never shows it."""
        return self.kind == HISTORY and holds_back(self.id)

    @property
    def budget(self) -> int | None:
        return self.budget_chars or (HISTORY_BUDGET if self.kind == HISTORY else None)

    @property
    def drawn_from(self) -> str | None:
        """Its key in `DRAWN`; None for a written question, whose `kind` is only a label."""
        if self.subject and self.expected and self.kind in get_args(MinedKind):
            return MINED
        if self.change:
            return CHANGES
        return HISTORY if self.kind == HISTORY else None


class QuestionSet(Settings):
    """A file in `data/questions/`."""

    description: str = ""
    """What the set is for."""
    questions: Annotated[list[Question], Field(min_length=1)]
    """The questions, in the order in which they are asked."""


class Mining(Settings):
    """How a target with `questions = "mined"`, `"history"` or `"changes"` is sampled."""

    count: Annotated[int, Field(ge=1)] = 100
    """How many questions to draw."""
    kinds: list[MinedKind] = ["definition", "source", "callers", "callees", "imports"]
    """The kinds to ask."""
    languages: Strings = []
    """Mine only these languages; by default all code, without build files, data and documents."""
    exclude: Strings = []
    """Folders or globs that no question is about. They stay in the tree."""
    selection: Literal["any", "varied", "wide"] = "any"
    """From history: `varied` leaves out mechanical and similar commits; `wide` also prefers several files."""
    language_server: Command | None = None
    """A language server's command, such as `gopls`. It adds the kind `ambiguous_callers`."""
    commits: Strings = []
    """For code changes, the ids of the only commits to try."""
    file: str | None = None
    """For code changes, a file with SWE-bench's columns, whose rows are tried in place of commits."""

    @property
    def excluded(self) -> list[str]:
        """`exclude` as globs. As for git, a folder stands for its files, and a bare name is at any depth."""
        names = [name.strip().replace("\\", "/").rstrip("/") for name in self.exclude]
        globs = [name.lstrip("/") if "/" in name else f"**/{name}" for name in names]
        return [glob + inside for glob in globs for inside in ("", "/**")]

    @model_validator(mode="after")
    def _listed_commits_are_all_asked(self) -> Self:
        if self.commits and "count" not in self.model_fields_set:
            self.count = len(self.commits)
        return self

    @model_validator(mode="after")
    def _ambiguous_callers_are_resolved(self) -> Self:
        if self.language_server and "ambiguous_callers" not in self.kinds:
            self.kinds = [*self.kinds, "ambiguous_callers"]
        elif "ambiguous_callers" in self.kinds and not self.language_server:
            raise ValueError('ambiguous_callers needs a language_server, such as "gopls"')
        return self


@dataclass(frozen=True)
class Task:
    """What one agent is asked: one question, or all of a target's."""

    id: str
    questions: tuple[Question, ...]

    @property
    def answer(self) -> list[str]:
        return list(dict.fromkeys(glob for question in self.questions for glob in question.answer))


def tasks_of(questions: list[Question], ask: str) -> list[Task]:
    if ask == "together" and questions:
        return [Task(ALL_QUESTIONS, tuple(questions))]
    return [Task(question.id, (question,)) for question in questions]
