"""What the source check says about one answer, and the grade that follows from that alone."""

from collections import Counter
from collections.abc import Sequence

from benchlib.grading.citations import Citation, CitationChecker
from benchlib.grading.submissions import Submission
from benchlib.study.grades import GradeRecord, grade_of

_MAX_LISTED, _MAX_LISTED_CHARS = 15, 200


def true_share(citations: Sequence[Citation]) -> float | None:
    """Of the citations that could be decided."""
    counts = Counter(citation.verdict for citation in citations)
    decided = counts["confirmed"] + counts["wrong"]
    return counts["confirmed"] / decided if decided else None


def summary(citations: Sequence[Citation]) -> str:
    if not citations:
        return "It cites nothing."
    counts = Counter(citation.verdict for citation in citations)
    totals = ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("confirmed", "wrong", "unchecked"))
    lines = [f"Citations: {totals}."]
    for verdict in ("wrong", "unchecked"):
        for citation in [each for each in citations if each.verdict == verdict][:_MAX_LISTED]:
            text = " ".join(citation.text.split())[:_MAX_LISTED_CHARS]
            lines.append(f"{verdict.title()}: {text} ({citation.reason})")
    return "\n".join(lines)


def source_grade(submission: Submission, checker: CitationChecker) -> GradeRecord:
    """It says whether citations are true, and nothing of whether the answer is complete.

    An answer that cites nothing fails, or an arm could score by saying less. One whose citations are all
    unchecked gets no grade.
    """
    if not submission.text:
        return submission.fail_as_missing("source")
    citations = checker.citations(submission.text)
    marks = {"correctness": true_share(citations), "specificity": None if citations else 0.0}
    return submission.record("source", **marks, grade=grade_of(marks.values()), reason=summary(citations))
