"""Asking agents one question, with no study file."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from benchlib.commands import options

# A rule for one command gives the tool, and the client then allows what it knows to be read-only.
SESSION_TOOLS = ["Grep", "Glob", "Read", "Agent", "Bash(ls *)"]


def ask_command(
    repo: Annotated[str, Argument(help="The source to ask about: a folder, a git URL, npm:... or pypi:...")],
    question: Annotated[str, Argument(help="What the agent is asked.")],
    runner: options.Runner = "interactive",
    server: Annotated[str, Option(metavar="S", help=f"{options.SERVER_HELP} Or none.")] = "codegraph",
    label: Annotated[
        str | None, Option(metavar="L", help="Names the run and its files; by default the repository's name.")
    ] = None,
    repeats: options.Repeats = "1",
    explore: Annotated[bool, Option("--explore", help="Have the Explore subagent do the work.")] = False,
    model: options.Model = None,
    out: options.Out = None,
    max_cost: options.MaxCost = None,
    dry_run: options.DryRun = False,
    query: options.Query = None,
    index: options.Index = None,
    index_call: options.IndexCall = None,
) -> None:
    """Ask Claude Code one question, and show which tools it used.

    With AGENT_EVAL_OUT set, the run goes in that folder, beside itrun-<label>.txt and run-<label>.jsonl.
    """
    from benchlib.commands.consent import run_plan
    from benchlib.commands.server_options import one_server
    from benchlib.commands.support.sweep import leave_files, sweep_text
    from benchlib.running.opening import default_folder
    from benchlib.running.plan import make_plan
    from benchlib.study.sources import anchored, parse_source
    from benchlib.system.errors import BenchlibError
    from benchlib.system.files import user_path

    if not question.strip():
        raise BenchlibError("the question is empty")
    source = anchored(repo, Path.cwd())
    name = parse_source(source).name
    study: dict[str, Any] = {
        "name": label or name,
        "kind": "sessions",
        "arms": {"agent": {} if server == "none" else one_server(server, query, index, index_call)},
        "targets": {name: {"source": source, "questions": [{"id": "question", "text": question}]}},
    }
    if str(runner).strip().lower() in ("headless", "interactive"):
        study |= {"tools": SESSION_TOOLS, **({"subagent": "Explore"} if explore else {})}
    elif explore:
        raise BenchlibError("--explore needs Claude Code: choose --runner headless or interactive")
    plan = make_plan(study, runner=runner, model=model, repeats=repeats)
    named = os.environ.get("AGENT_EVAL_OUT", "").strip()
    files = user_path(named) if named else None
    folder = user_path(out) if out else default_folder(plan, files)
    try:
        results = run_plan(plan, folder, max_cost=max_cost, dry_run=dry_run, summary=False)
    finally:
        # A trial that failed is the one whose pane is most wanted.
        if files and not dry_run:
            leave_files(folder, files, plan.study.name if out else folder.name)
    if results:
        print(f"Run and report: {folder}\n\n{sweep_text(results)}")
