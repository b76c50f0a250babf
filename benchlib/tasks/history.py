"""Questions from history: a commit's message is the query, and the lines that it changed are the answer."""

from collections.abc import Iterator

from benchlib.parsers.readings import Reading
from benchlib.source.history import names_its_place
from benchlib.source.reading import read_response
from benchlib.source.tree import SourceTree
from benchlib.study.answers import HISTORY_BUDGET
from benchlib.study.lock_file import Pin
from benchlib.study.presets import Preset
from benchlib.study.probing import Probing
from benchlib.study.questions import MINED, Question, ToolCall
from benchlib.study.schema import Target
from benchlib.tasks.commit_range import NoHistory, mine_history
from benchlib.tasks.protocol import Caller, Drawn, Fetch, kind_named
from benchlib.tasks.written import Written, no_query

MAX_READ_LINES = 40
# A list of places holds a few real lines too, such as signatures.
MAX_SOURCE_SHARE = 0.2
# So many lines in a row are source, however wordy the layout around them is.
MIN_SOURCE_LINES = 5


class FromHistory(Written):
    is_sample = True
    budget = HISTORY_BUDGET

    def draw(self, target: Target, seed: int, locked: Pin | None, fetch: Fetch) -> Drawn:
        """A source with no usable history gets structural questions, unless its pin is fixed."""
        if locked and locked.last_commit:
            target = target.model_copy(update={"pin": locked.commit, "ref": locked.last_commit})
        try:
            pin, last, questions = mine_history(target, seed)
        except NoHistory as reason:
            if target.pin:
                raise
            return kind_named(MINED).draw(target, seed, locked, fetch)._replace(no_history=str(reason))
        tree = fetch(pin)
        source = SourceTree(tree.path)
        for question in questions:
            question.named = names_its_place(question, source)
        return Drawn(tree, questions, last)

    def lacks(self, target: Target, preset: Preset | None, probing: Probing) -> str | None:
        return no_query(preset)

    def is_offered(self, question: Question, preset: Preset | None, probing: Probing) -> bool:
        return no_query(preset) is None

    def leaves_no_state(self, question: Question, preset: Preset) -> bool:
        return bool(preset.serve.reuse_env)

    def ask(self, call: ToolCall, query: str, caller: Caller) -> None:
        """A response that names places but sends no source is followed by reads, by one rule for all."""
        response = caller.send(call, {"query": query})
        reading = read_response(
            response, caller.index(), caller.tree, caller.arguments(call, {"query": query})
        )
        spent = reading.chars
        for read in follow_up_reads(reading):
            if spent >= HISTORY_BUDGET:
                break
            spent += len(caller.read(read))


KIND = FromHistory()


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
