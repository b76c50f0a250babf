"""What `benchlib lab` opens: a copy of the explore notebook, in a JupyterLab that stays offline."""

import hashlib
import os
import re
import sys
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

import nbformat
from turbohtml.clean import DEFAULT_TAGS, OnDisallowed, Policy, Sanitizer

from benchlib.frames.load import is_run
from benchlib.pages.page import TEMPLATES
from benchlib.pages.timelines import timeline_style
from benchlib.study.loading import load_study
from benchlib.study.run_folder import Run
from benchlib.system import resources
from benchlib.system.errors import BenchlibError
from benchlib.system.files import read_text, user_path, write_atomically

_OPTIONS = (
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    # Its overrides.json turns off the question about Jupyter's news.
    f"--LabApp.app_settings_dir={TEMPLATES / 'lab'}",
    "--HTMLExporter.filters=clean_html=benchlib.commands.support.lab.sanitized",
)
_SANITIZER = Sanitizer(
    Policy(
        tags=DEFAULT_TAGS
        | {"h1", "h2", "h3", "h4", "h5", "h6", "p", "br", "hr", "div", "span", "pre", "small", "sub", "sup"}
        | {"table", "thead", "tbody", "tr", "th", "td", "details", "summary"},
        attributes={"a": frozenset({"href"}), "*": frozenset({"class", "id", "open"})},
        on_disallowed_tag=OnDisallowed.STRIP,
        remove_with_content=frozenset({"script", "style"}),
    )
)


def sanitized(html: object) -> str:
    """For JupyterLab's export with "Sanitize" ticked. nbconvert's own filter shows most tags as text."""
    clean = _SANITIZER.sanitize(str(html))
    # A timeline is laid out by its style sheet, which went with all the others, as did its bars' places.
    style = f"<style>{timeline_style()}.timeline .track {{ display: none; }}</style>"
    return style + clean if 'class="timeline"' in clean else clean


def own_notebook(path: Path, study: str | None = None) -> Path:
    """A copy of explore.ipynb that is set to `path`: in a run's folder, else in the current one.

    A copy that is already there keeps its edits. `study` gives it another study's bars and baseline.
    """
    path = user_path(path).resolve()
    if not path.exists():
        raise BenchlibError(f"{path}: no such file or folder")
    study_folder = Run.open(path).manifest.study_folder if is_run(path) else None
    copy = path / "explore.ipynb" if is_run(path) else _copy_named_after(path)
    source = copy
    if not copy.exists():
        source = resources.notebook("explore", Path(study_folder) if study_folder else None)
    resources.refuse_old_copy(source, "explore")
    notebook = _read(source)
    # Relative, so that it still works after the run has been moved.
    settings = {"run": "." if is_run(path) else str(path)}
    if study:
        load_study(study)
        settings["study"] = str(resources.named(study, "studies").resolve())
    parameters = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    before = [cell.source for cell in parameters]
    for cell in parameters:
        cell.source = re.sub(
            rf"(?m)^({'|'.join(settings)}) = .*",
            lambda line: f"{line[1]} = {settings[line[1]]!r}",
            cell.source,
        )
    if source != copy or before != [cell.source for cell in parameters]:
        write_atomically(copy, nbformat.writes(notebook))
    return copy


def _copy_named_after(path: Path) -> Path:
    """If that name's notebook is set to another path, this one gets a suffix."""
    copy = Path.cwd() / f"explore-{path.stem.lstrip('.')}.ipynb"
    if copy.exists() and not any(f"run = {str(path)!r}" in cell.source for cell in _read(copy).cells):
        return copy.with_stem(f"{copy.stem}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:6]}")
    return copy


def _read(path: Path) -> nbformat.NotebookNode:
    try:
        notebook: nbformat.NotebookNode = nbformat.reads(read_text(path), as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise BenchlibError(f"{path} is not a readable notebook: {error}") from error
    return notebook


def open_in_jupyterlab(notebook: Path, port: int | None, browser: bool) -> NoReturn:
    root = Path.cwd() if notebook.is_relative_to(Path.cwd()) else notebook.parent
    arguments = [
        *(sys.executable, "-m", "jupyterlab", *_OPTIONS),
        f"--ServerApp.root_dir={root}",
        f"--LabApp.default_url=/lab/tree/{quote(notebook.relative_to(root).as_posix())}",
        *[f"--port={port}"] * (port is not None),
        *["--no-browser"] * (not browser),
        # Containers and CI often have no other user.
        *["--allow-root"] * (os.geteuid() == 0),
    ]
    # The `python3` kernel must be this interpreter, whatever other kernels the user has.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    os.execve(sys.executable, arguments, {**os.environ, "PATH": path, "JUPYTER_PREFER_ENV_PATH": "1"})
