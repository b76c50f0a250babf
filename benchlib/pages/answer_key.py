"""What must stand beside a recall that a budget cuts: its answer key, and the recall with no budget."""

import polars as pl

from benchlib.frames.results import Results
from benchlib.study.answer_keys import HISTORY
from benchlib.study.questions import Question


def answer_key(results: Results) -> str | None:
    """A sentence on what recall counts, if a replay's questions have a budget."""
    questions = _with_budget(results)
    if not questions:
        return None
    keys = {
        "that a commit changed" if each.kind == HISTORY else "in a question's answer" for each in questions
    }
    budgets = " or ".join(
        f"{chars:,}" for chars in sorted({each.budget for each in questions if each.budget})
    )
    return (
        f"Recall is of the lines {' or '.join(sorted(keys))}, within {budgets} characters. "
        "Uncut recall counts the whole response."
    )


def uncut_recalls(results: Results) -> pl.DataFrame:
    """`uncut_recall` for each trial of those questions."""
    lines = results.expected.filter(pl.col("question").is_in({each.id for each in _with_budget(results)}))
    questions = lines.group_by("trial", "question").agg(pl.col("arrived_chars").is_not_null().mean())
    return questions.group_by("trial").agg(uncut_recall=pl.mean("arrived_chars"))


def _with_budget(results: Results) -> list[Question]:
    run = results.run
    if run is None or run.study.uses_model:
        return []
    return [question for target in run.study.targets for question in run.questions(target) if question.budget]
