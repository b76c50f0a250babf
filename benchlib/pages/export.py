"""Executes the report notebooks for a run, a log or a table, and writes them as HTML and markdown."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import polars as pl
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from benchlib.frames.history_scores import is_stored_scores
from benchlib.frames.load import load
from benchlib.frames.results import Results
from benchlib.pages import languages_pages, rendering, retrieval_pages
from benchlib.pages.agent_command import agent_command
from benchlib.pages.cells import FOLDER, NOTEBOOK_ONLY, cells_showing, remark_on_copy, shown_cells
from benchlib.pages.page import Page
from benchlib.pages.predictions import write_predictions
from benchlib.pages.privacy import Scrub, scrubber
from benchlib.pages.trial_pages import linked_trials, with_timelines, without_trial_links
from benchlib.study.loading import load_study
from benchlib.system import resources
from benchlib.system.errors import BenchlibError
from benchlib.system.files import user_path, write_atomically
from benchlib.system.kernels import Kernel, read_notebook

_PRELOAD = (
    # This makes any altair chart an image, which a page with no script can show.
    "__import__('benchlib.pages.charts')",
    "__import__('benchlib.pages.findings')",
    "__import__('benchlib.frames.runs')",
    # The first chart takes most of a second.
    "__import__('vl_convert').vegalite_to_svg(dict(mark='bar'))",
)
_MISSING_NAME = re.compile(r"Error: (cannot import name \S+ from|No module named|module) 'benchlib")


def report_kernel() -> Kernel:
    return Kernel(preload=_PRELOAD)


def write_reports(
    path: Results | Path | str,
    public: bool = False,
    out: Path | str | None = None,
    study: Path | str | None = None,
    notebook: Path | str | None = None,
    tree: Path | str | None = None,
    started: Kernel | None = None,
) -> Path:
    """Write the reports of whatever `benchlib.load` reads or has read, and return the main HTML page.

    A run's go to its `reports/`; any others to `benchlib-reports/<name>/` in the current folder. `public`
    ones go to `public/` in there, and have no source, transcripts, local paths or internal analysis.
    `study` is a file whose bars and baseline replace the run's own, as a metrics table needs.
    With a `notebook` of your own, only that one is exported, under its own name.
    `tree` is the folder of source against which to verify responses that were not verified when made.
    `started` is a `report_kernel` that is already running.
    """
    loaded = path if isinstance(path, Results) else None
    path = user_path(path.path if isinstance(path, Results) else path).resolve()
    # What the user asked for, which a notebook must not ignore.
    options = {"study": str(resources.named(str(study), "studies"))} if study else {}
    options |= {"tree": str(user_path(tree).resolve())} if tree else {}
    # The kernel starts while the results load.
    with nullcontext(started) if started and started.is_alive else report_kernel() as kernel:
        results = loaded or load(path, tree=tree)
        folder = user_path(out).resolve() if out else _usual_folder(results, path, public)
        pages = [_own_page(notebook)] if notebook else _usual_pages(results, folder, has_study=bool(study))
        _export(kernel, pages, results, folder, public, options)
    if not notebook:
        if not public:
            write_predictions(results, folder)
        if results.run and results.run.study.kind == "languages":
            scrub = scrubber(path, results.run) if public else str
            for name, text in languages_pages.files(results.run, public).items():
                write_atomically(folder / name, scrub(text))
        listing = load_study(options["study"]) if study else results.study
        for own in listing.reports if listing else ():
            with report_kernel() as kernel:
                _export(kernel, [_own_page(own)], results, folder, public, options)
    return folder / f"{pages[0].name}.html"


def _usual_folder(results: Results, path: Path, public: bool) -> Path:
    folder = results.run.reports if results.run else _folder_named_after(path)
    return folder / "public" if public else folder


def _folder_named_after(path: Path) -> Path:
    """Never beside logs, which may lie in the client's own folder. A namesake gets a suffix."""
    folder = Path.cwd() / "benchlib-reports" / path.stem.lstrip(".")
    source, marker = hashlib.sha256(os.fsencode(path)).hexdigest(), folder / ".source"
    if not marker.exists():
        write_atomically(marker, source)
    return folder if marker.read_text() == source else folder.with_name(f"{folder.name}-{source[:6]}")


def _usual_pages(results: Results, folder: Path, has_study: bool) -> list[Page]:
    if has_study:
        return [Page("report_ab")]
    if is_stored_scores(results.path) or (
        results.run and results.run.study.traits.report in ("report_ranking", "report_searches")
    ):
        return retrieval_pages.pages(results, folder)
    if results.run is None:
        return [Page("report_ab" if results.trials["arm"].drop_nulls().n_unique() > 1 else "report_sessions")]
    if results.run.study.kind == "languages":
        return languages_pages.pages(results.run)
    return [Page(results.run.study.traits.report)]


def _own_page(notebook: Path | str) -> Page:
    file = user_path(notebook).resolve()
    if not file.is_file():
        raise BenchlibError(f"{file}: no such notebook")
    # `report` is the name of the run's own report.
    return Page(file, "report-2" if file.stem.lower() == "report" else file.stem)


def _export(
    kernel: Kernel, pages: list[Page], results: Results, folder: Path, public: bool, options: dict[str, str]
) -> None:
    """One report, which may have several pages. The last one stays until all of these are whole."""
    scrub = scrubber(results.path.resolve(), results.run) if public else str
    with _replacing(folder, pages) as draft:
        for page in pages:
            if not (public and page.private):
                executed = _execute(kernel, page, results, public, options)
                _write(executed, page, results, public, draft, scrub)


@contextmanager
def _replacing(folder: Path, pages: list[Page]) -> Iterator[Path]:
    """A folder to write the pages in. If nothing fails, they take the place of the earlier ones."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as name:
        draft = Path(name)
        yield draft
        stale = {file for page in pages for file in _files_of(folder / page.name)}
        for file in [file for file in draft.rglob("*") if file.is_file()]:
            place = folder / file.relative_to(draft)
            place.parent.mkdir(parents=True, exist_ok=True)
            stale.discard(file.replace(place))
        for file in stale:
            file.unlink(missing_ok=True)


def _files_of(stem: Path) -> list[Path]:
    """What an earlier export of a page may have left. Files that the user put beside them are not listed."""
    extras = Path(f"{stem}_files").glob("*")
    made = [file for file in extras if re.fullmatch(r"(chart|trials)-\d+\.\w+", file.name)]
    return [Path(f"{stem}.html"), Path(f"{stem}.md"), *made]


def _execute(
    kernel: Kernel, page: Page, results: Results, public: bool, options: dict[str, str]
) -> NotebookNode:
    source = page.notebook
    if isinstance(source, str):
        near = results.run.manifest.study_folder if results.run else None
        source = resources.notebook(source, Path(near) if near else None)
    cells = read_notebook(source).cells
    declared = "\n".join(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    for name in ("run", *options):
        if not re.search(rf"^{name}\s*[:=]", declared, re.MULTILINE):
            raise BenchlibError(
                f'{source} cannot be given the {name}: it needs a cell tagged "parameters" that sets `{name}`'
            )
    kernel.forget_variables()
    parameters = {"run": str(results.path.resolve()), "public": public, **options, **page.parameters}
    if source.parent != resources.SHIPPED / "notebooks":
        parameters[FOLDER] = str(source.parent)
    try:
        executed = kernel.execute(source, parameters)
    except BenchlibError as error:
        if not _MISSING_NAME.search(str(error)):
            raise
        step = resources.upgrade_step("NAME")
        raise BenchlibError(f"{error}\nIt may be a copy from another release of benchlib. {step}") from error
    if isinstance(page.notebook, str):
        # Under the title, which is the first thing shown.
        place = next((index for index, cell in enumerate(executed.cells, 1) if cell.get("outputs")), 0)
        executed.cells[place:place] = remark_on_copy(source)
        if command := cells_showing(agent_command(results, public)):
            executed.cells += [new_markdown_cell("## Does it help an agent?"), *command]
    return executed


def _write(
    notebook: NotebookNode, page: Page, results: Results, public: bool, folder: Path, scrub: Scrub
) -> None:
    trials = _trials_to_open(notebook, page, results)
    notebook.cells = shown_cells(notebook.cells, public)
    stem = folder / page.name
    images = rendering.Images(f"{stem.name}_files", scrub)
    write_atomically(Path(f"{stem}.md"), scrub(rendering.to_markdown(notebook, images)))
    for name, content in images.files.items():
        write_atomically(stem.parent / name, content)
    body = scrub(rendering.to_html(notebook, images))
    body = without_trial_links(body) if public else with_timelines(body, results, trials, stem)
    write_atomically(Path(f"{stem}.html"), rendering.whole_page(body))


def _trials_to_open(notebook: NotebookNode, page: Page, results: Results) -> pl.DataFrame:
    """Only those that the notebook names, so that a trial which it filtered out is nowhere in the export."""
    shown = (cell for cell in notebook.cells if NOTEBOOK_ONLY not in cell.metadata.get("tags", ()))
    outputs = (output.get("data", {}) for cell in shown for output in cell.get("outputs", []))
    trials = linked_trials("".join(data.get("text/html", "") for data in outputs), results.trials)
    return trials if page.targets is None else trials.filter(pl.col("target").is_in(page.targets))
