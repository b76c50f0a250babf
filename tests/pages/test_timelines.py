import json

import benchlib
from benchlib.pages.timelines import timeline
from tests.support.logs import ask, reply, result_of, use, write_log


def test_a_subagents_calls_are_nested_under_the_call_that_started_it(tmp_path):
    def line(role, content, parent=None, **message):
        body = {"role": role, "content": content, **message}
        return {"type": role, "session_id": "s", "parent_tool_use_id": parent, "message": body}

    def call(name, arguments, parent=None):
        content = [{"type": "tool_use", "id": name, "name": name, "input": arguments}]
        return line("assistant", content, parent, id=f"m-{name}", usage={"input_tokens": 1})

    def result(name, text, parent=None):
        return line("user", [{"type": "tool_result", "tool_use_id": name, "content": text}], parent)

    lines = [
        call("Agent", {"prompt": "look"}),
        call("Grep", {"pattern": "needle"}, "Agent"),
        result("Grep", "x" * 5000, "Agent"),
        result("Agent", "found"),
        call("Read", {"file_path": "a.py"}),
        line("assistant", [{"type": "text", "text": "The end."}], id="last", usage={"input_tokens": 1}),
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)) + "\n")
    results = benchlib.load(tmp_path / "log.jsonl")
    shown = timeline(results, results.trials["trial"][0]).data

    in_order = [
        "<b>Agent",
        '<div class="nested">',
        "<b>Grep</b> needle",
        "5,000 chars",
        "2,000 more characters",
    ]
    in_order += ["</details></div>", "<b>Read", "no result", "The end."]
    places = [shown.index(part) for part in in_order]
    assert places == sorted(places)
    assert shown.count("The end.") == 1


def test_every_prompt_is_shown_where_it_was_typed(tmp_path):
    records = [ask("One?"), reply("m1", "First."), ask("Two?"), reply("m2", use("c", "Read")), result_of("c")]
    records += [ask("<task-notification>done"), ask("Three?"), reply("m3", "Last."), ask("Unanswered?")]
    shown = timeline(benchlib.load(write_log(tmp_path / "s1.jsonl", records)), "s1").data
    in_order = ["One?", "First.", "Two?", "<b>Read", "Three?", "Last.", "Unanswered?"]
    assert sorted(in_order, key=shown.index) == in_order
    assert "task-notification" not in shown


def test_a_sessions_prompt_is_the_one_that_was_answered_and_a_lower_bound_says_so(tmp_path):
    cleared = [
        ask("<command-name>/clear</command-name>"),
        ask("<local-command-stdout></local-command-stdout>"),
    ]
    records = [*cleared, ask("Why?"), reply("m", "long " * 500, tokens=(10, 1)), ask("Thanks.")]
    results = benchlib.load(write_log(tmp_path / "s1.jsonl", records))
    shown = timeline(results, "s1").data
    assert "First prompt</div><pre>Why?</pre>" in shown
    assert "at least 11 tokens · at least " in shown
