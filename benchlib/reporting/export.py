"""Executes the report notebooks for a run, a log or a table, and writes them as HTML and markdown."""

import re
import tempfile
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from benchlib.analysis.evidence import Evidence
from benchlib.analysis.gate import check_bars
from benchlib.analysis.loading.load import load
from benchlib.analysis.results import Results
from benchlib.reporting import languages_pages, rendering
from benchlib.reporting.cells import shown_cells
from benchlib.reporting.pages import Page
from benchlib.reporting.privacy import Scrub, scrubber
from benchlib.reporting.trial_pages import with_timelines, without_trial_links
from benchlib.setup.kernels import Kernel
from benchlib.study import resources
from benchlib.study.errors import BenchlibError
from benchlib.study.files import read_text, user_path, write_atomically
from benchlib.study.loading import load_study

# A user's own altair chart would otherwise ask for a script, and each page would load the run again.
_PREAMBLE = """
import functools, altair, benchlib

def _load(*paths, _anew=benchlib.load, _once=functools.cache(benchlib.load), **options):
    return _anew(*paths, **options) if options or len(paths) != 1 else _once(*paths)

benchlib.load = _load
altair.renderers.enable("svg")
"""


def write_reports(
    path: Path | str, public: bool = False, out: Path | str | None = None, study: Path | str | None = None
) -> Path:
    """Write the report of whatever `benchlib.load` reads, and return its main HTML page.

    A run's goes to its `reports/`; any other to `benchlib-reports/<name>/` in the current folder. A `public`
    one goes to `public/` in there, and has no source, transcripts, local paths or internal analysis.
    `study` is a file whose bars and baseline replace the run's own, as a metrics table needs.
    """
    path = user_path(path).resolve()
    with Kernel() as kernel:
        results = load(path)
        folder = user_path(out).resolve() if out else _usual_folder(results, path, public)
        scrub = scrubber(path, results.run) if public else str
        pages = _pages(results, study)
        _prepare(kernel)
        for page in pages:
            _remove(folder / page.name, whole=public and page.private)
            if not (public and page.private):
                notebook = _execute(kernel, page, results, path, public)
                _write(notebook, page, None if public else results, folder, scrub)
    if results.run and results.run.study.kind == "languages":
        for name, text in languages_pages.files(results.run, public).items():
            write_atomically(folder / name, scrub(text))
    return folder / f"{pages[0].name}.html"


def _usual_folder(results: Results, path: Path, public: bool) -> Path:
    # Never beside logs: they may lie in the client's own folder.
    folder = results.run.reports if results.run else Path.cwd() / "benchlib-reports" / path.stem.lstrip(".")
    return folder / "public" if public else folder


def _pages(results: Results, study: Path | str | None) -> list[Page]:
    if study is not None:
        file = resources.named(str(study), "studies")
        check_bars(load_study(file), file, Evidence(results))
        return [Page("report_ab", parameters={"study": str(file)})]
    if results.run is None:
        return [Page("report_ab" if results.trials["arm"].drop_nulls().n_unique() > 1 else "report_sessions")]
    if results.run.study.kind == "languages":
        return languages_pages.pages(results.run)
    return [Page(results.run.study.traits.report)]


def _prepare(kernel: Kernel) -> None:
    cell = nbformat.v4.new_code_cell(_PREAMBLE, metadata={"tags": ["parameters"]})
    with tempfile.TemporaryDirectory() as folder:
        preamble = Path(folder) / "preamble.ipynb"
        nbformat.write(nbformat.v4.new_notebook(cells=[cell]), preamble)
        kernel.execute(preamble, {})


def _execute(kernel: Kernel, page: Page, results: Results, path: Path, public: bool) -> NotebookNode:
    study_folder = results.run.manifest.study_folder if results.run else None
    source = resources.find(f"notebooks/{page.notebook}.ipynb", Path(study_folder) if study_folder else None)
    if '"parameters"' not in read_text(source):
        raise BenchlibError(
            f'{source} has no cell tagged "parameters", so it cannot be given the run; tag one'
        )
    notebook = kernel.execute(source, {"run": str(path), "public": public, **page.parameters})
    notebook.cells = shown_cells(notebook.cells, public)
    return notebook


def _write(notebook: NotebookNode, page: Page, trials_of: Results | None, folder: Path, scrub: Scrub) -> None:
    stem = folder / page.name
    images = rendering.Images(f"{stem.name}_files", scrub)
    write_atomically(Path(f"{stem}.md"), scrub(rendering.to_markdown(notebook, images)))
    for name, content in images.files.items():
        write_atomically(stem.parent / name, content)
    body = scrub(rendering.to_html(notebook, images))
    body = with_timelines(body, trials_of, page.targets, stem) if trials_of else without_trial_links(body)
    write_atomically(Path(f"{stem}.html"), rendering.whole_page(body))


def _remove(stem: Path, whole: bool) -> None:
    """What an earlier export of the page left, and this one might not overwrite."""
    stale = [Path(f"{stem}.html"), Path(f"{stem}.md")] if whole else []
    for file in Path(f"{stem}_files").glob("*"):
        if re.fullmatch(r"(chart|trials)-\d+\.\w+", file.name):
            stale.append(file)
    for file in stale:
        file.unlink(missing_ok=True)
