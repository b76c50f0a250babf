import pytest

from benchlib.frames.fallbacks import cited_share, steps_after_responses
from benchlib.logs.events import Call, Delivery, Message, Usage
from benchlib.logs.timeline import Timeline

FILE_LINES = {"lib/whole.js": 10, "lib/part.js": 200}
SENT = (Delivery("lib/whole.js", 300, 280, 10, None), Delivery("lib/part.js", 100, 80, 60, "clusters"))
QUERY = ("mcp__s__find", "server", {}, SENT)
EMPTY_QUERY = ("mcp__s__find", "server", {}, ())
GREP = ("Grep", "search", {}, ())


def read(path):
    return ("Read", "read", {"file_path": path}, ())


def timeline_of(*messages, answer="", thread=lambda number: "main"):
    """Each message is a list of calls, whose ids are such as `1.0`."""
    calls = [
        Call(
            f"{m}.{c}", thread(m), str(m), tool, None, kind, None, is_error=False, input=given, sections=sent
        )
        for m, message in enumerate(messages)
        for c, (tool, kind, given, sent) in enumerate(message)
    ]
    said = [Message(str(m), thread(m), None, None, Usage()) for m in range(len(messages))]
    return Timeline(
        [], [*said, Message("last", "main", None, None, Usage(), text=answer)], calls, tree="/tree"
    )


def steps(*messages, **options):
    found = steps_after_responses(timeline_of(*messages, **options), FILE_LINES)
    return [(step.call_id, step.step, step.path) for step in found]


@pytest.mark.parametrize(
    ("call", "step", "path"),
    [
        (read("/tree/lib/part.js"), "read partly sent", "lib/part.js"),
        (read("lib/whole.js"), "read sent whole", "lib/whole.js"),
        (read("/tree/other.js"), "read unsent", "other.js"),
        (("Bash", "read", {"command": "cat lib/part.js"}, ()), "read partly sent", "lib/part.js"),
        (read("/home/saved-response.txt"), "moved on", None),
        (GREP, "searched", None),
    ],
)
def test_each_kind_of_step(call, step, path):
    assert steps([QUERY], [call]) == [("0.0", step, path)]


def test_a_call_made_before_the_response_was_seen_is_no_fallback():
    assert steps([GREP], [QUERY, read("other.js")]) == [("1.0", "moved on", None)]


def test_what_an_earlier_response_sent_still_counts():
    found = steps([QUERY], [EMPTY_QUERY], [read("lib/part.js")])
    assert found == [("0.0", "asked again", None), ("1.0", "read partly sent", "lib/part.js")]


def test_of_parallel_queries_a_read_follows_the_one_that_sent_the_file():
    found = steps([QUERY, EMPTY_QUERY], [read("lib/part.js")])
    assert found == [("0.0", "read partly sent", "lib/part.js"), ("0.1", "moved on", None)]


def test_a_subagent_never_saw_the_main_threads_response():
    assert steps([QUERY], [GREP], thread=["main", "helper"].__getitem__) == [("0.0", "moved on", None)]


@pytest.mark.parametrize(
    ("answer", "share"),
    [
        ("See `lib/whole.js:3`.", 0.75),
        ("It is in part.js.", 0.25),
        ("[here](/tree/lib/part.js#L2) and **whole.js**", 1),
        ("Not test/part.js, nor counterpart.js.", 0),
        ("", None),
    ],
)
def test_the_cited_share(answer, share):
    assert cited_share(timeline_of([QUERY], answer=answer)) == share
