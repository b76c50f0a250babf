import json

import pytest

import benchlib
from benchlib.pages.export import write_reports
from tests.support.calculator import MESSAGE, WITH_JUNIT, calculator
from tests.support.scripted_model import Call, Reply, ScriptedModel
from tests.support.studies import benchlib_command

pytestmark = pytest.mark.slow


def ab(folder, *options):
    calculator(folder / "calc")
    common = ("--server", "bm25", "--base", "none", "--runner", "api", "--out", folder / "run")
    return benchlib_command("ab", folder / "calc", *common, *options)


def test_the_report_has_each_patch_and_its_failing_tests_and_a_public_one_has_neither(tmp_path, monkeypatch):
    def script(request):
        has_server = "mcp__" in json.dumps(request.body["tools"])
        new = "sum(values) / len(values)" if has_server else "'<b>guess</b>'"
        edit = {"file_path": "calc.py", "old_string": "sum(values) // len(values)", "new_string": new}
        return "Done." if request.turn else Reply(calls=[Call("Edit", edit)])

    with ScriptedModel(script) as model:
        model.in_environment(monkeypatch)
        done = ab(tmp_path, "--test", WITH_JUNIT, "--max-cost", "10")
    assert done.returncode == 0, done.stderr

    results = benchlib.load(tmp_path / "run")
    assert dict(results.trials.select("arm", "resolved").rows()) == {"baseline": 0, "new": 1}
    page = (tmp_path / "run/reports/report.html").read_text()
    assert all(text in page for text in ("&lt;b&gt;guess", "1 of 2 tests did not pass\ntest_mean"))
    prediction = json.loads((tmp_path / "run/reports/predictions/new.1.jsonl").read_text())
    assert (prediction["instance_id"], prediction["model_name_or_path"]) == (results.trials["task"][0], "new")
    assert "+    return sum(values) / len(values)\n" in prediction["model_patch"]

    public = write_reports(results, public=True).parent
    shown = "".join(path.read_text(errors="replace") for path in public.rglob("*") if path.is_file())
    assert not [text for text in ("guess&lt;", "sum(values)", "test_mean", MESSAGE) if text in shown]


def test_a_wrong_command_costs_nothing(tmp_path, monkeypatch):
    with ScriptedModel() as model:
        model.in_environment(monkeypatch)
        done = ab(tmp_path, "--test", "pytset {tests}", "--max-cost", "10")
    assert (done.returncode, model.log) == (2, [])
    assert "pytset: not found" in done.stderr or "pytset: command not found" in done.stderr
