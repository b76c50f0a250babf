"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Out = Annotated[
    Path | None, Option(metavar="DIR", help="The run's folder; the same one resumes. By default runs/<name>.")
]
Runner = Annotated[
    str | None, Option(metavar="R", help="replay, api, headless, interactive, codex or opencode.")
]
Model = Annotated[str | None, Option(metavar="M", help="For arms that name no model of their own.")]
Repeats = Annotated[str | None, Option(metavar="N", help="Rounds, or auto.")]
Workers = Annotated[int | None, Option(metavar="N", min=1, help="Agents at work at once.")]
MaxCost = Annotated[
    float | None, Option(metavar="USD", min=0, help="The most that the run may spend, resumes included.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan and the most it can cost, and stop.")]
Gate = Annotated[
    bool, Option("--gate", help="Exit with the gate's code: 0 for pass, 1 for fail, 3 for inconclusive.")
]
Accept = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A check's finding is intended, such as a removed tool; may be repeated."),
]
Tree = Annotated[
    Path | None,
    Option(metavar="DIR", help="The source that the agent worked in, to match its responses against."),
]
Subfolder = Annotated[str | None, Option(metavar="DIR", help="Use only this folder of the repository.")]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Draw no question about this folder or these files; may be repeated."),
]
SERVER_HELP = "A preset's name or file, NAME@VERSION, a command, a URL, or an mcpServers file."
Query = Annotated[
    list[str] | None,
    Option(metavar="'TOOL ARG=VALUE...'", help="The call that takes {query}; by default benchlib chooses."),
]
Index = Annotated[
    list[str] | None, Option(metavar="COMMAND", help="A command that indexes the tree; may be repeated.")
]
IndexCall = Annotated[
    list[str] | None,
    Option(metavar="'TOOL ARG=VALUE...'", help="A tool call that indexes the tree; may be repeated."),
]
