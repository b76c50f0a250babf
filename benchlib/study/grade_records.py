"""Grades, the judge's verdicts and the causes of failed answers, as a run stores them."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import Field

from benchlib.study.questions import Place
from benchlib.study.records import Record, Stored

Grader = Literal["source", "judge", "person"]
Grade = Literal["PASS", "PARTIAL", "FAIL"]
Mark = Annotated[float, Field(ge=0, le=1)]

DIMENSIONS = ("correctness", "completeness", "specificity")
POINTS: dict[Grade, float] = {"PASS": 1.0, "PARTIAL": 0.5, "FAIL": 0.0}
PASS_MEAN, PARTIAL_MEAN = 0.8, 0.4


def grade_of(marks: Iterable[float | None]) -> Grade | None:
    """The grade that the mean of the given marks earns; None if none is given."""
    given = [mark for mark in marks if mark is not None]
    if not given:
        return None
    # Unrounded, the mean of 0.7, 0.8 and 0.9 falls just short of 0.8.
    mean = round(fmean(given), 9)
    return "PASS" if mean >= PASS_MEAN else "PARTIAL" if mean >= PARTIAL_MEAN else "FAIL"


class GradeRecord(Record):
    """One grader's grade of one answer. With an `error`, the grader failed and the answer is ungraded."""

    folder = "grades"
    keyed_by = ("grader", "trial", "question")
    trial: str
    question: str
    grader: Grader
    correctness: Mark | None = None
    completeness: Mark | None = None
    specificity: Mark | None = None
    grade: Grade | None = None
    reason: str = ""
    # Whether the question makes sense for this repository; None if the grader has no view.
    applies: bool | None = None
    # What the judge says that the answer should have found, as far as the source bears it out.
    missed: list[Place] = Field(default_factory=list)
    error: str | None = None


class VerdictRecord(Record):
    """A well-formed reply of the judge, kept so that the same request is never paid for twice."""

    folder = "verdicts"
    keyed_by = ("digest",)
    digest: str
    model: str
    text: str
    cost_usd: float | None = None


Cause = Literal["LABEL_MISMATCH", "EXTRACTION_GAP", "CALLS_MISSING", "QUERY_STRATEGY", "PARSE_ERROR"]
Effort = Literal["S", "M", "L"]
Origin = Literal["known answer", "judge", "other arm"]

UNDETERMINED = "undetermined"
# The causes that lie in the index. With the others it has the answer, and the agent did not get it out.
INDEX_CAUSES: tuple[Cause, ...] = ("EXTRACTION_GAP", "CALLS_MISSING", "PARSE_ERROR")


class Returned(Stored):
    """One of the agent's server calls, with the beginning of its result."""

    tool: str
    arguments: dict[str, Any]
    text: str
    # The size of the whole result; None if none was logged.
    chars: int | None
    is_error: bool = False


class Sample(Stored):
    """Real lines of source around `place`, whose `node_type` is the one that tree-sitter gives."""

    place: Place
    # A definition's role, such as `function` or `type`; or `call`, `import` or `text`.
    construct_kind: str
    language: str | None
    start_line: int
    code: str


class LookupResult(Stored):
    """What the experiments showed about one place that should have been found."""

    cause: Cause | None = None
    evidence: str
    # Whether the index has all that the question needs of this place; None if that is not known.
    is_indexed: bool | None = None
    # What the evidence is about. For a missing call that is the call, not the function.
    sample: Sample


class Opinion(Stored):
    """The judge's view. The last three need the server's source, in which `spec_file` was seen to exist."""

    cause: Cause | None = None
    assessment: str
    spec_file: str | None = None
    fix: str | None = None
    effort: Effort | None = None


class FailureRecord(Record):
    """One failed answer. `findings` has an item for each of `missed`."""

    folder = "failures"
    keyed_by = ("trial", "question")
    trial: str
    question: str
    server_calls: int = 0
    returned: list[Returned] = []
    missed: list[Place] = []
    origin: Origin | None = None
    findings: list[LookupResult] = []
    # Why the server was not asked. The next `grade` tries again.
    not_probed: str | None = None
    opinion: Opinion | None = None

    @property
    def proven_cause(self) -> Cause | None:
        """The cause that explains more than half of the missed places."""
        counts = Counter(finding.cause for finding in self.findings)
        return next((cause for cause, count in counts.items() if count * 2 > len(self.findings)), None)

    @property
    def cause(self) -> Cause | None:
        """The proven cause, or else the judge's, unless it blames an index that had everything."""
        if self.proven_cause or self.opinion is None:
            return self.proven_cause
        is_cleared = bool(self.findings) and all(finding.is_indexed for finding in self.findings)
        return None if is_cleared and self.opinion.cause in INDEX_CAUSES else self.opinion.cause

    @property
    def basis(self) -> Literal["experiment", "judge"] | None:
        return "experiment" if self.proven_cause else "judge" if self.cause else None

    @property
    def leading(self) -> LookupResult | None:
        """The finding that best shows the failure."""
        return min(self.findings, key=lambda finding: finding.cause != self.cause, default=None)

    @property
    def assessment(self) -> str:
        """What the evidence shows, without the judge's view."""
        if self.leading is None:
            return "No place that should have been found is known, so there was nothing to ask the server."
        if self.not_probed:
            return f"The server was not asked: {self.not_probed}"
        causes = Counter(finding.cause or UNDETERMINED for finding in self.findings)
        if len(causes) == 1:
            return self.leading.evidence
        counts = ", ".join(f"{count} {cause}" for cause, count in causes.most_common())
        if self.proven_cause:
            return f"{self.leading.evidence} Of the missed places: {counts}."
        return f"No one cause explains most of the missed places: {counts}."
