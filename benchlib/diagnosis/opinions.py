"""The judge on a failure: a cause where experiments found none, and a fix from the server's source."""

from pathlib import Path

from benchlib.grading.judge.model import JudgeRequest
from benchlib.grading.judge.verdicts import MalformedVerdict, fingerprint, last_json_object, validated
from benchlib.grading.submissions import Submission
from benchlib.runners.prompts import render
from benchlib.source.tree import SourceTree
from benchlib.study.failures import UNDETERMINED, FailureRecord, Opinion
from benchlib.study.run import Run


def request_about(
    run: Run, answer: Submission, failure: FailureRecord, tree: Path, server_source: Path | None, grade: str
) -> JudgeRequest:
    """The judge's tools read the server's source if there is one, and else the repository."""
    system = render("failure-system", run.folder, has_server_source=server_source is not None)
    preset = run.manifest.presets.get(answer.arm)
    prompt = render(
        "failure",
        run.folder,
        server=preset.name if preset else None,
        question=answer.question,
        answer=answer.text,
        failure=failure,
        grade=grade,
        # No text can hold its own hash, so none can close the tag.
        mark=fingerprint((answer.text, failure.returned, failure.findings)),
    )
    return JudgeRequest(system, prompt, server_source or tree, read_opinion)


def read_opinion(text: str) -> Opinion:
    fields = last_json_object(text, "assessment")
    if fields.get("cause") == UNDETERMINED:
        fields["cause"] = None
    opinion = validated(Opinion, fields)
    if not opinion.assessment.strip():
        raise MalformedVerdict("its assessment is empty")
    return opinion


def checked_opinion(text: str, server_source: Path | None) -> Opinion:
    """Drops a fix that the judge made without the server's source, and a file that does not exist."""
    opinion = read_opinion(text)
    if server_source is None:
        return Opinion(cause=opinion.cause, assessment=opinion.assessment)
    path = (opinion.spec_file or "").removeprefix(f"{server_source}/").removeprefix("./")
    opinion.spec_file = path if path and SourceTree(server_source).source(path) is not None else None
    return opinion
