"""From a graded language benchmark to IMPROVEMENTS and the failure sections. Its languages share a tree."""

import re

import pytest

from benchlib.pages.export import write_reports
from benchlib.running.plan import make_plan
from benchlib.running.start import carry_out
from tests.support.failed_runs import agents, is_about_a_failure, judge, target
from tests.support.graph_server import graph_arm
from tests.support.scripted_model import ScriptedModel
from tests.support.studies import benchlib_command, write_files

pytestmark = pytest.mark.slow

ASKED = {"python": ["gap", "edge", "label", "skipped", "ignored"], "starlark": ["gap", "query"]}


def suggests(request):
    if is_about_a_failure(request) and re.search("fetch_prices at|nightly at", request.prompt):
        fix = {"spec_file": "spec.txt", "fix": "Take <b>async</b> too.", "effort": "S"}
        return judge(cause="EXTRACTION_GAP", **fix)(request)
    return judge()(request)


def confident_in_starlark(request):
    reply = agents(request)
    return reply.replace("LOW", "HIGH") if isinstance(reply, str) and "Starlark" in request.prompt else reply


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("improvements")
    targets = {name: target(folder, names) | {"extensions": [".py"]} for name, names in ASKED.items()}
    targets["starlark"] |= {"language": "Starlark", "group": "C"}
    study = {
        "name": "small", "kind": "languages", "runner": "api", "repeats": 1, "workers": 1, "label": "9",
        "ask": "separately", "languages": ["python"], "targets": targets,
        "arms": {"mcp": graph_arm(folder), "explorer": {}},
        "judge": {"server_source": str(write_files(folder / "server", {"spec.txt": "FunctionDef\n"}))},
    }  # fmt: skip
    with (
        pytest.MonkeyPatch.context() as patch,
        ScriptedModel(confident_in_starlark).in_environment(patch) as model,
    ):
        run, _ = carry_out(make_plan(study), folder / "run", max_cost=100, report=False, quiet=True)
        model.script = suggests
        done = benchlib_command("grade", run.folder, "--grader", "judge", "--max-cost", "50")
    assert done.returncode == 0, done.stderr
    return run.reports / "v9"


def sections(page):
    parts = re.split(r"(?m)^## (.+)\n", page.read_text())
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def test_improvements_has_every_section_and_each_cites_its_questions(reports):
    found = sections(reports / "IMPROVEMENTS.md")
    both = "[Python](python.md) gap; [Starlark](starlark.md) gap"
    expected = {
        "Systematic Failures": ["| gap kind | `EXTRACTION_GAP` |", f"| 2 | {both} | HIGH |"],
        "Per-Language Gaps": [
            "| [Python](python.md) | 0.00 | 1.00 | yes |",
            "```python\nasync def fetch_prices(client):",
            "`EXTRACTION_GAP` (the judge's opinion)",
            "| [Starlark](starlark.md) | 0.00 | 1.00 | no | Extract the definitions",
        ],
        "Missing Capabilities": [
            f"| gap kind | `EXTRACTION_GAP` | What gets prices? | 2 | {both} | S |",
            "| edge kind | `CALLS_MISSING` |",
        ],
        "Node Type / Spec Gaps": [
            "| `function_definition` | `EXTRACTION_GAP` | fetch_prices | [Python](python.md) gap | Take ",
            "too. (`spec.txt`. Effort S.)",
            "| nightly | [Python](python.md) skipped† |",
            "| `CALLS_MISSING` | vat |",
        ],
        "Systemic Gaps After a Retry": ["| [Python](python.md) | MCP | 0.00 | 0.00 | gap, edge, label,"],
        "Recommendations (Priority Order)": ["gap, skipped†; [Starlark](starlark.md) gap |"],
        "Undetermined": ["[Python](python.md) ignored"],
    }
    assert list(found) == list(expected)
    first = "**What to mend first. Extract the definitions that the index lacks: functions.**"
    assert first in (reports / "IMPROVEMENTS.md").read_text()
    for title, texts in expected.items():
        for text in texts:
            assert text in found[title]
    assert "CALLS_MISSING" not in found["Systematic Failures"], "it is in one language only"
    assert "QUERY_STRATEGY" not in found["Missing Capabilities"]
    assert "Starlark" not in found["Systemic Gaps After a Retry"]
    assert re.findall(r"HIGH \| (\d) \| (\d)", found["Recommendations (Priority Order)"]) == [
        ("2", "6"),
        *[("1", "3")] * 3,
    ]
    assert not re.search("<script>secret|<b>async", (reports / "IMPROVEMENTS.html").read_text())


def test_a_languages_page_has_the_evidence_and_the_summary_has_the_counts(reports):
    analysis = sections(reports / "python.md")["Failure Analysis"]
    assert analysis.count(" FAIL — ") == 5, "a first attempt that was retried is not analysed"
    for text in [
        "0 results for prices",
        "| `fetch_prices` | `shop/cart.py:10` | `function_definition` |",
        "`LABEL_MISMATCH` (by experiment)",
        "The node type of `vat` at `shop/pay.py:5` is `call`.",
    ]:
        assert text in analysis
    counts = sections(reports / "SUMMARY.md")["The MCP Arm's Failures by Cause"]
    assert re.search(r"\| EXTRACTION_GAP \| [^|]+ \| 3 \| 0 \| 2 \| 1 \| 2 \|", counts)


def test_a_public_report_has_causes_but_no_source_and_no_improvements(reports):
    public = write_reports(reports.parent.parent, public=True).parent
    assert "`CALLS_MISSING` (by experiment)" in (public / "python.md").read_text()
    for file in filter(lambda path: path.is_file(), public.rglob("*")):
        assert not re.search(
            "IMPROVEMENTS|secret_line|fetch_prices|spec.txt", file.name + file.read_text()
        ), file
