from pathlib import Path
from typing import Annotated

import typer


def command(
    study: Annotated[str, typer.Argument(help="A study file, a shipped study's name, or a run's folder.")],
    bar: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only this bar; by default all that the bad build fails."),
    ] = None,
    good: Annotated[
        str | None,
        typer.Option(metavar="REV", help="A version or commit that passes; by default the baseline's."),
    ] = None,
    bad: Annotated[
        str | None, typer.Option(metavar="REV", help="A later one that fails; by default the judged arm's.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keeps each step's run; by default runs/<name>-bisect.")
    ] = None,
) -> None:
    """Find, by replay, the first published version or commit at which a bar fails."""
    from benchlib.execution.bisect import bisect
    from benchlib.reporting.text import printable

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
