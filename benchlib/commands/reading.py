"""Commands that read runs and logs."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from benchlib.commands import options
from benchlib.system.errors import BenchlibError


def inspect_command(
    path: Annotated[
        Path,
        Argument(
            help="A stream, a session, a folder of logs or a run; or a repository, for its newest session."
        ),
    ],
    answer: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Files that hold the answer, for envelope shares."),
    ] = None,
    generated: Annotated[list[str] | None, Option(metavar="GLOB", help="Generated files, likewise.")] = None,
    tree: options.Tree = None,
    as_json: Annotated[bool, Option("--json", help="Print trials, sections and problems as JSON.")] = False,
) -> None:
    """Show the tools, tokens and cost in the logs of Claude Code, Codex or OpenCode."""
    from benchlib.commands.support.newest_session import load_logs_or_repository

    results = load_logs_or_repository(path, answer or (), generated or (), tree)

    from benchlib.commands.support import breakdown

    typer.echo(breakdown.as_json(results) if as_json else breakdown.summary(results))


def _refuse_a_file(folder: Path) -> Path:
    """Checked before the missing options are, since those would not help."""
    if folder.is_file():
        raise BenchlibError(
            f"{folder} is a file, and `import` takes a folder of transcripts. "
            f"A metrics table or a single log needs no import: benchlib report {shlex.quote(str(folder))}"
        )
    return folder


def import_command(
    folder: Annotated[
        Path,
        Argument(
            metavar="DIR", callback=_refuse_a_file, help="Holds the logs of Claude Code, Codex or OpenCode."
        ),
    ],
    layout: Annotated[
        str,
        Option(
            metavar="PATTERN",
            help="Where each transcript lies in DIR, with {arm} and any of {target}, {task}, {repeat} and *.",
        ),
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The new run's folder.")],
    baseline: Annotated[
        str | None, Option(metavar="ARM", help="The arm that the others are compared with.")
    ] = None,
    study: Annotated[
        str | None,
        Option(metavar="FILE", help="Take bars, and targets' sources and questions, from it."),
    ] = None,
    tree: options.Tree = None,
) -> None:
    """Turn a folder of someone else's transcripts into a run."""
    from benchlib.commands.support.breakdown import overview_by_arm
    from benchlib.commands.support.importing import import_transcripts
    from benchlib.frames.runs import load_run

    run = import_transcripts(folder, layout, out, baseline, study, tree)
    print(overview_by_arm(load_run(run)))
    print(f"\nNext: benchlib report {shlex.quote(str(out))}")


def report_command(
    run: Annotated[Path, Argument(help="A run, a log, a folder of logs or a metrics table.")],
    public: Annotated[
        bool,
        Option(
            "--public", help="Write a copy with no source, transcripts, local paths or internal analysis."
        ),
    ] = False,
    out: Annotated[Path | None, Option(help="The folder to write to; by default the run's reports/.")] = None,
    study: Annotated[
        str | None, Option(help="Judge by this study's bars and baseline, as a metrics table needs.")
    ] = None,
    notebook: Annotated[
        Path | None,
        Option(metavar="FILE", help="Export this notebook instead, as a report of the same name."),
    ] = None,
    tree: options.Tree = None,
) -> None:
    """Write the report as HTML and markdown, from your copy of its notebook if you have one."""
    from benchlib.pages.export import write_reports

    print(write_reports(run, public=public, out=out, study=study, notebook=notebook, tree=tree))


def gate_command(
    run_or_table: Annotated[Path, Argument(help="A run, or a metrics table: CSV, TSV or parquet.")],
    study: Annotated[
        str | None, Option(metavar="FILE", help="Judge by this study's bars; a table needs one.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the verdicts as JSON.")] = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a short summary for a pull request.")
    ] = None,
    accept: options.Accept = None,
) -> None:
    """Judge the bars and the built-in checks. Exits with 0 for pass, 1 for fail and 3 for inconclusive."""
    from benchlib.frames.load import load
    from benchlib.gating.verdict import gate, under_study
    from benchlib.pages.findings import terminal_summary
    from benchlib.pages.gate_files import junit_xml, markdown_summary, write_output
    from benchlib.pages.text import printable

    if run_or_table.suffix == ".toml":
        raise BenchlibError(f"{run_or_table} is a study; run it, and give `gate` the run's folder")
    results = load(run_or_table)
    for file, line, message in results.problems.iter_rows() if results.run is None else ():
        typer.echo(printable(f"benchlib: {file}{f':{line}' if line else ''}: {message}"), err=True)
    results = under_study(results, study) if study else results
    judged = gate(results, study, accept or ())
    name = results.study.name if results.study else run_or_table.stem
    if junit:
        write_output(junit, junit_xml(judged, name))
    if markdown:
        write_output(markdown, markdown_summary(judged, name, results))
    print(json.dumps(judged.to_dict(), indent=2) if as_json else terminal_summary(results, judged))
    raise typer.Exit(judged.exit_code)


def lab_command(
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
    from benchlib.commands.support.lab import open_in_jupyterlab, own_notebook
    from benchlib.system.resources import find_run

    open_in_jupyterlab(own_notebook(run or find_run(), study), port, browser)
