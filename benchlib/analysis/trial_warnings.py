"""What a reader of a run should know about how its trials were played, though they count all the same."""

from collections import Counter
from collections.abc import Iterable, Iterator

from benchlib.parsers.transcripts.prices import Prices
from benchlib.parsers.transcripts.timeline import Timeline
from benchlib.study.records import TrialRecord


def runners_warnings(records: Iterable[TrialRecord]) -> list[str]:
    """Each warning once for each arm."""
    said = (f"arm {record.arm}: {warning}" for record in records for warning in record.warnings)
    return list(dict.fromkeys(said))


def other_models(record: TrialRecord, timeline: Timeline, prices: Prices) -> Iterator[str]:
    """A sentence for each model, other than the arm's own, that replied in the trial."""
    replies = Counter(prices.plain_id(message.model) for message in timeline.messages if message.model)
    # A local server or a gateway may give one model a name of its own.
    if record.model is None or (
        len(replies) == 1 and not (prices.price(record.model) and prices.price(*replies))
    ):
        return
    for model, count in replies.items():
        if model != prices.plain_id(record.model):
            yield (
                f"trial {record.trial} was to use {prices.resolve(record.model)}, "
                f"but {model} gave {count} of its {replies.total()} replies"
            )
