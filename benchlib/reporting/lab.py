"""What `benchlib lab` opens: a copy of the explore notebook, in a JupyterLab that calls nobody."""

import os
import re
import sys
from pathlib import Path
from urllib.parse import quote

import nbformat

from benchlib.analysis.loading.load import is_run
from benchlib.study import resources
from benchlib.study.errors import BenchlibError
from benchlib.study.files import read_text, user_path, write_atomically
from benchlib.study.run import MANIFEST, Run

_OFFLINE = (
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)


def newest_run() -> Path:
    manifests = list(Path("runs").glob(f"*/{MANIFEST}"))
    if not manifests:
        raise BenchlibError(
            "there is no run in runs/; name a run, logs or a table, or make one: benchlib demo"
        )
    return max(manifests, key=lambda manifest: manifest.stat().st_mtime).parent


def own_notebook(path: Path) -> Path:
    """A copy of explore.ipynb that is set to `path`: in a run's folder, else in the current one.

    A copy that is already there keeps its edits.
    """
    path = user_path(path).resolve()
    if not path.exists():
        raise BenchlibError(f"{path}: no such file or folder")
    study_folder = Run.open(path).manifest.study_folder if is_run(path) else None
    copy = path / "explore.ipynb" if is_run(path) else Path.cwd() / f"explore-{path.stem.lstrip('.')}.ipynb"
    original = resources.find("notebooks/explore.ipynb", Path(study_folder) if study_folder else None)
    source = copy if copy.exists() else original
    try:
        notebook = nbformat.reads(read_text(source), as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise BenchlibError(f"{source} is not a readable notebook: {error}") from error
    # Relative, so that it still works after the run has been moved.
    setting = f"run = {'.' if is_run(path) else str(path)!r}"
    parameters = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    before = [cell.source for cell in parameters]
    for cell in parameters:
        cell.source = re.sub(r"^run = .*", lambda _: setting, cell.source, flags=re.MULTILINE)
    if source != copy or before != [cell.source for cell in parameters]:
        write_atomically(copy, nbformat.writes(notebook))
    return copy


def lab_command(notebook: Path, options: list[str]) -> list[str]:
    root = Path.cwd() if notebook.is_relative_to(Path.cwd()) else notebook.parent
    return [
        *(sys.executable, "-m", "jupyterlab"),
        f"--ServerApp.root_dir={root}",
        f"--LabApp.default_url=/lab/tree/{quote(notebook.relative_to(root).as_posix())}",
        *_OFFLINE,
        *options,
    ]


def lab_environment() -> dict[str, str]:
    """The `python3` kernel must be this interpreter, whatever other kernels the user has."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    return {**os.environ, "PATH": path, "JUPYTER_PREFER_ENV_PATH": "1"}
