"""What a reader should know about how a trial was played, though it still counts."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from benchlib.logs.call_kinds import SHELL, as_in_tools, programs_run
from benchlib.logs.prices import Prices
from benchlib.logs.timeline import Timeline

if TYPE_CHECKING:
    from benchlib.study.records import TrialRecord


def servers_of(timeline: Timeline) -> set[str]:
    """The MCP servers that were connected or called."""
    connected = {each.name for log in timeline.logs for each in log.servers if each.status == "connected"}
    return set(map(as_in_tools, connected)) | {call.server for call in timeline.calls if call.server}


def suspected_breaches(timeline: Timeline, own: str | None, compared: Collection[str]) -> Iterator[str]:
    """`own` is its arm's server, and `compared` are all the arms' servers."""
    for server in sorted(servers_of(timeline) - {own}):
        yield f'suspected breach: it had the server "{server}", which is not its arm\'s'
    commands = [call.input.get("command") for call in timeline.calls if call.tool == SHELL]
    programs = {
        program for command in commands if isinstance(command, str) for program in programs_run(command)
    }
    for server in sorted(programs.intersection(compared)):
        yield f'suspected breach: it ran "{server}" through Bash'


def other_models(record: "TrialRecord", timeline: Timeline, prices: Prices) -> Iterator[str]:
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
