"""The judge's grades. It sees all arms' answers to a question side by side, blind and in both orders."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from benchlib.grading.citations.check import CitationChecker
from benchlib.grading.judge.blinding import ArmHider
from benchlib.grading.judge.model import JudgeModel, JudgeRequest
from benchlib.grading.judge.verdicts import Verdict, fingerprint, read_verdict
from benchlib.grading.source_grades import summary, true_share
from benchlib.grading.submissions import Submission
from benchlib.runners.prompts import render
from benchlib.structure.missed import MAX_MISSED, places_near
from benchlib.study.grade_records import DIMENSIONS, GradeRecord, grade_of
from benchlib.study.run_folder import Run

NOT_REACHED = "Not judged yet: --max-cost was reached."


class Shown(NamedTuple):
    """An answer as the judge sees it."""

    text: str
    evidence: str


class Panel:
    """The answers to one question in one round, and a request to the judge for each order."""

    def __init__(
        self, run: Run, answers: list[Submission], checker: CitationChecker, hider: ArmHider
    ) -> None:
        self._answers, self._tree = answers, checker.tree
        # By text. A missing answer fails without being judged.
        self._citations = {each.text: checker.citations(each.text) for each in answers if each.text}
        self._shown = {
            text: Shown(hider.apply(text), hider.apply(summary(cited)))
            for text, cited in self._citations.items()
        }
        # Ordered by their words, so that the request is the same whichever arm said which.
        distinct = sorted(set(self._shown.values()), key=fingerprint)
        self._orders = [distinct, distinct[::-1]][: len(distinct)]
        self.requests = [self._request(run, order) for order in self._orders]

    def grades(self, judge: JudgeModel) -> list[GradeRecord]:
        """From the verdicts that the judge has given. Unless it has given both, the answers are ungraded."""
        verdicts, error = [], None
        for request, order in zip(self.requests, self._orders, strict=True):
            if (reply := judge.reply(request)) is None:
                error = judge.failures.get(request) or error or NOT_REACHED
            else:
                verdicts.append(read_verdict(reply, _labels(order).values()))
        return [self._grade(answer, verdicts, error) for answer in self._answers]

    def _request(self, run: Run, order: list[Shown]) -> JudgeRequest:
        first, labels = self._answers[0], _labels(order)
        prompt = render(
            "judge",
            run.folder,
            question=first.question,
            language=run.study.targets[first.target].language,
            answers={label: shown for shown, label in labels.items()},
            # No answer can hold its own hash, so none can close its tag.
            mark=fingerprint(order),
        )
        check = partial(read_verdict, labels=labels.values())
        return JudgeRequest(render("judge-system", run.folder), prompt, self._tree.root, check)

    def _grade(self, answer: Submission, verdicts: list[Verdict], error: str | None) -> GradeRecord:
        if not answer.text:
            return answer.fail_as_missing("judge")
        if error:
            return answer.record("judge", error=error)
        labels = [_labels(order)[self._shown[answer.text]] for order in self._orders]
        assessments = [verdict.answers[label] for verdict, label in zip(verdicts, labels, strict=True)]
        marks = {name: round(fmean(getattr(each, name) for each in assessments), 9) for name in DIMENSIONS}
        reason = " In the other order: ".join(dict.fromkeys(each.reason for each in assessments))
        if (share := true_share(self._citations[answer.text])) is not None and share < marks["correctness"]:
            marks["correctness"] = share
            reason += f" Correctness is capped at {share:.2f}, the share of citations that are true."
        claims = [missed for each in assessments for missed in each.missed]
        places = [
            at for claim in claims for at in places_near(self._tree, claim.file, claim.name, claim.line)[:1]
        ]
        distinct = {(place.path, place.line, place.symbol): place for place in places}
        return answer.record(
            "judge",
            **marks,
            grade=grade_of(marks.values()),
            reason=reason,
            applies=any(verdict.applies for verdict in verdicts),
            missed=list(distinct.values())[:MAX_MISSED],
        )


def panels_of(run: Run, target: str, answers: Sequence[Submission], checker: CitationChecker) -> list[Panel]:
    hider = ArmHider(run, target, checker.tree.root)
    grouped: dict[tuple[str, int], list[Submission]] = {}
    for answer in answers:
        grouped.setdefault((answer.question.id, answer.repeat), []).append(answer)
    return [Panel(run, group, checker, hider) for group in grouped.values()]


def _labels(order: list[Shown]) -> dict[Shown, str]:
    return {shown: str(number) for number, shown in enumerate(order, 1)}
