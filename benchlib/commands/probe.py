"""Ranking servers on a repository, with no study file."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from benchlib.commands import options

HISTORY_BASELINE = "bm25"
STRUCTURAL_BASELINE = "grep-and-read"


def probe_command(
    repo: Annotated[str, Argument(help="The source to mine: a folder, a git URL, npm:... or pypi:...")],
    server: Annotated[
        list[str],
        Option(metavar="S", help=f"{options.SERVER_HELP} Repeat it to compare servers."),
    ],
    count: Annotated[int, Option(metavar="N", min=1, help="Ask N questions of each sort.")] = 100,
    structural: Annotated[
        bool,
        Option(
            "--structural",
            help="Also ask for definitions, callers and imports. "
            "--gate and --unlisted-tools imply it, and so does a source with no history.",
        ),
    ] = False,
    seed: Annotated[int, Option(metavar="N", help="Another seed draws other questions.")] = 0,
    out: options.Out = None,
    dry_run: options.DryRun = False,
    gate: options.Gate = False,
    query: options.Query = None,
    index: options.Index = None,
    index_call: options.IndexCall = None,
    unlisted_tools: Annotated[
        bool,
        Option("--unlisted-tools", help="Add an arm for each server's tools that agents are not offered."),
    ] = False,
    subfolder: options.Subfolder = None,
    exclude: options.Exclude = None,
) -> None:
    """Rank servers against keyword search on questions from a repository's history, for free."""
    from benchlib.commands.consent import run_plan
    from benchlib.commands.server_options import server_arms
    from benchlib.running.plan import make_plan
    from benchlib.study.sources import anchored, parse_source

    source = anchored(repo, Path.cwd())
    name = parse_source(source).name
    servers = server_arms(server, query, index, index_call)
    if unlisted_tools:
        servers |= {f"{arm}-unlisted": keys | {"unlisted_tools": True} for arm, keys in servers.items()}
    study: dict[str, Any] = {"name": f"probe-{name}", "kind": "probe", "runner": "replay", "seed": seed}
    mining = {"count": count, "selection": "varied", "exclude": exclude or []}
    folder = {"subfolder": subfolder} if subfolder else {}
    target = {"source": source, **folder, "questions": "history", "mining": mining}
    arms: dict[str, dict[str, Any]] = dict(servers)
    targets = {}
    if reason := _why_no_history(target, seed, is_dry=dry_run):
        study["description"] = f"Only structural questions are asked, because {reason}."
        print(study["description"], file=sys.stderr)
    else:
        arms = {HISTORY_BASELINE: {"server": HISTORY_BASELINE}} | arms
        targets[f"{name}-history"] = target
    if reason or structural or gate or unlisted_tools:
        arms = {STRUCTURAL_BASELINE: {}} | arms
        targets[name] = target | {"questions": "mined"}
    if gate:
        # The gate needs a bar: each server must find as much as the first arm, which takes no history.
        bar = {"metric": "recall", "margin": 0.05, "targets": [name]}
        study["bars"] = [{"name": f"{arm} finds as much", "arm": arm, **bar} for arm in servers]
    run_plan(make_plan(study | {"arms": arms, "targets": targets}), out, dry_run=dry_run, gate=gate)


def _why_no_history(target: dict[str, Any], seed: int, is_dry: bool) -> str | None:
    """A dry run fetches nothing, so it takes a URL to have a history."""
    from benchlib.study.schema import Target
    from benchlib.study.sources import parse_source
    from benchlib.tasks.history import NoHistory, mine_history

    source = parse_source(target["source"])
    is_missing = source.kind == "folder" and not Path(source.location).is_dir()
    try:
        if not (is_missing or (is_dry and source.kind == "git")):
            mine_history(Target(**target), seed)
    except NoHistory as reason:
        return str(reason)
    return None
