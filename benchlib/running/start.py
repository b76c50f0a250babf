"""Running a study from its plan to its reports."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from benchlib.logs.prices import no_price
from benchlib.runners.prompts import check_prompts
from benchlib.runners.protocol import check_runners
from benchlib.running.bench import SETTLED
from benchlib.running.budget import Budget
from benchlib.running.coordinator import Coordinator
from benchlib.running.discovery import complete_presets
from benchlib.running.kept import Kept
from benchlib.running.keyword_recall import store_keyword_recall
from benchlib.running.opening import default_folder, mark_ended, opened
from benchlib.running.pins import pin_builds, pin_target
from benchlib.running.plan import Plan, make_plan
from benchlib.running.progress import Progress
from benchlib.running.workers import LocalWorkers, Workers
from benchlib.servers.builds import build_for
from benchlib.servers.indexing import index_warnings
from benchlib.servers.workspace import prepare, release
from benchlib.study.records import BuildRecord, IndexRecord, TreeRecord
from benchlib.study.run_folder import Run
from benchlib.system.environment import expand
from benchlib.system.errors import ArmFailure, BenchlibError, RunStopped
from benchlib.system.files import user_path
from benchlib.system.kernels import Kernel

if TYPE_CHECKING:
    from benchlib.frames.results import Results


class Report(NamedTuple):
    """A run's main page, and the results that were loaded for it, so that a command need not load again."""

    page: Path
    results: "Results"


def run(
    study: str | Path | dict[str, Any],
    *,
    out: str | Path | None = None,
    runner: str | None = None,
    model: str | None = None,
    server: str | None = None,
    only: Sequence[str] = (),
    repeats: int | str | None = None,
    workers: int | None = None,
    max_cost: float | None = None,
    scheduler: str | None = None,
    index_only: bool = False,
) -> "Results":
    """Run a study (a file, a shipped study's name or a dict of its keys), write its reports and load it.

    The options are those of `benchlib run`. A study that costs money needs `max_cost`, in dollars.
    """
    from benchlib.running.preview import preview

    only = only.split(",") if isinstance(only, str) else only
    plan = make_plan(
        study,
        runner=runner,
        model=model,
        server=server,
        only=only,
        repeats=repeats,
        workers=workers,
        index_only=index_only,
    )
    if plan.most_cost() != 0:
        shown = preview(plan, on_cluster=scheduler is not None, max_cost=max_cost)
        if max_cost is None:
            raise BenchlibError(f"this run spends money, so it needs max_cost\n\n{shown}")
        print(shown)
    _, report = carry_out(plan, Path(out) if out else None, max_cost=max_cost, scheduler=scheduler)
    assert report
    return report.results


def carry_out(
    plan: Plan,
    out: Path | None,
    *,
    max_cost: float | None = None,
    scheduler: str | None = None,
    report: bool = True,
    quiet: bool = False,
) -> tuple[Run, Report | None]:
    """Runs the plan, and returns the run and its report. The user has agreed to the cost."""
    folder = user_path(out) if out else default_folder(plan)
    check_ready(plan, folder, max_cost, on_cluster=scheduler is not None)
    with opened(plan, folder) as run, ExitStack() as stack:
        budget = Budget(run, max_cost if plan.most_cost() != 0 else None)
        with Progress(run, quiet) as progress, closing(_workers(run, scheduler)) as workers:
            progress.say(f"Run folder: {folder}")
            set_up(run, plan, progress, here=scheduler is None)
            # It loads while the run's own kernel does, before any call is timed. An agent's run is too long.
            kernel = stack.enter_context(_report_kernel()) if report and not plan.uses_model else None
            coordinator = Coordinator(run, plan, workers, budget, progress)
            unreached = coordinator.play()
        for target in plan.study.targets:
            release(run, target)
        written = _write_report(run, progress, kernel) if report else None
        page = written.page if written else None
        if not unreached:
            _check_results(run, plan, page)
            mark_ended(run)
        elif run.study.until_decided:
            progress.say(f"The budget is used up: {_spending(run, budget)}")
        else:
            raise RunStopped(f"stopped at --max-cost: {_spending(run, budget)}{_so_far(page)}")
        if coordinator.unsettled:
            progress.say(
                f"Trials with no result: {coordinator.unsettled}. To attempt only those again, "
                f"give the same command with --out {folder}"
            )
    return run, written


def check_ready(plan: Plan, folder: Path, max_cost: float | None, on_cluster: bool = False) -> None:
    """Checks keys, programs, variables and prices before anything is written."""
    if max_cost is not None and not (math.isfinite(max_cost) and max_cost >= 0):
        raise BenchlibError(f"--max-cost should be an amount in dollars, not {max_cost}")
    if max_cost is not None and (unpriced := plan.unpriced_models()):
        raise BenchlibError(no_price(", ".join(unpriced)))
    if not on_cluster:
        expand(
            "".join(
                preset.model_dump_json(include={"env", "serve"}) for preset in plan.manifest.presets.values()
            )
        )
        if not plan.index_only:
            check_runners(Run(folder, plan.manifest))


def set_up(run: Run, plan: Plan, progress: Progress, here: bool = True) -> None:
    """Fetches, builds and indexes before the first trial, so that a failure there costs nothing."""
    if plan.uses_model:
        check_prompts(run)
    targets = [] if run.study.traits.fetches_lazily else list(plan.study.targets)
    for target in targets:
        if run.find(TreeRecord, target) is None:
            progress.say(f"Fetching {target}")
        if reason := pin_target(run, target).no_history:
            progress.say(f"Warning: {reason}, so {target} gets structural questions instead")
        for doubt in [*run.unmatched_answers(target), *run.unmatched_exclusions(target)]:
            progress.say(f"Warning: {doubt}")
    pin_builds(run)
    for build in run.all(BuildRecord):
        if build.resumed_unverified:
            progress.say(
                f"Warning: benchlib cannot tell whether the program behind the {build.origin} of arm "
                f"{build.arm} has changed. Its earlier trials are kept; if it has, choose another --out."
            )
    if not plan.index_only:
        complete_presets(run, progress.say)
    for arm, preset in run.manifest.presets.items() if here else ():
        progress.say(f"Preparing arm {arm}: {preset.name} {run.study.arms[arm].version or ''}".strip())
        build_for(run, arm)
        for target in targets:
            if (kept := Kept.of(run, target, arm)) and kept.exists:
                progress.say(f"Arm {arm} has kept responses for {target}; a few will be asked again")
            elif run.find(IndexRecord, target, arm) is None:
                progress.say(f"Indexing {target} for arm {arm}")
                prepare(run, target, arm)
            if index := run.find(IndexRecord, target, arm):
                for warning in index_warnings(preset, run.study.arms[arm].version, index):
                    progress.say(f"Warning: {warning}")
    for target in targets if run.study.beside_bm25 else ():
        try:
            store_keyword_recall(run, target)
        except ArmFailure as failure:
            progress.say(f"Warning: BM25 cannot be shown for {target}: {failure}")


def _workers(run: Run, scheduler: str | None) -> Workers:
    if scheduler is None:
        return LocalWorkers(run)
    try:
        from benchlib.running.cluster import ClusterWorkers
    except ImportError as error:
        raise BenchlibError("--scheduler needs Dask; install benchlib with its `dask` extra") from error
    return ClusterWorkers(run, scheduler)


def _report_kernel() -> Kernel:
    from benchlib.pages.export import report_kernel

    return report_kernel()


def _write_report(run: Run, progress: Progress, kernel: Kernel | None) -> Report:
    from benchlib.frames.load import load
    from benchlib.pages.export import write_reports

    progress.say("Writing the report")
    results = load(run.folder)
    return Report(write_reports(results, started=kernel), results)


def _spending(run: Run, budget: Budget) -> str:
    said = f"${budget.spent_usd:,.2f} of ${budget.limit_usd:,.2f} is spent"
    said += f"; raise --max-cost to go on in {run.folder}"
    if assumed := budget.assumed_usd:
        said += f"\nOf that, ${assumed:,.2f} is the caps of trials whose cost is unknown or lost."
    return said


def _so_far(page: Path | None) -> str:
    return f"\nThe report so far: {page}" if page else ""


def _check_results(run: Run, plan: Plan, page: Path | None) -> None:
    so_far = _so_far(page)
    if plan.index_only:
        index_errors = [index.error for index in run.all(IndexRecord)]
        failures = list(filter(None, [*(tree.error for tree in run.all(TreeRecord)), *index_errors]))
        if failures and all(index_errors):
            raise BenchlibError(f"nothing could be indexed: {failures[0]}{so_far}")
        return
    for arm in run.study.arms:
        if not any(record.status in SETTLED for record in run.each_trial(arm=arm)):
            reason = next((f": {record.reason}" for record in run.each_trial(arm=arm)), "")
            raise ArmFailure(f"no trial of arm {arm} gave a result{reason}{so_far}")
