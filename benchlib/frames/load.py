"""`benchlib.load`: tells what a path holds, and reads it.

Imports are late on purpose. Logs are read without pydantic, and polars loads while workers read them.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from benchlib.frames.log_rows import Request, why_no_log
from benchlib.frames.log_workers import read_all
from benchlib.logs.finding import ANY_LOG, find_logs, read_log
from benchlib.logs.prices import PRICES, load_prices
from benchlib.system.errors import BenchlibError
from benchlib.system.files import user_path
from benchlib.system.tuning import collector_paused

if TYPE_CHECKING:
    from benchlib.frames.results import Results


class NothingToLoad(BenchlibError):
    """A path that exists, and holds nothing that `load` reads."""


def load(
    path: str | os.PathLike[str],
    answer: str | Iterable[str] = (),
    generated: str | Iterable[str] = (),
    tree: str | os.PathLike[str] | None = None,
) -> "Results":
    """The frames of a run, an agent's log, a folder of logs or scorecards, or a metrics table.

    `answer` and `generated` are globs of files, for the envelope's shares; in a run they replace the study's.
    `tree` is the folder of source that the agent worked in. Responses in logs, and in runs of the first
    release, are matched against it; without it they are taken at their word, and `verified` is false.
    """
    path = Path(os.path.abspath(user_path(path)))  # noqa: PTH100 (a link keeps its own name)
    answer, generated = ([globs] if isinstance(globs, str) else list(globs) for globs in (answer, generated))
    if not path.exists():
        raise BenchlibError(f"{path}: no such file or folder")
    if not (path.is_file() or path.is_dir()):
        raise BenchlibError(f"{path} is a pipe or a device, which cannot be read twice; save it to a file")
    folder = path.parent if path.name == "run.json" else path
    if is_run(folder):
        from benchlib.frames.runs import load_run
        from benchlib.study.run_folder import Run

        return load_run(Run.open(folder), answer=answer, generated=generated, tree=tree)

    if results := _logs(path, answer, generated, tree):
        return results
    from benchlib.frames.scorecards import scorecard_results
    from benchlib.frames.table_results import table_results

    if results := scorecard_results(path) or table_results(path):
        return results
    if path.is_dir():
        logs = map(read_log, find_logs(path))
        unread = next((f"; {log.file}: {why}" for log in logs if (why := why_no_log(log))), "")
        raise NothingToLoad(f"{path} is no run, and holds no {ANY_LOG}, and no scorecard{unread}")
    raise NothingToLoad(f"{path} is no {ANY_LOG}: {why_no_log(read_log(str(path))) or 'it is empty'}")


def is_run(folder: Path) -> bool:
    """Someone else's folder of logs may have a `run.json` too. One that is damaged still marks a run."""
    manifest = folder / "run.json"
    if not manifest.is_file():
        return False
    with manifest.open("rb") as opened:
        return (
            b'"benchlib"' in opened.read(4096) or (folder / PRICES).is_file() or (folder / "trials").is_dir()
        )


def _logs(
    path: Path, answer: list[str], generated: list[str], tree: str | os.PathLike[str] | None
) -> "Results | None":
    request = Request(str(path if path.is_dir() else path.parent), answer, generated, load_prices())
    if tree is not None:
        from benchlib.frames.verification import UsersTree

        request.tree = UsersTree(tree)
    with collector_paused():
        parts = read_all(path, request)
        files = {trial: its_files for part in parts for trial, its_files in part.files.items()}
        if not files:
            return None

        from benchlib.frames import assembly
        from benchlib.frames.results import Results

        built = assembly.build([part.rows for part in parts])
        built["trials"] = assembly.without_unread_envelopes(built).sort("started_at", maintain_order=True)
        return Results.of(path, built | {"files": files})
