"""What a run's trials have spent, for the budget. It needs no frames, and reads unfinished trials too."""

from benchlib.logs.finding import read_logs
from benchlib.logs.prices import load_prices
from benchlib.logs.timeline import Timeline, trial_files
from benchlib.logs.totals import spending_of
from benchlib.study.records import TrialRecord
from benchlib.study.run_folder import Run


def trial_cost(run: Run, record: TrialRecord) -> float | None:
    """The dollars that its logs show so far; None if it used a model that has no price."""
    if record.is_replay:
        return 0.0
    timeline = Timeline.of(read_logs(trial_files(run, record.trial)))
    spending = spending_of(timeline, load_prices(run.folder))
    return None if spending.unpriced else spending.priced_usd
