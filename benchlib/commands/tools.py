"""Commands that set benchlib up, and look at this machine or a server."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from benchlib.commands import options


def init_command(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the copies go.")],
    notebook: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also copy this notebook, such as report_ab. Repeat it for several."),
    ] = None,
) -> None:
    """Copy the studies, presets, prompts and prices, and any notebook you name. Overwrites nothing."""
    from benchlib.system.resources import copy_shipped

    copied, kept = copy_shipped(folder, notebook or ())
    print(f"Copied {copied} files to {folder}" + (f"; kept {kept} that were there" if kept else ""))
    print("Commands that you run in that folder use these copies. Try: benchlib run demo --dry-run")


def doctor_command() -> None:
    """Check programs, keys, presets and disk. Exits 1 if no study could run."""
    from benchlib.commands.support.doctor import essentials, extras

    needed = essentials()
    found = [*needed, *extras()]
    width = max(len(finding.name) for finding in found)
    for finding in found:
        print(f"{'ok' if finding.ok else 'missing':8}{finding.name:{width}}  {finding.text}")
    if not all(finding.ok for finding in needed):
        raise typer.Exit(1)


def tools_command(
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
    from benchlib.commands.server_options import one_server
    from benchlib.commands.support.trying import try_server

    try_server(repo, one_server(server, query, index, index_call), question, call, save)


def cache_command(
    clear: Annotated[bool, Option("--clear", help="Delete it all. Runs stay whole.")] = False,
) -> None:
    """Show or clear the cache of trees, builds and indexes."""
    from benchlib.system import cache

    sizes = {part: cache.size_of(cache.cache_root() / part) for part in cache.PARTS}
    if clear:
        cache.clear()
        print(f"Freed {sum(sizes.values()) / 2**20:,.0f} MiB in {cache.cache_root()}")
        return
    print(cache.cache_root())
    for part, size in sizes.items():
        print(f"  {part:8} {size / 2**20:>8,.0f} MiB")
