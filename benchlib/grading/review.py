"""The panel in review.ipynb, in which a person grades one answer after another."""

import time
from collections.abc import Callable
from functools import lru_cache, partial

import ipywidgets as widgets
import polars as pl

from benchlib.grading.citations.check import Citation, CitationChecker
from benchlib.grading.person import NOT_APPLICABLE, person_grade
from benchlib.pages.text import Rich, badge, code, code_block, note, say, stack
from benchlib.study.grade_records import POINTS, GradeRecord
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError
from benchlib.trees.pinned import pinned_tree

MAX_EXCERPTS = 20
# A grade moves on to the next answer. Another grade this soon is the second half of a double-click.
DOUBLE_CLICK_S = 0.6
_DOUBTFUL_FIRST = ("wrong", "unchecked", "confirmed")
_STYLE = """<style>
.review { display: grid; grid-template-columns: repeat(auto-fit, minmax(20em, 1fr)); gap: 1.5em }
.review > div { min-width: 0; max-height: 60vh; overflow: auto; overflow-wrap: break-word }
.review pre { white-space: pre-wrap; word-break: normal; overflow-wrap: break-word }
.review pre { font-size: 0.9em; padding: 0.5em; background: #8881 }
.review p { margin: 0.6em 0; line-height: 1.4 }
.review .good { color: #009e73 } .review .bad { color: #d55e00 } .review .badge { font-weight: bold }
</style>"""


class ReviewPanel:
    """`queue` holds rows of `review_table`, in the order in which to see them. A click saves at once."""

    def __init__(self, run: Run, queue: pl.DataFrame) -> None:
        self._run = run
        self._rows = queue.to_dicts()
        self._index = 0
        self._accepts_grades_from = 0.0
        self._checker = lru_cache(maxsize=4)(lambda target: CitationChecker(pinned_tree(run, target)))
        self.page, self.status = widgets.HTML(), widgets.HTML()
        self.reason = widgets.Text(placeholder="Your reason", layout={"flex": "1"})
        # A grade moves on to the next answer, so the last grade's reason keeps a box of its own.
        self.last_reason = widgets.Text(layout={"width": "auto", "display": "none"})
        self._last_graded: tuple[str, str] | None = None
        self.reason.observe(lambda typed: self._explain(self._answer, typed["new"]), "value")
        self.last_reason.observe(lambda typed: self._explain(self._last_graded, typed["new"]), "value")
        actions: dict[str, Callable[[], None]] = {
            "Previous": lambda: self._show(self._index - 1),
            **{grade: partial(self._save, grade) for grade in (*POINTS, NOT_APPLICABLE)},
            "Withdraw": self._withdraw,
            "Next": lambda: self._show(self._index + 1),
        }
        self.buttons = {name: widgets.Button(description=name, layout={"width": "7em"}) for name in actions}
        for button in self.buttons.values():
            button.on_click(lambda clicked: actions[clicked.description]())
        controls = widgets.HBox([self.reason, *self.buttons.values()], layout={"flex_flow": "row wrap"})
        self.widget = widgets.VBox(
            [self.last_reason, self.status, controls, self.page] if self._rows else [self.status]
        )
        if self._rows:
            self._show(0)
        else:
            self.status.value = "There is nothing to review."

    @property
    def _answer(self) -> tuple[str, str]:
        return self._rows[self._index]["trial"], self._rows[self._index]["question"]

    def _save(self, grade: str) -> None:
        if time.monotonic() < self._accepts_grades_from:
            return
        if record := person_grade(*self._answer, {"grade": grade, "reason": self.reason.value}):
            self._run.save(record)
        self._last_graded = self._answer
        self.last_reason.value = self.reason.value
        self.last_reason.placeholder = f"Your reason for the {grade} that you gave answer {self._index + 1}"
        self.last_reason.layout.display = None
        self._show(self._index + 1)
        self._accepts_grades_from = time.monotonic() + DOUBLE_CLICK_S

    def _explain(self, answer: tuple[str, str] | None, reason: str) -> None:
        """Saves what is typed about an answer that has its grade already."""
        own = self._run.find(GradeRecord, "person", *answer) if answer else None
        if own and own.reason != reason:
            self._run.save(own.model_copy(update={"reason": reason}))

    def _withdraw(self) -> None:
        if own := self._run.find(GradeRecord, "person", *self._answer):
            self._run.forget(own)
        self._show(self._index)

    def _show(self, index: int) -> None:
        self._accepts_grades_from = 0.0
        self._index = min(max(index, 0), len(self._rows) - 1)
        row = self._rows[self._index]
        own = self._run.find(GradeRecord, "person", *self._answer)
        self.reason.value = own.reason if own else ""
        # The arm is not named, so that the person grades as blind as the judge.
        heading = say(
            "**{place} of {count}** · {target}, {question} · your grade: **{grade}**\n\n{asked}",
            **(row | {"grade": (own.grade or NOT_APPLICABLE) if own else "none"}),
            place=self._index + 1,
            count=len(self._rows),
        )
        self.status.value = f'<div class="mathjax_ignore tex2jax_ignore">{heading.html}</div>'
        columns = {
            "Answer": code_block(row["answer"] or "There is no answer."),
            "Evidence": self._evidence(),
            "Source": self._source(row["target"], row["answer"]),
        }
        cells = "".join(f"<div><h3>{name}</h3>{body.html}</div>" for name, body in columns.items())
        self.page.value = f'{_STYLE}<div class="review mathjax_ignore tex2jax_ignore">{cells}</div>'

    def _evidence(self) -> Rich:
        blocks = []
        for grader, title in (("source", "Source check"), ("judge", "Judge")):
            if record := self._run.find(GradeRecord, grader, *self._answer):
                grade = badge(record.grade or "no grade")
                blocks.append(say("**{title}:** {grade}", title=title, grade=grade))
                blocks.append(code_block(record.error or record.reason))
                for each in record.missed:
                    name, place = code(each.symbol), code(f"{each.path}:{each.line}")
                    blocks.append(say("Missed: {name} at {place}", name=name, place=place))
        return stack(*blocks) if blocks else note("No other grader has graded it.")

    def _source(self, target: str, answer: str) -> Rich:
        try:
            checker = self._checker(target)
            citations = checker.citations(answer)
        except BenchlibError as error:
            return note("{error}", error=error)
        placed = [citation for citation in citations if citation.path and citation.line]
        placed.sort(key=lambda citation: _DOUBTFUL_FIRST.index(citation.verdict))
        excerpts = [_excerpt(citation, checker) for citation in placed[:MAX_EXCERPTS]]
        return stack(*excerpts) if excerpts else note("The answer cites no line.")


def _excerpt(citation: Citation, checker: CitationChecker) -> Rich:
    place = code(f"{citation.path}:{citation.line}")
    title = say(
        "{verdict} {place} {symbol}",
        verdict=badge(citation.verdict),
        place=place,
        symbol=citation.symbol or "",
    )
    found = checker.tree.excerpt(citation.path or "", citation.line or 0)
    if found is None:
        return stack(title, note("{reason}", reason=citation.reason))
    numbered = (
        f"{number:>4}  {line}" for number, line in enumerate(found.code.split("\n"), found.start_line)
    )
    return stack(title, code_block("\n".join(numbered)))
