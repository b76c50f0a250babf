from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from benchlib.cli import options


def command(
    repo: Annotated[str, Argument(help="The source to serve: a folder, a git URL, npm:... or pypi:...")],
    server: Annotated[str, Option(metavar="S", help=options.SERVER_HELP)],
    question: Annotated[
        str | None, Argument(help="The query to try; by default a name that the source defines.")
    ] = None,
    call: Annotated[
        str | None, Option(metavar="'TOOL ARG=VALUE...'", help="Try this call in place of the query.")
    ] = None,
    query: options.Query = None,
    index: options.Index = None,
    index_call: options.IndexCall = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Save a draft preset in this new file.")] = None,
) -> None:
    """Show a server's tools and what they cost, try a call, and show what is read from the response."""
    from benchlib.cli.servers import one_server
    from benchlib.execution.trying import try_server

    try_server(repo, one_server(server, query, index, index_call), question, call, save)
