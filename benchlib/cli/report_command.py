from pathlib import Path
from typing import Annotated

import typer

from benchlib.cli import options


def command(
    run: Annotated[Path, typer.Argument(help="A run, a log, a folder of logs or a metrics table.")],
    public: Annotated[
        bool,
        typer.Option(
            "--public", help="Write a copy with no source, transcripts, local paths or internal analysis."
        ),
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="The folder to write to; by default the run's reports/.")
    ] = None,
    study: Annotated[
        str | None, typer.Option(help="Judge by this study's bars and baseline, as a metrics table needs.")
    ] = None,
    notebook: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Export this notebook instead, as a report of the same name."),
    ] = None,
    tree: options.Tree = None,
) -> None:
    """Write the report as HTML and markdown, from your copy of its notebook if you have one."""
    from benchlib.reporting.export import write_reports

    print(write_reports(run, public=public, out=out, study=study, notebook=notebook, tree=tree))
