from pathlib import Path
from typing import Annotated

from typer import Argument


def command(
    run: Annotated[Path, Argument(help="A run that the replay runner made.")],
    trial: Annotated[str, Argument(help="A trial's id, as reports give it: target/question/arm/1.1.")],
) -> None:
    """Make one trial's calls again, on a fresh index, and print the responses. The run is not changed."""
    from benchlib.execution.reproduce import reproduce
    from benchlib.study.run import Run

    print(reproduce(Run.open(run), trial))
