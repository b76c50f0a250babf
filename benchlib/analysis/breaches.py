"""Signs that an imported trial had a server that its arm should not. They are listed as problems."""

from collections.abc import Collection, Iterator

from benchlib.parsers.transcripts.shell import programs_run
from benchlib.parsers.transcripts.timeline import Timeline
from benchlib.parsers.transcripts.tools import SHELL, as_in_tools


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
