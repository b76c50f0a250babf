from msgspec.structs import replace

from benchlib.logs.events import Call, Message, Usage
from benchlib.logs.timeline import Timeline
from benchlib.logs.window import window_columns

START, END = "<!-- BENCH_START -->", "<!-- BENCH_END -->"


def turn(second, text, context, output, calls=0, thread="main", kind="other"):
    usage, at = Usage(context or 0, output or 0), None if second is None else 1e9 + second
    message = Message(f"m{second}", thread, None, at, usage, output is not None, text=text)
    return message, [Call("c", thread, message.id, "tool", None, kind, None)] * calls


def answering_window(turns):
    columns = window_columns(Timeline([], [m for m, _ in turns], [c for _, calls in turns for c in calls]))
    return tuple(map(columns.get, ("window_tokens", "window_s", "window_calls")))


def test_the_window_is_whole_messages_less_the_initial_context():
    turns = [
        turn(0, "loading tools", 1000, 5, calls=1),
        turn(2, START, 1100, 10, calls=2),
        turn(5, "", 1500, 20, calls=1),
        turn(9, f"answers {END}", 1900, 300),
        turn(12, "goodbye", 2300, 7),
    ]
    assert answering_window(turns) == ((100 + 10) + (500 + 20) + (900 + 300), 7.0, 3)


def test_a_subagents_window_ends_with_its_own_marker():
    turns = [
        turn(0, "", 9000, 50, calls=1),
        turn(1, START, 400, 10, calls=1, thread="a"),
        turn(4, END, 700, 100, thread="a"),
        turn(8, f"{START} relayed {END}", 9200, 100),
    ]
    assert answering_window(turns) == (10 + 300 + 100, 3.0, 1)


def test_a_late_start_marker_leaves_no_lookup_out():
    lookups = [turn(s, "", 1000 + 100 * s, 10, calls=2, kind="read") for s in (0, 1, 2)]
    on_time = [(replace(lookups[0][0], text=START), lookups[0][1]), *lookups[1:], turn(3, END, 1300, 50)]
    late = [*lookups, turn(3, START + END, 1300, 50)]
    assert answering_window(late) == answering_window(on_time) == (680, 3.0, 6)


def test_what_is_not_known_is_null():
    for texts in [("", END), (START, ""), (END, START)]:
        assert answering_window([turn(0, texts[0], 10, 1), turn(1, texts[1], 20, 1)]) == (None, None, None)
    assert answering_window([turn(0, START, 10, None), turn(1, END, 20, 1)]) == (None, 1.0, 0)
    assert answering_window([turn(0, START + END, 10, 4)]) == (4, None, 0)
