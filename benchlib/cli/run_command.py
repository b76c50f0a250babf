from typing import Annotated

from typer import Argument, Option

from benchlib.cli import options


def command(
    study: Annotated[str, Argument(help="A study's file, or a shipped study's name.")],
    out: options.Out = None,
    runner: options.Runner = None,
    model: options.Model = None,
    server: Annotated[
        str | None,
        Option(metavar="S", help="Replaces the one server beside the baseline, or all arms of `retrieval`."),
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
    from benchlib.cli.running import run_plan
    from benchlib.execution.plan import make_plan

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
