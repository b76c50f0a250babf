"""What `benchlib ask` prints, and the files that it leaves beside its run."""

from itertools import count
from pathlib import Path

import polars as pl

from benchlib.agents.claude_code.interactive import PANE
from benchlib.commands.support.breakdown import trial_breakdown
from benchlib.frames.metrics import format_of
from benchlib.frames.numbers import plural, span
from benchlib.frames.results import Results
from benchlib.frames.runs import load_run
from benchlib.pages import labels
from benchlib.pages.aligned import aligned
from benchlib.pages.text import printable
from benchlib.study.run_folder import MANIFEST, TRANSCRIPT, Run

_FIGURES = (
    "calls", "server_calls", "reads", "searches", "context_tokens", "tokens", "cost_usd", "duration_s",
)  # fmt: skip


def sweep_text(results: Results) -> str:
    """One trial's answer and breakdown; or each of several trials' breakdowns, then medians and ranges."""
    trials = results.trials["trial"].to_list()
    if len(trials) == 1:
        return _answer_and_breakdown(results, trials[0])
    breakdowns = [f"== {trial} ==\n{trial_breakdown(results, trial)}" for trial in trials]
    return "\n\n".join([*breakdowns, _medians(results.trials)])


def leave_files(run_folder: Path, folder: Path, label: str) -> None:
    """Each trial's pane as `itrun-<label>.txt` and its log as `run-<label>.jsonl`. Nothing is overwritten."""
    if not (run_folder / MANIFEST).is_file():
        return
    run = Run.open(run_folder)
    results = load_run(run)
    folder.mkdir(parents=True, exist_ok=True)
    for trial in results.trials["trial"]:
        kept = run.trial_folder(trial)
        logs = [kept / TRANSCRIPT] if (kept / TRANSCRIPT).is_file() else _session_logs(kept)
        log = b"".join(path.read_bytes() for path in logs)
        has_pane = (kept / PANE).is_file()
        text = (
            (kept / PANE).read_bytes() if has_pane else f"{_answer_and_breakdown(results, trial)}\n".encode()
        )
        for name in (label if number == 1 else f"{label}.{number}" for number in count(1)):
            files = {folder / f"itrun-{name}.txt": text, folder / f"run-{name}.jsonl": log}
            # A resumed run finds its own earlier files.
            if all(not path.exists() or path.read_bytes() == content for path, content in files.items()):
                break
        for path, content in files.items():
            path.write_bytes(content)


def _session_logs(trial_folder: Path) -> list[Path]:
    """The main thread's first."""
    return sorted(trial_folder.glob("session/**/*.jsonl"), key=lambda path: (len(path.parts), path))


def _answer_and_breakdown(results: Results, trial: str) -> str:
    answer = printable(results.timeline(trial).final_text)
    return "\n\n".join(filter(None, (answer, trial_breakdown(results, trial))))


def _medians(trials: pl.DataFrame) -> str:
    counted = trials.filter("counted")
    left_out = f", {trials.height - counted.height} left out" if counted.height < trials.height else ""
    rows = []
    for column in _FIGURES:
        values, shown = pl.col(column), format_of(column)
        median, low, high = counted.select(median=values.median(), low=values.min(), high=values.max()).row(0)
        if median is not None:
            rows.append((labels.label(column), shown(median), span(low, high, shown)))
    lines = [f"Median and range of {plural(counted.height, 'trial')}{left_out}", *aligned(rows)]
    if led := counted["led_with_server"].drop_nulls().to_list():
        lines.append(f"Led with the server in {sum(led)} of the {len(led)} that looked anything up")
    if capped := counted.filter(status="capped").height:
        lines.append(f"A limit ended {plural(capped, 'trial')}, whose figures are lower bounds")
    if counted["notional_cost"].any():
        lines.append("The cost is notional: a subscription paid")
    return "\n".join(lines)
