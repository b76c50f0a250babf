"""The reads that follow a response which names places but sends no source, by one rule for all servers."""

from collections.abc import Iterator

from benchlib.matching.readings import Reading
from benchlib.study.questions import ToolCall

MAX_READ_LINES = 40
# A list of places holds a few real lines too, such as signatures.
MAX_SOURCE_SHARE = 0.2
# So many lines in a row are source, however wordy the layout around them is.
MIN_SOURCE_LINES = 5


def follow_up_reads(reading: Reading) -> Iterator[ToolCall]:
    """A Read of each place in the response's order, less the lines that have been read already."""
    if sum(section.code_chars for section in reading.sections) >= MAX_SOURCE_SHARE * reading.chars:
        return
    passages = [span for span in reading.spans if len(span.lines) >= MIN_SOURCE_LINES]
    sent = {(span.path, line) for span in passages for line in span.lines}
    if 2 * sum((place.path, place.line) in sent for place in reading.places) > len(reading.places):
        return
    read: set[tuple[str, int]] = set()
    for place in reading.places:
        first = max(place.line or 1, 1)
        last = first + MAX_READ_LINES - 1
        last = min(place.end_line, last) if place.end_line and place.end_line >= first else last
        if unread := [line for line in range(first, last + 1) if (place.path, line) not in read]:
            read.update((place.path, line) for line in unread)
            arguments = {"file_path": place.path, "offset": unread[0], "limit": unread[-1] - unread[0] + 1}
            yield ToolCall(tool="Read", arguments=arguments)
