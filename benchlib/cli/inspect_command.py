from pathlib import Path
from typing import Annotated

import typer

from benchlib.cli import options


def command(
    path: Annotated[
        Path,
        typer.Argument(
            help="A stream, a session, a folder of logs or a run; or a repository, for its newest session."
        ),
    ],
    answer: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Files that hold the answer, for envelope shares."),
    ] = None,
    generated: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Generated files, likewise.")
    ] = None,
    tree: options.Tree = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print trials, sections and problems as JSON.")
    ] = False,
) -> None:
    """Show the tools, tokens and cost in the logs of Claude Code, Codex or OpenCode."""
    from benchlib.analysis.loading.repositories import load_logs_or_repository

    results = load_logs_or_repository(path, answer or (), generated or (), tree)

    from benchlib.reporting.terminal import breakdown

    typer.echo(breakdown.as_json(results) if as_json else breakdown.summary(results))
