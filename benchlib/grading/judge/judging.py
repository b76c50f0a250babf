"""The judge's grades. It sees all arms' answers to a question side by side, blind and in both orders."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchlib.grading.citations.check import CitationChecker
from benchlib.grading.judge.blinding import ArmHider
from benchlib.grading.judge.model import Assessment, JudgeModel, JudgeRequest, fingerprint, read_verdict
from benchlib.grading.source_grades import summary, true_share
from benchlib.grading.submissions import Submission
from benchlib.runners.prompts import render
from benchlib.structure.missed import MAX_MISSED, places_near
from benchlib.study.grade_records import DIMENSIONS, GradeRecord, grade_of
from benchlib.study.run_folder import Run
from benchlib.trees.folder import SourceTree

NOT_REACHED = "Not judged yet: --max-cost was reached."


class Shown(NamedTuple):
    """An answer as the judge sees it."""

    text: str
    evidence: str


@dataclass(frozen=True)
class Entry:
    submission: Submission
    # None for a missing answer, which fails without being judged.
    shown: Shown | None
    true_share: float | None = None


@dataclass(frozen=True)
class JudgePass:
    request: JudgeRequest
    labels: dict[Shown, str]


@dataclass(frozen=True)
class Panel:
    """The answers to one question in one round, and a pass of the judge for each order."""

    entries: list[Entry]
    passes: list[JudgePass]


def panels_of(
    run: Run, target: str, submissions: Sequence[Submission], checker: CitationChecker
) -> list[Panel]:
    tree = checker.tree.root
    hider = ArmHider(run, target, tree)
    system = render("judge-system", run.folder)
    grouped: dict[tuple[str, int], list[Entry]] = {}
    for submission in submissions:
        entry = Entry(submission, None)
        if submission.text:
            citations = checker.citations(submission.text)
            shown = Shown(hider.apply(submission.text), hider.apply(summary(citations)))
            entry = Entry(submission, shown, true_share(citations))
        grouped.setdefault((submission.question.id, submission.repeat), []).append(entry)

    panels = []
    for entries in grouped.values():
        # Ordered by their words, so that the request is the same whichever arm said which.
        distinct = sorted({entry.shown for entry in entries if entry.shown}, key=fingerprint)
        orders = [distinct, distinct[::-1]][: len(distinct)]
        passes = [_judge_pass(run, entries[0].submission, order, system, tree) for order in orders]
        panels.append(Panel(entries, passes))
    return panels


def judge_grades(panel: Panel, judge: JudgeModel) -> list[GradeRecord]:
    """From the verdicts that the judge has given. Unless it has given both, the answers are ungraded."""
    verdicts, error = [], None
    for judge_pass in panel.passes:
        if (reply := judge.reply(judge_pass.request)) is None:
            error = judge.failures.get(judge_pass.request) or error or NOT_REACHED
        else:
            verdicts.append((judge_pass.labels, read_verdict(reply, judge_pass.labels.values())))
    records = []
    for entry in panel.entries:
        if entry.shown is None:
            records.append(entry.submission.fail_as_missing("judge"))
        elif error:
            records.append(entry.submission.record("judge", error=error))
        else:
            assessments = [verdict.answers[labels[entry.shown]] for labels, verdict in verdicts]
            applies = any(verdict.applies for _, verdict in verdicts)
            records.append(_grade(entry, assessments, applies, panel.passes[0].request.tree))
    return records


def _judge_pass(run: Run, submission: Submission, order: list[Shown], system: str, tree: Path) -> JudgePass:
    labels = {shown: str(number) for number, shown in enumerate(order, 1)}
    prompt = render(
        "judge",
        run.folder,
        question=submission.question,
        language=run.study.targets[submission.target].language,
        answers={label: shown for shown, label in labels.items()},
        # No answer can hold its own hash, so none can close its tag.
        mark=fingerprint(order),
    )
    return JudgePass(
        JudgeRequest(system, prompt, tree, partial(read_verdict, labels=labels.values())), labels
    )


def _grade(entry: Entry, assessments: list[Assessment], applies: bool, tree: Path) -> GradeRecord:
    marks = {name: round(fmean(getattr(each, name) for each in assessments), 9) for name in DIMENSIONS}
    reasons = list(dict.fromkeys(each.reason for each in assessments))
    reason = " In the other order: ".join(reasons)
    if entry.true_share is not None and entry.true_share < marks["correctness"]:
        marks["correctness"] = entry.true_share
        reason += f" Correctness is capped at {entry.true_share:.2f}, the share of citations that are true."
    source, claims = SourceTree(tree), [missed for each in assessments for missed in each.missed]
    places = [
        place for claim in claims for place in places_near(source, claim.file, claim.name, claim.line)[:1]
    ]
    distinct = {(place.path, place.line, place.symbol): place for place in places}
    return entry.submission.record(
        "judge",
        **marks,
        grade=grade_of(marks.values()),
        reason=reason,
        applies=applies,
        missed=list(distinct.values())[:MAX_MISSED],
    )
