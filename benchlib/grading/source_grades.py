"""What the source check says about one answer, and the grade that follows from that alone."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from benchlib.grading.citations.check import MAYBE_PROPOSED, Citation, CitationChecker
from benchlib.grading.citations.in_source import own_name
from benchlib.grading.submissions import Submission
from benchlib.study.answer_keys import answer_files, is_answer
from benchlib.study.grade_records import GradeRecord, grade_of
from benchlib.trees.folder import SourceTree

_MAX_LISTED, _MAX_LISTED_CHARS = 15, 200
_EMPTY_HANDED = re.compile(
    r"(?i)\b(?:(?:no|zero|0) (?:results?|matches|hits)|(?:found|returned) nothing|nothing (?:was )?found"
    r"|(?:unable to|(?:could|can|did) ?(?:not|n['’]t)) (?:be )?(?:f(?:i|ou)nd|determin|locat|retriev|answer))"
)


def true_share(citations: Sequence[Citation]) -> float | None:
    """The share of confirmed citations among those that could be decided."""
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
    """Marks whether the citations are true and, where the answer is known, whether it is complete.

    An answer that cites nothing in the source fails, or an arm could score by saying less. One whose
    citations are all unchecked gets no grade.
    """
    if not submission.text:
        return submission.fail_as_missing("source")
    citations = checker.citations(submission.text)
    share = true_share(citations)
    if (recall := _completeness(submission, citations, checker)) is not None:
        # A true citation of the wrong place must not lift the grade, and needless places lower it.
        grade = grade_of([min(mark for mark in (share, recall, submission.f1) if mark is not None)])
        padding = ", among other places" if (submission.f1 or recall) < recall else ""
        reason = f"It has {recall:.0%} of the known answer{padding}. {summary(citations)}"
        return submission.record("source", correctness=share, completeness=recall, grade=grade, reason=reason)
    if not (any(citation.line for citation in citations) or _points_to_source(submission.text, checker)):
        reason = "It cites nothing that it found in the source."
        return submission.record("source", specificity=0.0, grade="FAIL", reason=reason)
    return submission.record("source", correctness=share, grade=grade_of([share]), reason=summary(citations))


def _completeness(
    submission: Submission, citations: Sequence[Citation], checker: CitationChecker
) -> float | None:
    """The share of the known answer that the agent's answer has; None if no answer is known."""
    wanted = answer_files(submission.question.answer)
    if submission.recall is not None or not wanted:
        return submission.recall
    cited = [checker.files_for(each.path) for each in citations if each.path and each.verdict != "wrong"]
    # A short path that fits several files names none of them.
    named = [files[0] for files in cited if len(files) == 1]
    return fmean(any(is_answer(path, entries) for path in named) for entries in wanted)


def _points_to_source(answer: str, checker: CitationChecker) -> bool:
    """Whether the answer names anything in the tree, apart from what it proposes or could not find."""
    sentences = re.split(r"(?<=[.;] )|(?<=\n)", answer)
    findings = "".join(sentence for sentence in sentences if not _EMPTY_HANDED.search(sentence))
    return any(
        citation.path or not citation.symbol or _is_a_word_of(checker.tree, own_name(citation.symbol))
        for citation in checker.citations(findings)
        if citation.reason != f"no such file, but {MAYBE_PROPOSED}"
    )


def _is_a_word_of(tree: SourceTree, name: str) -> bool:
    unindexed = (path for path in tree.paths if not tree.language(path))
    return bool(tree.files_mentioning(name)) or any(tree.mentions(path, name) for path in unindexed)
