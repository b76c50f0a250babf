import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    run: Annotated[
        Path | None,
        Argument(metavar="[RUN]", help="A run, logs or a metrics table; by default the newest run in runs/."),
    ] = None,
    study: Annotated[
        str | None,
        Option(metavar="FILE", help="Use this study's bars and baseline in place of the run's own."),
    ] = None,
    port: Annotated[int | None, Option(help="By default 8888, or the next free one.")] = None,
    browser: Annotated[bool, Option(help="Open a browser, or only print the address.")] = True,
) -> None:
    """Open a run in JupyterLab, in a copy of the explore notebook that is yours to edit."""
    from benchlib.reporting import lab

    options = [] if port is None else [f"--port={port}"]
    if not browser:
        options.append("--no-browser")
    # Containers and CI often have no other user.
    if os.geteuid() == 0:
        options.append("--allow-root")
    arguments = lab.lab_command(lab.own_notebook(run or lab.newest_run(), study), options)
    os.execve(arguments[0], arguments, lab.lab_environment())
