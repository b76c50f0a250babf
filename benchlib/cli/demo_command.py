from benchlib.cli import options


def command(out: options.Out = None) -> None:
    """Compare two real builds of codegraph by replay: no key, no cost."""
    from benchlib.cli.running import run_plan
    from benchlib.execution.plan import make_plan

    run_plan(make_plan("demo"), out)
