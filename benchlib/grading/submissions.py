"""The answers of a run that are there to be graded, the missing ones included."""

from dataclasses import dataclass
from statistics import fmean

from benchlib.frames.expected import Marker
from benchlib.frames.runs import load_run
from benchlib.study.grade_records import Grader, GradeRecord
from benchlib.study.questions import Question
from benchlib.study.records import COUNTED_STATUSES
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError


@dataclass(frozen=True)
class Submission:
    trial: str
    target: str
    arm: str
    repeat: int
    question: Question
    # With paths from the tree's root. Empty if the agent gave no answer.
    text: str
    # Where the run marks it against a known answer.
    recall: float | None = None
    f1: float | None = None

    def record(self, grader: Grader, **fields: object) -> GradeRecord:
        return GradeRecord.model_validate(
            {"trial": self.trial, "question": self.question.id, "grader": grader, **fields}
        )

    def fail_as_missing(self, grader: Grader) -> GradeRecord:
        marks = {"correctness": 0, "completeness": 0, "specificity": 0}
        return self.record(grader, **marks, grade="FAIL", reason="There is no answer.")


def submissions(run: Run) -> list[Submission]:
    """One for each question of each `ok` or `capped` trial, first attempts that were retried included."""
    trials = [trial for trial in run.trials() if trial.status in COUNTED_STATUSES and not trial.is_replay]
    if not trials:
        why = "replay has no agent" if not run.study.uses_model else "no trial has ended ok or capped"
        raise BenchlibError(f"{run.folder} has no answers to grade: {why}")
    results, marker = load_run(run), Marker(run)
    answers = results.answers.select("trial", "question", "text")
    texts = {(trial, question): text or "" for trial, question, text in answers.iter_rows()}
    asked = {(target, task.id): task.questions for target in run.study.targets for task in run.tasks(target)}
    found = []
    for trial in trials:
        for question in asked.get((trial.target, trial.task), ()):
            text = texts.get((trial.trial, question.id), "").strip()
            if trial.tree_path:
                text = text.replace(f"{trial.tree_path}/", "").replace(trial.tree_path, ".")
            marks: list[float] = []
            if question.has_known_answer:
                marked = marker.mark_question(trial, results.timeline(trial.trial), question)
                if marked.places and marked.f1 is not None:
                    marks = [fmean(place["found"] for place in marked.places), marked.f1]
            found.append(
                Submission(trial.trial, trial.target, trial.arm, trial.repeat, question, text, *marks)
            )
    return found
