"""What a run's trials have spent, for the budget. It needs no frames, and reads unfinished trials too."""

from benchlib.analysis.log_files import read_log
from benchlib.analysis.prices import Prices, load_prices
from benchlib.analysis.timeline import Timeline, trial_files
from benchlib.analysis.totals import Spending, spending_of
from benchlib.parsers.usage import Usage
from benchlib.study.records import TrialRecord
from benchlib.study.run import Run


def trial_cost(run: Run, record: TrialRecord, prices: Prices | None = None) -> float | None:
    """The dollars that its logs show so far; None if it used a model that has no price."""
    spending = _spending(run, record, prices)
    return None if spending.unpriced else spending.priced_usd


def spent_anything(run: Run, record: TrialRecord) -> bool:
    """Whether any request was answered, at whatever price."""
    return _spending(run, record, None).usage != Usage()


def _spending(run: Run, record: TrialRecord, prices: Prices | None) -> Spending:
    if record.runner == "replay":
        return Spending()
    timeline = Timeline.of(map(read_log, trial_files(run, record.trial)))
    return spending_of(timeline, prices or load_prices(run.folder))
