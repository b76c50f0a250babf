"""What is asked about a target, and how questions become tasks."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from benchlib.study.settings import Name, Settings, Strings

MinedKind = Literal["definition", "source", "callers", "callees", "imports"]
ALL_QUESTIONS = "all"
# A target's `questions`, and the kind of the questions that it then gets.
HISTORY = "history"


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
    answer: Strings = []
    """Globs of the files that hold the answer."""
    queries: Strings = []
    """What replay sends to the preset's query tool. With no `queries` or `calls`, it sends `text`."""
    calls: list[ToolCall] = []
    """Calls that replay makes as written, after the queries."""
    language: str | None = None
    """For a mined question, its subject's language."""
    subject: Place | None = None
    """For a mined question, what it asks about."""
    expected: list[Place] = []
    """For a mined question, the known answer."""
    tolerated: list[Place] = []
    """For a mined question, what is true or unsettled but not required; it counts neither way."""

    @property
    def has_known_answer(self) -> bool:
        return bool(self.answer or self.expected)

    named: bool | None = None
    """For a question from history, whether its text names a file or a definition of its answer."""


class QuestionSet(Settings):
    """A file in `data/questions/`."""

    description: str = ""
    """What the set is for."""
    questions: Annotated[list[Question], Field(min_length=1)]
    """The questions, in the order in which they are asked."""


class Mining(Settings):
    """How a target with `questions = "mined"` or `"history"` is sampled."""

    count: Annotated[int, Field(ge=1)] = 100
    """How many questions to draw."""
    kinds: list[MinedKind] = ["definition", "source", "callers", "callees", "imports"]
    """The kinds to ask."""
    languages: Strings = []
    """Mine only these languages; by default all code, without build files, data and documents."""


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
