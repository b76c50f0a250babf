"""Grading a run's answers."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option, confirm

from benchlib.system.errors import BenchlibError

if TYPE_CHECKING:
    from benchlib.grading.diagnosis.failures import FailureAnalysis
    from benchlib.grading.judge.model import JudgeModel, JudgeRequest


def grade_command(
    run: Annotated[Path, Argument(help="The run's folder.")],
    grader: Annotated[
        Literal["source", "judge"],
        Option(case_sensitive=False, help="The free source check, or a model as well, which costs money."),
    ] = "source",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print what would be graded and the most it can cost, and stop.")
    ] = False,
    max_cost: Annotated[
        float | None, Option(metavar="USD", min=0, help="The most that the judge may spend in this command.")
    ] = None,
    runner: Annotated[
        Literal["api", "headless"] | None,
        Option(help="How the judge is reached; by default as the study says."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="M", help="The judge's model; by default the study's.")
    ] = None,
    server_source: Annotated[
        str | None,
        Option(metavar="SOURCE", help="The server's own source, from which the judge suggests fixes."),
    ] = None,
    probe: Annotated[
        bool,
        Option(help="Start the run's servers again, to find the causes of failed answers by experiment."),
    ] = True,
    to_csv: Annotated[
        Path | None, Option(metavar="FILE", help="Only write the answers to a sheet, for a person to grade.")
    ] = None,
    from_csv: Annotated[
        Path | None, Option(metavar="FILE", help="Only take a person's grades from such a sheet.")
    ] = None,
) -> None:
    """Grade a run's answers, find why those of a server's arm failed, and write its reports again."""
    from benchlib.frames.grades import grades_frame, score_basis
    from benchlib.grading.diagnosis.failures import FailureAnalysis
    from benchlib.grading.graders import Grading, grading_alone
    from benchlib.grading.judge.model import JudgeModel
    from benchlib.grading.person import read_sheet, write_sheet
    from benchlib.pages.export import write_reports
    from benchlib.study.grade_records import GradeRecord
    from benchlib.study.run_folder import Run
    from benchlib.study.sources import anchored

    given = {
        "runner": runner,
        "model": model,
        "server_source": server_source and anchored(server_source, Path.cwd()),
    }
    chosen = {name: value for name, value in given.items() if value}
    if chosen and grader != "judge":
        raise BenchlibError(f"--{next(iter(chosen)).replace('_', '-')} is for the judge; add --grader judge")
    if (to_csv or from_csv) and (grader == "judge" or dry_run or (to_csv and from_csv)):
        raise BenchlibError("--to-csv and --from-csv each stand alone, with no other option")
    opened = Run.open(run)
    if to_csv:
        print(f"Wrote {write_sheet(opened, to_csv):,} answers to {to_csv}.")
        print("Fill in the column grade, or the three marks, and bring the file back with --from-csv.")
        return
    if from_csv:
        print(f"Took {read_sheet(opened, from_csv):,} grades from {from_csv}.")
        with grading_alone(opened):
            _analyse(FailureAnalysis(opened, None, probe), None, has_budget=False)
    else:
        settings = opened.study.judge.model_copy(update=chosen)
        judge = JudgeModel(opened, settings, max_cost) if grader == "judge" else None
        with grading_alone(opened):
            grading, analysis = Grading(opened, judge), FailureAnalysis(opened, judge, probe)
            print(grading.preview(), *analysis.preview(grading.is_stored()), sep="\n", flush=True)
            if dry_run:
                return
            if judge:
                _ask_judge(grading.requests, judge, has_budget=max_cost is not None)
            grading.store()
            _analyse(analysis, judge, has_budget=max_cost is not None)
    print(score_basis(grades_frame(opened.all(GradeRecord))))
    print(f"Report: {write_reports(opened.folder)}")


def _analyse(analysis: "FailureAnalysis", judge: "JudgeModel | None", has_budget: bool) -> None:
    analysis.experiment()
    requests = analysis.requests()
    if judge and judge.unanswered(requests):
        print(f"Opinions on failed answers. {judge.preview(requests)}", flush=True)
        _ask_judge(requests, judge, has_budget)
    analysis.store_opinions()
    for line in analysis.account():
        print(line)


def _ask_judge(requests: "list[JudgeRequest]", judge: "JudgeModel", has_budget: bool) -> None:
    from rich.console import Console
    from rich.progress import Progress

    waiting = judge.unanswered(requests)
    if not waiting:
        return
    judge.check()
    if not has_budget and not (sys.stdin.isatty() and confirm("Spend it?", err=True)):
        raise BenchlibError("the judge costs money, so it needs --max-cost USD or a yes at the prompt")
    try:
        with Progress(
            console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
        ) as progress:
            bar = progress.add_task("Judging", total=len(waiting))
            judge.ask_all(waiting, lambda: progress.advance(bar))
    except KeyboardInterrupt:
        print("\nInterrupted. The verdicts so far are kept; the same command goes on.", file=sys.stderr)
        raise Exit(130) from None
    print(judge.account(waiting))
