import json

import benchlib
from benchlib.reporting.timelines import timeline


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
    shown = timeline(results, results.trials["trial"][0]).html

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
