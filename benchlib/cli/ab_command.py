from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from benchlib.cli import options


def command(
    repo: Annotated[str, Argument(help="The source to ask about: a folder, a git URL, npm:... or pypi:...")],
    question: Annotated[str, Argument(help="What the agent is asked, or the query that replay sends.")],
    server: Annotated[str, Option(metavar="S", help="The server's preset: a name or a file.")],
    checkout: Annotated[Path, Option(metavar="DIR", help="The server's working tree, built as it is.")],
    base: Annotated[str, Option(metavar="REF", help="The branch, tag or commit to compare it with.")],
    answer: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Files that hold the answer; may be repeated.")
    ] = None,
    out: options.Out = None,
    runner: options.Runner = None,
    model: options.Model = None,
    repeats: options.Repeats = None,
    max_cost: options.MaxCost = None,
    dry_run: options.DryRun = False,
    gate: options.Gate = False,
) -> None:
    """Compare a server's working tree with a ref, by replay unless --runner names an agent."""
    from benchlib.cli.running import run_plan
    from benchlib.execution.plan import make_plan
    from benchlib.study.files import user_path
    from benchlib.study.loading import server_origin
    from benchlib.study.sources import anchored, parse_source

    source = anchored(repo, Path.cwd())
    name = parse_source(source).name
    build = {**server_origin(server), "checkout": str(user_path(checkout).resolve())}
    asked = {"id": "question", "text": question, "answer": answer or []}
    study: dict[str, Any] = {
        "name": f"ab-{name}",
        "arms": {"baseline": {**build, "ref": base}, "new": build},
        "targets": {name: {"source": source, "questions": [asked]}},
    }
    if answer:
        # With agents and no margin, even builds that never miss a file could not pass.
        margin = 0 if (runner or "replay").lower() == "replay" else 0.5
        study["bars"] = [
            {"name": "No more answer files are missed", "metric": "answers_missed", "margin": margin}
        ]
    plan = make_plan(study, runner=runner, model=model, repeats=repeats)
    run_plan(plan, out, max_cost=max_cost, dry_run=dry_run, gate=gate)
