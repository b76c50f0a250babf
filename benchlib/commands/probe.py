"""Ranking servers on a repository, with no study file."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from benchlib.commands import options

BASELINE = "grep-and-read"


def probe_command(
    repo: Annotated[str, Argument(help="The source to mine: a folder, a git URL, npm:... or pypi:...")],
    server: Annotated[
        list[str],
        Option(metavar="S", help=f"{options.SERVER_HELP} Repeat it to compare servers."),
    ],
    count: Annotated[
        int, Option(metavar="N", min=1, help="Ask N questions from history, and N structural ones.")
    ] = 100,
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
    """Rank servers against keyword search on questions from a repository's history and source, for free."""
    from benchlib.commands.consent import run_plan
    from benchlib.commands.server_options import server_arms
    from benchlib.running.plan import make_plan
    from benchlib.study.sources import anchored, parse_source

    source = anchored(repo, Path.cwd())
    name = parse_source(source).name
    arms: dict[str, dict[str, Any]] = {BASELINE: {}, **server_arms(server, query, index, index_call)}
    if unlisted_tools:
        arms |= {f"{arm}-unlisted": keys | {"unlisted_tools": True} for arm, keys in arms.items() if keys}
    mining = {"count": count, "selection": "varied", "exclude": exclude or []}
    folder = {"subfolder": subfolder} if subfolder else {}
    study: dict[str, Any] = {
        "name": f"probe-{name}",
        "kind": "probe",
        "runner": "replay",
        "seed": seed,
        "arms": arms,
        "targets": {name: {"source": source, **folder, "questions": "mined", "mining": mining}},
    }
    if gate:
        # The gate needs a bar: each server must find as much as the first arm, which takes no history.
        study["bars"] = [
            {
                "name": f"{arm} finds as much",
                "metric": "recall",
                "margin": 0.05,
                "arm": arm,
                "targets": [name],
            }
            for arm, settings in list(arms.items())[1:]
            if settings
        ]
    _add_history(study, name, is_dry=dry_run)
    run_plan(make_plan(study), out, dry_run=dry_run, gate=gate)


def _add_history(study: dict[str, Any], name: str, is_dry: bool) -> None:
    """Puts a target with questions from history first, and adds its baselines, if the source has any."""
    from benchlib.study.presets import BASELINES
    from benchlib.study.schema import Target
    from benchlib.study.sources import parse_source
    from benchlib.tasks.history import NoHistory, mine_history

    target = study["targets"][name] | {"questions": "history"}
    source = parse_source(target["source"])
    is_missing = source.kind == "folder" and not Path(source.location).is_dir()
    try:
        if not (is_missing or (is_dry and source.kind == "git")):
            mine_history(Target(**target), study["seed"])
    except NoHistory as reason:
        study["description"] = f"Only structural questions are asked, because {reason}."
        print(study["description"], file=sys.stderr)
        return
    study["targets"] = {f"{name}-history": target} | study["targets"]
    study["arms"] |= {arm: {"server": arm} for arm in BASELINES if arm not in study["arms"]}
