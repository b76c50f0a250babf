"""A bar: one pass condition of the gate. Also the bars that `benchlib ab` sets."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from benchlib.study.answer_keys import answer_files, answer_lines
from benchlib.study.settings import AnyCase, Reference, Settings


class Bar(Settings):
    """One pass condition."""

    name: str
    """How the verdict names it."""
    metric: str
    """Any numeric column of `trials`."""
    rule: Annotated[Literal["every", "median", "worst", "interval"], AnyCase] = "interval"
    """How trials decide it."""
    at_most: float | None = None
    """For `every`: no trial is above this."""
    at_least: float | None = None
    """For `every`: no trial is below this."""
    above: float | None = None
    """For `every`: each trial is above this."""
    margin: Annotated[float, Field(ge=0)] | None = None
    """How much worse is tolerated: a fraction for ratios (default 0.1), an amount for differences (0)."""
    worse: Annotated[Literal["higher", "lower"], AnyCase] | None = None
    """Which way is worse. Built-in metrics know."""
    room_for_recall: bool = False
    """For `response_chars`: if recall is clearly better, responses may grow to its budget of characters."""
    hard: bool = False
    """Named first when it fails, and keeps the gate from passing when it was not measured."""
    arm: Reference | None = None
    """The arm that is judged; by default the last one that is not the baseline."""
    targets: list[Reference] | Literal["control"] | None = None
    """The targets that count, or `"control"`; by default all."""

    @model_validator(mode="after")
    def _limits_fit_the_rule(self) -> Self:
        has_limit = any(limit is not None for limit in (self.at_most, self.at_least, self.above))
        if self.rule == "every" and not has_limit:
            raise ValueError('rule = "every" needs at_most, at_least or above')
        if self.rule != "every" and has_limit:
            raise ValueError(f'at_most, at_least and above need rule = "every", not "{self.rule}"')
        if self.rule == "every" and self.margin is not None:
            raise ValueError('rule = "every" compares with a fixed limit, so it takes no margin')
        if self.room_for_recall and (self.metric, self.rule) != ("response_chars", "interval"):
            raise ValueError('room_for_recall needs metric = "response_chars" and rule = "interval"')
        return self


def history_bars(with_agents: bool = False) -> list[dict[str, Any]]:
    """The default bars for questions from history. An agent that names everything would win on recall."""
    name, metric = ("F1 holds", "f1") if with_agents else ("Recall holds", "recall")
    size = {"name": "Responses do not swell", "metric": "response_chars", "margin": 0.25}
    return [
        {"name": name, "metric": metric, "margin": 0.05, "hard": True},
        size if with_agents else size | {"room_for_recall": True},
    ]


def quality_bars(metric: str) -> list[dict[str, Any]]:
    """The default bars for an agent with a server, against itself with none."""
    return [{"name": "The agent does as well with the server", "metric": metric, "margin": 0.1, "hard": True}]


def answer_bars(answer: Sequence[str], with_agents: bool) -> list[dict[str, Any]]:
    """The default bars for a written question with this `answer`."""
    # Agents are noisy: with no margin, even builds that never miss a file could not pass.
    strict = {"margin": 0.5} if with_agents else {"rule": "worst"}
    bars = [{"name": "No more answer files are missed", "metric": "answers_missed", **strict}]
    if answer_lines(answer):
        bars += [{"name": "The answer's lines are still delivered", "metric": "recall", **strict}]
    if len(answer_lines(answer)) < len(answer_files(answer)):
        lines = {"name": "Answer files keep most of their lines", "metric": "answer_lines"}
        bars += [{**lines, **strict, "margin": 0.5}]
    if not with_agents:
        # One response varies far more between sound builds than the average of many does.
        bars += [{"name": "The response does not double", "metric": "response_chars", **strict, "margin": 1}]
    return bars if answer else []
