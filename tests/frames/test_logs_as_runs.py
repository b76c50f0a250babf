"""`load` reads bare logs as it reads the run that `import` makes of them."""

import json

from polars.testing import assert_frame_equal

import benchlib
from benchlib.commands.support.importing import import_transcripts
from tests.support.logs import EXPLORE, ask, reply, response, result_of, session, use, write_log

FIGURES = ["envelope_chars", "answer_share", "answers_missed", "cited_share", "fallbacks"]


def both_ways(tmp_path):
    run = import_transcripts(tmp_path / "logs", "{arm}/{target}.jsonl", tmp_path / "run")
    return [benchlib.load(path, answer="a.py") for path in (tmp_path / "logs", run.folder)]


def test_a_log_is_read_with_its_servers_preset_and_has_its_fallbacks(tmp_path):
    body = json.dumps({"file_path": "a.py", "line": 1, "code": "def pay():\n    return 1"})
    records = [ask(), reply("m1", use("c1", "mcp__code-index-mcp__get_symbol_body")), result_of("c1", body)]
    records += [
        reply("m2", use("c2", "Read", file_path="/src/app/b.py")),
        result_of("c2"),
        reply("m3", "a.py"),
    ]
    write_log(tmp_path / "logs/new/app.jsonl", records)
    logs, run = both_ways(tmp_path)
    assert logs.trials["envelope_chars"][0] > 20
    assert logs.trials.select(FIGURES[1:]).row(0) == (1, 0, 1, 1)
    assert_frame_equal(logs.trials[FIGURES], run.trials[FIGURES])
    for name in ("sections", "steps", "servers"):
        assert_frame_equal(logs.frames[name].drop("trial"), run.frames[name].drop("trial"))


def test_a_layout_that_is_never_understood_is_unknown_and_an_empty_answer_is_zero(tmp_path):
    answers = {
        "a": ("mcp__odd__find", "a.py => pass"),
        "b": (EXPLORE, "Nothing."),
        "c": (EXPLORE, response(a=[1])),
    }
    for name, (tool, content) in answers.items():
        write_log(tmp_path / f"logs/new/{name}.jsonl", session(name, tool, content))
    for results in both_ways(tmp_path):
        unknown, empty, read = results.trials.sort("trial")["envelope_chars", "answers_missed"].rows()
        assert (unknown, empty) == ((None, None), (0, 1)) and read[0] > 0
