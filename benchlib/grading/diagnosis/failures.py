"""Failure analysis of a whole run: experiments first, then the judge's opinion where they find no cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchlib.frames.grades import ANALYSED_GRADES, failures_frame, scored
from benchlib.frames.results import Results
from benchlib.frames.runs import load_run
from benchlib.grading.citations.check import CitationChecker
from benchlib.grading.citations.in_source import own_name
from benchlib.grading.diagnosis.experiments import Experiments
from benchlib.grading.judge.model import JudgeModel, JudgeRequest
from benchlib.grading.judge.verdicts import fingerprint, read_opinion
from benchlib.grading.submissions import Submission, submissions
from benchlib.logs.call_kinds import split_tool
from benchlib.logs.timeline import Timeline
from benchlib.runners.prompts import render
from benchlib.servers.workspace import borrowed, release
from benchlib.structure.missed import has_word, sample_of, verified_places
from benchlib.study.grade_records import FailureRecord, GradeRecord, LookupResult, Opinion, Origin, Returned
from benchlib.study.questions import Place
from benchlib.study.records import IndexRecord
from benchlib.study.run_folder import Run
from benchlib.study.schema import Target
from benchlib.system import cache
from benchlib.system.environment import scrub
from benchlib.system.errors import BenchlibError
from benchlib.trees.folder import SourceTree
from benchlib.trees.pinned import fetch_tree, pinned_tree

MAX_RETURNED, MAX_RETURNED_CHARS = 12, 1500


class _Case(NamedTuple):
    answer: Submission
    record: FailureRecord
    tree: Path
    grade: str


class FailureAnalysis:
    """Explains the answers that were graded as failed. Stored experiments are reused where they can be."""

    def __init__(self, run: Run, judge: JudgeModel | None = None, probe: bool = True) -> None:
        self._run, self._judge, self._may_probe = run, judge, probe
        self._arms = [name for name, arm in run.study.arms.items() if arm.has_server]
        self._cases: list[_Case] = []
        # What could not be done, and for which targets.
        self._notices: dict[str, list[str]] = {}

    def preview(self, is_graded: bool) -> list[str]:
        """Says what would be analysed, and does nothing. Before the judge has graded, any answer may fail."""
        if not self._arms:
            return []
        how = "the server is built, indexed and asked again" if self._may_probe else "no server is started"
        lines = [f"Failure analysis, free: where an arm with a server failed, {how}."]
        if (judge := self._judge) is None:
            return lines
        if is_graded:
            cases = [case for _, cases in self._by_target(load_run(self._run)) for case in cases]
            most = sum(
                bool(case.record.not_probed and self._may_probe)
                or len(judge.unanswered(self._requests(case)))
                for case in cases
            )
        else:
            most = sum(answer.arm in self._arms for answer in submissions(self._run))
        return [*lines, f"The judge's opinions on failed answers: {judge.ceiling(most)}"] if most else lines

    def experiment(self) -> None:
        """Stores a record for each failure, and drops those of answers that no longer fail."""
        results = load_run(self._run)
        failed = self._grades_below_pass(results)
        for stale in self._run.all(FailureRecord):
            if stale.key() not in failed:
                self._run.forget(stale)
        self._cases = []
        for tree, cases in self._by_target(results):
            for arm in self._arms if self._may_probe else ():
                if due := [case for case in cases if case.answer.arm == arm and case.record.not_probed]:
                    self._probe(results, due, tree)
            self._run.save_changed(case.record for case in cases)
            self._cases += cases

    def requests(self) -> list[JudgeRequest]:
        """What the judge is asked after `experiment`."""
        return list(dict.fromkeys(request for case in self._cases for request in self._requests(case)))

    def store_opinions(self) -> None:
        for case in self._cases:
            for request in self._requests(case):
                if self._judge and (reply := self._judge.reply(request)) is not None:
                    case.record.opinion = _checked(read_opinion(reply), self._server_source)
                    self._run.save_changed([case.record])

    def account(self) -> list[str]:
        lines = [f"{', '.join(targets)}: {notice}" for notice, targets in self._notices.items()]
        if bases := [case.record.basis for case in self._cases]:
            lines.append(
                f"Failed or partial answers of arms with a server: {len(bases):,}. Cause by experiment: "
                f"{bases.count('experiment'):,}; by the judge's opinion: {bases.count('judge'):,}; "
                f"undetermined: {bases.count(None):,}."
            )
        return lines

    def _grades_below_pass(self, results: Results) -> dict[tuple[str, ...], str]:
        """By trial and question."""
        found = failures_frame(self._run, results.trials, results.grades, ANALYSED_GRADES)
        return {(row["trial"], row["question"]): row["grade"] for row in found.iter_rows(named=True)}

    def _by_target(self, results: Results) -> Iterator[tuple[SourceTree, list[_Case]]]:
        failed = self._grades_below_pass(results)
        submitted = submissions(self._run) if failed else []
        for target, grouped in groupby(submitted, key=lambda each: each.target):
            answers = list(grouped)
            if not (own := [each for each in answers if (each.trial, each.question.id) in failed]):
                continue
            try:
                checker = CitationChecker(pinned_tree(self._run, target))
            except BenchlibError as error:
                self._note(target, f"failures cannot be analysed: {error}")
                continue
            cases = []
            for answer in own:
                grade = failed[answer.trial, answer.question.id]
                missed = _missed_places(self._run, results, answer, grade, answers, checker)
                record = self._record(results, answer, *missed, checker.tree)
                cases.append(_Case(answer, record, checker.tree.root, grade))
            yield checker.tree, cases

    def _requests(self, case: _Case) -> list[JudgeRequest]:
        """One or none. A failure whose cause is proven needs the judge only for a fix."""
        (answer, record, tree, grade), run, server_source = case, self._run, self._server_source
        if self._judge is None or (record.proven_cause and not server_source):
            return []
        preset = run.manifest.presets.get(answer.arm)
        system = render("failure-system", run.folder, has_server_source=server_source is not None)
        prompt = render(
            "failure",
            run.folder,
            server=preset.name if preset else None,
            question=answer.question,
            answer=answer.text,
            failure=record,
            grade=grade,
            # No text can hold its own hash, so none can close the tag.
            mark=fingerprint((answer.text, record.returned, record.findings)),
        )
        # The judge's tools read the server's source if there is one, and else the repository.
        return [JudgeRequest(system, prompt, server_source or tree, read_opinion)]

    def _record(
        self,
        results: Results,
        answer: Submission,
        origin: Origin | None,
        missed: list[Place],
        tree: SourceTree,
    ) -> FailureRecord:
        """The stored record if it is about the same places, or else a new one with no experiments yet."""
        earlier = self._run.find(FailureRecord, answer.trial, answer.question.id)
        if earlier and (earlier.origin, earlier.missed) == (origin, missed):
            return earlier
        timeline = results.timeline(answer.trial)
        return FailureRecord(
            trial=answer.trial,
            question=answer.question.id,
            server_calls=sum(call.server is not None for call in timeline.calls),
            returned=_returned(timeline),
            missed=missed,
            origin=origin,
            findings=[LookupResult(evidence="", sample=sample_of(tree, place)) for place in missed],
            not_probed="--no-probe was given." if missed else None,
        )

    def _probe(self, results: Results, cases: list[_Case], tree: SourceTree) -> None:
        target, arm = cases[0].answer.target, cases[0].answer.arm
        try:
            with self._experiments(target, arm, tree) as experiments:
                for answer, record, *_ in cases:
                    timeline = results.timeline(answer.trial)
                    record.findings = [
                        experiments.finding(place, answer, timeline) for place in record.missed
                    ]
                    # An opinion from before the experiments was given without their evidence.
                    record.not_probed = record.opinion = None
        except (BenchlibError, OSError) as error:
            reason = scrub(str(error)).encode(errors="replace").decode()
            self._note(target, f"arm {arm}'s server was not asked: {reason}")
            for _, record, *_ in cases:
                record.not_probed = record.not_probed and reason

    @contextmanager
    def _experiments(self, target: str, arm: str, tree: SourceTree) -> Iterator[Experiments]:
        run = self._run
        preset, index = run.manifest.presets.get(arm), run.find(IndexRecord, target, arm)
        if run.manifest.imported or preset is None or index is None:
            raise BenchlibError("benchlib did not make the index that these agents used.")
        if "definition" not in preset.probe:
            raise BenchlibError("its preset has no probe for definitions.")
        offered = set(run.study.arms[arm].server_tools or (tool["name"] for tool in index.tools))
        # Indexing while trials run would disturb their timings and remove their indexes.
        refusal = "the run is still going; grade it again when it has ended."
        with cache.lock_or_refuse(run.scratch / "run.lock", refusal), cache.in_use():
            try:
                with borrowed(run, target, arm) as workspace:
                    assert workspace.server is not None
                    with workspace.server.connect() as connection:
                        yield Experiments(workspace.server, connection, index, tree, offered)
            finally:
                release(run, target)

    @cached_property
    def _server_source(self) -> Path | None:
        if self._judge is None or (source := self._judge.settings.server_source) is None:
            return None
        try:
            return fetch_tree(Target(source=source)).path.resolve()
        except BenchlibError as error:
            self._note("server_source", f"it cannot be had, so no fixes are suggested: {error}")
            return None

    def _note(self, about: str, notice: str) -> None:
        if about not in self._notices.setdefault(notice, []):
            self._notices[notice].append(about)


def _checked(opinion: Opinion, server_source: Path | None) -> Opinion:
    """Drops a fix that the judge made without the server's source, and a file that does not exist."""
    if server_source is None:
        return Opinion(cause=opinion.cause, assessment=opinion.assessment)
    path = (opinion.spec_file or "").removeprefix(f"{server_source}/").removeprefix("./")
    opinion.spec_file = path if path and SourceTree(server_source).source(path) is not None else None
    return opinion


def _missed_places(
    run: Run,
    results: Results,
    answer: Submission,
    grade: str,
    answers: list[Submission],
    checker: CitationChecker,
) -> tuple[Origin | None, list[Place]]:
    """The places that the answer missed, from the most trustworthy origin that has any true ones."""
    question, own = answer.question, {"trial": answer.trial, "question": answer.question.id}
    unfound = results.expected.filter(~pl.col("found"), **own).select("path", "line", "symbol")
    # A known caller is given by the line of its call, where the name is the subject's.
    called = question.subject.symbol if question.subject and question.kind == "callers" else None
    known = [Place(path=path, line=line, symbol=called or symbol) for path, line, symbol in unfound.rows()]
    if missed := verified_places(checker.tree, known):
        return "known answer", missed
    judged = run.find(GradeRecord, "judge", answer.trial, question.id)
    if judged and (missed := verified_places(checker.tree, judged.missed)):
        return "judge", missed
    better = set(
        results.grades.filter(scored, ~pl.col("grade").is_in(["FAIL", grade]), question=question.id)["trial"]
    )
    theirs = [
        Place(path=cited.path, line=cited.line, symbol=cited.symbol)
        for other in answers
        if other.question.id == question.id and other.arm != answer.arm and other.trial in better
        for cited in checker.citations(other.text)
        if cited.verdict == "confirmed" and cited.path and cited.symbol
        if not has_word(answer.text, own_name(cited.symbol))
    ]
    missed = verified_places(checker.tree, theirs)
    return "other arm" if missed else None, missed


def _returned(timeline: Timeline) -> list[Returned]:
    return [
        Returned(
            tool=split_tool(call.tool)[1],
            arguments=call.input,
            text=(call.result or "")[:MAX_RETURNED_CHARS].encode(errors="replace").decode(),
            chars=call.result_chars,
            is_error=bool(call.is_error),
        )
        for call in [call for call in timeline.calls if call.server][:MAX_RETURNED]
    ]
