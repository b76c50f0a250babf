from pathlib import Path
from typing import Annotated

from typer import Argument


def command(folder: Annotated[Path, Argument(metavar="DIR", help="Where the copies go.")]) -> None:
    """Copy the notebooks, studies, presets, prompts and prices, to edit. Overwrites nothing."""
    from benchlib.study.resources import copy_shipped

    copied, kept = copy_shipped(folder)
    print(f"Copied {copied} files to {folder}" + (f"; kept {kept} that were there" if kept else ""))
    print("Commands that you run in that folder use these copies. Try: benchlib run demo --dry-run")
