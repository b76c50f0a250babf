"""Commands that run a study, or part of one again."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from benchlib.commands import options


def demo_command(out: options.Out = None) -> None:
    """Compare two real builds of codegraph by replay: no key, no cost."""
    from benchlib.commands.consent import run_plan
    from benchlib.running.plan import make_plan

    run_plan(make_plan("demo"), out)


def run_command(
    study: Annotated[str, Argument(help="A study's file, or a shipped study's name.")],
    out: options.Out = None,
    runner: options.Runner = None,
    model: options.Model = None,
    server: Annotated[
        str | None,
        Option(
            metavar="S",
            help="Replaces the one server beside the baseline. `retrieval` and `searches` run only this one, "
            "and show it beside the published ones.",
        ),
    ] = None,
    only: Annotated[
        str, Option(metavar="TARGET,...", help="Run only these targets.", show_default=False)
    ] = "",
    repeats: options.Repeats = None,
    workers: options.Workers = None,
    max_cost: options.MaxCost = None,
    dry_run: options.DryRun = False,
    index_only: Annotated[
        bool, Option("--index-only", help="Fetch and index, with no agent or key.")
    ] = False,
    scheduler: Annotated[str | None, Option(metavar="URL", help="Run on this Dask cluster.")] = None,
    gate: options.Gate = False,
) -> None:
    """Run a study and write its reports."""
    from benchlib.commands.consent import run_plan
    from benchlib.running.plan import make_plan

    plan = make_plan(
        study,
        runner=runner,
        model=model,
        server=server,
        only=[name.strip() for name in only.split(",") if name.strip()],
        repeats=repeats,
        workers=workers,
        index_only=index_only,
    )
    run_plan(plan, out, max_cost=max_cost, dry_run=dry_run, scheduler=scheduler, gate=gate)


def bisect_command(
    study: Annotated[str, Argument(help="A study file, a shipped study's name, or a run's folder.")],
    bar: Annotated[
        str | None,
        Option(metavar="NAME", help="Only this bar; by default all that the bad build fails."),
    ] = None,
    good: Annotated[
        str | None,
        Option(metavar="REV", help="A version or commit that passes; by default the baseline's."),
    ] = None,
    bad: Annotated[
        str | None, Option(metavar="REV", help="A later one that fails; by default the judged arm's.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Keeps each step's run; by default runs/<name>-bisect.")
    ] = None,
) -> None:
    """Find, by replay, the first published version or commit at which a bar fails."""
    from benchlib.commands.support.bisecting import bisect
    from benchlib.pages.text import printable

    def say(text: str) -> None:
        print(printable(text), flush=True)

    found = bisect(study, bar=bar, good=good, bad=bad, out=out, say=say)
    first = found.first_bad
    say(f"\nThe last that passes is {found.last_good.name}.")
    if found.skipped:
        names = ", ".join(candidate.name for candidate in found.skipped)
        say(f"The first that fails is {first.name}, or one of these, which could not be judged: {names}.")
        raise typer.Exit(3)
    say(f"The first that fails is {first.name}{f' ({first.subject})' if first.subject else ''}.")


def replay_command(
    run: Annotated[Path, Argument(help="A run's folder.")],
    trial: Annotated[str, Argument(help="A trial's id, as reports give it: target/question/arm/1.1.")],
) -> None:
    """Print one trial's question, its stored responses, and which parts of the answer came."""
    from benchlib.commands.support.responses import stored_responses
    from benchlib.study.run_folder import Run

    print(stored_responses(Run.open(run), trial))
