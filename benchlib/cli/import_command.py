import shlex
from pathlib import Path
from typing import Annotated

import typer

from benchlib.cli import options
from benchlib.study.errors import BenchlibError


def _refuse_a_file(folder: Path) -> Path:
    """Checked before the missing options are, since those would not help."""
    if folder.is_file():
        raise BenchlibError(
            f"{folder} is a file, and `import` takes a folder of transcripts. "
            f"A metrics table or a single log needs no import: benchlib report {shlex.quote(str(folder))}"
        )
    return folder


def command(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="DIR", callback=_refuse_a_file, help="Holds the logs of Claude Code, Codex or OpenCode."
        ),
    ],
    layout: Annotated[
        str,
        typer.Option(
            metavar="PATTERN",
            help="Where each transcript lies in DIR, with {arm} and any of {target}, {task}, {repeat} and *.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The new run's folder.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="ARM", help="The arm that the others are compared with.")
    ] = None,
    study: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Take bars, and targets' sources and questions, from it."),
    ] = None,
    tree: options.Tree = None,
) -> None:
    """Turn a folder of someone else's transcripts into a run."""
    from benchlib.analysis.runs import load_run
    from benchlib.execution.importing import import_transcripts
    from benchlib.reporting.terminal.breakdown import overview_by_arm

    run = import_transcripts(folder, layout, out, baseline, study, tree)
    print(overview_by_arm(load_run(run)))
    print(f"\nNext: benchlib report {shlex.quote(str(out))}")
