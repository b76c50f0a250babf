"""Gathers the commands, and turns errors into messages and exit codes."""

import sys
from importlib import import_module

import typer

from benchlib.study.errors import BenchlibError
from benchlib.study.tuning import skip_slow_imports

# Each is a module of this package with a function `command`.
COMMANDS = (
    "demo", "init", "doctor", "run", "ask", "ab", "probe", "tools", "inspect", "import", "suite",
    "grade", "report", "gate", "bisect", "replay", "lab", "cache",
)  # fmt: skip

app = typer.Typer(
    help="Does this code-intelligence MCP server make a coding agent better, cheaper and faster?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in COMMANDS:
    app.command(name)(import_module(f"benchlib.cli.{name}_command").command)


def main() -> None:
    skip_slow_imports()
    try:
        app(prog_name="benchlib")
    except (BenchlibError, OSError) as error:
        print(f"benchlib: {error}", file=sys.stderr)
        sys.exit(2)
