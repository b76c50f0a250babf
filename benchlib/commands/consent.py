"""What the commands that run a study share: consent to the cost, and the closing summary."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from benchlib.system.errors import ArmFailure, BenchlibError

if TYPE_CHECKING:
    from benchlib.frames.results import Results
    from benchlib.running.plan import Plan


def run_plan(
    plan: "Plan",
    out: Path | None,
    *,
    max_cost: float | None = None,
    dry_run: bool = False,
    scheduler: str | None = None,
    summary: bool = True,
    gate: bool = False,
) -> "Results | None":
    """The results, or None after a dry run. With `gate`, the command exits with the gate's code."""
    from benchlib.commands.support.task_list import proven_tasks
    from benchlib.running.opening import default_folder
    from benchlib.running.preview import preview
    from benchlib.running.start import carry_out, check_ready

    on_cluster = scheduler is not None
    if dry_run:
        print(preview(plan, out, on_cluster, max_cost), flush=True)
        try:
            check_ready(plan, out or Path(), max_cost, on_cluster)
        except BenchlibError as error:
            print(f"Not ready: {error}", flush=True)
        for line in proven_tasks(plan):
            print(line)
        return None
    out = out or default_folder(plan)
    if plan.most_cost() != 0:
        check_ready(plan, out, max_cost, on_cluster)
        print(preview(plan, out, on_cluster, max_cost), end="\n\n", file=sys.stderr)
        if max_cost is None and not (sys.stdin.isatty() and typer.confirm("Spend it?", err=True)):
            raise BenchlibError("this run spends money, so it needs --max-cost USD or a yes at the prompt")
    # A cancelled CI job or a closed terminal clears up as Ctrl-C does.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    try:
        _, report = carry_out(plan, out, max_cost=max_cost, scheduler=scheduler)
    except KeyboardInterrupt:
        print(f"\nInterrupted. Finished trials are kept in {out}; the same command resumes.", file=sys.stderr)
        raise typer.Exit(130) from None
    except ArmFailure as failure:
        if gate:
            _exit_if_gate_fails(out, failure)
        raise
    assert report
    if summary:
        _summarise(report.results, report.page, exits_with_gate=gate)
    return report.results


def _summarise(results: "Results", page: Path, exits_with_gate: bool) -> None:
    from benchlib.gating.verdict import gate
    from benchlib.pages.terminal import print_summary

    judged = gate(results) if exits_with_gate else None
    print_summary(results, judged, page)
    print(f"Report: {page}")
    if judged and judged.exit_code:
        print(judged.reason, file=sys.stderr)
        raise typer.Exit(judged.exit_code)


def _exit_if_gate_fails(folder: Path, failure: ArmFailure) -> None:
    """A new build that cannot start where the baseline can is a failed gate, and not bad input."""
    from benchlib.frames.load import load
    from benchlib.gating.verdict import gate

    if (judged := gate(load(folder))).verdict == "fail":
        print(f"{failure}\n{judged.reason}", file=sys.stderr)
        raise typer.Exit(judged.exit_code) from None
