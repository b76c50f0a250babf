"""Grading a whole run with the source check or the judge."""

from contextlib import AbstractContextManager
from itertools import groupby

from benchlib.grading.citations.check import CitationChecker
from benchlib.grading.judge.judging import Panel, panels_of
from benchlib.grading.judge.model import JudgeModel
from benchlib.grading.source_grades import source_grade
from benchlib.grading.submissions import submissions
from benchlib.study.grade_records import GradeRecord
from benchlib.study.run_folder import Run
from benchlib.system.cache import lock_or_refuse
from benchlib.system.errors import BenchlibError
from benchlib.trees.pinned import pinned_tree


class Grading:
    """The source check's grades of a run, and what a judge would be asked. Making one stores nothing."""

    def __init__(self, run: Run, judge: JudgeModel | None = None, only_known: bool = False) -> None:
        self._run = run
        self._judge = judge
        self._source_grades: list[GradeRecord] = []
        self._panels: list[Panel] = []
        self._lost: list[str] = []
        chosen = [each for each in submissions(run) if each.question.has_known_answer or not only_known]
        for target, grouped in groupby(chosen, key=lambda answer: answer.target):
            answers = list(grouped)
            try:
                # One for the target, so that no file is parsed twice.
                checker = CitationChecker(pinned_tree(run, target))
            except BenchlibError as error:
                self._lost.append(f"{target} cannot be graded: {error}")
                continue
            self._source_grades += [source_grade(answer, checker) for answer in answers]
            if judge:
                self._panels += panels_of(run, target, answers, checker)
        if not self._source_grades:
            raise BenchlibError("\n".join(self._lost) or "no question with a known answer was answered")
        self.requests = list(dict.fromkeys(request for panel in self._panels for request in panel.requests))

    def preview(self) -> str:
        lines = [*self._lost, f"Source check: {len(self._source_grades):,} answers, free."]
        if self._judge:
            lines.append(self._judge.preview(self.requests))
        return "\n".join(lines)

    def is_stored(self) -> bool:
        """Whether the run already has all of the judge's grades."""
        if (judge := self._judge) is None or judge.unanswered(self.requests):
            return False
        records = (record for panel in self._panels for record in panel.grades(judge))
        return all(self._run.find(GradeRecord, *record.key()) == record for record in records)

    def store(self) -> None:
        """Stores the grades. If the judge never replied, its earlier grades are kept."""
        self._run.save_changed(self._source_grades)
        if (judge := self._judge) is None:
            return
        waiting = judge.unanswered(self.requests)
        if judge.has_replied or not waiting or len(waiting) < len(self.requests):
            self._run.save_changed(record for panel in self._panels for record in panel.grades(judge))


def grading_alone(run: Run) -> AbstractContextManager[object]:
    """Locks the run, since two commands at once would pay twice for the same verdicts."""
    return lock_or_refuse(run.scratch / "grade.lock", f"{run.folder} is being graded by another command")
