from pathlib import Path
from typing import Annotated

import typer


def command(
    run_or_table: Annotated[Path, typer.Argument(help="A run, or a metrics table: CSV, TSV or parquet.")],
    study: Annotated[
        str | None, typer.Option(metavar="FILE", help="Judge by this study's bars; a table needs one.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdicts as JSON.")] = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a short summary for a pull request.")
    ] = None,
) -> None:
    """Judge the bars and the built-in checks. Exits with 0 for pass, 1 for fail and 3 for inconclusive."""
    import json

    from benchlib.analysis.gate import gate, under_study
    from benchlib.analysis.loading.load import load
    from benchlib.reporting.findings import summarise
    from benchlib.reporting.gate_files import junit_xml, markdown_summary, write_output
    from benchlib.reporting.text import printable
    from benchlib.study.errors import BenchlibError

    if run_or_table.suffix == ".toml":
        raise BenchlibError(f"{run_or_table} is a study; run it, and give `gate` the run's folder")
    results = load(run_or_table)
    for file, line, message in results.problems.iter_rows() if results.run is None else ():
        typer.echo(printable(f"benchlib: {file}{f':{line}' if line else ''}: {message}"), err=True)
    results = under_study(results, study) if study else results
    judged = gate(results, study)
    name = results.study.name if results.study else run_or_table.stem
    if junit:
        write_output(junit, junit_xml(judged, name))
    if markdown:
        write_output(markdown, markdown_summary(judged, name, results))
    print(json.dumps(judged.to_dict(), indent=2) if as_json else printable(str(summarise(results, judged))))
    raise typer.Exit(judged.exit_code)
