"""Gathers the commands, and turns errors into messages and exit codes."""

import sys
from collections.abc import Callable

import typer

from benchlib.commands import ab, ask, grade, probe, reading, run, suite, tools
from benchlib.system.errors import BenchlibError
from benchlib.system.tuning import skip_slow_imports

COMMANDS: list[Callable[..., None]] = [
    run.demo_command, tools.init_command, tools.doctor_command, run.run_command, ask.ask_command,
    ab.ab_command, probe.probe_command, tools.tools_command, reading.inspect_command, reading.import_command,
    suite.suite_command, grade.grade_command, reading.report_command, reading.gate_command,
    run.bisect_command, run.replay_command, reading.lab_command, tools.cache_command,
]  # fmt: skip

app = typer.Typer(
    help="Does this code-intelligence MCP server make a coding agent better, cheaper and faster?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in COMMANDS:
    app.command(command.__name__.removesuffix("_command"))(command)


def main() -> None:
    skip_slow_imports()
    try:
        app(prog_name="benchlib")
    except (BenchlibError, OSError) as error:
        print(f"benchlib: {error}", file=sys.stderr)
        sys.exit(2)
